/* A stream with kernels around its collectives, and the ways in which those can go. */
#ifndef TEST_MEMORY_BENCH_H
#define TEST_MEMORY_BENCH_H

#include "memory/gpu.h"

enum { COUNT = 1201 };

typedef struct {
    const char *transports;
    const char *component;
    const suite_memory_t *memory;
} way_t;

/* NCCL is last, since a test skips when it comes to that without it. */
enum { BY_CUDA, BY_CUDA_POOLED, BY_CUDA_VIRTUAL, BY_HOST, BY_NCCL, WAYS };

extern const way_t ways[WAYS];

/* The ranks get the way as their argument. */
const char *run_way(test_job_t job, int way, test_rank_fn *body);

typedef struct {
    gpu_lane_t lane;
    uint32_t *src, *dst, *errors;
} bench_t;

bench_t bench_open(const test_rank_t *self);
/* After some collectives, since a team's first ones wait for all ranks. */
bench_t bench_open_warm(const test_rank_t *self);
/* A kernel's first launch loads it, which must not happen behind a held stream. */
void bench_warm_up(const bench_t *bench);
/*
 * An allreduce in even rounds, and otherwise a bcast. A kernel writes the input just before, and
 * another reads the output just after.
 */
ucc_coll_req_h bench_post(const test_rank_t *self, const bench_t *bench, uint32_t round,
                          double timeout);
/* Fails the test if a kernel has found a wrong value. */
void bench_close(const bench_t *bench);

void finish(const test_rank_t *self, ucc_coll_req_h request);
void progress_for(const test_rank_t *self, double seconds);

#endif
