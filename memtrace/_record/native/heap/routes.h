/* The paths to the nodes that hold blocks: the shortest, and the others that keep them too. */
#pragma once

#include "paths.h"

#define MOST_PATHS 8

/* Why a node's paths may not be all that keeps it. */
enum { HELD_UNNAMED = 1, HELD_OTHERWISE = 2 };

typedef struct {
    PathId paths[MOST_PATHS]; /* best first */
    uint8_t count, doubts;
} PathSet;

/* Asks for the paths to a node that was reached. Nodes of one stack count as kept alike. */
void routes_want(uint32_t node, uint32_t stack);
void routes_find(void);
const PathSet *routes_to(uint32_t node);
/* Whether more refer to the node than were followed. */
bool routes_omit_parents(const Node *node);
void path_set_add(PathSet *set, PathId id);

/* The number of the cycle that keeps a node that was not reached. It is never 0. */
uint32_t cycle_above(uint32_t node);
/* Such as "Solver → on_step → Solver". */
Words cycle_name(uint32_t number);
