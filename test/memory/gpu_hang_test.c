/* Situations in which a GPU job must end, with its results or with an error. */
#include "memory/bench.h"

#include <signal.h>

/* A program's first collective, with a rank that is late, and then a kernel's first launch. */
static void start_on_own_gpus(test_rank_t *self)
{
    gpu_use(self->rank);
    bench_t bench = {gpu_lane_create(self->team), ramp_new(&gpu_plain, COUNT, 7, 7),
                     ramp_new(&gpu_plain, COUNT, 9, 9), ramp_new(&gpu_plain, 1, 0, 0)};

    test_sleep(0.1 * self->rank);
    ucc_coll_req_h request = bench_post(self, &bench, 0, 100);
    gpu_load_kernels();
    finish(self, request);
    bench_close(&bench);
}

static const char *run_on_own_gpus(const char *setting, const char *other)
{
    test_job_t job = {.ranks = 2, .env = {"UCC_PROGRESS_THREAD=y", setting, other}, .timeout = 30};
    return test_team(&job, start_on_own_gpus);
}

TEST(simulated_gpu, gpus_that_cannot_reach_each_other)
{
    gpu_load(true);
    CHECK_CONTAINS(run_on_own_gpus("SIMULATOR_NO_PEERS=1", "UCC_TLS=^nccl"),
                   "tl/shm allreduce ran");
    gpu_require_nccl();
    CHECK_CONTAINS(run_on_own_gpus("SIMULATOR_NO_PEERS=1", NULL), "tl/nccl allreduce ran");
}

TEST(simulated_gpu, peer_access_obeys_nccl_p2p_disable)
{
    gpu_load(true);
    CHECK_CONTAINS(run_on_own_gpus("UCC_TLS=^nccl", "NCCL_P2P_DISABLE=0"), "tl/cuda allreduce ran");
    CHECK_CONTAINS(run_on_own_gpus("UCC_TLS=^nccl", "NCCL_P2P_DISABLE=1"), "tl/shm allreduce ran");
}

/* The rank that comes first has to share new memory while it is inside the driver. */
static void launch_behind_a_held_stream(test_rank_t *self)
{
    bench_t bench = bench_open_warm(self);

    for (uint32_t round = 0; round < 2; round++) {
        gpu_await_idle(bench.lane.stream);
        gpu_remap(bench.src);
        test_barrier();
        test_sleep(self->rank == (int)round ? 0.1 : 0);
        ucc_coll_req_h request = bench_post(self, &bench, 2 * round, 100);
        gpu_load_kernels();
        finish(self, request);
    }
    bench_close(&bench);
}

GPU_TEST(a_first_launch_does_not_keep_a_peer_from_mapping_memory)
{
    run_way((test_job_t){.ranks = 2}, BY_CUDA_VIRTUAL, launch_behind_a_held_stream);
}

static void post_on_two_teams(test_rank_t *self)
{
    gpu_use(0);
    gpu_disguise(self->rank);
    ucc_team_h teams[] = {self->team, test_team_from_oob(self->context, self->oob)};

    for (uint32_t round = 0; round < 4; round++) {
        uint32_t *data[2];
        ucc_coll_req_h requests[2];
        for (uint32_t t = 0; t < 2; t++) {
            data[t] = ramp_new(&gpu_plain, COUNT, round + self->rank, 1 + t);
            ucc_coll_args_t args = sum_args(data[t], data[t], COUNT);
            CHECK_OK(ucc_collective_init(&args, &requests[t], teams[t]));
        }
        test_sleep(0.03 * self->rank);
        CHECK_OK(ucc_collective_post(requests[self->rank]));
        CHECK_OK(ucc_collective_post(requests[!self->rank]));
        test_sleep(0.06 * !self->rank);
        finish(self, requests[0]);
        finish(self, requests[1]);
        for (uint32_t t = 0; t < 2; t++) {
            ramp_expect(data[t], COUNT, 2 * round + 1, 2 + 2 * t);
        }
    }
    test_team_destroy(self->context, teams[1]);
}

GPU_TEST(two_teams_may_be_posted_in_different_orders)
{
    CHECK_CONTAINS(run_way((test_job_t){.ranks = 2}, BY_NCCL, post_on_two_teams),
                   "tl/nccl allreduce ran 8 ");
}

static void allocate_while_a_peer_dies(test_rank_t *self)
{
    enum { LARGE = 300000 };
    bench_t bench = bench_open_warm(self);
    uint32_t *data = ramp_new(&gpu_pooled, LARGE, 1, 1);
    ucc_coll_args_t args = sum_args(data, data, LARGE);
    ucc_coll_req_h request;

    test_barrier();
    if (self->rank == 1) {
        raise(SIGKILL);
    }
    gpu_stall(true);
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    CHECK_OK(ucc_collective_post(request));
    CHECK(test_wait(self->context, request) < UCC_OK);
    CHECK_CONTAINS(uccx_team_error(self->team), "rank 1");
    gpu_stall(false);
    CHECK_OK(ucc_collective_finalize(request));
    bench_close(&bench);
}

TEST(simulated_gpu, a_death_is_seen_while_an_allocation_blocks)
{
    gpu_load(true);
    run_way((test_job_t){.ranks = 2, .killed = 2}, BY_CUDA, allocate_while_a_peer_dies);
    run_way((test_job_t){.ranks = 2, .killed = 2}, BY_HOST, allocate_while_a_peer_dies);
}

/* Rank 1 needs scratch for its host's sum, and both others wait for it. */
static void allocate_for_an_algorithm(test_rank_t *self)
{
    enum { LARGE = 3000000 };

    gpu_use(0);
    uint32_t *data = ramp_new(&gpu_plain, LARGE, 1 + self->rank, 3);
    ucc_coll_args_t small = sum_args(data, data, 4);
    ucc_coll_args_t args = sum_args(data, ramp_new(&gpu_plain, LARGE, 9, 9), LARGE);
    ucc_coll_req_h request;

    args.coll_type = UCC_COLL_TYPE_REDUCE;
    CHECK_OK(test_collective(self, &small));
    gpu_stall(true);
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    CHECK_OK(ucc_collective_post(request));
    progress_for(self, 0.2);
    CHECK_STATUS(ucc_collective_test(request), UCC_INPROGRESS);
    test_barrier();
    if (self->rank == 2) {
        raise(SIGKILL);
    }
    CHECK(test_wait(self->context, request) < UCC_OK);
    CHECK_CONTAINS(uccx_team_error(self->team), "rank 2");
    gpu_stall(false);
    CHECK_OK(ucc_collective_finalize(request));
}

TEST(simulated_gpu, a_death_is_seen_while_an_algorithm_waits_for_scratch)
{
    gpu_load(true);
    test_job_t job = {.ranks = 3, .hosts = 2, .host_of = (int[]){0, 1, 1}, .killed = 4};
    test_team(&job, allocate_for_an_algorithm);
}

typedef enum { LATE_COLLECTIVE, LATE_MESSAGE, LATE_MESSAGE_AFTER_STREAM, LATE_KINDS } late_kind_t;

/* The second setting is left for the way. */
static const test_job_t overtaking_job = {
    .ranks = 2, .env = {"UCC_PROGRESS_THREAD=y", NULL, "UCC_GPU_OVERTAKE_WAIT=0"}};

static late_kind_t late_kind;
static bool late_rank_dies;
static double held_timeout = 0.3;

static ucc_coll_req_h post_late_kind(const test_rank_t *self, ucc_team_h team, const bench_t *bench,
                                     uint32_t *data, size_t count)
{
    ucc_coll_args_t args = sum_args(data, data, count);
    uccx_message_t message = {args.src.info, !self->rank};
    ucc_coll_req_h request;

    if (late_kind == LATE_COLLECTIVE) {
        CHECK_OK(ucc_collective_init(&args, &request, team));
    } else {
        CHECK_OK((self->rank ? uccx_message_send_init : uccx_message_recv_init)(&message, &request,
                                                                                team));
    }
    CHECK_OK(late_kind == LATE_MESSAGE_AFTER_STREAM
                 ? uccx_message_post_after(request, bench->lane.engine)
                 : ucc_collective_post(request));
    return request;
}

/*
 * Rank 0 loads a kernel behind a collective that rank 1 never joins. Only then does rank 1 post
 * something else, for which rank 0's progress thread has work for the blocked driver.
 */
static void block_the_driver(test_rank_t *self)
{
    enum { LONG_COUNT = 50021 };
    bench_t bench = bench_open_warm(self);
    const suite_memory_t *memory = ((const way_t *)self->arg)->memory;
    ucc_team_h other = test_team_from_oob(self->context, self->oob);
    uint32_t *data = ramp_new(memory, LONG_COUNT, 1 + self->rank, 3);

    finish(self, post_late_kind(self, other, &bench, data, LONG_COUNT));
    data = ramp_new(memory, LONG_COUNT, 5 + self->rank, 3);
    test_barrier();
    test_sleep(self->rank ? 0.1 : 0);
    ucc_coll_req_h late = post_late_kind(self, other, &bench, data, LONG_COUNT);
    if (self->rank == 1 && late_rank_dies) {
        test_sleep(0.1);
        raise(SIGKILL);
    }
    if (self->rank == 0) {
        ucc_coll_args_t args = sum_args(bench.src, bench.dst, COUNT);
        ucc_coll_req_h held;
        args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
        args.flags = UCC_COLL_ARGS_FLAG_TIMEOUT;
        args.timeout = late_rank_dies ? 100 : held_timeout;
        CHECK_OK(ucc_collective_init(&args, &held, self->team));
        CHECK_OK(gpu_trigger(&bench.lane, held));
        gpu_load_kernels();
        ucc_status_t status = test_wait(self->context, held);
        CHECK(late_rank_dies ? status < UCC_OK : status == UCC_ERR_TIMED_OUT);
        CHECK(strstr(uccx_team_error(self->team), "rank 1") ||
              strstr(uccx_team_error(self->team), "NCCL"));
        CHECK_OK(ucc_collective_finalize(held));
    }
    if (late_rank_dies) {
        test_wait(self->context, late); /* its data may have come before the death */
        CHECK_OK(ucc_collective_finalize(late));
    } else {
        finish(self, late);
        ramp_expect(data, LONG_COUNT, late_kind == LATE_COLLECTIVE ? 11 : 6,
                    late_kind == LATE_COLLECTIVE ? 6 : 3);
        test_barrier();
    }
    CHECK_OK(ucc_ee_destroy(bench.lane.engine));
    test_team_destroy(self->context, other);
}

static void block_the_driver_in_all_ways(bool dies)
{
    test_job_t job = overtaking_job;

    job.killed = dies ? 2 : 0;
    late_rank_dies = dies;
    for (int way = 0; way < WAYS; way++) {
        for (late_kind = 0; late_kind < LATE_KINDS; late_kind++) {
            run_way(job, way, block_the_driver);
        }
    }
}

GPU_TEST(a_death_is_seen_while_a_first_launch_blocks_the_driver)
{
    block_the_driver_in_all_ways(true);
}

GPU_TEST(a_timeout_is_seen_while_a_first_launch_blocks_the_driver)
{
    block_the_driver_in_all_ways(false);
}

TEST(simulated_gpu, a_driver_that_stays_blocked_is_named)
{
    gpu_load(true);
    late_kind = LATE_MESSAGE_AFTER_STREAM;
    held_timeout = 6;
    CHECK_EQ(
        test_count(run_way(overtaking_job, BY_CUDA, block_the_driver), "CUDA_MODULE_LOADING=EAGER"),
        1);
}

/* The call is made by another thread, long after the one that asked for it has returned. */
static void refuse_a_queued_copy(test_rank_t *self)
{
    bench_t bench = bench_open(self);
    CUgraph graph = gpu_graph_new(self->team);
    ucc_coll_args_t args = sum_args(bench.src, bench.dst, COUNT);

    if (self->rank == 1) {
        gpu_refuse_copies();
    }
    CHECK(test_collective(self, &args) < UCC_OK);
    CHECK_CONTAINS(uccx_team_error(self->team), "cannot stage a GPU buffer");
    CHECK_CUDA(cuGraphDestroy, graph);
    CHECK_OK(ucc_ee_destroy(bench.lane.engine));
}

TEST(simulated_gpu, a_queued_call_that_fails_is_an_error)
{
    gpu_load(true);
    CHECK_CONTAINS(run_way((test_job_t){.ranks = 2}, BY_CUDA_POOLED, refuse_a_queued_copy),
                   "cuMemcpyAsync failed");
}

static void die_before_the_first(test_rank_t *self)
{
    bench_t bench = bench_open(self);

    test_barrier();
    if (self->rank == 1) {
        raise(SIGKILL);
    }
    ucc_coll_req_h request = bench_post(self, &bench, 0, 100);
    CHECK(test_wait(self->context, request) < UCC_OK);
    CHECK_CONTAINS(uccx_team_error(self->team), "rank 1");
    CHECK_OK(ucc_collective_finalize(request));
    CHECK_OK(ucc_ee_destroy(bench.lane.engine));
}

GPU_TEST(a_death_ends_the_agreement)
{
    run_way((test_job_t){.ranks = 2, .killed = 2}, BY_CUDA, die_before_the_first);
}

static void expect_failure(test_rank_t *self, bool on_host, size_t count, const char *reason)
{
    bench_t bench = bench_open_warm(self);
    uint32_t *data = on_host ? ramp_new(NULL, COUNT, 1, 1) : bench.src;
    ucc_coll_args_t args = sum_args(data, data, count);
    ucc_coll_req_h request;

    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    test_barrier();
    CHECK_OK(on_host ? ucc_collective_post(request) : gpu_trigger(&bench.lane, request));
    CHECK_STATUS(test_wait(self->context, request), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(uccx_team_error(self->team), reason);
    CHECK_OK(ucc_collective_finalize(request));
    bench_close(&bench);
}

static void differ_in_memory(test_rank_t *self)
{
    expect_failure(self, self->rank == 1, COUNT, "the memory type differs");
}

static void differ_in_count(test_rank_t *self)
{
    expect_failure(self, false, COUNT - self->rank, "the count differs");
}

GPU_TEST(a_mismatch_on_a_stream_is_named_and_releases_it)
{
    for (int way = BY_CUDA; way < WAYS; way += BY_NCCL) {
        run_way((test_job_t){.ranks = 2}, way, differ_in_memory);
        run_way((test_job_t){.ranks = 2}, way, differ_in_count);
    }
}
