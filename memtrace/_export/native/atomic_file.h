/* A file that gets its name only when it is complete. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define ATOMIC_BUFFER_BYTES (128 << 10)
#define ATOMIC_SPARE_BYTES 512 /* the most that may be printed at atomic_end() in one go */

typedef struct {
    int descriptor;
    int error;      /* the errno of the first step that failed; later steps do nothing */
    bool is_stream; /* such as /dev/stdout, which is written directly */
    size_t written, buffered;
    char path[PATH_MAX];
    char temporary[PATH_MAX]; /* its name until then; empty if the file system needs none */
    char buffer[ATOMIC_BUFFER_BYTES + ATOMIC_SPARE_BYTES];
} AtomicFile;

/* Starts a file, whose path must contain a slash. Returns NULL only for lack of memory. */
AtomicFile *atomic_open(const char *path);
/* Writes out the buffer. */
void atomic_flush(AtomicFile *file);
/* Appends any number of bytes. */
void atomic_write(AtomicFile *file, const char *bytes, size_t length);
/* Gives the file its name. Returns 0, or the errno of whichever step failed. */
int atomic_publish(AtomicFile *file);
/* Closes the file, and removes it unless it was published. */
void atomic_close(AtomicFile *file);
/* Closes the file and frees its memory. Accepts NULL. */
void atomic_free(AtomicFile *file);

/* Where to print straight into the buffer. Call atomic_extend_to() afterwards. */
static inline char *atomic_end(AtomicFile *file)
{
    return file->buffer + file->buffered;
}

/* Appends what was printed between atomic_end() and `end`. */
static inline void atomic_extend_to(AtomicFile *file, const char *end)
{
    file->buffered = (size_t)(end - file->buffer);
    if (file->buffered >= ATOMIC_BUFFER_BYTES)
        atomic_flush(file);
}
