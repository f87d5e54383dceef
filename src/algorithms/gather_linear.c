#include "algorithms/star.h"

static bool linear_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    return star_round(shape, round, true, steps);
}

const algorithm_t gather_linear = {
    .method = {"linear", UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_FANIN,
               "every rank sends to the root"},
    .round = linear_round,
    .width = WIDTH_WINDOW,
};
