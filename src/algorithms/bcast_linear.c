#include "algorithms/star.h"

static bool linear_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    return star_round(shape, round, false, steps);
}

const algorithm_t bcast_linear = {
    .method = {"linear", UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_FANOUT, "one to all"},
    .round = linear_round,
    .width = WIDTH_WINDOW,
};
