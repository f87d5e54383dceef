#include "algorithms/algorithm.h"

static void bruck_plan(shape_t *shape)
{
    shape->widest = shape->size / 2;
}

/* Each rank holds the blocks of the `held` ranks from itself on, and fetches those that follow. */
static bool bruck_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    tutti_rank_t rank = shape->rank, size = shape->size;
    uint64_t held = power(shape->width, round);
    for (uint64_t distance = held; distance < size && distance < held * shape->width;
         distance += held) {
        tutti_rank_t count = size_min(held, size - distance);
        tutti_rank_t from = rank_after(rank, distance, size);
        steps_send(steps, rank_before(rank, distance, size),
                   round == 0 ? span_src(rank, 1) : span_dst(rank, count));
        steps_recv(steps, from, span_dst(from, count));
    }
    if (round == 0) {
        steps_copy(steps, span_src(rank, 1), span_dst(rank, 1));
    }
    return held < size;
}

const algorithm_t allgather_bruck = {
    .method = {"bruck", UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
               "Bruck's dissemination: the fewest rounds at any team size"},
    .round = bruck_round,
    .plan = bruck_plan,
    .width = WIDTH_RADIX,
};
