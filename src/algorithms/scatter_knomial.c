#include "algorithms/tree.h"

static bool knomial_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round == shape->depth) {
        return false;
    }
    tree_level_t level = tree_level(shape, shape->depth - 1 - round);
    span_t output = span_dst(shape->rank, 1);
    span_t held = tree_blocks(shape, BUFFER_SRC, level.own);
    if (level.group.leader == shape->rank && level.n_branches > 1) {
        for (unsigned i = 0; i < level.n_branches; i++) {
            branch_t child = tree_child(shape, &level, i);
            if (child.leader != shape->rank) {
                steps_send(steps, child.leader, tree_blocks(shape, BUFFER_SRC, child));
            }
        }
        if (level.own.count == 1) {
            steps_copy(steps, held, output);
        }
    } else if (level.group.leader != shape->rank && level.own.leader == shape->rank) {
        steps_recv(steps, level.group.leader, level.own.count > 1 ? held : output);
    }
    return true;
}

const algorithm_t scatter_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_SCATTER, "down a k-nomial tree"},
    .round = knomial_round,
    .plan = tree_plan_blocks,
    .width = WIDTH_RADIX,
};
