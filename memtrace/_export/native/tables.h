/* The rows of CSV and .mem_events files, which name the line of each allocation. */
#pragma once

#include "_native.h"

#include "draft.h"
#include "levels.h"

/* Starts as zeros, but for the draft. */
typedef struct {
    Draft *draft;
    Levels levels;
    int64_t *visits; /* the numbers of the regions' visits that are under way */
    size_t visit_count;
} Table;

/* Lists of bytes, by the number of the space and the id of the stack and the region. */
typedef struct {
    PyObject *spaces, *stacks, *regions;
} Labels;

/* These return false with an exception set, but not for an error of the draft. */
bool table_write_csv(Table *table, const Batch *batch, Labels labels);
bool table_write_events(Table *table, const Batch *batch, Labels labels);
