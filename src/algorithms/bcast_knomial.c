#include "algorithms/tree.h"

static bool knomial_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round == shape->depth) {
        return false;
    }
    tree_level_t level = tree_level(shape, shape->depth - 1 - round);
    if (level.group.leader == shape->rank) {
        for (unsigned i = 0; i < level.n_branches; i++) {
            tutti_rank_t child = tree_child(shape, &level, i).leader;
            if (child != shape->rank) {
                steps_send(steps, child, WHOLE_DST);
            }
        }
    } else if (level.own.leader == shape->rank) {
        steps_recv(steps, level.group.leader, WHOLE_DST);
    }
    return true;
}

const algorithm_t bcast_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_FANOUT, "down a k-nomial tree"},
    .round = knomial_round,
    .plan = tree_plan,
    .width = WIDTH_RADIX,
};
