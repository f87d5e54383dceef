#include "algorithms/grid.h"

/* Ranks with no dst keep their sums in scratch, behind the room for what arrives. */
static void srg_plan(shape_t *shape)
{
    grid_plan_blocks(shape);
    shape->n_scratch += shape->rank == shape->root ? 0 : shape->n_blocks;
}

static bool srg_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned n_levels = shape->grid.n_levels;
    tutti_rank_t n_blocks = shape->n_blocks;
    span_t home = shape->rank == shape->root
                      ? span_dst(0, n_blocks)
                      : span_scratch(shape->n_scratch - n_blocks, 0, n_blocks);
    if (round == 0) {
        grid_fold(shape, home, steps);
    } else if (round > 2 * n_levels || grid_is_extra(shape)) {
        return false;
    } else if (round <= n_levels) {
        grid_halve(shape, round - 1, home, steps);
    } else {
        grid_level_t level = grid_level(shape, 2 * n_levels - round);
        grid_rooted(shape, &level, true, home, steps);
    }
    return true;
}

const algorithm_t reduce_srg = {
    .method = {"srg", UCC_COLL_TYPE_REDUCE, "recursive reduce-scatter and gather, with any radix"},
    .round = srg_round,
    .plan = srg_plan,
    .width = WIDTH_SPLIT_RADIX,
};
