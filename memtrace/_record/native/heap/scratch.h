/* The memory of one look. All of it is given back when the look ends.
 *
 * Looks run under the GIL and never nest, so the files of this folder keep their vectors and tables
 * in static variables. Where memory runs out, the look is abandoned. */
#pragma once

#include "core/hints.h"
#include "core/table.h"
#include "guard.h"

typedef struct {
    void *items;
    size_t count, mapped;
} Vector;

/* A growing array. Items beyond its count are zero, and growing may move it. */
#define VECTOR(type)                                                                               \
    union {                                                                                        \
        Vector untyped;                                                                            \
        struct {                                                                                   \
            type *items;                                                                           \
            size_t count;                                                                          \
        };                                                                                         \
    }

/* A bounded scan gives up rather than add more than 32 MiB to the process, since a job may be
 * killed for passing its memory limit. What the bound leaves of that is for static buffers, and
 * for the scan's events and their index. */
#define SCRATCH_BOUND ((size_t)28 << 20)
void scratch_begin(bool is_bounded);
bool scratch_is_bounded(void);
/* Counts memory that is about to be taken. False if that would pass the bound. */
bool scratch_charge(size_t bytes);
/* Whether the bound has refused anything since scratch_begin. */
bool scratch_was_refused(void);

RARE bool vector_grow(Vector *vector, size_t bytes);

#define HAS_ROOM(vector, more)                                                                     \
    (((vector).count + (more)) * sizeof *(vector).items <= (vector).untyped.mapped ||              \
     vector_grow(&(vector).untyped, ((vector).count + (more)) * sizeof *(vector).items))

/* Appends an item and gives its index. The item must not itself add to the vector. */
#define PUSH(vector, ...)                                                                          \
    (HAS_ROOM(vector, 1) ? (void)0 : abandon_scan(), (vector).items[(vector).count] = __VA_ARGS__, \
     (uint32_t)(vector).count++)

#define EACH(item, vector)                                                                         \
    for (__typeof__((vector).items) item = (vector).items;                                         \
         (vector).count && item < (vector).items + (vector).count; item++)

/* The key's value in a table that lasts for this look; all zeros if it is new. */
Fields *scratch_entry(Table *table, uint64_t key);
void scratch_release(void);

/* Copies memory that may not be mapped, and says whether it was. */
bool peek(void *target, const void *source, size_t length);
