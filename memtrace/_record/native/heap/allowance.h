/* The time that looks may take. Each need has an allowance of its own, so that the looks that are
 * merely nice to have cannot use up the time of those that a summary depends on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    NO_NEED,
    FOR_DOUBLING,   /* of a space's level since the last look */
    FOR_GROWTH,     /* by a twentieth */
    FOR_NEW_BLOCKS, /* a twentieth of a new high came after the last look */
    FOR_ANY_HIGH,
    FOR_NEW_LINE,       /* its first large block, above half the peak */
    FOR_SMALL_DOUBLING, /* these two are for peaks below 1 MiB */
    FOR_SMALL_HIGH,
    FOR_NEW_FAILURE, /* the first of its stack */
    FOR_ANY_FAILURE,
    NEED_COUNT
} Need;

/* The other looks could be so many that they would turn a long trace coarse. */
static inline bool need_is_pressing(Need need)
{
    return need == FOR_DOUBLING || need == FOR_GROWTH || need == FOR_NEW_FAILURE;
}

/* Both times are nanoseconds. `elapsed` is the age of the trace. */
bool allowance_permits(Need need, uint64_t spent, uint64_t elapsed);
