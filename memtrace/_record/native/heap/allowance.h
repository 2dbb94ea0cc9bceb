/* The time that looks may take. The more a look is needed, the longer it stays affordable. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    NEED_NONE,
    NEED_EXACTNESS,  /* any new high */
    NEED_NEW_BLOCKS, /* a tenth of the level came after the last look */
    NEED_GROWTH,     /* the level has grown by a twelfth */
    NEED_DOUBLING,
} Need;

/* Levels below 1 MiB and failures have allowances of their own, so they cannot use up the main one.
 */
typedef enum { FOR_PEAKS, FOR_SMALL_PEAKS, FOR_FAILURES, ALLOWANCE_COUNT } Allowance;

/* All times are nanoseconds. `elapsed` is the age of the trace. */
bool allowance_permits(Allowance allowance, Need need, uint64_t spent, uint64_t elapsed);
