/* GPU memory: its kernels, its mappings, and what a program pays for it. */
#include "memory/gpu.h"
#include "memory/multi.h"
#include "memory/noise.h"
#include "memory/overlap.h"

#include <glob.h>
#include <pthread.h>

static void compare_with_host(ucc_datatype_t datatype, ucc_reduction_op_t op, unsigned variant,
                              char *device)
{
    enum { SOURCES = 5, ROOM = 16384 };
    static const size_t offsets[][2] = {{0, 0}, {8, 8}, {4, 12}, {1, 6}};
    static char host[SOURCES + 1][ROOM], got[ROOM];
    size_t size = noise_element_size(datatype), count = 9000 / size + 3, n = 1 + variant % SOURCES;
    const size_t *offset = offsets[variant % TEST_LENGTH(offsets)];
    const void *on_host[SOURCES], *on_device[SOURCES];

    noise_fill(variant, sizeof host, host);
    gpu_plain.copy(device, host, sizeof host);
    for (size_t s = 0; s < n; s++) {
        on_host[s] = host[1 + s] + offset[s % 2];
        on_device[s] = device + (1 + s) * ROOM + offset[s % 2];
    }
    ucc_coll_buffer_info_t dst = {host[0] + offset[0], count, datatype, UCC_MEMORY_TYPE_UNKNOWN};
    CHECK_OK(uccx_reduce_local(&dst, on_host, n, op));
    dst.buffer = device + offset[0];
    CHECK_OK(uccx_reduce_local(&dst, on_device, n, op));
    gpu_plain.copy(got, device, ROOM);
    for (size_t i = 0; i < ROOM; i++) {
        CHECKF(got[i] == host[0][i], "datatype %d, op %d, variant %u: byte %zu differs",
               (int)(datatype >> UCC_DATATYPE_SHIFT), op, variant, i);
    }
}

static void compare_every_pair(test_rank_t *self)
{
    gpu_use(0);
    char *device = gpu_plain.alloc(1 << 20);

    for (unsigned index = 0; index < UCCX_DT_PREDEFINED_LAST * UCC_OP_LAST; index++) {
        ucc_datatype_t datatype = UCC_PREDEFINED_DT(index / UCC_OP_LAST);
        bool has_type = datatype != UCC_DT_FLOAT128 && datatype != UCC_DT_FLOAT128_COMPLEX;
        for (unsigned i = 0; i < 5 && has_type && noise_suits(datatype, index % UCC_OP_LAST); i++) {
            compare_with_host(datatype, index % UCC_OP_LAST, index + i, device);
        }
    }
    gpu_plain.release(device);
}

GPU_TEST(kernels_give_the_same_bits_as_the_host)
{
    test_team(&(test_job_t){.ranks = 1}, compare_every_pair);
}

/* Small allocations share a block, which the first one keeps alive; two teams map the same ones. */
static void reallocate(test_rank_t *self)
{
    gpu_use(0);
    void *first = gpu_plain.alloc(1);
    ucc_team_h teams[] = {self->team, test_team_from_oob(self->context, self->oob)};
    gpu_lane_t lane = gpu_lane_create(self->team);

    for (uint32_t round = 0; round < 48; round++) {
        size_t large = gpu_is_simulated() ? 9000 : 700000;
        size_t count = round % 12 < 9 ? 100 + round * 733 % 2000 : large + round % 12 / 11 * large;
        uint32_t *src = ramp_new(&gpu_plain, count, round + self->rank, 1);
        uint32_t *dst = ramp_new(&gpu_plain, count, 0, 0);
        ucc_coll_args_t args = sum_args(src, dst, count);
        ucc_coll_req_h request;

        CHECK_OK(ucc_collective_init(&args, &request, teams[round / 2 % 2]));
        CHECK_OK(round < 24 ? ucc_collective_post(request) : gpu_trigger(&lane, request));
        CHECK_OK(test_wait(self->context, request));
        CHECK_OK(ucc_collective_finalize(request));
        ramp_expect(dst, count, 2 * round + 1, 2);
        gpu_plain.release(src);
        gpu_plain.release(dst);
    }
    CHECK_OK(ucc_ee_destroy(lane.engine));
    test_team_destroy(self->context, teams[1]);
    gpu_plain.release(first);
}

GPU_TEST(mappings_follow_a_caller_that_reallocates)
{
    CHECK_CONTAINS(test_team(&(test_job_t){.ranks = 2}, reallocate), "tl/cuda allreduce ran 48");
    CHECK_CONTAINS(
        test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TL_CUDA_CACHE_SIZE=1"}}, reallocate),
        "tl/cuda allreduce ran 48");
}

static gpu_lane_t overlap_lane;

static ucc_status_t post_on_overlap_lane(const test_rank_t *self, ucc_coll_req_h request)
{
    return gpu_trigger(&overlap_lane, request);
}

static void overlap_on_the_gpu(test_rank_t *self)
{
    gpu_use(0);
    overlap_lane = gpu_lane_create(self->team);
    overlap_check(&(test_suite_t){.memory = &gpu_plain}, self, gpu_is_simulated() ? 700 : 300000);
    overlap_check(&(test_suite_t){.memory = &gpu_plain, .post = post_on_overlap_lane}, self, 5);
    CHECK_OK(ucc_ee_destroy(overlap_lane.engine));
}

GPU_TEST(src_may_overlap_dst)
{
    CHECK_CONTAINS(test_team(&(test_job_t){.ranks = 2}, overlap_on_the_gpu),
                   "tl/cuda alltoall ran");
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TLS=shm,self"}}, overlap_on_the_gpu);
}

static void stay_on_the_host(test_rank_t *self)
{
    uint32_t value = self->rank, sum = 0;
    ucc_coll_args_t args = sum_args(&value, &sum, 1);
    int count;

    CHECK_OK(test_collective(self, &args));
    CHECK_EQ(sum, 1);
    CHECK_EQ(GPU_FUNCTION(cuDeviceGetCount)(&count), CUDA_ERROR_NOT_INITIALIZED);
}

GPU_TEST(a_host_program_never_starts_cuda)
{
    test_team(&(test_job_t){.ranks = 2}, stay_on_the_host);
}

static pthread_mutex_t device_lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

static void count_lock(void *count)
{
    CHECK_EQ(pthread_mutex_lock(&device_lock), 0);
    ++*(atomic_int *)count;
}

static void count_unlock(void *count)
{
    CHECK_EQ(pthread_mutex_unlock(&device_lock), 0);
}

static void sum_under_a_lock(test_rank_t *self)
{
    static atomic_int count;

    gpu_use(0);
    gpu_disguise(self->rank);
    uccx_set_device_lock(count_lock, count_unlock, &count);
    uint32_t *data = ramp_new(&gpu_plain, 10, self->rank, 1);
    ucc_coll_args_t args = sum_args(data, data, 10);
    CHECK_OK(test_collective(self, &args));
    int after_first = count;
    CHECK_OK(test_collective(self, &args));
    ramp_expect(data, 10, 2, 4);
    CHECK(after_first > 0);
    CHECK_EQ(count - after_first, self->arg != NULL);
}

GPU_TEST(the_device_lock_covers_allocations_and_nccl_launches)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TLS=^cuda,nccl"}}, sum_under_a_lock);
    gpu_require_nccl();
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TLS=^cuda"}, .arg = "nccl"}, sum_under_a_lock);
}

static void disagree(test_rank_t *self)
{
    uint32_t counts[] = {4, 4}, displacements[] = {0, 4};

    gpu_use(0);
    gpu_disguise(self->rank);
    uint32_t *src = ramp_new(&gpu_plain, 8, 1, 1), *dst = ramp_new(&gpu_plain, 8, 50, 1);
    ucc_coll_args_t args = sum_args(src, dst, 4 + self->rank);
    if (self->arg) {
        args.coll_type = UCC_COLL_TYPE_GATHERV;
        args.dst.info_v = (ucc_coll_buffer_info_v_t){dst, (void *)counts, (void *)displacements,
                                                     UCC_DT_UINT32, UCC_MEMORY_TYPE_CUDA};
    }
    CHECK_STATUS(test_collective(self, &args), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(uccx_team_error(self->team), "the count differs");
    ramp_expect(dst, 8, 50, 1);
}

GPU_TEST(different_counts_are_an_error)
{
    for (int i = 0; i < 4; i++) {
        if (i == 2) {
            gpu_require_nccl();
        }
        test_job_t job = {
            .ranks = 2, .env = {i < 2 ? NULL : "UCC_TLS=^cuda"}, .arg = i % 2 ? "v" : NULL};
        test_team(&job, disagree);
    }
}

/* The root is done at once and makes no more progress, so nobody can ask it what it did. */
static void broadcast_from_the_host(test_rank_t *self)
{
    gpu_use(0);
    uint32_t *data = self->rank == 0 ? ramp_new(NULL, 4, 5, 1) : ramp_new(&gpu_plain, 4, 0, 0);
    ucc_coll_args_t args = sum_args(data, NULL, 4);
    glob_t boards;

    args.coll_type = UCC_COLL_TYPE_BCAST;
    CHECK_OK(test_collective(self, &args));
    test_barrier();
    ramp_expect(data, 4, 5, 1);
    test_team_destroy(self->context, self->team);
    self->team = NULL;
    test_barrier();
    CHECK_EQ(glob("/dev/shm/tutti-cuda-*", 0, NULL, &boards), GLOB_NOMATCH);
}

GPU_TEST(a_silent_rank_on_the_host_is_met_and_no_name_is_left)
{
    test_job_t job = {.ranks = 3, .hosts = 1, .env = {"UCC_TL_CUDA_PATIENCE=50ms"}};
    test_team(&job, broadcast_from_the_host);
}

static void *alloc_on_next_gpu(size_t bytes)
{
    static int turn;
    CUcontext context;

    CHECK_CUDA(cuDevicePrimaryCtxRetain, &context, turn++ % 3);
    CHECK_CUDA(cuCtxPushCurrent, context);
    void *buffer = gpu_plain.alloc(bytes);
    CHECK_CUDA(cuCtxPopCurrent, &context);
    return buffer;
}

static void reduce_across_gpus(test_rank_t *self)
{
    suite_memory_t memory = gpu_plain;

    gpu_use(0);
    memory.alloc = alloc_on_next_gpu;
    multi_check(&(test_suite_t){.memory = &memory}, self, 3, UCC_DT_FLOAT32, UCC_OP_AVG, 4001);
    multi_check(&(test_suite_t){.memory = &memory}, self, 6, UCC_DT_INT32, UCC_OP_SUM, 70);
}

GPU_TEST(a_rank_has_buffers_on_several_gpus)
{
    gpu_require_devices(3);
    CHECK_LACKS(test_team(&(test_job_t){.ranks = 2}, reduce_across_gpus), "NCCL joins");
    gpu_require_nccl();
    const char *log =
        test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TL_NCCL_LOCAL=y"}}, reduce_across_gpus);
    CHECK_EQ(test_count(log, "NCCL joins 3 GPUs"), gpu_is_simulated() ? 2 : 0);
}

static void meet_the_waiter(test_rank_t *self)
{
    enum { LENGTH = 1000 };

    gpu_use(0);
    uint32_t *data = ramp_new(&gpu_plain, LENGTH, 5 + self->rank, 3);
    ucc_coll_args_t args = sum_args(data, data, LENGTH);
    args.coll_type = UCC_COLL_TYPE_BCAST;
    args.src.info = args.dst.info;
    CHECK_OK(test_collective(self, &args));
    ramp_expect(data, LENGTH, 5, 3);

    data = ramp_new(self->rank ? NULL : &gpu_plain, LENGTH, 1 + self->rank, 7);
    args = sum_args(data, data, LENGTH);
    CHECK_OK(test_collective(self, &args));
    ramp_expect(data, LENGTH, 3, 14);
}

TEST(simulated_gpu, a_transport_written_for_0_1_can_pass_and_be_withdrawn)
{
    gpu_load(true);
    const char *path = test_build_path("test/config/released/gpu/.libs");
    test_job_t job = {.ranks = 2, .env = {test_format("UCC_COMPONENT_PATH=%s", path)}};
    const char *log = test_team(&job, meet_the_waiter);

    CHECK_EQ(test_count(log, "waiter: begin on GPU 0, watched 1"), 3);
    CHECK_CONTAINS(log, "waiter: withdrawn");
    CHECK_CONTAINS(log, "tl/cuda bcast ran 1");
}
