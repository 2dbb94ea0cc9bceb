/* Finds the paths to the arrays in live blocks: the shortest one, and others that keep them too.
 *
 * Labelling an edge means searching through its object, which is too slow for the whole heap. So we
 * label only the main route to each array, the other edges that lead into it, and the shortest
 * paths to those, which are the side routes. Each object on a route is searched once. */
#pragma once

#include "paths.h"

#define MAX_PATHS 8

/* Flags that say why a node's paths may not be all that keeps it. */
enum {
    MISSING_UNNAMED = 1, /* a reference without a name, which may belong to the running call */
    MISSING_OTHER = 2,   /* any other keeper, such as garbage, or one path too many */
};

typedef struct {
    PathId paths[MAX_PATHS]; /* best first */
    uint8_t count, missing;
    bool passes_cycle; /* an object on the way refers back to itself */
} PathSet;

/* Asks for the paths to a reachable node, whose block was allocated by this stack. */
void routes_request(uint32_t node, uint32_t stack);
/* Finds all the paths that were requested. */
void routes_find(void);
/* Returns the paths to a requested node. */
const PathSet *routes_to(uint32_t node);
/* Inserts a path by its rank. If the set is full, the worst path is dropped. */
void path_set_add(PathSet *set, PathId id);
