/* Finds the Python tensors whose autograd graphs keep a block.
 *
 * The recorder knows the sequence number of each node that has saved a block. So we read only the
 * nodes' numbers and edges, at offsets that adapters/torch_training.py measures on a sample graph.
 */
#pragma once

#include "graph.h"

#define GRAPH_KEEPERS 4

/* Nodes of the heap graph, the best first. Unused items are 0. */
typedef struct {
    uint32_t nodes[GRAPH_KEEPERS];
} GraphKeepers;

/* Walks the graph of each tensor that has a name. Call search_heap first. */
void autograd_search(void);
/* The tensors that lead to the autograd node whose sequence number has these low bits. */
GraphKeepers autograd_keepers(uint32_t sequence_number);
