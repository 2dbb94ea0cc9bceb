/* How an object refers to each of its parts, in the words of the program. */
#pragma once

#include "graph.h"

typedef enum {
    HIDDEN, /* a field of a C type that has no name in Python */
    SILENT, /* the content of a cell, or the next in a traceback */
    ATTRIBUTE,
    ATTRIBUTES, /* its __dict__ */
    ITEM,
    VALUE, /* of a key that looks like a name */
    KEY,
    VARIABLE,
    CLOSURE,
    TRACEBACK,
} Relation;

/* Stands for an attribute whose name cannot be written. */
#define ANY_ATTRIBUTE "__dict__[*]"

/* A name is a Python string, or for the members of C types a C string. */
typedef struct {
    PyObject *string;
    const char *literal;
} Name;

typedef struct {
    Relation relation;
    int index; /* of an item in a tuple */
    Name name;
} Label;

/* A part may be visited more than once, or be stale; check it against the node's edges.
 * `holds_attributes` says that the node is some object's __dict__. */
void each_label(const Node *node, bool holds_attributes,
                void (*visit)(PyObject *part, Label label));
/* The label of a part that each_label leaves out. */
Label other_label(const Node *node, const Node *part);
/* The frame that a node stands for or contains, or NULL. */
RawFrame *frame_of(const Node *node);

bool name_is(Name name, const char *text);
bool name_is_identifier(Name name);
