/* Labels the edges of the heap graph. tp_traverse only says that an object refers to another. This
 * file finds out how: through which attribute, dict key or variable. */
#pragma once

#include "graph.h"

typedef enum {
    VIA_C_FIELD, /* a field of a compiled type that has no name in Python */
    VIA_CELL,    /* the content of a cell, which a path does not show */
    VIA_ATTRIBUTE,
    VIA_INSTANCE_DICT, /* the object's __dict__ */
    VIA_ITEM,
    VIA_NAMED_ITEM, /* a dict's value whose key looks like a name */
    VIA_KEY,
    VIA_VARIABLE,
    VIA_CLOSURE,
    VIA_TRACEBACK,
} EdgeKind;

/* Stands for an attribute whose name must not be written. */
#define ANY_ATTRIBUTE "__dict__[*]"

/* A Python string, or a C string. If both are NULL, there is no name. */
typedef struct {
    PyObject *string;
    const char *literal;
} Name;

typedef struct {
    EdgeKind kind;
    int index; /* of an item in a tuple */
    Name name;
} EdgeLabel;

typedef void (*LabelVisitor)(PyObject *child, EdgeLabel label);

/* Visits the children of a node that have a label. A child may be NULL, stale or repeated, so check
 * it against the node's edges. `is_instance_dict` says that the node is some object's __dict__. */
void each_label(const Node *node, bool is_instance_dict, LabelVisitor visit);
/* The label for a child that each_label does not visit. */
EdgeLabel default_label(const Node *node, const Node *child);
/* The frame that a node stands for or contains, or NULL. */
RawFrame *frame_of(const Node *node);

/* Whether there is a name at all. */
static inline bool name_exists(Name name)
{
    return name.string || name.literal;
}

/* Whether the name has this text. */
bool name_is(Name name, const char *text);
/* Whether the name is a Python identifier. Any C string counts as one. */
bool name_is_identifier(Name name);
