#include "memory/bench.h"

const way_t ways[WAYS] = {
    [BY_CUDA] = {"UCC_TLS=all", "tl/cuda", &gpu_plain},
    [BY_CUDA_POOLED] = {"UCC_TLS=all", "tl/cuda", &gpu_pooled},
    [BY_CUDA_VIRTUAL] = {"UCC_TLS=all", "tl/cuda", &gpu_virtual},
    [BY_HOST] = {"UCC_TLS=^cuda,nccl", "tl/shm", &gpu_plain},
    [BY_NCCL] = {"UCC_TLS=^cuda", "tl/nccl", &gpu_plain},
};

const char *run_way(test_job_t job, int way, test_rank_fn *body)
{
    test_note("way %d", way);
    if (way == BY_NCCL) {
        gpu_require_nccl();
    }
    job.env[job.env[0] ? 1 : 0] = ways[way].transports;
    job.arg = (void *)&ways[way];
    job.timeout = job.timeout > 0 ? job.timeout : 30;
    return test_team(&job, body);
}

void bench_warm_up(const bench_t *bench)
{
    gpu_ramp_write(bench->lane.stream, (ramp_t){bench->src, NULL, COUNT, 1, 1});
    gpu_ramp_check(bench->lane.stream, (ramp_t){bench->src, bench->errors, COUNT, 1, 1});
    gpu_await_idle(bench->lane.stream);
}

bench_t bench_open(const test_rank_t *self)
{
    const suite_memory_t *memory = self->arg ? ((const way_t *)self->arg)->memory : &gpu_plain;

    gpu_use(0);
    if (self->arg == &ways[BY_NCCL]) {
        gpu_disguise(self->rank);
    }
    bench_t bench = {gpu_lane_create(self->team), ramp_new(memory, COUNT, 7, 7),
                     ramp_new(memory, COUNT, 9, 9), ramp_new(&gpu_plain, 1, 0, 0)};
    bench_warm_up(&bench);
    return bench;
}

ucc_coll_req_h bench_post(const test_rank_t *self, const bench_t *bench, uint32_t round,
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

void finish(const test_rank_t *self, ucc_coll_req_h request)
{
    CHECK_OK(test_wait(self->context, request));
    CHECK_OK(ucc_collective_finalize(request));
}

void bench_close(const bench_t *bench)
{
    gpu_await_idle(bench->lane.stream);
    ramp_expect(bench->errors, 1, 0, 0);
    CHECK_OK(ucc_ee_destroy(bench->lane.engine));
}

bench_t bench_open_warm(const test_rank_t *self)
{
    bench_t bench = bench_open(self);

    for (uint32_t round = 0; round < 8; round++) {
        finish(self, bench_post(self, &bench, round, 100));
    }
    return bench;
}

void progress_for(const test_rank_t *self, double seconds)
{
    for (double end = test_now() + seconds; test_now() < end;) {
        ucc_context_progress(self->context);
    }
}
