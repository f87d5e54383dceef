/* Collectives in CUDA graphs. */
#include "memory/bench.h"

#include <signal.h>

static void capture_begin(const bench_t *bench)
{
    CHECK_CUDA(cuStreamBeginCapture, bench->lane.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static CUgraphExec capture_end(const bench_t *bench)
{
    CUgraph graph;
    CUgraphExec instance;

    CHECK_CUDA(cuStreamEndCapture, bench->lane.stream, &graph);
    CHECK_CUDA(cuGraphInstantiateWithFlags, &instance, graph, 0);
    CHECK_CUDA(cuGraphDestroy, graph);
    return instance;
}

static ucc_coll_req_h sum_new(const test_rank_t *self, uint32_t *src, uint32_t *dst)
{
    ucc_coll_args_t args = sum_args(src, dst, COUNT);
    ucc_coll_req_h request;

    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    return request;
}

/* From src to dst, and back again. */
static CUgraphExec capture_two_sums(const test_rank_t *self, const bench_t *bench, double pause)
{
    capture_begin(bench);
    for (int i = 0; i < 2; i++) {
        ucc_coll_req_h request =
            sum_new(self, i ? bench->dst : bench->src, i ? bench->src : bench->dst);
        CHECK_OK(gpu_trigger(&bench->lane, request));
        CHECK_OK(ucc_collective_test(request));
        CHECK_OK(ucc_collective_finalize(request));
        test_sleep(pause);
    }
    return capture_end(bench);
}

static void replay(const test_rank_t *self, const bench_t *bench, CUgraphExec graph, uint32_t round)
{
    uint32_t size = self->size, sum = round * size + size * (size - 1) / 2;

    gpu_ramp_write(bench->lane.stream, (ramp_t){bench->src, NULL, COUNT, round + self->rank, 3});
    CHECK_CUDA(cuGraphLaunch, graph, bench->lane.stream);
    gpu_ramp_check(bench->lane.stream,
                   (ramp_t){bench->src, bench->errors, COUNT, sum * size, 3 * size * size});
}

/* The first capture is the team's first use of a GPU. */
static void replay_on(test_rank_t *self, bench_t bench)
{
    for (int turn = 0; turn < 2; turn++) {
        CUgraphExec graph = capture_two_sums(self, &bench, 0);
        for (uint32_t round = 0; round < 30; round++) {
            replay(self, &bench, graph, round);
            if (round % 7 == 6) {
                finish(self, bench_post(self, &bench, round, 100));
            }
        }
        gpu_await_idle(bench.lane.stream);
        CHECK_CUDA(cuGraphExecDestroy, graph);
    }
    bench_close(&bench);
}

static void replay_among_others(test_rank_t *self)
{
    replay_on(self, bench_open(self));
}

GPU_TEST(a_graph_gives_fresh_sums_at_each_replay)
{
    for (int way = 0; way < WAYS; way++) {
        test_job_t job = {.ranks = way == BY_CUDA ? 3 : 2};
        if (way != BY_HOST) {
            const char *log = run_way(job, way, replay_among_others);
            CHECK_CONTAINS(log, test_format("%s allreduce ran 8 ", ways[way].component));
        }
    }
}

static void replay_on_several_gpus(test_rank_t *self)
{
    gpu_use(self->rank % 3);
    replay_on(self, (bench_t){gpu_lane_create(self->team), ramp_new(&gpu_plain, COUNT, 7, 7),
                              ramp_new(&gpu_plain, COUNT, 9, 9), ramp_new(&gpu_plain, 1, 0, 0)});
}

GPU_TEST(a_graph_has_a_leader_on_each_gpu)
{
    gpu_require_devices(3);
    CHECK_CONTAINS(run_way((test_job_t){.ranks = 4}, BY_CUDA, replay_on_several_gpus),
                   "tl/cuda allreduce ran 8 ");
}

/* The library's thread gives back a staging buffer, and unmaps the peer's, during the capture. */
static void capture_slowly(test_rank_t *self)
{
    enum { LARGE = 2 << 20 };
    bench_t bench = bench_open(self);
    uint32_t *large = ramp_new(&gpu_pooled, LARGE, self->rank, 1);
    ucc_coll_args_t args = sum_args(large, large, LARGE);

    CHECK_OK(test_collective(self, &args));
    CUgraphExec graph = capture_two_sums(self, &bench, 0.6);
    replay(self, &bench, graph, 1);
    bench_close(&bench);
    CHECK_CUDA(cuGraphExecDestroy, graph);
}

TEST(gpu, giving_memory_back_does_not_spoil_a_capture)
{
    gpu_load(false);
    run_way((test_job_t){.ranks = 2}, BY_CUDA, capture_slowly);
}

static void expect_refusal(const bench_t *bench, ucc_coll_req_h request, const char *why)
{
    capture_begin(bench);
    CHECK_STATUS(gpu_trigger(&bench->lane, request), UCC_ERR_NOT_SUPPORTED);
    CHECK_CONTAINS(uccx_last_error(), "is being captured");
    CHECK_CONTAINS(uccx_last_error(), why);
    CHECK_CUDA(cuGraphExecDestroy, capture_end(bench));
}

static void capture_what_cannot_be(test_rank_t *self)
{
    bench_t bench = bench_open(self);
    uint32_t *host = ramp_new(NULL, COUNT, self->rank, 1);
    uccx_message_t message = {{bench.src, COUNT, UCC_DT_UINT32, UCC_MEMORY_TYPE_CUDA}, !self->rank};
    ucc_coll_req_h send, on_gpu = sum_new(self, bench.src, bench.dst),
                         on_host = sum_new(self, host, host);

    CHECK_OK(uccx_message_send_init(&message, &send, self->team));
    expect_refusal(&bench, send, "a message");
    expect_refusal(&bench, on_gpu, "through the host");
    expect_refusal(&bench, on_host, "in host memory");
    CHECK_OK(ucc_collective_finalize(send));

    gpu_ramp_write(bench.lane.stream, (ramp_t){bench.src, NULL, COUNT, self->rank, 1});
    CHECK_OK(gpu_trigger(&bench.lane, on_gpu));
    CHECK_OK(gpu_trigger(&bench.lane, on_host));
    finish(self, on_gpu);
    finish(self, on_host);
    ramp_expect(bench.dst, COUNT, 1, 2);
    ramp_expect(host, COUNT, 1, 2);
    bench_close(&bench);
}

GPU_TEST(a_refusal_names_capture_and_leaves_the_team_usable)
{
    run_way((test_job_t){.ranks = 2}, BY_HOST, capture_what_cannot_be);
}

static void capture_on_one_rank(test_rank_t *self)
{
    bench_t bench = bench_open_warm(self);
    ucc_coll_req_h request = sum_new(self, bench.src, bench.dst);

    if (self->rank == 0) {
        capture_begin(&bench);
    }
    CHECK_OK(gpu_trigger(&bench.lane, request));
    CHECK_STATUS(test_wait(self->context, request), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(uccx_team_error(self->team), "captures it");
    if (self->rank == 0) {
        CHECK_CUDA(cuGraphExecDestroy, capture_end(&bench));
    }
    CHECK_OK(ucc_collective_finalize(request));
    bench_close(&bench);
}

GPU_TEST(a_capture_on_one_rank_only_is_an_error)
{
    run_way((test_job_t){.ranks = 2}, BY_CUDA, capture_on_one_rank);
}

static void replay_without_a_peer(test_rank_t *self)
{
    bench_t bench = bench_open(self);
    CUgraphExec graph = capture_two_sums(self, &bench, 0);

    replay(self, &bench, graph, 1);
    gpu_await_idle(bench.lane.stream);
    test_barrier();
    if (self->rank == 1) {
        raise(SIGKILL);
    }
    CHECK_CUDA(cuGraphLaunch, graph, bench.lane.stream);
    for (double end = test_now() + 20; !uccx_team_error(self->team); progress_for(self, 0.01)) {
        CHECKF(test_now() < end, "the death has gone unseen");
    }
    gpu_await_idle(bench.lane.stream);
    CHECK_CUDA(cuGraphExecDestroy, graph);
    bench_close(&bench);
}

GPU_TEST(a_dead_rank_releases_a_replay)
{
    run_way((test_job_t){.ranks = 2, .killed = 2}, BY_CUDA, replay_without_a_peer);
    run_way((test_job_t){.ranks = 2, .killed = 2}, BY_NCCL, replay_without_a_peer);
}
