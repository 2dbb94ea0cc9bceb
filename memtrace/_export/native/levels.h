/* The running figures that each row of a timeline shows. */
#pragma once

#include "_read/native/batch.h"

#define MOST_SPACES 256 /* Kokkos files name their own */

typedef struct {
    int64_t size, high_water;
} Level;

typedef struct {
    Level spaces[MOST_SPACES];
    int64_t rss;
} Levels;

static inline bool is_row(const Batch *batch, size_t at)
{
    return batch->kind[at] == KIND_ALLOCATE || batch->kind[at] == KIND_FREE;
}

/* Of a row: its size, with a sign. */
static inline int64_t change_of(const Batch *batch, size_t at)
{
    uint64_t size = (uint64_t)batch->size[at];
    return (int64_t)(batch->kind[at] == KIND_FREE ? -size : size);
}

/* Returns whether the high water rose. */
static inline bool level_add(Level *level, int64_t change)
{
    /* Without a sign, since the sizes in a damaged file can overflow. */
    level->size = (int64_t)((uint64_t)level->size + (uint64_t)change);
    if (level->size <= level->high_water)
        return false;
    level->high_water = level->size;
    return true;
}

static inline void follow_rss(Levels *levels, const Batch *batch, size_t at)
{
    if (batch->kind[at] == KIND_RSS)
        levels->rss = batch->address[at];
}
