/*
 * The k-nomial tree. At level l, aligned branches of width^l ranks join in groups of `width`. A
 * branch is led by the root if it holds the root, and else by its first rank. So every subtree is a
 * run of consecutive ranks, and reductions keep rank order whichever rank is the root.
 */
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

static void tree_plan(shape_t *shape)
{
    shape->depth = 0;
    for (uint64_t reach = 1; reach < shape->size; reach *= shape->width) {
        shape->depth++;
    }
}

/* For trees that carry a block for each rank of a subtree. */
static void tree_plan_blocks(shape_t *shape)
{
    tree_plan(shape);
    shape->widest = power(shape->width, shape->depth - 1);
    shape->n_scratch = shape->rank == shape->root ? 0 : shape->widest;
}

static branch_t tree_branch(const shape_t *shape, tutti_rank_t first, uint64_t reach)
{
    tutti_rank_t count = size_min(reach, shape->size - first);
    return (branch_t){first, count, shape->root - first < count ? shape->root : first};
}

static tree_level_t tree_level(const shape_t *shape, unsigned level)
{
    tutti_rank_t stride = power(shape->width, level);
    tutti_rank_t index = shape->rank / stride;
    branch_t group = tree_branch(shape, (index - index % shape->width) * stride,
                                 (uint64_t)stride * shape->width);
    return (tree_level_t){tree_branch(shape, index * stride, stride), group, stride,
                          (group.count - 1) / stride + 1};
}

static branch_t tree_child(const shape_t *shape, const tree_level_t *level, unsigned index)
{
    return tree_branch(shape, level->group.first + index * level->stride, level->stride);
}

/* Where a leader keeps the blocks of a branch below it. In a bcast, all get the same. */
static span_t tree_blocks(const shape_t *shape, buffer_t at_root, branch_t branch)
{
    if (shape->n_blocks == 1) {
        return WHOLE_DST;
    }
    if (shape->rank == shape->root) {
        return (span_t){.buffer = at_root, .first = branch.first, .count = branch.count};
    }
    return span_scratch(branch.first - shape->rank, branch.first, branch.count);
}

/* Moves blocks up the tree in a gather, and down it in a scatter or a bcast. */
static bool move_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round == shape->depth) {
        return false;
    }
    bool up = shape->kind == TUTTI_COLL_GATHER;
    tree_level_t level = tree_level(shape, up ? round : shape->depth - 1 - round);
    if (level.own.leader != shape->rank || level.n_branches == 1) {
        return true;
    }
    buffer_t at_root = up ? BUFFER_DST : BUFFER_SRC;
    bool is_leaf = level.own.count == 1 && shape->n_blocks > 1;
    span_t held = tree_blocks(shape, at_root, level.own);
    span_t own = up ? span_src(shape->rank, 1) : span_dst(shape->rank, 1);
    if (level.group.leader != shape->rank) {
        steps_add(steps, up ? STEP_SEND : STEP_RECV, level.group.leader, is_leaf ? own : held);
        return true;
    }
    for (unsigned i = 0; i < level.n_branches; i++) {
        branch_t child = tree_child(shape, &level, i);
        if (child.leader != shape->rank) {
            steps_add(steps, up ? STEP_RECV : STEP_SEND, child.leader,
                      tree_blocks(shape, at_root, child));
        }
    }
    if (is_leaf) {
        steps_copy(steps, up ? own : held, up ? held : own);
    }
    return true;
}

const algorithm_t bcast_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_FANOUT, "down a k-nomial tree"},
    .round = move_round,
    .plan = tree_plan,
    .width = WIDTH_RADIX,
};

const algorithm_t gather_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_GATHER, "up a k-nomial tree"},
    .round = move_round,
    .plan = tree_plan_blocks,
    .width = WIDTH_RADIX,
};

const algorithm_t scatter_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_SCATTER, "down a k-nomial tree"},
    .round = move_round,
    .plan = tree_plan_blocks,
    .width = WIDTH_RADIX,
};

static void reduce_plan(shape_t *shape)
{
    tree_plan(shape);
    shape->n_scratch = shape->width - (shape->rank == shape->root);
}

static bool reduce_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round == shape->depth) {
        return false;
    }
    tree_level_t level = tree_level(shape, round);
    if (level.own.leader != shape->rank || level.n_branches == 1) {
        return true;
    }
    span_t home = shape->rank == shape->root ? WHOLE_DST : WHOLE_SCRATCH(shape->width - 1);
    span_t sum = level.own.count > 1 ? home : WHOLE_SRC;
    if (level.group.leader != shape->rank) {
        steps_send(steps, level.group.leader, sum);
        return true;
    }

    for (unsigned i = 0, slot = 0; i < level.n_branches; i++) {
        tutti_rank_t child = tree_child(shape, &level, i).leader;
        if (child != shape->rank) {
            steps_recv(steps, child, WHOLE_SCRATCH(slot++));
        }
    }
    steps_wait(steps);
    for (unsigned i = 0, slot = 0; i < level.n_branches; i++) {
        bool own = tree_child(shape, &level, i).leader == shape->rank;
        steps_source(steps, own ? sum : WHOLE_SCRATCH(slot++));
    }
    steps_reduce(steps, home, round + 1 == shape->depth);
    return true;
}

const algorithm_t reduce_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_FANIN, "up a k-nomial tree"},
    .round = reduce_round,
    .plan = reduce_plan,
    .width = WIDTH_RADIX,
};
