/* Whom timeouts, warnings and ucc_ps name when one rank holds up the rest. */
#include "runtime/calls.h"

#include <grp.h>
#include <signal.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 1 << 18, NOBODY = 65534 };

typedef struct {
    int late;
    double timeout;
    bool progresses, posts;
    const char *doing;
    atomic_int n_done;
} plot_t;

static void await_others(const test_rank_t *self, plot_t *plot)
{
    for (double end = test_now() + 30; plot->n_done < self->size - 1; test_sleep(0.002)) {
        CHECK(test_now() < end);
        if (plot->progresses) {
            progress_for(self->context, 0.001);
        }
    }
}

static void expect_blame(const test_rank_t *self, plot_t *plot, ucc_status_t status)
{
    CHECK_STATUS(status, UCC_ERR_TIMED_OUT);
    CHECK_CONTAINS(uccx_team_error(self->team), test_format("waiting for rank %d on ", plot->late));
    CHECK_CONTAINS(uccx_team_error(self->team), test_format("rank %d %s", plot->late, plot->doing));
    meet(self->context, &plot->n_done, self->size - 1);
}

static void time_out_in_a_ring(test_rank_t *self)
{
    plot_t *plot = self->arg;
    call_t *call = call_new(self->team, UCC_COLL_TYPE_ALLREDUCE, LARGE, 0, 1);

    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLTOALL, 5, 0, 0));
    test_barrier();
    if (self->rank != plot->late) {
        call_limit(call, plot->timeout);
        expect_blame(self, plot, call_run(call, self->team));
        return;
    }
    ucc_coll_req_h request = plot->posts ? call_post(call, self->team) : NULL;
    await_others(self, plot);
    CHECK((request ? call_finish(call, request) : call_end(call, UCC_ERR_NO_MESSAGE)) < 0);
}

static void run_plot(plot_t wanted, int ranks, int hosts, test_rank_fn *body)
{
    plot_t *plot = test_shared(sizeof *plot);

    *plot = wanted;
    test_team(&(test_job_t){.ranks = ranks,
                            .hosts = hosts,
                            .arg = plot,
                            .env = {"UCC_WAIT=sleep", "UCC_CLS=basic",
                                    "UCC_CL_BASIC_TUNE=allreduce:@ring",
                                    hosts ? NULL : "UCC_TL_SHM_TUNE=allreduce:@ring"}},
              body);
}

#define ABSENT "has not arrived, and last posted alltoall of "

TEST(late_rank, is_named_alone_by_every_timeout)
{
    run_plot((plot_t){2, 1, .doing = ABSENT}, 6, 0, time_out_in_a_ring);
}

TEST(late_rank, is_named_by_a_timeout_shorter_than_any_question)
{
    run_plot((plot_t){1, 0.02, .doing = ABSENT}, 5, 0, time_out_in_a_ring);
}

TEST(late_rank, that_has_posted_and_calls_no_progress_is_named)
{
    run_plot(
        (plot_t){3, 2, .posts = true, .doing = "is not calling progress, and last posted allr"}, 5,
        0, time_out_in_a_ring);
}

TEST(late_rank, is_named_across_hosts)
{
    run_plot((plot_t){2, 2.5, .doing = "does not answer"}, 5, 5, time_out_in_a_ring);
    run_plot((plot_t){0, 2, .progresses = true, .doing = ABSENT}, 4, 4, time_out_in_a_ring);
}

static void time_out_in_a_pipeline(test_rank_t *self)
{
    plot_t *plot = self->arg;
    int32_t value;
    ucc_coll_req_h request;
    uccx_message_t message = {.buffer = {&value, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                              .peer = self->rank + 1,
                              .flags = UCC_COLL_ARGS_FLAG_TIMEOUT,
                              .timeout = self->rank == 0 ? plot->timeout : 30};

    CHECK_OK(run_one(self->team, UCC_COLL_TYPE_BARRIER, 0, 0, 0));
    if (self->rank == plot->late) {
        await_others(self, plot);
        return;
    }
    CHECK_OK(uccx_message_recv_init(&message, &request, self->team));
    CHECK_OK(ucc_collective_post(request));
    ucc_status_t status = uccx_wait(request);
    CHECK_OK(ucc_collective_finalize(request));
    CHECK_OK(uccx_team_abort(self->team, NULL)); /* tells the others */
    expect_blame(self, plot, status);
}

TEST(late_rank, is_named_at_the_far_end_of_a_pipeline)
{
    run_plot((plot_t){3, 1.5, .doing = "last posted barrier #0 on team 0"}, 4, 0,
             time_out_in_a_pipeline);
}

/* ---- ucc_ps ---- */

/* Other jobs of this user may be running, so the tests use simulated hosts. */
static const char *await_listing(const char *option, const char *part, int count)
{
    for (double end = test_now() + 20;;) {
        test_output_t output = TEST_RUN("ucc_ps", option);
        CHECK_EQ(output.status, 0);
        if (test_count(output.out, part) >= count) {
            return output.out;
        }
        CHECKF(test_now() < end, "no '%s' in:\n%s", part, output.out);
    }
}

static void expect_closed_to_others(void)
{
    struct shmid_ds facts;
    int last = shmctl(0, SHM_INFO, &facts), open_to_others, status;
    pid_t stranger = fork();

    if (stranger == 0) {
        int readable = 0;
        bool is_stranger = setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0;
        for (int index = 0; is_stranger && index <= last; index++) {
            readable += shmctl(index, SHM_STAT, &facts) >= 0;
        }
        _exit(readable);
    }
    CHECK(waitpid(stranger, &status, 0) == stranger && status == 0);
    CHECK(count_segments(&open_to_others) > 0 && open_to_others == 0);
}

static void look_at_own_host(void)
{
    const char *text = await_listing(NULL, "waiting  ", 2);

    CHECK_CONTAINS(text, "team 0, 4 ranks (3 shown): waiting for rank 2 on host0; rank 2 " ABSENT);
    CHECK_CONTAINS(text,
                   test_format("%d  stopped         -  last: alltoall of ", test_rank_pid(2)));
    CHECK_EQ(test_count(text, " s  allreduce of 262144 int32 (sum) #1\n"), 2);
    CHECK_EQ(test_count(text, "job "), 1);
#ifdef HAVE_JANSSON
    text = await_listing("--json", "\"late\": [{\"rank\": 2, \"host\": \"host0\"}]", 3);
    CHECK_CONTAINS(text, "\"state\": \"stopped\", \"operation\": null, \"seconds\": null");
#endif
    CHECK(test_count(TEST_RUN("timeout", "3", "ucc_ps", "--watch=0.1").out, "job ") > 1);
    expect_closed_to_others();
}

/* The last two ranks only look on, each from one of the hosts. */
static void wait_for_a_stopped_rank(test_rank_t *self)
{
    if (self->rank == 4) {
        look_at_own_host();
    } else if (self->rank == 5) {
        await_listing(NULL, "(1 shown): waiting for rank 2 on host0; rank 2 " ABSENT, 1);
    }
    if (self->rank >= 4 && ++*(atomic_int *)self->arg == 2) {
        kill(test_rank_pid(2), SIGCONT);
    }
    if (self->rank < 4) {
        ucc_oob_coll_t oob = test_oob((int[]){0, 1, 2, 3}, 4);
        self->lib = test_lib_create(UCC_THREAD_SINGLE);
        self->context = test_context_create(self->lib, &oob);
        self->team = test_team_from_oob(self->context, oob);
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLTOALL, 5, 0, 0));
        CHECK(self->rank != 2 || raise(SIGSTOP) == 0);
        CHECK_OK(run_one(self->team, UCC_COLL_TYPE_ALLREDUCE, LARGE, 0, 1));
    }
    test_barrier();
    CHECK(self->rank != 4 || !strstr(await_listing(NULL, "idle", 3), "waiting"));
    test_barrier();
    if (self->rank < 4) {
        CHECK_OK(ucc_team_destroy(self->team));
        CHECK_OK(ucc_context_destroy(self->context));
        CHECK_OK(ucc_finalize(self->lib));
    }
    test_barrier();
    CHECK(self->rank != 4 || await_listing(NULL, "no jobs", 1));
}

TEST(ucc_ps, names_a_stopped_rank_on_its_host_and_on_another)
{
    test_spawn(&(test_job_t){.ranks = 6,
                             .hosts = 2,
                             .host_of = (int[]){0, 0, 0, 1, 0, 1},
                             .arg = test_shared(sizeof(atomic_int)),
                             .env = {"UCC_WAIT=sleep"}},
               wait_for_a_stopped_rank);
}

TEST(ucc_ps, refuses_bad_options)
{
    CHECK_CONTAINS(TEST_RUN("ucc_ps", "--watch=soon").err, "takes seconds from 0.1 to 86400");
    CHECK_EQ(TEST_RUN("ucc_ps", "--watch=nan").status, 2);
    CHECK_EQ(TEST_RUN("ucc_ps", "1234").status, 2);
    CHECK_CONTAINS(TEST_RUN("ucc_ps", "--help").out, "Usage: ucc_ps");
}
