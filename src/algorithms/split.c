/* Large vectors, split over the grid: a reduce-scatter or scatter, then an allgather or gather. */
#include "algorithms/grid.h"

/* Cuts the vector into a block for each cell. */
static void grid_plan_blocks(shape_t *shape)
{
    grid_plan(shape);
    const grid_t *grid = &shape->grid;
    tutti_rank_t part = grid->cells / grid->radixes[0];
    shape->n_blocks = grid->cells;
    shape->widest = grid->extras ? grid->cells : part;
    shape->n_scratch = grid->extras ? grid->cells : grid->cells - part;
}

/* One level of a reduce-scatter that keeps its sums in `home`, a span of the whole vector. */
static void grid_halve(const shape_t *shape, unsigned index, span_t home, steps_t *steps)
{
    grid_level_t level = grid_level(shape, index);
    span_t sums = index > 0 || grid_is_paired(shape) ? home : span_src(0, shape->n_blocks);
    for (unsigned i = 1; i < level.radix; i++) {
        unsigned digit = rank_after(level.digit, i, level.radix);
        steps_send(steps, grid_partner(shape, &level, digit), grid_part(sums, &level, digit));
    }
    grid_combine(shape, &level, grid_part(sums, &level, level.digit), 0, steps);
    steps_reduce(steps, grid_part(home, &level, level.digit), index + 1 == shape->grid.n_levels);
}

/* One level of an allgather. The partner with digit `holder`, if any, has all parts already. */
static void grid_double(const shape_t *shape, const grid_level_t *level, unsigned holder,
                        span_t whole, steps_t *steps)
{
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

/* One level of a scatter from the partner on the root's side, or of a gather to it. */
static void grid_rooted(const shape_t *shape, const grid_level_t *level, bool to_root, span_t whole,
                        steps_t *steps)
{
    unsigned holder = grid_root_digit(shape, level);
    step_action_t action = (holder == level->digit) == to_root ? STEP_RECV : STEP_SEND;
    if (holder == level->digit) {
        for (unsigned i = 1; i < level->radix; i++) {
            unsigned digit = rank_after(holder, i, level->radix);
            steps_add(steps, action, grid_partner(shape, level, digit),
                      grid_part(whole, level, digit));
        }
    } else if (holder < level->radix) {
        steps_add(steps, action, grid_partner(shape, level, holder),
                  grid_part(whole, level, level->digit));
    }
}

/* Ranks with no dst keep their sums in scratch, behind the room for what arrives. */
static void srg_plan(shape_t *shape)
{
    grid_plan_blocks(shape);
    shape->n_scratch += shape->rank == shape->root ? 0 : shape->n_blocks;
}

static bool sum_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned n_levels = shape->grid.n_levels;
    tutti_rank_t n_blocks = shape->n_blocks;
    bool to_all = shape->kind == TUTTI_COLL_ALLREDUCE;
    span_t home = to_all || shape->rank == shape->root
                      ? span_dst(0, n_blocks)
                      : span_scratch(shape->n_scratch - n_blocks, 0, n_blocks);
    if (round > 2 * n_levels + to_all) {
        return false;
    }
    if (round == 0) {
        grid_fold(shape, home, steps);
    } else if (round > 2 * n_levels) {
        grid_unfold(shape, steps);
    } else if (grid_is_extra(shape)) {
        return to_all;
    } else if (round <= n_levels) {
        grid_halve(shape, round - 1, home, steps);
    } else {
        grid_level_t level = grid_level(shape, 2 * n_levels - round);
        if (to_all) {
            grid_double(shape, &level, level.radix, home, steps);
        } else {
            grid_rooted(shape, &level, true, home, steps);
        }
    }
    return true;
}

const algorithm_t allreduce_sra_knomial = {
    .method = {"sra_knomial", UCC_COLL_TYPE_ALLREDUCE,
               "recursive reduce-scatter and allgather, with any radix"},
    .round = sum_round,
    .plan = grid_plan_blocks,
    .width = WIDTH_SPLIT_RADIX,
};

const algorithm_t allreduce_halving_doubling = {
    .method = {"halving_doubling", UCC_COLL_TYPE_ALLREDUCE, "sra_knomial with radix 2"},
    .round = sum_round,
    .plan = grid_plan_blocks,
};

const algorithm_t reduce_srg = {
    .method = {"srg", UCC_COLL_TYPE_REDUCE, "recursive reduce-scatter and gather, with any radix"},
    .round = sum_round,
    .plan = srg_plan,
    .width = WIDTH_SPLIT_RADIX,
};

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
