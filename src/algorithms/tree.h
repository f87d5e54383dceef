/*
 * The k-nomial tree. At level l, aligned branches of width^l ranks join in groups of `width`. A
 * branch is led by the root if it holds the root, and else by its first rank. So every subtree is a
 * run of consecutive ranks, and reductions keep rank order whichever rank is the root.
 */
#pragma once

#include "algorithms/algorithm.h"

typedef struct {
    tutti_rank_t first, count, leader;
} branch_t;

typedef struct {
    branch_t own;   /* this rank takes part in the level if it leads this */
    branch_t group; /* the branches that join */
    tutti_rank_t stride;
    unsigned n_branches;
} tree_level_t;

static inline void tree_plan(shape_t *shape)
{
    shape->depth = 0;
    for (uint64_t reach = 1; reach < shape->size; reach *= shape->width) {
        shape->depth++;
    }
}

/* For trees that carry a block for each rank of a subtree. */
static inline void tree_plan_blocks(shape_t *shape)
{
    tree_plan(shape);
    shape->widest = power(shape->width, shape->depth - 1);
    shape->n_scratch = shape->rank == shape->root ? 0 : shape->widest;
}

static inline branch_t tree_branch(const shape_t *shape, tutti_rank_t first, uint64_t reach)
{
    tutti_rank_t count = size_min(reach, shape->size - first);
    return (branch_t){first, count, shape->root - first < count ? shape->root : first};
}

static inline tree_level_t tree_level(const shape_t *shape, unsigned level)
{
    tutti_rank_t stride = power(shape->width, level);
    tutti_rank_t index = shape->rank / stride;
    branch_t group = tree_branch(shape, (index - index % shape->width) * stride,
                                 (uint64_t)stride * shape->width);
    return (tree_level_t){tree_branch(shape, index * stride, stride), group, stride,
                          (group.count - 1) / stride + 1};
}

static inline branch_t tree_child(const shape_t *shape, const tree_level_t *level, unsigned index)
{
    return tree_branch(shape, level->group.first + index * level->stride, level->stride);
}

/* Where a leader keeps the blocks of a branch below it. */
static inline span_t tree_blocks(const shape_t *shape, buffer_t at_root, branch_t branch)
{
    if (shape->rank == shape->root) {
        return (span_t){.buffer = at_root, .first = branch.first, .count = branch.count};
    }
    return span_scratch(branch.first - shape->rank, branch.first, branch.count);
}
