/*
 * Streams report through words of pinned memory, not through events. So waiting for one needs no
 * call to the driver, whose locks another thread may hold for as long as a stream is held.
 */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>

#define SLAB_FENCES 1023

struct tutti_mc_fence {
    _Alignas(64) atomic_uint reached;
    atomic_uint opened;
    int device;
    bool of_graph;
    atomic_uint holders; /* of a graph's: the graph and the caller */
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
static size_t n_spare;
static atomic_size_t n_of_graphs;

typedef struct {
    CUstream stream;
    unsigned count;
    CUstreamBatchMemOpParams steps[TUTTI_MC_MAX_SIGNALS];
} signal_call_t;

static ucc_status_t signal_now(void *arguments)
{
    signal_call_t *call = arguments;
    return DRIVER(cuStreamBatchMemOp, call->stream, call->count, call->steps, 0);
}

ucc_status_t signal_enqueue(tutti_mc_stream_t stream, const tutti_mc_signal_t *signals,
                            unsigned count)
{
    signal_call_t call;
    CUstreamBatchMemOpParams *steps = call.steps;

    if (count == 0) {
        return UCC_OK;
    }
    call.stream = stream.handle;
    call.count = count;
    for (unsigned i = 0; i < count; i++) {
        CUdeviceptr word = (CUdeviceptr)signals[i].word;
        if (signals[i].pair) {
            steps[i] = (CUstreamBatchMemOpParams){
                .waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64,
                              .address = word,
                              .value64 = (uint64_t)signals[i].value << 32 | signals[i].value,
                              .flags = CU_STREAM_WAIT_VALUE_AND}};
        } else if (signals[i].wait) {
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
        status = submit(stream, signal_now, &call,
                        offsetof(signal_call_t, steps) + count * sizeof *steps);
        gpu_leave();
    }
    return status;
}

void fence_discard(tutti_mc_fence_t *fence)
{
    if (unlikely(fence->of_graph)) {
        if (atomic_fetch_sub(&fence->holders, 1) == 1) {
            free(fence);
        }
        return;
    }
    pthread_mutex_lock(&lock);
    fence->next = spare;
    spare = fence;
    n_spare++;
    pthread_mutex_unlock(&lock);
}

static void slab_add(int device, slab_t *slab)
{
    *slab = (slab_t){.device = device};
    pthread_mutex_lock(&lock);
    slab->next = slabs;
    slabs = slab;
    pthread_mutex_unlock(&lock);
    for (unsigned i = 0; i < SLAB_FENCES; i++) {
        fence_discard(&slab->fences[i]);
    }
}

void fences_open(int device)
{
    void *slab;

    if (pool_alloc_here((tutti_memory_t){UCC_MEMORY_TYPE_CUDA, device}, true, sizeof(slab_t),
                        &slab) == UCC_OK) {
        slab_add(device, slab);
    }
}

/* The next slab is ordered early, since the caller cannot poll for it. */
static ucc_status_t fence_take(int device, tutti_mc_fence_t **fence)
{
    tutti_memory_t memory = {UCC_MEMORY_TYPE_CUDA, device};
    ucc_status_t status;
    void *slab;

    do {
        pthread_mutex_lock(&lock);
        *fence = spare;
        spare = spare ? spare->next : NULL;
        n_spare -= *fence != NULL;
        bool has_enough = n_spare > SLAB_FENCES / 2;
        pthread_mutex_unlock(&lock);
        if (likely(has_enough)) {
            return UCC_OK;
        }
        status = (*fence ? pool_try_alloc : pool_alloc)(memory, true, sizeof(slab_t), &slab);
        if (status == UCC_OK) {
            slab_add(device, slab);
        }
    } while (!*fence && status == UCC_OK);
    return *fence ? UCC_OK : status;
}

/* The driver calls this once the graph, and all that was made from it, is destroyed and idle. */
static void graph_has_ended(void *data)
{
    tutti_mc_fence_t *fence = data;

    atomic_fetch_sub(&n_of_graphs, 1);
    atomic_store(&fence->reached, 1);
    fence_discard(fence);
}

bool graphs_exist(void)
{
    return atomic_load(&n_of_graphs) > 0;
}

/* It is not in a slab, since a graph may outlive the library. The context is current. */
static ucc_status_t fence_graph(tutti_mc_stream_t stream, tutti_mc_fence_t **result)
{
    CUgraph graph;
    CUuserObject object;
    uint64_t capture;
    ucc_status_t status = capture_find(stream.handle, &capture, &graph);
    tutti_mc_fence_t *fence = aligned_alloc(_Alignof(tutti_mc_fence_t), sizeof *fence);

    if (status == UCC_OK && fence) {
        *fence = (tutti_mc_fence_t){.device = stream.device, .of_graph = true, .holders = 2};
        status = DRIVER(cuUserObjectCreate, &object, fence, graph_has_ended, 1,
                        CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    }
    if (status != UCC_OK || !fence) {
        free(fence);
        return fence ? status : UCC_ERR_NO_MEMORY;
    }
    atomic_fetch_add(&n_of_graphs, 1);
    status = DRIVER(cuGraphRetainUserObject, graph, object, 1, 0);
    cuUserObjectRelease(object, 1);
    *result = fence;
    return status;
}

ucc_status_t fence_enqueue(tutti_mc_stream_t stream, bool gate, tutti_mc_fence_t **result)
{
    tutti_mc_fence_t *fence;
    ucc_status_t status =
        unlikely(stream.capture) ? gpu_enter(stream.device) : fence_take(stream.device, &fence);

    if (status != UCC_OK) {
        return status;
    }
    if (unlikely(stream.capture)) {
        status = fence_graph(stream, result);
        gpu_leave();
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

ucc_status_t fence_follow(tutti_mc_stream_t stream, tutti_mc_fence_t *fence)
{
    return signal_enqueue(stream, &(tutti_mc_signal_t){&fence->reached, 1, true}, 1);
}

ucc_status_t fence_peek(tutti_mc_fence_t *fence)
{
    return atomic_load(&fence->reached) ? UCC_OK : work_check(fence->device, NULL);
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
    n_spare = 0;
}
