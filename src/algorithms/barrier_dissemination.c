#include "algorithms/algorithm.h"

/* Each rank has heard, directly or not, from the `heard` ranks up to itself. */
static bool dissemination_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    uint64_t heard = power(shape->width, round);
    uint64_t end = size_min(heard * shape->width, shape->size);
    for (uint64_t distance = heard; distance < end; distance += heard) {
        steps_send(steps, rank_after(shape->rank, distance, shape->size), WHOLE_SRC);
        steps_recv(steps, rank_before(shape->rank, distance, shape->size), WHOLE_DST);
    }
    return heard < shape->size;
}

const algorithm_t barrier_dissemination = {
    .method = {"dissemination", UCC_COLL_TYPE_BARRIER,
               "signals at growing distances: the fewest rounds at any team size"},
    .round = dissemination_round,
    .width = WIDTH_RADIX,
};
