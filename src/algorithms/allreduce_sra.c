#include "algorithms/grid.h"

static bool sra_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned n_levels = shape->grid.n_levels;
    span_t whole = span_dst(0, shape->n_blocks);
    if (round > 2 * n_levels + 1) {
        return false;
    }
    if (round == 0) {
        grid_fold(shape, whole, steps);
    } else if (round > 2 * n_levels) {
        grid_unfold(shape, steps);
    } else if (grid_is_extra(shape)) {
        return true;
    } else if (round <= n_levels) {
        grid_halve(shape, round - 1, whole, steps);
    } else {
        grid_level_t level = grid_level(shape, 2 * n_levels - round);
        grid_double(shape, &level, level.radix, whole, steps);
    }
    return true;
}

const algorithm_t allreduce_sra_knomial = {
    .method = {"sra_knomial", UCC_COLL_TYPE_ALLREDUCE,
               "recursive reduce-scatter and allgather, with any radix"},
    .round = sra_round,
    .plan = grid_plan_blocks,
    .width = WIDTH_SPLIT_RADIX,
};

const algorithm_t allreduce_halving_doubling = {
    .method = {"halving_doubling", UCC_COLL_TYPE_ALLREDUCE, "sra_knomial with radix 2"},
    .round = sra_round,
    .plan = grid_plan_blocks,
};
