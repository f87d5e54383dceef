/* Ranks that are threads of one process, with a GPU each. */
#include "memory/gpu.h"

#include <pthread.h>

enum { RANKS = 3 };

static pthread_barrier_t barrier;
static const void *offered[RANKS];

static ucc_status_t allgather(void *mine, void *all, size_t bytes, void *info, void **request)
{
    offered[((const test_rank_t *)info)->rank] = mine;
    pthread_barrier_wait(&barrier);
    for (int rank = 0; rank < RANKS; rank++) {
        memcpy((char *)all + rank * bytes, offered[rank], bytes);
    }
    pthread_barrier_wait(&barrier);
    *request = info;
    return UCC_OK;
}

static ucc_status_t is_done(void *request)
{
    return UCC_OK;
}

static void *run_rank(void *data)
{
    static const size_t counts[] = {1, 1000, 300000};
    test_rank_t *self = data;

    self->context = test_context_create(self->lib, &self->oob);
    self->team = test_team_from_oob(self->context, self->oob);
    for (size_t i = 0; i < TEST_LENGTH(counts); i++) {
        uint32_t *src = ramp_new(&gpu_plain, counts[i], self->rank, 3);
        uint32_t *dst = ramp_new(&gpu_plain, counts[i], 9, 9);
        ucc_coll_args_t args = sum_args(src, dst, counts[i]);
        CHECK_OK(test_collective(self, &args));
        ramp_expect(dst, counts[i], RANKS * (RANKS - 1) / 2, 3 * RANKS);
    }
    pthread_barrier_wait(&barrier);
    test_team_destroy(self->context, self->team);
    CHECK_OK(ucc_context_destroy(self->context));
    return NULL;
}

static void *run_on_own_gpu(void *data)
{
    CUcontext context;

    CHECK_CUDA(cuDevicePrimaryCtxRetain, &context, ((test_rank_t *)data)->rank);
    CHECK_CUDA(cuCtxPushCurrent, context);
    return run_rank(data);
}

static void run_threads(test_rank_t *process)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_MULTIPLE);
    test_rank_t ranks[RANKS];
    pthread_t threads[RANKS];

    gpu_use(0);
    CHECK_EQ(pthread_barrier_init(&barrier, NULL, RANKS), 0);
    for (int rank = 0; rank < RANKS; rank++) {
        ucc_oob_coll_t oob = {allgather, is_done, is_done, &ranks[rank], RANKS, rank};
        ranks[rank] = (test_rank_t){.rank = rank, .size = RANKS, .lib = lib, .oob = oob};
    }
    for (int rank = 1; rank < RANKS; rank++) {
        CHECK_EQ(pthread_create(&threads[rank], NULL, run_on_own_gpu, &ranks[rank]), 0);
    }
    run_rank(&ranks[0]);
    for (int rank = 1; rank < RANKS; rank++) {
        CHECK_EQ(pthread_join(threads[rank], NULL), 0);
    }
    CHECK_OK(ucc_finalize(lib));
}

GPU_TEST(threads_use_each_others_gpus)
{
    gpu_require_devices(RANKS);
    CHECK_CONTAINS(test_spawn(&(test_job_t){.ranks = 1, .env = {"UCC_TLS=^nccl"}}, run_threads),
                   "tl/cuda allreduce ran");
}
