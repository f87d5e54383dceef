/* Collectives ordered on streams. */
#include "memory/gpu.h"

#include <pthread.h>
#include <signal.h>

enum { COUNT = 1201 };

typedef struct {
    const char *transports;
    const char *component;
    const suite_memory_t *memory;
} way_t;

static const way_t ways[] = {
    {"UCC_TLS=all", "tl/cuda", &gpu_plain},
    {"UCC_TLS=all", "tl/cuda", &gpu_pooled},
    {"UCC_TLS=^cuda,nccl", "tl/shm", &gpu_plain},
    {"UCC_TLS=^cuda", "tl/nccl", &gpu_plain},
};

static test_rank_fn alternate;

static const char *run_way(test_job_t job, const way_t *way, test_rank_fn *body)
{
    test_note("way %d", (int)(way - ways));
    job.env[job.env[0] ? 1 : 0] = way->transports;
    job.arg = (void *)way;
    job.timeout = body == alternate ? 100 : 15;
    return test_team(&job, body);
}

typedef struct {
    gpu_lane_t lane;
    uint32_t *src, *dst, *errors;
} bench_t;

/* A kernel's first launch loads it, which must not happen behind a held stream. */
static void bench_warm_up(const bench_t *bench)
{
    gpu_ramp_write(bench->lane.stream, (ramp_t){bench->src, NULL, COUNT, 1, 1});
    gpu_ramp_check(bench->lane.stream, (ramp_t){bench->src, bench->errors, COUNT, 1, 1});
    gpu_await_idle(bench->lane.stream);
}

static bench_t bench_open(const test_rank_t *self)
{
    const suite_memory_t *memory = self->arg ? ((const way_t *)self->arg)->memory : &gpu_plain;

    gpu_use(0);
    gpu_disguise(self->rank);
    bench_t bench = {gpu_lane_create(self->team), ramp_new(memory, COUNT, 7, 7),
                     ramp_new(memory, COUNT, 9, 9), ramp_new(&gpu_plain, 1, 0, 0)};
    bench_warm_up(&bench);
    return bench;
}

/* A kernel writes the input just before, and another reads the output just after. */
static ucc_coll_req_h bench_post(const test_rank_t *self, const bench_t *bench, uint32_t round,
                                 double timeout)
{
    uint32_t size = self->size, count = COUNT - round % 5;
    ucc_coll_args_t args = sum_args(bench->src, bench->dst, count);
    ramp_t result = {bench->dst, bench->errors, count, round * size + size * (size - 1) / 2,
                     3 * size};
    ucc_coll_req_h request;

    if (round % 2) {
        args.coll_type = UCC_COLL_TYPE_BCAST;
        args.root = round / 2 % size;
        result = (ramp_t){bench->src, bench->errors, count, round + args.root, 3};
    }
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_FLAG_TIMEOUT;
    args.timeout = timeout;
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    gpu_ramp_write(bench->lane.stream, (ramp_t){bench->src, NULL, count, round + self->rank, 3});
    CHECK_OK(gpu_trigger(&bench->lane, request));
    gpu_ramp_check(bench->lane.stream, result);
    return request;
}

static void finish(const test_rank_t *self, ucc_coll_req_h request)
{
    CHECK_OK(test_wait(self->context, request));
    CHECK_OK(ucc_collective_finalize(request));
}

static void bench_close(const bench_t *bench)
{
    gpu_await_idle(bench->lane.stream);
    ramp_expect(bench->errors, 1, 0, 0);
    CHECK_OK(ucc_ee_destroy(bench->lane.engine));
}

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
    for (size_t i = 0; i < TEST_LENGTH(ways); i++) {
        const char *log = run_way((test_job_t){.ranks = i == 0 ? 4 : 2}, &ways[i], alternate);
        CHECK_CONTAINS(log, test_format("%s allreduce ran %u ", ways[i].component, rounds() / 2));
        CHECK_CONTAINS(log, test_format("%s bcast ran %u ", ways[i].component, rounds() / 2));
    }
}

GPU_TEST(triggered_collectives_beside_a_progress_thread)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y"}};

    run_way(job, &ways[0], alternate);
    run_way(job, &ways[2], alternate);
}

static void progress_for(const test_rank_t *self, double seconds)
{
    for (double end = test_now() + seconds; test_now() < end;) {
        ucc_context_progress(self->context);
    }
}

/* NCCL's first use needs all ranks. */
static bench_t bench_open_warm(const test_rank_t *self)
{
    bench_t bench = bench_open(self);

    if (self->arg == &ways[3]) {
        finish(self, bench_post(self, &bench, 0, 100));
        finish(self, bench_post(self, &bench, 1, 100));
        finish(self, bench_post(self, &bench, 3, 100));
    }
    return bench;
}

static void post_in_turn(test_rank_t *self)
{
    bench_t bench = bench_open_warm(self);
    volatile uint32_t *block = self->rank == 1 ? gpu_block(bench.lane.stream) : NULL;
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
    if (self->arg != &ways[2]) {
        gpu_await_idle(bench.lane.stream);
    }
    finish(self, request);
    bench_close(&bench);
}

GPU_TEST(a_triggered_post_returns_at_once_and_keeps_the_order)
{
    for (size_t i = 0; i < TEST_LENGTH(ways); i++) {
        run_way((test_job_t){.ranks = 2}, &ways[i], post_in_turn);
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
        volatile uint32_t *block = gpu_block(poster->bench.lane.stream);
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

    for (size_t i = 0; i < TEST_LENGTH(ways); i++) {
        CHECK_CONTAINS(run_way(job, &ways[i], post_on_default_streams),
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
    for (size_t i = 0; i < TEST_LENGTH(ways); i++) {
        run_way((test_job_t){.ranks = 2, .killed = 2}, &ways[i], lose_a_rank);
    }
}

static void time_out_behind_a_leader(test_rank_t *self)
{
    bench_t bench = bench_open(self);
    volatile uint32_t *block = self->rank == 1 ? gpu_block(bench.lane.stream) : NULL;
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
    run_way((test_job_t){.ranks = 2}, &ways[0], destroy_with_work_pending);
    run_way((test_job_t){.ranks = 2}, &ways[2], destroy_with_work_pending);
}

static void post_during_capture(test_rank_t *self)
{
    bench_t bench = bench_open(self);
    ucc_coll_args_t args = sum_args(bench.src, bench.dst, COUNT);
    ucc_coll_req_h request;
    CUgraph graph;

    CHECK_CUDA(cuStreamBeginCapture, bench.lane.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    CHECK_STATUS(gpu_trigger(&bench.lane, request), UCC_ERR_NOT_SUPPORTED);
    CHECK_CUDA(cuStreamEndCapture, bench.lane.stream, &graph);

    gpu_ramp_write(bench.lane.stream, (ramp_t){bench.src, NULL, COUNT, self->rank, 1});
    CHECK_OK(gpu_trigger(&bench.lane, request));
    finish(self, request);
    ramp_expect(bench.dst, COUNT, 1, 2);
    bench_close(&bench);
}

GPU_TEST(graph_capture_is_refused)
{
    CHECK_CONTAINS(test_team(&(test_job_t){.ranks = 2}, post_during_capture), "is being captured");
}
