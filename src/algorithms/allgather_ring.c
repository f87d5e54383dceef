#include "algorithms/ring.h"

static bool ring_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    if (round == shape->size - 1) {
        return false;
    }
    span_t own = span_src(shape->rank, 1);
    ring_pass(shape, round, own, steps);
    if (round == 0) {
        steps_copy(steps, own, span_dst(shape->rank, 1));
    }
    return true;
}

const algorithm_t allgather_ring = {
    .method = {"ring", UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
               "each block travels round a ring"},
    .round = ring_round,
};
