/* mc/cuda's state for one GPU. It uses the driver's API, in the device's primary context. */
#pragma once

#include "plugin/list.h"
#include "plugin/stream.h"
#include "utils/background.h"
#include "utils/clock.h"

#include <cuda.h>
#include <pthread.h>

#define GPU_MAX 64
/* How long a caller that cannot poll waits for a job, since it may have a context's lock. */
#define JOB_WAIT (5 * NS_PER_SECOND)

typedef struct {
    CUfunction function;
    unsigned max_blocks; /* that the device runs at once */
} gpu_kernel_t;

typedef struct {
    atomic_bool ready, has_fences;
    atomic_int fault; /* a CUresult, from the housekeeper or from a queued call */
    CUdevice handle;
    CUcontext context;
    CUstream stream;
    CUmodule module;
    gpu_kernel_t copy, forget_veto, reductions[TUTTI_DATATYPE_COUNT];
    tutti_mc_identity_t identity;
} gpu_t;

extern TUTTI_HIDDEN gpu_t gpus[GPU_MAX];

COLD ucc_status_t driver_failure(CUresult result, const char *call);

static inline bool gpu_is_open(int device)
{
    return (unsigned)device < GPU_MAX && atomic_load(&gpus[device].ready);
}

static inline ucc_status_t driver_status(CUresult result, const char *call)
{
    return likely(result == CUDA_SUCCESS) ? UCC_OK : driver_failure(result, call);
}

#define DRIVER(function, ...) driver_status(function(__VA_ARGS__), #function)

/* Opens the GPU on first use, and makes its context current until gpu_leave. */
ucc_status_t gpu_enter(int device);
void gpu_leave(void);
ucc_status_t gpu_try_open(int device);
void gpus_await_opening(void);
void gpus_close(void);
/* Keeps this thread's calls from spoiling a capture, and returns the mode to go back to. */
CUstreamCaptureMode capture_relax(void);
/* What a stream's work goes into; *capture is 0 if it runs. */
ucc_status_t capture_find(CUstream stream, uint64_t *capture, CUgraph *graph);
bool gpu_has_type(unsigned datatype);

/* Calls that must not block their caller; see submit.c. */
typedef ucc_status_t (*driver_call_t)(void *arguments);

/* Makes the call: at once for an application's stream, or else perhaps later, on a copy. */
ucc_status_t submit(tutti_mc_stream_t stream, driver_call_t call, void *arguments, size_t bytes);
ucc_status_t submit_try_flush(int device, uint64_t *ticket);
ucc_status_t submit_flush(int device);
void submit_drain(void); /* for a bounded time */
/* For loops that wait for such work: UCC_INPROGRESS, or a fault. */
ucc_status_t work_check(int device, uint64_t *since);

/* Kernels; see launch.c. */
ucc_status_t launch_jobs(tutti_mc_stream_t stream, const tutti_mc_jobs_t *jobs);

/* Signals and fences; see fence.c. */
ucc_status_t signal_enqueue(tutti_mc_stream_t stream, const tutti_mc_signal_t *signals,
                            unsigned count);
ucc_status_t fence_enqueue(tutti_mc_stream_t stream, bool gate, tutti_mc_fence_t **result);
ucc_status_t fence_follow(tutti_mc_stream_t stream, tutti_mc_fence_t *fence);
ucc_status_t fence_peek(tutti_mc_fence_t *fence);
void fence_open(tutti_mc_fence_t *gate);
void fence_discard(tutti_mc_fence_t *fence);
/* Whether a graph with captured collectives is left, whose replay would hold a stream. */
bool graphs_exist(void);
void fences_open(int device);
void fences_close(void);

/* This process's memory, as others can open it; see exports.c. */
ucc_status_t export_try_range(int device, const void *address, size_t bytes,
                              tutti_mc_share_t *share);
bool export_is_live(const tutti_mc_share_t *share);
/* A new descriptor of the virtual mapping that begins there, or -1. */
int export_descriptor(uint64_t base, uint64_t *bytes);
void exports_review(void);
void exports_lock(void);
void exports_unlock(void);
void exports_clear(void); /* under that lock */

/* Other processes' memory; see imports.c. */
typedef struct import import_t;

/* These two block. The second has the context current. */
ucc_status_t share_import(int device, uint64_t process, const tutti_mc_share_t *share, void **base,
                          import_t **result);
void share_release(import_t *import);

/* What other processes ask this one about its shares; see server.c. */
void server_start(void);
void server_stop(void);
void server_forget(void); /* in a forked child */
void server_name(tutti_mc_share_t *share);
/* A connection to the share's owner, or -1. */
int server_connect(const tutti_mc_share_t *share);
typedef enum { SHARE_LIVE, SHARE_FREED, SHARE_UNKNOWN } share_state_t;
share_state_t server_ask(int connection, const tutti_mc_share_t *share, bool for_descriptors);
/* After asking for them: the next mapping's descriptor, or -1. */
int server_next_descriptor(int connection, uint64_t *bytes);

/* The cache of imports; see mappings.c. */
ucc_status_t mapping_try_get(int device, uint64_t process, const tutti_mc_share_t *share,
                             void **base, tutti_mc_mapping_t **result);
void mapping_put(tutti_mc_mapping_t *mapping);
void mappings_trim(size_t bytes);
void mappings_review(void);

/* See housekeeper.c. */
void housekeeper_start(void);
bool housekeeper_wake(void); /* true if it will call releases_run soon */
void housekeeper_stop(void);

/* Memory; see pool.c and release.c. */
typedef enum { RELEASE_DEVICE, RELEASE_PINNED, RELEASE_MAPPING, RELEASE_REGISTERED } release_t;

typedef struct {
    tutti_list_t link;
    void *address;
    size_t bytes;
    int device;
    release_t kind;
    uint64_t idle_since;
} holding_t;

void pool_open(size_t limit);
void pool_close(void);
ucc_status_t pool_alloc_here(tutti_memory_t memory, bool staging, size_t bytes, void **buffer);
ucc_status_t pool_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer);
ucc_status_t pool_try_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer);
void pool_free(tutti_memory_t memory, bool staging, size_t bytes, void *buffer);
void pool_review(void);

/* The housekeeper does it, once no stream is held. */
void release_when_idle(int device, release_t kind, void *address, size_t bytes);
/* Likewise for a record from malloc, which it frees. */
void release_add(holding_t *holding);
/* Blocks. Without `all`, it does nothing until enough has gathered. */
void releases_run(bool all);
void hold_begin(void);
bool hold_try(void);
void hold_force(void); /* for work that waits for nothing */
void hold_end(void);
/* True if no stream is held and no release runs. No hold then begins before unheld_end. */
bool unheld_try(void);
void unheld_end(void);
