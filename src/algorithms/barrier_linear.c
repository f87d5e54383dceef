#include "algorithms/star.h"

static bool linear_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    return star_round(shape, round, true, steps) ||
           star_round(shape, round - star_rounds(shape), false, steps);
}

const algorithm_t barrier_linear = {
    .method = {"linear", UCC_COLL_TYPE_BARRIER, "all to one, then one to all"},
    .round = linear_round,
    .width = WIDTH_WINDOW,
};
