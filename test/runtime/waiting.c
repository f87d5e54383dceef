/* Sleeping, and the progress thread. */
#include "harness/suite.h"
#include "runtime/calls.h"

#include <sched.h>
#include <time.h>

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

/* A rank that polled would use all of the second that it waits. */
static void wait_a_second(test_rank_t *self)
{
    double before = cpu_seconds();

    if (self->rank == 1) {
        test_sleep(1);
    }
    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, 1000, 0, 0));
    CHECKF(cpu_seconds() - before < 0.1, "%.2f s of CPU", cpu_seconds() - before);
}

TEST(waiting, asleep_takes_almost_no_cpu)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_WAIT=sleep"}}, wait_a_second);
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_WAIT=sleep", "UCC_PROGRESS_THREAD=y"}},
              wait_a_second);
}

TEST(waiting, asleep_gives_right_results)
{
    test_suite(&(test_suite_t){.job = {.ranks = 3, .env = {"UCC_WAIT=sleep"}},
                               .parts = SUITE_RANDOM | SUITE_OUTSTANDING});
}

/* Each barrier would otherwise be a whole time slice of polling. */
static void meet_on_one_cpu(test_rank_t *self)
{
    int own = sched_getcpu(), cpus[2];
    cpu_set_t first;

    test_allgather(&own, cpus, sizeof own);
    CPU_ZERO(&first);
    CPU_SET(cpus[0], &first);
    CHECK_EQ(sched_setaffinity(0, sizeof first, &first), 0);
    double before = cpu_seconds();
    for (unsigned round = 0; round < 1000; round++) {
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, round));
    }
    CHECKF(cpu_seconds() - before < 0.3, "%.2f s of CPU", cpu_seconds() - before);
}

TEST(waiting, ranks_that_come_to_share_a_cpu_take_turns)
{
    test_team(&(test_job_t){.ranks = 2}, meet_on_one_cpu);
}

static void never_call_progress(test_rank_t *self)
{
    for (unsigned round = 0; round < 20; round++) {
        call_t *call = call_new(self->team, UCC_BIT(round % 16), round % 2 ? 200000 : 7, 1, round);
        ucc_coll_req_h request = call_post(call, self->team);
        while (ucc_collective_test(request) == UCC_INPROGRESS) {
            test_sleep(0.001);
        }
        CHECK_OK(call_finish(call, request));
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, 50, 0, round));
    }
}

TEST(waiting, the_progress_thread_finishes_what_is_posted)
{
    test_team(&(test_job_t){.ranks = 3, .env = {"UCC_PROGRESS_THREAD=y"}}, never_call_progress);
}
