#include "algorithms/grid.h"

static void sag_plan(shape_t *shape)
{
    grid_plan_blocks(shape);
    shape->n_scratch = 0;
}

/* The allgather sends nothing to the root's side, so the root's buffer is never written. */
static bool sag_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned n_levels = shape->grid.n_levels;
    span_t whole = span_dst(0, shape->n_blocks);
    if (round == 2 * n_levels) {
        grid_unfold(shape, steps);
    } else if (round < 2 * n_levels && !grid_is_extra(shape)) {
        grid_level_t level = grid_level(shape, size_min(round, 2 * n_levels - 1 - round));
        if (round < n_levels) {
            grid_rooted(shape, &level, false, whole, steps);
        } else {
            grid_double(shape, &level, grid_root_digit(shape, &level), whole, steps);
        }
    }
    return round <= 2 * n_levels;
}

const algorithm_t bcast_sag_knomial = {
    .method = {"sag_knomial", UCC_COLL_TYPE_BCAST,
               "recursive scatter and allgather, with any radix"},
    .round = sag_round,
    .plan = sag_plan,
    .width = WIDTH_SPLIT_RADIX,
};
