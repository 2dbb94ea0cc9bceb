/* The memory of one look. All of it is given back when the look ends.
 *
 * Looks run under the GIL and never nest, so the files of this folder keep their vectors and tables
 * in static variables. Where memory runs out, the look is abandoned by a jump to `abandon_look`. */
#pragma once

#include <setjmp.h>

#include "core/hints.h"
#include "core/table.h"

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

extern jmp_buf abandon_look;

/* A modest look keeps its vectors small, since a job may be killed for passing its memory limit. */
typedef enum { UNLIMITED, MODEST, OUTGROWN } Budget;
extern Budget scratch_budget;

RARE bool vector_grow(Vector *vector, size_t bytes);

#define HAS_ROOM(vector, more)                                                                     \
    (((vector).count + (more)) * sizeof *(vector).items <= (vector).untyped.mapped ||              \
     vector_grow(&(vector).untyped, ((vector).count + (more)) * sizeof *(vector).items))

/* Appends an item and gives its index. The item must not itself add to the vector. */
#define PUSH(vector, ...)                                                                          \
    (HAS_ROOM(vector, 1) ? (void)0 : longjmp(abandon_look, 1),                                     \
     (vector).items[(vector).count] = __VA_ARGS__, (uint32_t)(vector).count++)

#define EACH(item, vector)                                                                         \
    for (__typeof__((vector).items) item = (vector).items;                                         \
         (vector).count && item < (vector).items + (vector).count; item++)

/* The key's value in a table that lasts for this look; all zeros if it is new. */
Fields *scratch_entry(Table *table, uint64_t key);
void scratch_release(void);

/* Copies memory that may not be mapped, and says whether it was. */
bool peek(void *target, const void *source, size_t length);
