#include "algorithms/grid.h"

static void exchange(const shape_t *shape, unsigned index, steps_t *steps)
{
    grid_level_t level = grid_level(shape, index);
    bool from_src = index == 0 && !grid_is_paired(shape);
    span_t own = grid_ranks(shape, from_src ? BUFFER_SRC : BUFFER_DST, &level, level.digit);
    for (unsigned i = 1; i < level.radix; i++) {
        unsigned digit = rank_after(level.digit, i, level.radix);
        tutti_rank_t partner = grid_partner(shape, &level, digit);
        steps_send(steps, partner, own);
        steps_recv(steps, partner, grid_ranks(shape, BUFFER_DST, &level, digit));
    }
    if (from_src) {
        steps_copy(steps, own, span_dst(shape->rank, 1));
    }
}

static bool knomial_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    span_t own = span_src(shape->rank, 1);
    if (round == 0) {
        if (grid_is_extra(shape)) {
            steps_send(steps, shape->rank ^ 1, own);
        } else if (grid_is_paired(shape)) {
            steps_recv(steps, shape->rank ^ 1, span_dst(shape->rank ^ 1, 1));
            steps_copy(steps, own, span_dst(shape->rank, 1));
        }
    } else if (round > shape->grid.n_levels) {
        grid_unfold(shape, steps);
    } else if (!grid_is_extra(shape)) {
        exchange(shape, round - 1, steps);
    }
    return round <= shape->grid.n_levels + 1;
}

const algorithm_t allgather_knomial = {
    .method = {"knomial", UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
               "recursive doubling, with any radix"},
    .round = knomial_round,
    .plan = grid_plan,
    .width = WIDTH_RADIX,
};
