/* Prints numbers as printf would, with integers alone. Each function returns the new end, and may
 * overwrite up to 24 bytes past it. */
#pragma once

#include <stdint.h>
#include <string.h>

/* For each number below 1,000: its three digits, and a fourth byte so that they are one word. */
extern char triples[1000][4];

char *put_large(char *out, uint64_t value);

static inline uint64_t magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

/* "%03u" */
static inline char *put_triple(char *out, uint64_t value)
{
    memcpy(out, triples[value], 4);
    return out + 3;
}

/* "%lu" */
static inline char *put_whole(char *out, uint64_t value)
{
    if (value >= 1000)
        return put_large(out, value);
    /* Branches, which are foreseen, let the next row start before this one's length is known. */
    if (value >= 100)
        return put_triple(out, value);
    if (value >= 10)
        return (char *)memcpy(out, triples[value] + 1, 2) + 2;
    *out = (char)('0' + value);
    return out + 1;
}

static inline char *put_sign(char *out, int64_t value)
{
    if (value < 0)
        *out++ = '-';
    return out;
}

/* "%ld" */
static inline char *put_signed(char *out, int64_t value)
{
    return put_whole(put_sign(out, value), magnitude(value));
}

/* "%.1f" of the bytes in MiB. A tie goes to the even digit. */
static inline char *put_mebibytes(char *out, int64_t bytes)
{
    const uint64_t half = 1 << 19;
    uint64_t whole = magnitude(bytes) >> 20, rest = magnitude(bytes) % (2 * half) * 10;
    uint64_t tenths = (rest + half - 1 + (rest >> 20 & 1)) >> 20;
    out = put_whole(put_sign(out, bytes), whole + (tenths == 10));
    *out++ = '.';
    *out++ = "01234567890"[tenths];
    return out;
}

/* The text of the latest time up to its milliseconds, which most rows share. Starts as zeros. */
typedef struct {
    uint64_t start, length; /* in nanoseconds and in bytes */
    char text[24];
} Millisecond;

void millisecond_move(Millisecond *latest, uint64_t nanoseconds);

/* Prints the milliseconds, and leaves the nanoseconds beyond them. */
static inline char *put_millisecond(char *out, Millisecond *latest, uint64_t *nanoseconds)
{
    if (*nanoseconds - latest->start >= 1000000 || !latest->length)
        millisecond_move(latest, *nanoseconds);
    *nanoseconds -= latest->start;
    memcpy(out, latest->text, sizeof latest->text);
    return out + latest->length;
}

/* "%.6f" of the seconds */
static inline char *put_seconds(char *out, Millisecond *latest, int64_t nanoseconds)
{
    uint64_t rest = magnitude(nanoseconds) + 500;
    out = put_millisecond(put_sign(out, nanoseconds), latest, &rest);
    return put_triple(out, (uint32_t)rest / 1000);
}

/* "%.9f" of the seconds */
static inline char *put_exact_seconds(char *out, Millisecond *latest, int64_t nanoseconds)
{
    uint64_t rest = magnitude(nanoseconds);
    out = put_millisecond(put_sign(out, nanoseconds), latest, &rest);
    return put_triple(put_triple(out, (uint32_t)rest / 1000), (uint32_t)rest % 1000);
}
