/* The two halves of ring algorithms, each of size - 1 rounds. */
#pragma once

#include "algorithms/algorithm.h"

static inline tutti_rank_t ring_back(const shape_t *shape, tutti_rank_t distance)
{
    return rank_before(shape->rank, distance, shape->size);
}

static inline tutti_rank_t ring_next(const shape_t *shape)
{
    return rank_after(shape->rank, 1, shape->size);
}

static inline void ring_plan_sums(shape_t *shape)
{
    shape->n_blocks = shape->size;
    shape->n_scratch = size_min(2, shape->size - 1);
}

/* Adds the own input to the sum that arrives, and passes it on in the next round. */
static inline void ring_reduce(const shape_t *shape, unsigned round, steps_t *steps)
{
    tutti_rank_t out = ring_back(shape, round + 1);
    tutti_rank_t in = ring_back(shape, round + 2);
    span_t sum = span_scratch(round % 2, in, 1);
    bool last = round + 2 == shape->size;

    steps_send(steps, ring_next(shape),
               round == 0 ? span_src(out, 1) : span_scratch(1 - round % 2, out, 1));
    steps_recv(steps, ring_back(shape, 1), sum);
    steps_wait(steps);
    steps_source(steps, sum);
    steps_source(steps, span_src(in, 1));
    steps_reduce(steps, last ? span_dst(in, 1) : sum, last);
}

/* Passes on the block that arrived in the last round, starting with `own`. */
static inline void ring_pass(const shape_t *shape, unsigned round, span_t own, steps_t *steps)
{
    steps_send(steps, ring_next(shape), round == 0 ? own : span_dst(ring_back(shape, round), 1));
    steps_recv(steps, ring_back(shape, 1), span_dst(ring_back(shape, round + 1), 1));
}
