#include "algorithms/grid.h"

/* Takes the largest factors first. False if one is above the radix. */
static bool grid_factor(grid_t *grid, unsigned radix)
{
    grid->n_levels = 0;
    for (tutti_rank_t rest = grid->cells; rest > 1; rest /= radix) {
        while (rest % radix != 0) {
            radix--;
        }
        if (radix == 1) {
            return false;
        }
        grid->radixes[grid->n_levels++] = radix;
    }
    return true;
}

void grid_plan(shape_t *shape)
{
    grid_t *grid = &shape->grid;
    grid->cells = shape->size;
    if (!grid_factor(grid, shape->width)) {
        tutti_rank_t full = shape->width;
        while (shape->size / full >= shape->width) {
            full *= shape->width;
        }
        grid->cells = shape->size / full * full;
        grid_factor(grid, shape->width);
    }
    grid->extras = shape->size - grid->cells;
    grid->cell = grid_cell_of(shape, shape->rank);
    if (shape->n_blocks > 1) {
        shape->widest =
            grid->extras ? shape->size : shape->size / grid->radixes[grid->n_levels - 1];
    }
}

grid_level_t grid_level(const shape_t *shape, unsigned level)
{
    const grid_t *grid = &shape->grid;
    grid_level_t at = {.radix = 1, .stride = 1, .part = grid->cells};
    for (unsigned i = 0; i <= level; i++) {
        at.first += at.digit * at.part;
        at.stride *= at.radix;
        at.radix = grid->radixes[i];
        at.digit = grid->cell / at.stride % at.radix;
        at.part /= at.radix;
    }
    at.base = grid->cell - at.digit * at.stride;
    return at;
}

void grid_fold(const shape_t *shape, span_t sum, steps_t *steps)
{
    span_t own = span_src(0, shape->n_blocks);
    span_t other = span_scratch(0, 0, shape->n_blocks);
    if (grid_is_extra(shape)) {
        steps_send(steps, shape->rank ^ 1, own);
    } else if (grid_is_paired(shape)) {
        steps_recv(steps, shape->rank ^ 1, other);
        steps_wait(steps);
        steps_source(steps, shape->rank & 1 ? other : own);
        steps_source(steps, shape->rank & 1 ? own : other);
        steps_reduce(steps, sum, false);
    }
}

void grid_unfold(const shape_t *shape, steps_t *steps)
{
    if (grid_is_paired(shape)) {
        steps_add(steps, grid_is_extra(shape) ? STEP_RECV : STEP_SEND, shape->rank ^ 1,
                  span_dst(0, shape->n_blocks));
    }
}

static span_t grid_landing(const grid_level_t *level, span_t own, tutti_rank_t slot, unsigned digit)
{
    unsigned place = digit - (digit > level->digit);
    return span_scratch(slot + place * own.count, own.first, own.count);
}

void grid_combine(const shape_t *shape, const grid_level_t *level, span_t own, tutti_rank_t slot,
                  steps_t *steps)
{
    for (unsigned digit = 0; digit < level->radix; digit++) {
        if (digit != level->digit) {
            steps_recv(steps, grid_partner(shape, level, digit),
                       grid_landing(level, own, slot, digit));
        }
    }
    steps_wait(steps);
    for (unsigned digit = 0; digit < level->radix; digit++) {
        steps_source(steps, digit == level->digit ? own : grid_landing(level, own, slot, digit));
    }
}
