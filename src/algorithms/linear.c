/* The root talks to every other rank itself, to `width` of them in a round. */
#include "algorithms/algorithm.h"

static unsigned star_rounds(const shape_t *shape)
{
    return shape->rank == shape->root ? (shape->size - 2) / shape->width + 1 : 1;
}

/* The block of a rank: its own, or the only one. */
static span_t star_block(const shape_t *shape, buffer_t buffer, tutti_rank_t rank)
{
    return (span_t){.buffer = buffer, .first = shape->n_blocks > 1 ? rank : 0, .count = 1};
}

/* Moves one block from src to dst between the root and each other rank. */
static bool star_round(const shape_t *shape, unsigned round, bool to_root, steps_t *steps)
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

static bool to_root_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    return star_round(shape, round, true, steps);
}

static bool from_root_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    return star_round(shape, round, false, steps);
}

static bool barrier_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    return to_root_round(shape, round, steps) ||
           from_root_round(shape, round - star_rounds(shape), steps);
}

const algorithm_t barrier_linear = {
    .method = {"linear", UCC_COLL_TYPE_BARRIER, "all to one, then one to all"},
    .round = barrier_round,
    .width = WIDTH_WINDOW,
};

const algorithm_t bcast_linear = {
    .method = {"linear", UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_FANOUT, "one to all"},
    .round = from_root_round,
    .width = WIDTH_WINDOW,
};

const algorithm_t gather_linear = {
    .method = {"linear", UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_FANIN,
               "every rank sends to the root"},
    .round = to_root_round,
    .width = WIDTH_WINDOW,
};

const algorithm_t scatter_linear = {
    .method = {"linear", UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV,
               "the root sends each rank its block"},
    .round = from_root_round,
    .width = WIDTH_WINDOW,
};
