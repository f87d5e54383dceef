/* The root talks to every other rank itself, to `width` of them in a round. */
#pragma once

#include "algorithms/algorithm.h"

static inline unsigned star_rounds(const shape_t *shape)
{
    return shape->rank == shape->root ? (shape->size - 2) / shape->width + 1 : 1;
}

/* The block of a rank: its own, or the only one. */
static inline span_t star_block(const shape_t *shape, buffer_t buffer, tutti_rank_t rank)
{
    return (span_t){.buffer = buffer, .first = shape->n_blocks > 1 ? rank : 0, .count = 1};
}

/* Moves one block from src to dst between the root and each other rank. */
static inline bool star_round(const shape_t *shape, unsigned round, bool to_root, steps_t *steps)
{
    if (round >= star_rounds(shape)) {
        return false;
    }
    bool receives = (shape->rank == shape->root) == to_root;
    step_action_t action = receives ? STEP_RECV : STEP_SEND;
    buffer_t buffer = receives ? BUFFER_DST : BUFFER_SRC;
    if (shape->rank != shape->root) {
        steps_add(steps, action, shape->root, star_block(shape, buffer, shape->rank));
        return true;
    }

    tutti_rank_t first = 1 + round * shape->width;
    for (tutti_rank_t i = first; i < first + shape->width && i < shape->size; i++) {
        tutti_rank_t peer = rank_after(shape->root, i, shape->size);
        steps_add(steps, action, peer, star_block(shape, buffer, peer));
    }
    if (round == 0 && shape->n_blocks > 1) {
        steps_copy(steps, span_src(shape->rank, 1), span_dst(shape->rank, 1));
    }
    return true;
}
