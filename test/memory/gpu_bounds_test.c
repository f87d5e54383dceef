/* How much GPU memory the library holds, and when it gives that back. */
#include "memory/bench.h"

#include <sys/resource.h>

enum { QUEUED = 24 };

static size_t large_count(void)
{
    return gpu_is_simulated() ? 1 << 20 : 16 << 20;
}

static size_t large_bytes(void)
{
    return large_count() * sizeof(uint32_t);
}

static size_t settled_use(void)
{
    test_barrier();
    size_t bytes = gpu_bytes_in_use();
    test_barrier();
    return bytes;
}

/* With no call to the library. */
static void await_use_near(size_t bytes)
{
    for (double end = test_now() + 10; gpu_bytes_in_use() > bytes + large_bytes() / 2;
         test_sleep(0.02)) {
        CHECKF(test_now() < end, "%zu bytes are kept", gpu_bytes_in_use() - bytes);
    }
    test_barrier();
}

/* The maximum of all ranks' ramps, in place. */
static ucc_coll_req_h trigger_large(const test_rank_t *self, const bench_t *bench, uint32_t *data)
{
    ucc_coll_args_t args = sum_args(data, data, large_count());
    ucc_coll_req_h request;

    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
    args.op = UCC_OP_MAX;
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    CHECK_OK(gpu_trigger(&bench->lane, request));
    return request;
}

static void run_ahead(test_rank_t *self)
{
    const suite_memory_t *memory = ((const way_t *)self->arg)->memory;
    bench_t bench = bench_open_warm(self);
    uint32_t *data = ramp_new(memory, large_count(), self->rank, 2);
    int queued = gpu_is_brief() ? QUEUED / 4 : QUEUED;
    ucc_coll_req_h requests[QUEUED];
    size_t before = settled_use();
    atomic_uint *block = gpu_block(bench.lane.stream);

    for (int i = 0; i < queued; i++) {
        requests[i] = trigger_large(self, &bench, data);
    }
    /* A staging buffer on each rank. The simulator counts a mapping of the other's in its place. */
    size_t allowed = memory == &gpu_pooled ? 2 : gpu_is_simulated();
    CHECK(settled_use() < before + allowed * large_bytes() + large_bytes() / 2);
    *block = 1;
    for (int i = 0; i < queued; i++) {
        finish(self, requests[i]);
    }
    ramp_expect(data, large_count(), 1, 2);
    if (memory == &gpu_pooled) {
        await_use_near(before);
    }
    bench_close(&bench);
}

GPU_TEST(memory_is_bounded_however_far_the_host_runs_ahead)
{
    run_way((test_job_t){.ranks = 2}, BY_CUDA_POOLED, run_ahead);
    run_way((test_job_t){.ranks = 2}, BY_CUDA_VIRTUAL, run_ahead);
}

static void free_what_a_peer_has_mapped(test_rank_t *self)
{
    const suite_memory_t *memory = ((const way_t *)self->arg)->memory;
    bench_t bench = bench_open_warm(self);
    size_t before = settled_use();
    uint32_t *data = ramp_new(memory, large_count(), self->rank, 2);

    for (int last = 0; last < 2; last++) { /* each rank leads once */
        test_barrier();
        test_sleep(self->rank == last ? 0.02 : 0);
        finish(self, trigger_large(self, &bench, data));
    }
    ramp_expect(data, large_count(), 1, 2);
    memory->release(data);
    await_use_near(before);
    bench_close(&bench);
}

GPU_TEST(memory_that_its_owner_frees_comes_back)
{
    run_way((test_job_t){.ranks = 2}, BY_CUDA, free_what_a_peer_has_mapped);
    run_way((test_job_t){.ranks = 2}, BY_CUDA_VIRTUAL, free_what_a_peer_has_mapped);
}

static void remap_between_collectives(test_rank_t *self)
{
    bench_t bench = bench_open(self);

    for (uint32_t round = 0; round < 24; round++) {
        finish(self, bench_post(self, &bench, round, 100));
        gpu_await_idle(bench.lane.stream);
        gpu_remap(round % 3 ? bench.src : bench.dst);
    }
    bench_close(&bench);
}

GPU_TEST(mappings_follow_other_memory_at_the_same_address)
{
    run_way((test_job_t){.ranks = 2}, BY_CUDA_VIRTUAL, remap_between_collectives);
}

static void share_more_than_descriptors_allow(test_rank_t *self)
{
    enum { LIMIT = 400, BUFFERS = 110 };
    bench_t bench = bench_open_warm(self);
    struct rlimit limit;

    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = LIMIT;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    for (uint32_t round = 0; round < BUFFERS; round++) {
        bench.src = gpu_virtual.alloc(COUNT * sizeof(uint32_t));
        finish(self, bench_post(self, &bench, 2 * round, 100));
    }
    bench_close(&bench);
}

GPU_TEST(virtual_memory_beyond_the_descriptors_is_staged)
{
    CHECK_CONTAINS(
        run_way((test_job_t){.ranks = 2}, BY_CUDA_VIRTUAL, share_more_than_descriptors_allow),
        "tl/cuda allreduce ran 114 ");
}
