/*
 * The geometry of recursive exchanges. A team is a grid of cells, whose numbers have one digit per
 * level; cells that differ only in a level's digit exchange at that level. A size with no factor
 * above the radix fills a grid exactly. Otherwise the first cells hold two neighbouring ranks: a
 * proxy, and an extra that only talks to it.
 */
#pragma once

#include "algorithms/algorithm.h"

typedef struct {
    unsigned radix, digit;
    tutti_rank_t stride; /* between the cells that exchange */
    tutti_rank_t base;   /* the one of them with digit 0 */
    /* With a block for each cell, the level cuts the blocks from `first` into `radix` parts. */
    tutti_rank_t first, part;
} grid_level_t;

void grid_plan(shape_t *shape);
grid_level_t grid_level(const shape_t *shape, unsigned level);

/* The proxy combines its extra's input with its own. The scratch for it starts at slot 0. */
void grid_fold(const shape_t *shape, span_t sum, steps_t *steps);
/* The proxy hands the whole result to its extra. */
void grid_unfold(const shape_t *shape, steps_t *steps);
/* Receives a partial sum from each partner, from `slot` on, and reduces them all in rank order. */
void grid_combine(const shape_t *shape, const grid_level_t *level, span_t own, tutti_rank_t slot,
                  steps_t *steps);

static inline tutti_rank_t grid_cell_of(const shape_t *shape, tutti_rank_t rank)
{
    return rank < 2 * shape->grid.extras ? rank / 2 : rank - shape->grid.extras;
}

static inline tutti_rank_t grid_first_rank(const shape_t *shape, tutti_rank_t cell)
{
    return cell + size_min(cell, shape->grid.extras);
}

/* The root is never an extra. */
static inline tutti_rank_t grid_proxy(const shape_t *shape, tutti_rank_t cell)
{
    return cell == grid_cell_of(shape, shape->root) ? shape->root : grid_first_rank(shape, cell);
}

/* Whether this rank shares its cell, with rank ^ 1. */
static inline bool grid_is_paired(const shape_t *shape)
{
    return shape->grid.cell < shape->grid.extras;
}

static inline bool grid_is_extra(const shape_t *shape)
{
    return grid_is_paired(shape) && grid_proxy(shape, shape->grid.cell) != shape->rank;
}

static inline tutti_rank_t grid_partner(const shape_t *shape, const grid_level_t *level,
                                        unsigned digit)
{
    return grid_proxy(shape, level->base + digit * level->stride);
}

/* A part of `whole`, which is a span of the whole vector. */
static inline span_t grid_part(span_t whole, const grid_level_t *level, unsigned digit)
{
    whole.first = level->first + digit * level->part;
    whole.slot += whole.first;
    whole.count = level->part;
    return whole;
}

/* With a block for each rank: those of the cells that a partner has gathered, or is to reduce. */
static inline span_t grid_ranks(const shape_t *shape, buffer_t buffer, const grid_level_t *level,
                                unsigned digit)
{
    tutti_rank_t cell = level->base - level->base % level->stride + digit * level->stride;
    tutti_rank_t first = grid_first_rank(shape, cell);
    tutti_rank_t count = grid_first_rank(shape, cell + level->stride) - first;
    return (span_t){.buffer = buffer, .first = first, .count = count, .slot = first};
}

/* The digit of the root's cell if it agrees with ours at all higher levels, or else the radix. */
static inline unsigned grid_root_digit(const shape_t *shape, const grid_level_t *level)
{
    tutti_rank_t root = grid_cell_of(shape, shape->root) / level->stride;
    return size_min(root - level->base / level->stride, level->radix);
}
