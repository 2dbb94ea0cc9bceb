/* Prints numbers as printf would, with integers alone. Each function returns the new end, and may
 * overwrite up to 8 bytes past it. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

/* The eight digits of a number below 10^8, one in each byte, the first in the lowest. All lanes of
 * the word are divided at once: by 100 and then by 10, each as a multiplication and a shift. */
static inline uint64_t eight_digits(uint32_t value)
{
    uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
    uint64_t hundreds = fours * 10486 >> 20 & 0x0000007F0000007F;
    uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = twos * 103 >> 10 & 0x000F000F000F000F;
    return tens | (twos - 10 * tens) << 8;
}

static inline char *put_last_digits(char *out, uint64_t digits, int count)
{
    digits = (digits | 0x3030303030303030) >> (64 - 8 * count);
    memcpy(out, &digits, sizeof digits);
    return out + count;
}

/* "%u" of a number below 10^8 */
static inline char *put_small(char *out, uint32_t value)
{
    uint64_t digits = eight_digits(value);
    return put_last_digits(out, digits, 8 - __builtin_ctzll(digits | UINT64_C(1) << 56) / 8);
}

/* "%lu" */
static inline char *put_whole(char *out, uint64_t value)
{
    const uint64_t group = 100000000;
    if (value < group)
        return put_small(out, (uint32_t)value);
    uint64_t high = value / group;
    if (high < group)
        out = put_small(out, (uint32_t)high);
    else
        out = put_last_digits(put_small(out, (uint32_t)(high / group)),
                              eight_digits((uint32_t)(high % group)), 8);
    return put_last_digits(out, eight_digits((uint32_t)(value % group)), 8);
}

static inline char *put_sign(char *out, int64_t value)
{
    *out = '-';
    return out + (value < 0);
}

/* "%ld" */
static inline char *put_signed(char *out, int64_t value)
{
    return put_whole(put_sign(out, value), magnitude(value));
}

/* "%.6f" of the seconds */
static inline char *put_seconds(char *out, int64_t nanoseconds)
{
    uint64_t microseconds = (magnitude(nanoseconds) + 500) / 1000;
    out = put_whole(put_sign(out, nanoseconds), microseconds / 1000000);
    *out++ = '.';
    return put_last_digits(out, eight_digits((uint32_t)(microseconds % 1000000)), 6);
}

/* "%.9f" of the seconds */
static inline char *put_exact_seconds(char *out, int64_t nanoseconds)
{
    uint32_t fraction = (uint32_t)(magnitude(nanoseconds) % 1000000000);
    out = put_whole(put_sign(out, nanoseconds), magnitude(nanoseconds) / 1000000000);
    *out++ = '.';
    *out++ = (char)('0' + fraction / 100000000);
    return put_last_digits(out, eight_digits(fraction % 100000000), 8);
}

/* "%.1f" of the bytes in MiB. A tie goes to the even digit. */
static inline char *put_mebibytes(char *out, int64_t bytes)
{
    __uint128_t scaled = (__uint128_t)magnitude(bytes) * 10;
    uint64_t tenths = (uint64_t)((scaled + (1 << 19) - 1 + (scaled >> 20 & 1)) >> 20);
    out = put_whole(put_sign(out, bytes), tenths / 10);
    *out++ = '.';
    *out++ = (char)('0' + tenths % 10);
    return out;
}
