/* Writes a trace's .memspace_usage files at the end of a job. It needs no Python, since the
 * interpreter may be gone by then. `memtrace export` writes the same bytes in text_files.py. */
#pragma once

#include "_read/native/slots.h"
#include "atomic_file.h"

#define LAST_COLUMNS_BYTES 48

/* The file of one space. */
typedef struct {
    char *name, *path; /* NULL for a space that is not written */
    AtomicFile *file;  /* NULL until its first row */
    int64_t size, high_water, rss;
    char last_columns[LAST_COLUMNS_BYTES]; /* the text of high_water and rss, which seldom change */
    size_t last_columns_length;
} Timeline;

/* The files of one process. Starts as zeros. */
typedef struct {
    Timeline spaces[1 << SPACE_BITS];
    int64_t rss; /* the latest reading */
} Timelines;

/* Names a space and its file. Returns false for lack of memory. */
bool timelines_add(Timelines *timelines, uint8_t space, const char *name, const char *path);
/* Appends a row for each allocation and free. Returns 0, or an errno and the path that failed. */
int timelines_write(Timelines *timelines, const Batch *batch, const char **failed);
/* Gives each file that has rows its name. Returns 0, or an errno and the path that failed. */
int timelines_publish(Timelines *timelines, const char **failed);
/* Removes the files that were not published, and resets everything to zeros. */
void timelines_free(Timelines *timelines);
