/* The heap as a graph: a node for each object that may lead to an array, and an edge for each
 * reference between two of them. Objects are only read; not even a reference count changes. */
#pragma once

#include "objects.h"
#include "scratch.h"

/* How a node was reached, best first. */
typedef enum {
    UNREACHED,    /* which makes it garbage */
    FROM_OWN,     /* the user's variables, or the exception being handled */
    FROM_LIBRARY, /* a library's globals */
    FROM_CALL,    /* a library's locals */
    FROM_STACK,   /* the operands and C variables of what is running */
    FROM_UNSEEN,  /* a reference that no object shows */
} Origin;

typedef struct {
    PyObject *object;    /* for the sorts VARIABLES and OPERANDS, a RawFrame */
    uint32_t first_edge; /* its edges end where the next node's begin */
    uint32_t parent;     /* on the shortest way to it; 0 where that starts */
    int32_t unseen;      /* how many references to it have no edge */
    uint32_t route;      /* see routes.c and cycles.c */
    uint8_t sort, origin;
    uint8_t wanted, other_parents; /* see routes.c */
    bool is_inner;                 /* reached only as what an array rests on */
    uint8_t in_use;                /* by the running expression: itself, and its items to a depth */
    bool is_called;                /* a frame that runs on behalf of one of the user's */
} Node;

typedef VECTOR(Node) Nodes;
typedef VECTOR(uint32_t) Indices;

/* Node 0 stands for none, and the last one only ends the edges. */
extern Nodes nodes;
extern Indices edges;

#define NODE(index) (&nodes.items[index])
#define EACH_NODE(index) for (uint32_t index = 1; index + 1 < nodes.count; index++)
#define EACH_EDGE(edge, index)                                                                     \
    for (uint32_t edge = NODE(index)->first_edge; edge < NODE((index) + 1)->first_edge; edge++)

/* A graph has all that the collector tracks, or only what the nodes that are added to it lead to,
 * up to the next module, class or generator. NEARBY is the latter, but abandoned if it grows large.
 */
typedef enum { WHOLE_HEAP, OWN_OBJECTS, NEARBY } Extent;
extern Extent graph_extent;

void graph_begin(Extent extent);
uint32_t graph_add(PyObject *object);
uint32_t graph_add_frame(RawFrame *frame, Sort sort);
/* Adds the edges, and the objects that only they lead to. */
void graph_connect(void);
/* The node at this address, which may be anything; or 0. */
uint32_t graph_find(const void *address);
