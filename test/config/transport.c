/* The example transport is a real one. run-transport builds it as its page says to. */
#include "config/printed.h"
#include "harness/suite.h"

#include <signal.h>
#include <ucc/api/uccx.h>

/* Today's example, and that of 0.1, which has the old names and does its own matching. */
#define TEST_BOTH(name)                                                                            \
    static void name(void);                                                                        \
    TEST(example_transport, name)                                                                  \
    {                                                                                              \
        SET("UCC_COMPONENT_PATH", test_build_path("examples/transport/.libs"));                    \
        name();                                                                                    \
    }                                                                                              \
    TEST(released_transport, name)                                                                 \
    {                                                                                              \
        SET("UCC_COMPONENT_PATH", test_build_path("test/config/released/.libs"));                  \
        name();                                                                                    \
    }                                                                                              \
    static void name(void)

TEST_BOTH(runs_the_suite)
{
    test_suite_t suite = {.job = {.ranks = 3, .env = {"UCC_TLS=unix", "UCC_STATS=y"}},
                          .parts = SUITE_SIZES | SUITE_OUTSTANDING | SUITE_ACTIVE_SETS,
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

TEST_BOTH(reports_a_dead_rank)
{
    test_job_t job = {.ranks = 3, .env = {"UCC_TLS=unix"}, .killed = UCC_BIT(1), .timeout = 20};
    CHECK_CONTAINS(test_team(&job, lose_rank_one), "rank 1");
}

static void pass_messages(test_rank_t *self)
{
    int64_t values[3];
    ucc_coll_req_h requests[3];
    uccx_message_t message = {{values, 1, UCC_DT_INT64}, UCCX_ANY_SOURCE, UINT64_MAX};
    bool has_matcher = !strstr(getenv("UCC_COMPONENT_PATH"), "config/released");

    if (!has_matcher) {
        CHECK_STATUS(uccx_message_recv_init(&message, requests, self->team), UCC_ERR_NOT_SUPPORTED);
        CHECK_CONTAINS(uccx_last_error(), "cannot receive from any source");
    }
    for (int i = 0; i < 3; i++) {
        values[i] = self->rank ? -1 : 40 + i;
        message = (uccx_message_t){{&values[i], 1, UCC_DT_INT64},
                                   has_matcher && self->rank ? UCCX_ANY_SOURCE : !self->rank,
                                   UINT64_MAX};
        CHECK_OK((self->rank ? uccx_message_recv_init
                             : uccx_message_send_init)(&message, &requests[i], self->team));
        CHECK_OK(ucc_collective_post(requests[i]));
    }
    for (int i = 0; i < 3; i++) {
        CHECK_OK(uccx_wait(requests[i]));
        CHECK_OK(ucc_collective_finalize(requests[i]));
        CHECK_EQ(values[i], 40 + i);
    }
}

TEST_BOTH(carries_messages)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TLS=unix"}}, pass_messages);
}

static void time_out_alone(test_rank_t *self)
{
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_TIMEOUT,
                            .coll_type = UCC_COLL_TYPE_BARRIER,
                            .timeout = 0.05};
    ucc_coll_req_h request;

    if (self->rank == 0) {
        CHECK_OK(ucc_collective_init_and_post(&args, &request, self->team));
        while (!uccx_team_error(self->team)) {
            ucc_context_progress(self->context);
        }
        CHECK_STATUS(ucc_collective_test(request), UCC_INPROGRESS);
        CHECK_OK(self->arg ? uccx_team_abort(self->team, NULL) : UCC_OK);
        CHECK_STATUS(self->arg ? ucc_collective_test(request) : uccx_wait(request),
                     UCC_ERR_TIMED_OUT);
        CHECK_OK(ucc_collective_finalize(request));
    }
    test_barrier();
}

TEST(example_transport, a_failed_request_ends_only_when_its_transport_has_stopped)
{
    SET("UCC_COMPONENT_PATH", test_build_path("test/config/stopping/.libs"));
    for (int aborts = 0; aborts < 2; aborts++) {
        test_job_t job = {.ranks = 2, .env = {"UCC_TLS=unix"}, .arg = aborts ? "abort" : NULL};
        const char *log = test_team(&job, time_out_alone);
        CHECK_CONTAINS(log, "cancelled in time");
        CHECK_LACKS(log, "too soon");
    }
}
