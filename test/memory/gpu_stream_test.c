/* Collectives ordered on streams. */
#include "memory/bench.h"

#include <pthread.h>
#include <signal.h>

/* Still more than an engine or a control block takes at once, where the simulator is to be quick.
 */
static uint32_t rounds(void)
{
    return gpu_is_brief() ? 300 : 1000;
}

static void alternate(test_rank_t *self)
{
    static ucc_coll_req_h requests[1000];
    bench_t bench = bench_open(self);

    for (uint32_t round = 0; round < rounds(); round++) {
        requests[round] = bench_post(self, &bench, round, 100);
    }
    for (uint32_t round = 0; round < rounds(); round++) {
        finish(self, requests[round]);
    }
    bench_close(&bench);
}

GPU_TEST(a_thousand_triggered_collectives)
{
    for (int i = 0; i < WAYS; i++) {
        const char *log =
            run_way((test_job_t){.ranks = i == BY_CUDA ? 4 : 2, .timeout = 100}, i, alternate);
        CHECK_CONTAINS(log, test_format("%s allreduce ran %u ", ways[i].component, rounds() / 2));
        CHECK_CONTAINS(log, test_format("%s bcast ran %u ", ways[i].component, rounds() / 2));
    }
}

GPU_TEST(triggered_collectives_beside_a_progress_thread)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y"}, .timeout = 100};

    run_way(job, BY_CUDA, alternate);
    run_way(job, BY_HOST, alternate);
}

/* In bursts, which find the thread pausing between its polls, polling, and resting. */
static void leave_them_to_the_thread(test_rank_t *self)
{
    enum { BURST = 20 };
    static const double gaps[] = {0, 0.002, 0.03, 0.3};
    bench_t bench = bench_open(self);
    ucc_coll_req_h requests[BURST];

    for (uint32_t burst = 0; burst < TEST_LENGTH(gaps); burst++) {
        test_sleep(gaps[burst] * self->rank);
        for (uint32_t i = 0; i < BURST; i++) {
            requests[i] = bench_post(self, &bench, burst * BURST + i, 20);
        }
        for (uint32_t i = 0; i < BURST; i++) {
            while (ucc_collective_test(requests[i]) == UCC_INPROGRESS) {
                test_sleep(1e-4);
            }
            finish(self, requests[i]);
        }
    }
    bench_close(&bench);
}

GPU_TEST(a_progress_thread_ends_triggered_collectives)
{
    for (int way = 0; way < WAYS; way++) {
        run_way((test_job_t){.ranks = 3, .env = {"UCC_PROGRESS_THREAD=y"}}, way,
                leave_them_to_the_thread);
    }
}

static void post_in_turn(test_rank_t *self)
{
    bench_t bench = bench_open_warm(self);
    atomic_uint *block = self->rank == 1 ? gpu_block(bench.lane.stream) : NULL;
    ucc_coll_req_h request = NULL;

    /* Rank 0 returns before rank 1 has posted, and then waits for rank 1's earlier work. */
    for (int turn = 0; turn < 2; turn++) {
        request = turn == self->rank ? bench_post(self, &bench, 2, 100) : request;
        test_barrier();
    }
    progress_for(self, 0.05);
    CHECK_STATUS(ucc_collective_test(request), UCC_INPROGRESS);
    CHECK(!gpu_is_idle(bench.lane.stream));
    test_barrier();
    if (block) {
        *block = 1;
    }
    if (self->arg != &ways[BY_HOST]) {
        gpu_await_idle(bench.lane.stream);
    }
    finish(self, request);
    bench_close(&bench);
}

GPU_TEST(a_triggered_post_returns_at_once_and_keeps_the_order)
{
    for (int i = 0; i < WAYS; i++) {
        run_way((test_job_t){.ranks = 2}, i, post_in_turn);
    }
}

typedef struct {
    test_rank_t *self;
    bench_t bench;
} poster_t;

/* The input is written only long after the post, and another thread may complete the request. */
static void *post_behind_a_block(void *argument)
{
    const poster_t *poster = argument;

    gpu_use(0);
    bench_warm_up(&poster->bench);
    for (uint32_t round = 0; round < 2; round++) {
        atomic_uint *block = gpu_block(poster->bench.lane.stream);
        ucc_coll_req_h request = bench_post(poster->self, &poster->bench, 4 + 2 * round, 100);
        progress_for(poster->self, 0.02 * (1 + poster->self->rank));
        CHECK_STATUS(ucc_collective_test(request), UCC_INPROGRESS);
        *block = 1;
        finish(poster->self, request);
        gpu_await_idle(poster->bench.lane.stream);
    }
    return NULL;
}

static void post_on_default_streams(test_rank_t *self)
{
    CUstream handles[] = {CU_STREAM_PER_THREAD, CU_STREAM_LEGACY, NULL};
    poster_t poster = {self, bench_open_warm(self)};
    pthread_t thread;

    for (size_t i = 0; i < TEST_LENGTH(handles); i++) {
        ucc_ee_params_t params = {UCC_EE_CUDA_STREAM, handles[i], sizeof(CUstream)};
        bench_close(&poster.bench);
        poster.bench.lane.stream = handles[i];
        CHECK_OK(ucc_ee_create(self->team, &params, &poster.bench.lane.engine));
        post_behind_a_block(&poster);
        CHECK_EQ(pthread_create(&thread, NULL, post_behind_a_block, &poster), 0);
        CHECK_EQ(pthread_join(thread, NULL), 0);
    }
    bench_close(&poster.bench);
}

GPU_TEST(the_default_streams_keep_the_order)
{
    test_job_t job = {
        .ranks = 2, .env = {"UCC_PROGRESS_THREAD=y"}, .thread_mode = UCC_THREAD_MULTIPLE};

    for (int i = 0; i < WAYS; i++) {
        CHECK_CONTAINS(run_way(job, i, post_on_default_streams),
                       test_format("%s allreduce ran", ways[i].component));
    }
}

static void lose_a_rank(test_rank_t *self)
{
    bench_t bench = bench_open_warm(self);

    test_barrier();
    if (self->rank == 1) {
        raise(SIGKILL);
    }
    ucc_coll_req_h requests[] = {bench_post(self, &bench, 2, 100),
                                 bench_post(self, &bench, 4, 100)};
    for (int i = 0; i < 2; i++) {
        CHECK(test_wait(self->context, requests[i]) < UCC_OK);
        CHECK_OK(ucc_collective_finalize(requests[i]));
    }
    CHECK(uccx_team_error(self->team));
    gpu_await_idle(bench.lane.stream);
    CHECK_OK(ucc_ee_destroy(bench.lane.engine));
}

GPU_TEST(a_dead_rank_releases_the_stream)
{
    for (int i = 0; i < WAYS; i++) {
        run_way((test_job_t){.ranks = 2, .killed = 2}, i, lose_a_rank);
    }
}

static void time_out_behind_a_leader(test_rank_t *self)
{
    bench_t bench = bench_open_warm(self);
    gpu_ramp_write(bench.lane.stream, (ramp_t){bench.dst, NULL, COUNT, 9, 9});
    gpu_await_idle(bench.lane.stream);
    atomic_uint *block = self->rank == 1 ? gpu_block(bench.lane.stream) : NULL;
    ucc_coll_args_t args = sum_args(bench.src, bench.dst, COUNT);
    ucc_coll_req_h request;

    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = self->rank == 0 ? UCC_COLL_ARGS_FLAG_TIMEOUT : 0;
    args.timeout = 0.1;
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    for (int turn = 0; turn < 2; turn++) {
        CHECK_OK(turn == self->rank ? gpu_trigger(&bench.lane, request) : UCC_OK);
        test_barrier();
    }
    if (!block) {
        CHECK_STATUS(test_wait(self->context, request), UCC_ERR_TIMED_OUT);
        gpu_await_idle(bench.lane.stream);
    }
    test_barrier();
    if (block) {
        *block = 1;
        gpu_await_idle(bench.lane.stream);
        CHECK_STATUS(test_wait(self->context, request), UCC_ERR_TIMED_OUT);
    }
    test_barrier();
    ramp_expect(bench.dst, COUNT, 9, 9);
    CHECK_OK(ucc_collective_finalize(request));
    bench_close(&bench);
}

GPU_TEST(a_late_kernel_spares_a_rank_that_gave_up)
{
    test_team(&(test_job_t){.ranks = 2, .timeout = 15}, time_out_behind_a_leader);
}

static void destroy_with_work_pending(test_rank_t *self)
{
    bench_t bench = bench_open(self);

    test_sleep(0.03 * self->rank);
    ucc_coll_req_h first = bench_post(self, &bench, 0, 100);
    CHECK_OK(ucc_ee_destroy(bench.lane.engine));
    CHECK_OK(ucc_collective_test(first));
    CHECK_OK(ucc_collective_finalize(first));
    gpu_await_idle(bench.lane.stream);

    bench.lane = gpu_lane_create(self->team);
    test_sleep(0.03 * self->rank);
    ucc_coll_req_h second = bench_post(self, &bench, 2, 100);
    CHECK_OK(ucc_team_destroy(self->team));
    self->team = NULL;
    CHECK_OK(ucc_collective_test(second));
    CHECK_OK(ucc_collective_finalize(second));
    bench_close(&bench);
}

GPU_TEST(destroying_an_engine_or_team_waits_for_its_work)
{
    run_way((test_job_t){.ranks = 2}, BY_CUDA, destroy_with_work_pending);
    run_way((test_job_t){.ranks = 2}, BY_HOST, destroy_with_work_pending);
}
