#include "index.h"

/* Returns the new root: an extent that overlaps the bytes if there is one, or else a neighbour. */
static Extent *splay(Extent *root, uint64_t start, uint64_t end)
{
    Extent *lower = NULL, *higher = NULL, **lower_edge = &lower, **higher_edge = &higher;
    for (;;) {
        Extent *child;
        if (end <= root->start && (child = root->below)) {
            if (end <= child->start && child->below) {
                root->below = child->above;
                child->above = root;
                root = child;
            }
            *higher_edge = root;
            higher_edge = &root->below;
            root = root->below;
        } else if (start >= root->end && (child = root->above)) {
            if (start >= child->end && child->above) {
                root->above = child->below;
                child->below = root;
                root = child;
            }
            *lower_edge = root;
            lower_edge = &root->above;
            root = root->above;
        } else {
            break;
        }
    }
    *lower_edge = root->below;
    *higher_edge = root->above;
    root->below = lower;
    root->above = higher;
    return root;
}

Extent *index_overlap(Index *index, uint64_t start, uint64_t end)
{
    if (!index->root)
        return NULL;
    Extent *root = index->root = splay(index->root, start, end);
    return start < root->end && root->start < end ? root : NULL;
}

void index_add(Index *index, Extent *extent)
{
    Extent *root = index->root ? splay(index->root, extent->start, extent->end) : NULL;
    extent->below = extent->above = root;
    if (root && root->start < extent->start) {
        extent->above = root->above;
        root->above = NULL;
    } else if (root) {
        extent->below = root->below;
        root->below = NULL;
    }
    index->root = extent;
    if (!root || extent->start < index->lowest)
        index->lowest = extent->start;
    if (!root || extent->end > index->highest)
        index->highest = extent->end;
}

void index_remove(Index *index, Extent *extent)
{
    splay(index->root, extent->start, extent->end);
    index->root = extent->above;
    if (extent->below) {
        index->root = splay(extent->below, extent->start, extent->end);
        index->root->above = extent->above;
    }
}
