/* Finds the shortest way to each node, from the user's names if there is one. */
#pragma once

#include "graph.h"

/* The nodes that were reached, each after its parent. */
extern Indices reached;
/* Words on the stacks that are no node, but may point to NumPy arrays that nothing else does. */
typedef VECTOR(const void *) Addresses;
extern Addresses loose_operands;

/* Makes the graph and searches it. `in_call` says that this thread is inside a library's call. */
void search_heap(Extent extent, bool in_call);
