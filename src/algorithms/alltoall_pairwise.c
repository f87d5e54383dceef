#include "algorithms/algorithm.h"

static void pairwise_plan(shape_t *shape)
{
    shape->n_scratch = shape->in_place ? shape->width : 0;
}

/* At turn t, ranks whose sum is t swap blocks. In place, each arrives in scratch first. */
static bool pairwise_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    tutti_rank_t rank = shape->rank, first = round * shape->width;
    if (first >= shape->size) {
        return false;
    }
    unsigned n_turns = size_min(shape->width, shape->size - first);
    for (unsigned i = 0; i < n_turns; i++) {
        tutti_rank_t peer = rank_before(first + i, rank, shape->size);
        if (peer != rank) {
            steps_send(steps, peer, span_src(peer, 1));
            steps_recv(steps, peer, shape->in_place ? span_scratch(i, peer, 1) : span_dst(peer, 1));
        }
    }
    if (!shape->in_place) {
        if (round == 0) {
            steps_copy(steps, span_src(rank, 1), span_dst(rank, 1));
        }
        return true;
    }
    steps_wait(steps);
    for (unsigned i = 0; i < n_turns; i++) {
        tutti_rank_t peer = rank_before(first + i, rank, shape->size);
        if (peer != rank) {
            steps_copy(steps, span_scratch(i, peer, 1), span_dst(peer, 1));
        }
    }
    return true;
}

const algorithm_t alltoall_pairwise = {
    .method = {"pairwise", UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV,
               "swaps blocks directly, with a window of peers at a time"},
    .round = pairwise_round,
    .plan = pairwise_plan,
    .width = WIDTH_WINDOW,
};
