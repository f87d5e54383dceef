#include "algorithms/algorithm.h"

static void bruck_plan(shape_t *shape)
{
    shape->widest = shape->size / 2;
    shape->n_scratch = shape->size + 2 * shape->widest;
}

/* The block in slot i has to travel i ranks, and moves once for each bit that is set in i. */
static bool bruck_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    tutti_rank_t rank = shape->rank, size = shape->size;
    uint64_t bit = (uint64_t)1 << round;
    if (bit >= size) {
        return false;
    }
    span_t all = span_scratch(0, 0, size);
    if (round == 0) {
        steps_copy(steps, span_src(rank, size), all);
    }

    tutti_rank_t count = size / (2 * bit) * bit + size_max(size % (2 * bit), bit) - bit;
    span_t moving = span_scratch(bit, 0, count);
    span_t out = span_scratch(size, 0, count);
    span_t in = span_scratch(size + count, 0, count);
    moving.comb = round + 1;
    steps_copy(steps, moving, out);
    steps_wait(steps);
    steps_send(steps, rank_after(rank, bit, size), out);
    steps_recv(steps, rank_before(rank, bit, size), in);
    steps_wait(steps);
    steps_copy(steps, in, moving);

    if (2 * bit >= size) {
        span_t senders = span_dst(rank, size);
        senders.backwards = true;
        steps_copy(steps, all, senders);
    }
    return true;
}

const algorithm_t alltoall_bruck = {
    .method = {"bruck", UCC_COLL_TYPE_ALLTOALL, "forwards blocks in log2(size) rounds"},
    .round = bruck_round,
    .plan = bruck_plan,
};
