#include "algorithms/ring.h"

static bool ring_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round == shape->size - 1) {
        return false;
    }
    ring_reduce(shape, round, steps);
    return true;
}

const algorithm_t reduce_scatter_ring = {
    .method = {"ring", UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV,
               "each sum travels round a ring"},
    .round = ring_round,
    .plan = ring_plan_sums,
    .reorders = true,
};
