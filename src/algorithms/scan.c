#include "algorithms/algorithm.h"

static void scan_plan(shape_t *shape)
{
    shape->n_scratch = 2;
}

static void prepend_received(steps_t *steps, span_t own, span_t result)
{
    steps_source(steps, WHOLE_SCRATCH(0));
    steps_source(steps, own);
    steps_reduce(steps, result, false);
}

/*
 * Before the step of distance d, dst holds the reduction of d inputs, or of all there are to the
 * left. An exscan first shifts the inputs one rank to the right, and then scans without rank 0.
 */
static bool doubling_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    unsigned first = shape->kind == TUTTI_COLL_EXSCAN;
    uint64_t rank = shape->rank, distance = round ? power(2, round - first) : 1;
    uint64_t lowest = round ? first : 0;

    if (rank < lowest || lowest + distance >= shape->size) {
        return false;
    }
    span_t own = round ? WHOLE_DST : WHOLE_SRC;
    if (rank + distance < shape->size) {
        steps_send(steps, rank + distance, own);
    }
    if (rank >= lowest + distance) {
        steps_recv(steps, rank - distance, WHOLE_SCRATCH(0));
        steps_wait(steps);
        if (round < first) {
            steps_copy(steps, WHOLE_SCRATCH(0), WHOLE_DST);
        } else {
            prepend_received(steps, own, WHOLE_DST);
        }
    } else if (round == 0 && !first) {
        steps_copy(steps, WHOLE_SRC, WHOLE_DST);
    }
    return true;
}

static bool chain_round(const shape_t *shape, unsigned round, steps_t *steps)
{
    bool includes_own = shape->kind == TUTTI_COLL_SCAN, is_last = shape->rank + 1 == shape->size;
    span_t sum = shape->rank == 0 ? WHOLE_SRC : includes_own ? WHOLE_DST : WHOLE_SCRATCH(1);

    if (round == 0 && shape->rank > 0) {
        steps_recv(steps, shape->rank - 1, WHOLE_SCRATCH(0));
        steps_wait(steps);
        if (includes_own || !is_last) {
            prepend_received(steps, WHOLE_SRC, sum);
        }
    } else if (round == 1) {
        if (!is_last) {
            steps_send(steps, shape->rank + 1, sum);
        }
        if (includes_own == (shape->rank == 0)) {
            steps_copy(steps, includes_own ? WHOLE_SRC : WHOLE_SCRATCH(0), WHOLE_DST);
        }
    }
    return round < 2;
}

const algorithm_t scan_doubling = {
    .method = {"doubling", TUTTI_COLLS_SCANS, "adds the sums from doubling distances to the left"},
    .round = doubling_round,
    .plan = scan_plan,
};

const algorithm_t scan_chain = {
    .method = {"chain", TUTTI_COLLS_SCANS, "passes the sum from rank to rank, in fine fragments"},
    .round = chain_round,
    .plan = scan_plan,
    .fine = true,
};
