/* Lets a heap scan be abandoned at any point without harming the program.
 *
 * A scan reads other libraries' structs and calls their tp_traverse, so it can hit a bad pointer.
 * It can also run out of memory. In both cases we jump out of it and free all of its memory. That
 * is safe because a scan changes no object and holds no lock.
 *
 * Scans hold the GIL and never nest, so the files of this folder keep their vectors and tables in
 * static variables. sandbox_end empties all of them. */
#pragma once

#include "base/hints.h"
#include "base/table.h"

/* Starts a scan. A bounded one gives up rather than add more than 32 MiB to the process, because a
 * job may be killed for exceeding its memory limit. */
void sandbox_begin(bool is_bounded);
/* Calls the function with handlers for crash signals installed, and returns true if it crashed.
 * Signals that it did not cause go to the program's own handlers. */
bool sandbox_run(void (*function)(void *context), void *context);
/* Jumps out of that function. */
_Noreturn void abandon_scan(void);
/* Frees the scan's memory. Returns true if the scan needed more than its bound. */
bool sandbox_end(void);

/* Whether the current scan is bounded. */
bool sandbox_is_bounded(void);
/* Counts memory that is about to be allocated. Returns false if that would exceed the bound. */
bool sandbox_charge(size_t bytes);
/* Finds or inserts a key in a table that lasts for this scan. A new value is all zeros. */
Fields *sandbox_entry(HashTable *table, uint64_t key);

typedef struct {
    void *items;
    size_t count, mapped_bytes;
} Vector;

/* A growing array that lasts for this scan. Unused items are zero, and growing may move it. */
#define VECTOR(type)                                                                               \
    union {                                                                                        \
        Vector untyped;                                                                            \
        struct {                                                                                   \
            type *items;                                                                           \
            size_t count;                                                                          \
        };                                                                                         \
    }

/* Grows the vector to at least this many bytes. Returns false if there is no memory. */
RARE bool vector_grow(Vector *vector, size_t bytes);

/* Makes room for more items. Returns false if there is no memory. */
#define RESERVE(vector, more)                                                                      \
    (((vector).count + (more)) * sizeof *(vector).items <= (vector).untyped.mapped_bytes ||        \
     vector_grow(&(vector).untyped, ((vector).count + (more)) * sizeof *(vector).items))

/* Appends an item and returns its index, or abandons the scan if there is no memory.
 * The item's expression must not append to the same vector. */
#define PUSH(vector, ...)                                                                          \
    (RESERVE(vector, 1) ? (void)0 : abandon_scan(), (vector).items[(vector).count] = __VA_ARGS__,  \
     (uint32_t)(vector).count++)

#define EACH(item, vector)                                                                         \
    for (__typeof__((vector).items) item = (vector).items;                                         \
         (vector).count && item < (vector).items + (vector).count; item++)
