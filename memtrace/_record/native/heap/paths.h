/* Turns a walk through the heap into a path as the user would write it, and into a cause. */
#pragma once

#include "words.h"

typedef enum {
    CAUSE_UNKNOWN,
    CAUSE_TEMPORARY,
    CAUSE_VARIABLE,
    CAUSE_VIEW,
    CAUSE_CLOSURE,
    CAUSE_EXCEPTION,
    CAUSE_CACHE,
    CAUSE_GARBAGE,
} Cause;

/* It has no padding, since it is hashed whole. */
typedef struct {
    PyObject *function, *file; /* where it starts; strings, or NULL */
    PyObject *closure;         /* the function whose cells come next */
    Words text;                /* 0 if it starts at nothing that has a name */
    Words stem;                /* where the text was cut short, if it was */
    Words last_attribute;
    uint16_t detours; /* of two paths from the same origin, the one with fewer is better */
    uint8_t steps, repeats, cause, origin, next;
    bool is_handled; /* it starts at the exception being handled */
    uint32_t unused;
} Path;

/* Equal paths have the same number, which is never 0. */
typedef uint32_t PathId;

PathId path_number(Path path);
Path path_get(PathId id);
/* The path to a node that has no parent. */
PathId path_begin(const Node *node);
/* The path that goes on from the parent to one of its parts. */
PathId path_extend(PathId id, const Node *parent, Label label, const Node *part);

static inline uint32_t path_rank(Path path)
{
    return (uint32_t)path.origin << 16 | path.detours;
}
