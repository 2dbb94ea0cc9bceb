/* Prints numbers as printf would, but much faster. Each function returns the end of what it has
 * printed, and may overwrite up to 24 bytes after that. */
#pragma once

#include <stdint.h>
#include <string.h>

/* The absolute value, also of INT64_MIN. */
static inline uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

/* "%03u", for a value below 1,000. */
static inline char *put_triple(char *out, uint32_t value)
{
    out[0] = (char)('0' + value / 100);
    out[1] = (char)('0' + value / 10 % 10);
    out[2] = (char)('0' + value % 10);
    return out + 3;
}

/* "%lu" */
static inline char *put_unsigned(char *out, uint64_t value)
{
    if (value >= 1000)
        return put_triple(put_unsigned(out, value / 1000), value % 1000);
    if (value >= 100)
        return put_triple(out, (uint32_t)value);
    if (value >= 10)
        *out++ = (char)('0' + value / 10);
    *out++ = (char)('0' + value % 10);
    return out;
}

/* A minus sign, if the value is negative. */
static inline char *put_sign(char *out, int64_t value)
{
    if (value < 0)
        *out++ = '-';
    return out;
}

/* "%ld" */
static inline char *put_signed(char *out, int64_t value)
{
    return put_unsigned(put_sign(out, value), magnitude(value));
}

/* "%14ld" */
static inline char *put_padded(char *out, int64_t value)
{
    char text[32];
    size_t length = (size_t)(put_signed(text, value) - text);
    size_t blanks = length < 14 ? 14 - length : 0;
    memset(out, ' ', 14);
    memcpy(out + blanks, text, 24);
    return out + blanks + length;
}

/* "%16p" */
static inline char *put_pointer(char *out, uint64_t address)
{
    memcpy(out, "           (nil)", 16);
    if (!address)
        return out + 16;
    int digits = 16 - __builtin_clzll(address) / 4;
    char *end = out + (digits > 14 ? digits + 2 : 16), *at = end;
    memset(out, ' ', 16);
    for (; address; address >>= 4)
        *--at = "0123456789abcdef"[address & 15];
    memcpy(at - 2, "0x", 2);
    return end;
}

/* "%.1f" of the bytes in MiB. A tie goes to the even digit. */
static inline char *put_mebibytes(char *out, int64_t bytes)
{
    const uint64_t half = 1 << 19;
    uint64_t whole = magnitude(bytes) >> 20, rest = magnitude(bytes) % (2 * half) * 10;
    uint64_t tenths = (rest + half - 1 + (rest >> 20 & 1)) >> 20;
    out = put_unsigned(put_sign(out, bytes), whole + (tenths == 10));
    *out++ = '.';
    *out++ = "01234567890"[tenths];
    return out;
}

/* "%.6f" of the microseconds in seconds. */
static inline char *put_microseconds(char *out, uint64_t microseconds)
{
    uint32_t fraction = microseconds % 1000000;
    out = put_unsigned(out, microseconds / 1000000);
    *out++ = '.';
    return put_triple(put_triple(out, fraction / 1000), fraction % 1000);
}

/* "%.6f" of the nanoseconds in seconds. */
static inline char *put_seconds(char *out, int64_t nanoseconds)
{
    return put_microseconds(put_sign(out, nanoseconds), (magnitude(nanoseconds) + 500) / 1000);
}

/* "%.9f" of the nanoseconds in seconds. */
static inline char *put_exact_seconds(char *out, int64_t nanoseconds)
{
    out = put_microseconds(put_sign(out, nanoseconds), magnitude(nanoseconds) / 1000);
    return put_triple(out, magnitude(nanoseconds) % 1000);
}
