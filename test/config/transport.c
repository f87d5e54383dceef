/* The example transport is a real one. run-transport builds it as its page says to. */
#include "config/printed.h"
#include "harness/suite.h"

#include <signal.h>

TEST(example_transport, runs_the_suite)
{
    SET("UCC_COMPONENT_PATH", test_build_path("examples/transport/.libs"));
    test_suite_t suite = {.job = {.ranks = 3, .env = {"UCC_TLS=unix", "UCC_STATS=y"}},
                          .parts = SUITE_SIZES | SUITE_OUTSTANDING,
                          .max_bytes = 100000};
    const char *stats = test_suite(&suite);
    CHECK_CONTAINS(stats, "tl/unix alltoallv ran");
    CHECK_LACKS(stats, "tl/shm");
}

static void lose_rank_one(test_rank_t *self)
{
    test_barrier();
    if (self->rank == 1) {
        raise(SIGKILL);
    }
    CHECK(test_collective(self, &(ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BARRIER}) < 0);
}

TEST(example_transport, reports_a_dead_rank)
{
    SET("UCC_COMPONENT_PATH", test_build_path("examples/transport/.libs"));
    test_job_t job = {.ranks = 3, .env = {"UCC_TLS=unix"}, .killed = UCC_BIT(1), .timeout = 20};
    CHECK_CONTAINS(test_team(&job, lose_rank_one), "rank 1");
}
