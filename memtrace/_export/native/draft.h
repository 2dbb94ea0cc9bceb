/* A file that takes its name only once it is whole. It needs no Python. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* The most that may be put at draft_end() in one go. */
#define DRAFT_ROOM 512
#define DRAFT_BUFFER_BYTES (128 << 10)

typedef struct {
    int descriptor;
    int error;      /* the errno of the first step that failed; later steps do nothing */
    bool is_stream; /* such as /dev/stdout, which is written as it is */
    size_t written, buffered;
    char path[PATH_MAX];
    char part[PATH_MAX]; /* its name meanwhile. Empty where a file system has files without one */
    char buffer[DRAFT_BUFFER_BYTES + DRAFT_ROOM];
} Draft;

/* NULL for lack of memory. The path must have a slash. */
Draft *draft_open(const char *path);
void draft_flush(Draft *draft);
void draft_write(Draft *draft, const char *bytes, size_t length);
/* Returns 0, or the errno of whichever step failed. */
int draft_publish(Draft *draft);
/* Of a draft that was not published, nothing is left. */
void draft_close(Draft *draft);
void draft_free(Draft *draft);

/* Rows are printed straight into the buffer, between these two calls. */
static inline char *draft_end(Draft *draft)
{
    return draft->buffer + draft->buffered;
}

static inline void draft_extend_to(Draft *draft, const char *end)
{
    draft->buffered = (size_t)(end - draft->buffer);
    if (draft->buffered >= DRAFT_BUFFER_BYTES)
        draft_flush(draft);
}
