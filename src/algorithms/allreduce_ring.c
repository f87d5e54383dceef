#include "algorithms/ring.h"

static bool ring_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned half = shape->size - 1;
    if (round < half) {
        ring_reduce(shape, round, steps);
    } else if (round - half < half) {
        ring_pass(shape, round - half, span_dst(shape->rank, 1), steps);
    } else {
        return false;
    }
    return true;
}

const algorithm_t allreduce_ring = {
    .method = {"ring", UCC_COLL_TYPE_ALLREDUCE, "reduce-scatter and allgather round a ring"},
    .round = ring_round,
    .plan = ring_plan_sums,
    .reorders = true,
};

const algorithm_t allreduce_chunked_ring = {
    .method = {"chunked_ring", UCC_COLL_TYPE_ALLREDUCE,
               "ring in small fragments, which overlaps reducing with sending"},
    .round = ring_round,
    .plan = ring_plan_sums,
    .fine = true,
    .reorders = true,
};
