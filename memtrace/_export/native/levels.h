/* The running figures that each row of a timeline shows. */
#pragma once

#include "_read/native/batch.h"

#define MOST_SPACES 256 /* Kokkos files name their own */

typedef struct {
    int64_t size[MOST_SPACES], high_water[MOST_SPACES];
    int64_t rss;
} Levels;

/* Of an allocation or a free: its size, with a sign. */
static inline int64_t change_of(const Batch *batch, size_t at)
{
    uint64_t size = (uint64_t)batch->size[at];
    return (int64_t)(batch->kind[at] == KIND_FREE ? -size : size);
}

/* Takes in an event, and says whether it is an allocation or a free. */
static inline bool levels_follow(Levels *levels, const Batch *batch, size_t at)
{
    uint8_t kind = batch->kind[at], space = batch->space[at];
    if (kind != KIND_ALLOCATE && kind != KIND_FREE) {
        if (kind == KIND_RSS)
            levels->rss = batch->address[at];
        return false;
    }
    /* Without a sign, since the sizes in a damaged file can overflow. */
    int64_t size = (int64_t)((uint64_t)levels->size[space] + (uint64_t)change_of(batch, at));
    levels->size[space] = size;
    if (size > levels->high_water[space])
        levels->high_water[space] = size;
    return true;
}
