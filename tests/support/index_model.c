/* Adds, removes and looks up seeded random extents, in the index and in a plain array. */
#include <stdlib.h>

#include "index.c"

#define SPAN 4096

int count_differences(void)
{
    static Extent *owners[SPAN + 16];
    Index index = {0};
    int differences = 0;
    srand(1);
    for (int step = 0; step < 300000; step++) {
        uint64_t start = rand() % SPAN, end = start + 1 + rand() % 16;
        bool is_free = true;
        for (uint64_t at = start; at < end; at++)
            is_free &= !owners[at];
        differences += index_find(&index, start) != owners[start];
        differences += !index_overlap(&index, start, end) != is_free;
        Extent *extent = is_free ? malloc(sizeof *extent) : owners[start];
        if (is_free) {
            *extent = (Extent){.start = start, .end = end};
            index_add(&index, extent);
        } else if (extent && rand() % 4 == 0) {
            index_remove(&index, extent);
        } else {
            continue;
        }
        for (uint64_t at = extent->start; at < extent->end; at++)
            owners[at] = is_free ? extent : NULL;
        if (!is_free)
            free(extent);
    }
    return differences;
}
