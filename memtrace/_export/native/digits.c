#include "digits.h"

char triples[1000][4];

__attribute__((constructor)) static void fill_triples(void)
{
    for (int value = 0; value < 1000; value++)
        for (int at = 2, rest = value; at >= 0; at--, rest /= 10)
            triples[value][at] = (char)('0' + rest % 10);
}

char *put_large(char *out, uint64_t value)
{
    if (value < 1000000)
        return put_triple(put_whole(out, value / 1000), value % 1000);
    uint32_t low = (uint32_t)(value % 1000000);
    return put_triple(put_triple(put_whole(out, value / 1000000), low / 1000), low % 1000);
}

void millisecond_move(Millisecond *latest, uint64_t nanoseconds)
{
    uint64_t milliseconds = nanoseconds / 1000000;
    char *out = put_whole(latest->text, milliseconds / 1000);
    *out++ = '.';
    latest->length = (uint64_t)(put_triple(out, milliseconds % 1000) - latest->text);
    latest->start = milliseconds * 1000000;
}
