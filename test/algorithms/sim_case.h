/* One collective on the simulated team, checked against the test's own arithmetic. */
#ifndef TEST_ALGORITHMS_SIM_CASE_H
#define TEST_ALGORITHMS_SIM_CASE_H

#include "algorithms/sim.h"

typedef struct {
    const char *layer, *algorithm;
    tutti_coll_kind_t kind;
    tutti_rank_t size, root;
    size_t count;  /* elements of a block; those of a vector form vary around it */
    uint64_t seed; /* of the lengths and the data */
    bool average;
    bool users_type; /* twelve bytes, with an operation that does not commute */
    /* A bit for each rank. */
    uint64_t in_place, on_device, absent;
    unsigned reposts;
    unsigned cancel_after; /* ticks, unless 0 */
    long misjudged;        /* what the last rank adds to the bytes that it expects of rank 0 */
} sim_case_t;

/*
 * UCC_OK if all ranks finished, and then with every byte right. After the first error, or after
 * cancel_after, all ranks are cancelled. Either way nothing may be left behind.
 */
ucc_status_t sim_case_run(const sim_case_t *spec);

#endif
