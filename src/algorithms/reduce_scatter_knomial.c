#include "algorithms/grid.h"

/* Scratch has a slot for each rank's sum, and behind those the room for what arrives. */
static void knomial_plan(shape_t *shape)
{
    grid_plan(shape);
    const grid_t *grid = &shape->grid;
    shape->n_scratch = shape->size + (grid->extras ? 2 * grid->cells : grid->cells);
}

/* Far partners come first, so that every message is a run of consecutive blocks. */
static void halve(const shape_t *shape, unsigned index, steps_t *steps)
{
    grid_level_t level = grid_level(shape, index);
    bool paired = grid_is_paired(shape);
    buffer_t sums = paired || index + 1 < shape->grid.n_levels ? BUFFER_SCRATCH : BUFFER_SRC;
    for (unsigned i = 1; i < level.radix; i++) {
        unsigned digit = rank_after(level.digit, i, level.radix);
        steps_send(steps, grid_partner(shape, &level, digit),
                   grid_ranks(shape, sums, &level, digit));
    }
    grid_combine(shape, &level, grid_ranks(shape, sums, &level, level.digit), shape->size, steps);
    buffer_t home = paired || index > 0 ? BUFFER_SCRATCH : BUFFER_DST;
    steps_reduce(steps, grid_ranks(shape, home, &level, level.digit), index == 0);
}

static bool knomial_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned n_levels = shape->grid.n_levels;
    tutti_rank_t rank = shape->rank, other = rank ^ 1;
    if (round > n_levels + grid_is_paired(shape)) {
        return false;
    }
    if (round == 0) {
        grid_fold(shape, span_scratch(0, 0, shape->size), steps);
    } else if (grid_is_extra(shape)) {
        if (round == 1) {
            steps_recv(steps, other, span_dst(rank, 1));
        }
    } else if (round <= n_levels) {
        halve(shape, n_levels - round, steps);
    } else {
        steps_send(steps, other, span_scratch(other, other, 1));
        steps_copy(steps, span_scratch(rank, rank, 1), span_dst(rank, 1));
    }
    return true;
}

const algorithm_t reduce_scatter_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV,
               "recursive halving, with any radix"},
    .round = knomial_round,
    .plan = knomial_plan,
    .width = WIDTH_RADIX,
    .reorders = true,
};
