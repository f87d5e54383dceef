/*
 * Streams report through words of pinned memory, not through events. So waiting for one needs no
 * call to the driver, whose locks another thread may hold for as long as a stream is held.
 */
#include "components/mc/cuda/gpu.h"

#include "utils/clock.h"

#define SLAB_FENCES 256
#define FAULT_CHECK_PERIOD NS_PER_SECOND

struct tutti_mc_fence {
    _Alignas(64) atomic_uint reached;
    atomic_uint opened;
    int device;
    uint64_t since;
    tutti_mc_fence_t *next;
};

typedef struct slab {
    tutti_mc_fence_t fences[SLAB_FENCES];
    struct slab *next;
    int device;
} slab_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static slab_t *slabs;
static tutti_mc_fence_t *spare;

ucc_status_t signal_enqueue(tutti_mc_stream_t stream, const tutti_mc_signal_t *signals,
                            unsigned count)
{
    CUstreamBatchMemOpParams steps[TUTTI_MC_MAX_SIGNALS];

    if (count == 0) {
        return UCC_OK;
    }
    for (unsigned i = 0; i < count; i++) {
        CUdeviceptr word = (CUdeviceptr)signals[i].word;
        if (signals[i].wait) {
            steps[i] = (CUstreamBatchMemOpParams){
                .waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                              .address = word,
                              .value = signals[i].value,
                              .flags = CU_STREAM_WAIT_VALUE_AND}};
        } else {
            steps[i] = (CUstreamBatchMemOpParams){
                .writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                               .address = word,
                               .value = signals[i].value}};
        }
    }
    ucc_status_t status = gpu_enter(stream.device);
    if (status == UCC_OK) {
        status = DRIVER(cuStreamBatchMemOp, stream.handle, count, steps, 0);
        gpu_leave();
    }
    return status;
}

void fence_discard(tutti_mc_fence_t *fence)
{
    pthread_mutex_lock(&lock);
    fence->next = spare;
    spare = fence;
    pthread_mutex_unlock(&lock);
}

/* Keeps the first fence for the caller. */
static ucc_status_t slab_add(int device, tutti_mc_fence_t **fence)
{
    void *memory;
    ucc_status_t status =
        pool_alloc((tutti_memory_t){UCC_MEMORY_TYPE_CUDA, device}, true, sizeof(slab_t), &memory);
    if (status != UCC_OK) {
        return status;
    }
    slab_t *slab = memory;
    slab->device = device;
    pthread_mutex_lock(&lock);
    slab->next = slabs;
    slabs = slab;
    pthread_mutex_unlock(&lock);
    for (unsigned i = 1; i < SLAB_FENCES; i++) {
        fence_discard(&slab->fences[i]);
    }
    *fence = slab->fences;
    return UCC_OK;
}

ucc_status_t fence_enqueue(tutti_mc_stream_t stream, bool gate, tutti_mc_fence_t **result)
{
    pthread_mutex_lock(&lock);
    tutti_mc_fence_t *fence = spare;
    spare = fence ? fence->next : NULL;
    pthread_mutex_unlock(&lock);

    ucc_status_t status = fence ? UCC_OK : slab_add(stream.device, &fence);
    if (status != UCC_OK) {
        return status;
    }
    *fence = (tutti_mc_fence_t){.device = stream.device};
    tutti_mc_signal_t signals[] = {{&fence->reached, 1, false}, {&fence->opened, 1, true}};
    status = signal_enqueue(stream, signals, gate ? 2 : 1);
    if (status != UCC_OK) {
        fence_discard(fence);
        return status;
    }
    *result = fence;
    return UCC_OK;
}

/* A fault stops every stream of the context, and any of them reports it. */
ucc_status_t fault_check(int device, uint64_t *since)
{
    uint64_t now = clock_coarse();

    if (*since == 0) {
        *since = now;
    }
    if (likely(now - *since < FAULT_CHECK_PERIOD)) {
        return UCC_INPROGRESS;
    }
    ucc_status_t status = gpu_enter(device);
    if (status != UCC_OK) {
        return status;
    }
    CUresult result = cuStreamQuery(gpus[device].stream);
    gpu_leave();
    *since = now;
    return result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY
               ? UCC_INPROGRESS
               : driver_failure(result, "work on the GPU");
}

ucc_status_t fence_peek(tutti_mc_fence_t *fence)
{
    return atomic_load(&fence->reached) ? UCC_OK : fault_check(fence->device, &fence->since);
}

void fence_open(tutti_mc_fence_t *gate)
{
    atomic_store(&gate->opened, 1);
}

void fences_close(void)
{
    while (slabs) {
        slab_t *slab = slabs;
        slabs = slab->next;
        pool_free((tutti_memory_t){UCC_MEMORY_TYPE_CUDA, slab->device}, true, sizeof *slab, slab);
    }
    spare = NULL;
}
