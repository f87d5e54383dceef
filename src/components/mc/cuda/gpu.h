/* mc/cuda's state for one GPU. It uses the driver's API, in the device's primary context. */
#pragma once

#include "plugin/list.h"
#include "plugin/stream.h"
#include "utils/common.h"

#include <cuda.h>
#include <pthread.h>

#define GPU_MAX 64

typedef struct {
    CUfunction function;
    unsigned max_blocks; /* that the device runs at once */
} gpu_kernel_t;

typedef struct {
    atomic_bool ready;
    CUdevice handle;
    CUcontext context;
    CUstream stream;
    CUmodule module;
    gpu_kernel_t copy, reductions[TUTTI_DATATYPE_COUNT];
    tutti_mc_identity_t identity;
} gpu_t;

extern TUTTI_HIDDEN gpu_t gpus[GPU_MAX];

COLD ucc_status_t driver_failure(CUresult result, const char *call);

static inline ucc_status_t driver_status(CUresult result, const char *call)
{
    return likely(result == CUDA_SUCCESS) ? UCC_OK : driver_failure(result, call);
}

#define DRIVER(function, ...) driver_status(function(__VA_ARGS__), #function)

/* Opens the GPU on first use, and makes its context current until gpu_leave. */
ucc_status_t gpu_enter(int device);
void gpu_leave(void);
void gpus_close(void);
bool gpu_has_type(unsigned datatype);

/* Kernels; see launch.c. */
ucc_status_t launch_jobs(tutti_mc_stream_t stream, const tutti_mc_jobs_t *jobs);

/* Signals and fences; see fence.c. */
ucc_status_t signal_enqueue(tutti_mc_stream_t stream, const tutti_mc_signal_t *signals,
                            unsigned count);
ucc_status_t fence_enqueue(tutti_mc_stream_t stream, bool gate, tutti_mc_fence_t **result);
ucc_status_t fence_peek(tutti_mc_fence_t *fence);
void fence_open(tutti_mc_fence_t *gate);
void fence_discard(tutti_mc_fence_t *fence);
ucc_status_t fault_check(int device, uint64_t *since);
void fences_close(void);

/* Other processes' memory; see share.c. */
bool share_describe(int device, const void *address, size_t bytes, tutti_mc_share_t *share);
ucc_status_t share_map(int device, uint64_t process, const tutti_mc_share_t *share, void **base,
                       tutti_mc_mapping_t **result);
void share_unmap(tutti_mc_mapping_t *mapping);
/* Ends that, with the device idle and its context current. */
void share_release(tutti_mc_mapping_t *mapping);

/* Memory; see pool.c and release.c. */
typedef enum { RELEASE_DEVICE, RELEASE_PINNED, RELEASE_MAPPING, RELEASE_REGISTERED } release_t;

typedef struct {
    tutti_list_t link;
    void *address;
    size_t bytes;
    int device;
    release_t kind;
} holding_t;

void pool_open(size_t limit);
void pool_close(void);
ucc_status_t pool_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer);
void pool_free(tutti_memory_t memory, bool staging, size_t bytes, void *buffer);
/* At once, or as soon as no stream is held. */
void release_when_idle(int device, release_t kind, void *address, size_t bytes);
/* Likewise for a record from malloc, which it frees. With NULL it only catches up. */
void releases_run(holding_t *another);
void hold_begin(void);
void hold_end(void);
