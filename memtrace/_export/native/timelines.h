/* Writes a process's .memspace_usage files. It needs no Python. */
#pragma once

#include "digits.h"
#include "draft.h"
#include "levels.h"

#define ENDING_BYTES 48

/* The file of one space. */
typedef struct {
    char *name, *path; /* NULL for a space that is not written */
    Draft *draft;      /* NULL until its first row */
    Millisecond latest;
    /* The last two columns seldom change, so their text is kept. */
    int64_t high_water, rss;
    size_t ending_length;
    char ending[ENDING_BYTES];
} Timeline;

/* Starts as zeros. */
typedef struct {
    Levels levels;
    Timeline spaces[MOST_SPACES];
} Timelines;

/* Names a space and its file. False for lack of memory. */
bool timelines_add(Timelines *timelines, uint8_t space, const char *name, const char *path);
/* These two return 0, or an errno with the path that it concerns. */
int timelines_write(Timelines *timelines, const Batch *batch, const char **failed);
int timelines_publish(Timelines *timelines, const char **failed);
/* Leaves zeros. */
void timelines_free(Timelines *timelines);
