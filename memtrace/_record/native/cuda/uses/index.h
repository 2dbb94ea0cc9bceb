/* Finds the live block that an address points into.
 *
 * This is a splay tree. A program works on a few blocks at a time, which so stay near the root,
 * however many others are alive. */
#pragma once

#include "format.h"

/* The bytes from `start` up to `end`. The extents in one index do not overlap. */
typedef struct Extent {
    uint64_t start, end;
    struct Extent *below, *above;
} Extent;

/* All zeros is an empty index. */
typedef struct {
    Extent *root;
    uint64_t lowest, highest; /* of all extents so far: most words of data lie outside */
} Index;

/* An extent that overlaps these bytes, or NULL. */
Extent *index_overlap(Index *index, uint64_t start, uint64_t end);
/* The extent must overlap none that the index has. */
void index_add(Index *index, Extent *extent);
void index_remove(Index *index, Extent *extent);

static inline Extent *index_find(Index *index, uint64_t address)
{
    bool may_point = address >= index->lowest && address < index->highest;
    return may_point ? index_overlap(index, address, address + 1) : NULL;
}
