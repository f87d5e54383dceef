#include "algorithms/grid.h"

static void sag_plan(shape_t *shape)
{
    grid_plan_blocks(shape);
    shape->n_scratch = 0;
}

/* The partner on the root's side, if there is one, holds all parts and hands them out. */
static void scatter(const shape_t *shape, const grid_level_t *level, span_t whole, steps_t *steps)
{
    unsigned holder = grid_root_digit(shape, level);
    if (holder == level->digit) {
        for (unsigned i = 1; i < level->radix; i++) {
            unsigned digit = rank_after(holder, i, level->radix);
            steps_send(steps, grid_partner(shape, level, digit), grid_part(whole, level, digit));
        }
    } else if (holder < level->radix) {
        steps_recv(steps, grid_partner(shape, level, holder),
                   grid_part(whole, level, level->digit));
    }
}

/* That partner is sent nothing, so the root's buffer is never written. */
static void allgather(const shape_t *shape, const grid_level_t *level, span_t whole, steps_t *steps)
{
    unsigned holder = grid_root_digit(shape, level);
    for (unsigned i = 1; i < level->radix; i++) {
        unsigned digit = rank_after(level->digit, i, level->radix);
        tutti_rank_t partner = grid_partner(shape, level, digit);
        if (digit != holder) {
            steps_send(steps, partner, grid_part(whole, level, level->digit));
        }
        if (level->digit != holder) {
            steps_recv(steps, partner, grid_part(whole, level, digit));
        }
    }
}

static bool sag_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned n_levels = shape->grid.n_levels;
    span_t whole = span_dst(0, shape->n_blocks);
    if (round == 2 * n_levels) {
        grid_unfold(shape, steps);
    } else if (round < 2 * n_levels && !grid_is_extra(shape)) {
        grid_level_t level = grid_level(shape, size_min(round, 2 * n_levels - 1 - round));
        (round < n_levels ? scatter : allgather)(shape, &level, whole, steps);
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
