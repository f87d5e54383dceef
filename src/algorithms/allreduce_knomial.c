#include "algorithms/grid.h"

static void knomial_plan(shape_t *shape)
{
    grid_plan(shape);
    shape->n_scratch = shape->grid.radixes[0] - 1;
}

static void exchange(const shape_t *shape, unsigned index, steps_t *steps)
{
    grid_level_t level = grid_level(shape, index);
    span_t sum = index > 0 || grid_is_paired(shape) ? WHOLE_DST : WHOLE_SRC;
    for (unsigned i = 1; i < level.radix; i++) {
        steps_send(steps, grid_partner(shape, &level, rank_after(level.digit, i, level.radix)),
                   sum);
    }
    grid_combine(shape, &level, sum, 0, steps);
    steps_reduce(steps, WHOLE_DST, index + 1 == shape->grid.n_levels);
}

static bool knomial_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    /* Most ranks have no pair, and go straight to the exchanges. */
    unsigned n_levels = shape->grid.n_levels;
    bool paired = grid_is_paired(shape);
    if (round >= n_levels + 2 * paired) {
        return false;
    }
    if (paired && round == 0) {
        grid_fold(shape, WHOLE_DST, steps);
    } else if (round > n_levels) {
        grid_unfold(shape, steps);
    } else if (!grid_is_extra(shape)) {
        exchange(shape, round - paired, steps);
    }
    return true;
}

const algorithm_t allreduce_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_BARRIER,
               "recursive doubling, with any radix"},
    .round = knomial_round,
    .plan = knomial_plan,
    .width = WIDTH_RADIX,
};
