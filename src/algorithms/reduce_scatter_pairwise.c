/*
 * Inputs arrive from ever more distant ranks below this one, and after rank 0 from the highest rank
 * downwards. Summing the lower and the higher ranks apart keeps rank order.
 */
#include "algorithms/algorithm.h"

static void pairwise_plan(shape_t *shape)
{
    shape->n_scratch = shape->size - 1 > shape->width ? shape->width + 2 : shape->size - 1;
}

/* Names, in rank order, the arrivals at distances from `far` down to `near`, and the sum so far. */
static void name_sources(const shape_t *shape, tutti_rank_t near, tutti_rank_t far,
                         const span_t *sum, steps_t *steps)
{
    for (tutti_rank_t distance = far; distance >= near; distance--) {
        steps_source(steps, span_scratch((distance - 1) % shape->width, shape->rank, 1));
    }
    if (sum) {
        steps_source(steps, *sum);
    }
}

static bool pairwise_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    tutti_rank_t rank = shape->rank, size = shape->size;
    tutti_rank_t near = 1 + round * shape->width;
    if (near >= size) {
        return false;
    }
    tutti_rank_t far = size_min(near + shape->width, size) - 1;
    for (tutti_rank_t distance = near; distance <= far; distance++) {
        tutti_rank_t to = rank_after(rank, distance, size);
        steps_send(steps, to, span_src(to, 1));
        steps_recv(steps, rank_before(rank, distance, size),
                   span_scratch(distance - near, rank, 1));
    }
    steps_wait(steps);

    span_t lower = span_scratch(shape->width, rank, 1);
    span_t higher = span_scratch(shape->width + 1, rank, 1);
    bool last = far == size - 1;
    if (last || near <= rank) {
        name_sources(shape, near, size_min(far, rank), round > 0 && rank > 0 ? &lower : NULL,
                     steps);
        if (last) {
            steps_source(steps, span_src(rank, 1));
        } else {
            steps_reduce(steps, lower, false);
        }
    }
    if (last || far > rank) {
        name_sources(shape, size_max(near, rank + 1), far, near > rank + 1 ? &higher : NULL, steps);
        steps_reduce(steps, last ? span_dst(rank, 1) : higher, last);
    }
    return true;
}

const algorithm_t reduce_scatter_pairwise = {
    .method = {"pairwise", UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV,
               "sends each block straight to its owner, with a window of peers at a time"},
    .round = pairwise_round,
    .plan = pairwise_plan,
    .width = WIDTH_WINDOW,
};
