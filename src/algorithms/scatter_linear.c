#include "algorithms/star.h"

static bool linear_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    return star_round(shape, round, false, steps);
}

const algorithm_t scatter_linear = {
    .method = {"linear", UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV,
               "the root sends each rank its block"},
    .round = linear_round,
    .width = WIDTH_WINDOW,
};
