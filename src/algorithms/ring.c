/* Rings: a reduce-scatter, an allgather, or one after the other. Each takes size - 1 rounds. */
#include "algorithms/algorithm.h"

static tutti_rank_t ring_back(const shape_t *shape, tutti_rank_t distance)
{
    return rank_before(shape->rank, distance, shape->size);
}

static tutti_rank_t ring_next(const shape_t *shape)
{
    return rank_after(shape->rank, 1, shape->size);
}

static void ring_plan_sums(shape_t *shape)
{
    shape->n_blocks = shape->size;
    shape->n_scratch = size_min(2, shape->size - 1);
}

/* Adds the own input to the sum that arrives, and passes it on in the next round. */
static void ring_reduce(const shape_t *shape, unsigned round, steps_t *steps)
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
static void ring_pass(const shape_t *shape, unsigned round, span_t own, steps_t *steps)
{
    steps_send(steps, ring_next(shape), round == 0 ? own : span_dst(ring_back(shape, round), 1));
    steps_recv(steps, ring_back(shape, 1), span_dst(ring_back(shape, round + 1), 1));
}

static bool ring_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    bool reduces = tutti_coll_kind_in(shape->kind, TUTTI_COLLS_REDUCING);
    bool gathers = !tutti_coll_kind_in(shape->kind, TUTTI_COLLS_SRC_BLOCKS);
    unsigned first_pass = reduces ? shape->size - 1 : 0;
    span_t own = reduces ? span_dst(shape->rank, 1) : span_src(shape->rank, 1);

    if (round < first_pass) {
        ring_reduce(shape, round, steps);
    } else if (gathers && round - first_pass < shape->size - 1) {
        ring_pass(shape, round - first_pass, own, steps);
    } else {
        return false;
    }
    if (round == 0 && !reduces) {
        steps_copy(steps, own, span_dst(shape->rank, 1));
    }
    return true;
}

const algorithm_t allgather_ring = {
    .method = {"ring", UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
               "each block travels round a ring"},
    .round = ring_round,
};

const algorithm_t allreduce_ring = {
    .method = {"ring", UCC_COLL_TYPE_ALLREDUCE, "reduce-scatter and allgather round a ring"},
    .round = ring_round,
    .plan = ring_plan_sums,
    .reorders = true,
};

const algorithm_t allreduce_chunked_ring = {
    .method = {"chunked_ring", UCC_COLL_TYPE_ALLREDUCE,
               "ring in small fragments, which overlaps reducing with sending"},
    .round = ring_round,
    .plan = ring_plan_sums,
    .fine = true,
    .reorders = true,
};

const algorithm_t reduce_scatter_ring = {
    .method = {"ring", UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV,
               "each sum travels round a ring"},
    .round = ring_round,
    .plan = ring_plan_sums,
    .reorders = true,
};
