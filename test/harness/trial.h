/* One case of the suite as one rank runs it, in steps, so that several can be outstanding. */
#ifndef TEST_HARNESS_TRIAL_H
#define TEST_HARNESS_TRIAL_H

#include "harness/suite.h"

enum {
    KINDS_REDUCING = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_REDUCE_SCATTER |
                     UCC_COLL_TYPE_REDUCE_SCATTERV,
    KINDS_WITHOUT_DATA = UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT,
    /* Those whose source, or destination, has a block for each rank. */
    KINDS_SPLITTING = UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_ALLTOALL |
                      UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_REDUCE_SCATTER |
                      UCC_COLL_TYPE_REDUCE_SCATTERV,
    KINDS_JOINING = UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_ALLGATHER |
                    UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV,
};

typedef struct trial trial_t;

trial_t *trial_init(const test_suite_t *suite, const test_rank_t *self, const suite_case_t *spec);
void trial_post(trial_t *trial); /* With new data each time, unless the case is one that rounds. */
uint64_t trial_finish(trial_t *trial); /* Waits and checks. If it rounds, hashes the result. */
void trial_finalize(trial_t *trial);

#endif
