/* Prints timeline rows with printf, and then how many nanoseconds each took. */
#include <stdio.h>
#include <time.h>

#define ROWS 2000000

int main(void)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    FILE *file = fopen("printf.txt", "w");
    for (int row = 0; row < ROWS; row++)
        fprintf(file, "%lf %.1lf %.1lf %.1lf\n", row * 2.1e-7, 40.0 + row % 2 / 128.0, 40.01,
                31.37);
    fclose(file);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / ROWS);
}
