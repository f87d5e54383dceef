#include "algorithms/tree.h"

static bool knomial_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round == shape->depth) {
        return false;
    }
    tree_level_t level = tree_level(shape, round);
    if (level.own.leader != shape->rank || level.n_branches == 1) {
        return true;
    }
    span_t input = span_src(shape->rank, 1);
    span_t held = tree_blocks(shape, BUFFER_DST, level.own);
    if (level.group.leader != shape->rank) {
        steps_send(steps, level.group.leader, level.own.count > 1 ? held : input);
        return true;
    }
    for (unsigned i = 0; i < level.n_branches; i++) {
        branch_t child = tree_child(shape, &level, i);
        if (child.leader != shape->rank) {
            steps_recv(steps, child.leader, tree_blocks(shape, BUFFER_DST, child));
        }
    }
    if (level.own.count == 1) {
        steps_copy(steps, input, held);
    }
    return true;
}

const algorithm_t gather_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_GATHER, "up a k-nomial tree"},
    .round = knomial_round,
    .plan = tree_plan_blocks,
    .width = WIDTH_RADIX,
};
