#include "algorithms/tree.h"

static void knomial_plan(shape_t *shape)
{
    tree_plan(shape);
    shape->n_scratch = shape->width - (shape->rank == shape->root);
}

static bool knomial_round(const shape_t *shape, unsigned round, steps_t *steps)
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
    .round = knomial_round,
    .plan = knomial_plan,
    .width = WIDTH_RADIX,
};
