/*
 * What a memory component offers for a device: ordered work, and memory shared among processes.
 *
 * While a stream is held, the driver may keep ANY later work of the process waiting behind it, and
 * calls that release memory wait for it too. So whatever must happen before a hold can end is put
 * on the stream before the hold, and releases are put off until no stream is held.
 *
 * Opening a device, making a stream, allocating, sharing, mapping and copying pageable memory can
 * block. Under a context's lock use the try_ calls, which leave that to another thread and return
 * UCC_INPROGRESS until a later call finds it done. Adding work to a stream can block too. So while
 * any stream is held, work for those from `own` and `create` is added by another thread, in order.
 */
#pragma once

#include "mc.h"

#include <stdatomic.h>

#define TUTTI_MC_MAX_TARGETS 32
#define TUTTI_MC_MAX_REACH 16
#define TUTTI_MC_MAX_SIGNALS 40

typedef struct {
    void *handle;
    int device;
    bool per_thread;  /* on any other thread, the handle names another stream */
    bool is_own;      /* from `own` or `create` */
    uint64_t capture; /* not 0 while its work goes into a graph; names that capture */
} tutti_mc_stream_t;

/*
 * Every target becomes the reduction of the sources, or a copy of the only one. A copy may instead
 * have two sources, which are both read and then written to a target each.
 */
typedef struct {
    const void *sources[TUTTI_REDUCE_MAX_SOURCES];
    void *targets[TUTTI_MC_MAX_TARGETS];
    unsigned n_sources, n_targets;
    size_t bytes;
} tutti_mc_job_t;

/* Jobs that may run at once, so that none may write what another touches. */
typedef struct {
    /* Fills in the next job; false if there is none. */
    bool (*next)(void *data, tutti_mc_job_t *job);
    void *data;
    const tutti_reduction_t *reduction; /* NULL for copies */
    unsigned divisor;
    const atomic_uint *veto; /* optional, pinned: if not 0 when their turn comes, they do nothing */
} tutti_mc_jobs_t;

/* A step of a stream on a word of pinned memory. */
typedef struct {
    atomic_uint *word;
    uint32_t value;
    bool wait; /* until the word has a bit of the value; otherwise the value is written */
    bool pair; /* a wait also ends if the next word has such a bit; the two are aligned to 8 */
} tutti_mc_signal_t;

/* An allocation, or a run of virtual-memory mappings, as another process can open it. */
typedef struct {
    uint64_t id;    /* never used twice in its process */
    uint64_t block; /* likewise, for the physical memory that it shares with other small ones */
    uint64_t base, bytes;
    char handle[64];
    uint64_t server, secret; /* for asking its process about it */
    int32_t device;          /* in that process */
    uint32_t is_virtual;     /* it has no handle, so only a process that can ask can open it */
} tutti_mc_share_t;

typedef struct tutti_mc_mapping tutti_mc_mapping_t;

/* A device, in words that mean the same in every process. */
typedef struct {
    uint64_t id;
    uint64_t reach[TUTTI_MC_MAX_REACH]; /* the other devices whose memory it can use; then zeros */
} tutti_mc_identity_t;

/* Any thread may call these. They log the driver's errors. */
typedef struct tutti_mc_stream_ops {
    /* The library's own stream, which tutti_mc_iface_t's copy and reduce use too. It is never held.
     */
    ucc_status_t (*own)(int device, tutti_mc_stream_t *stream);
    /*
     * An application's stream. A default stream is on the thread's current device, or else on
     * default_device unless that is negative.
     * The handle may be the per-thread stream's, so only the calling thread may use the result.
     */
    ucc_status_t (*adopt)(void *handle, int default_device, tutti_mc_stream_t *stream);

    ucc_status_t (*copy)(tutti_mc_stream_t stream, void *dst, const void *src, size_t bytes);
    ucc_status_t (*run)(tutti_mc_stream_t stream, const tutti_mc_jobs_t *jobs);
    ucc_status_t (*signal)(tutti_mc_stream_t stream, const tutti_mc_signal_t *signals,
                           unsigned count);

    /*
     * A gate also holds the stream until it is opened. Discard it only once a later fence ends.
     * During a capture there are no gates, and a fence ends when its graph can run no more.
     */
    ucc_status_t (*fence)(tutti_mc_stream_t stream, bool gate, tutti_mc_fence_t **fence);
    ucc_status_t (*peek)(
        tutti_mc_fence_t *fence); /* as tutti_mc_iface_t.test, but the fence stays */
    void (*open)(tutti_mc_fence_t *gate);
    void (*discard)(tutti_mc_fence_t *fence);
    /* For loops that wait for a signal: UCC_INPROGRESS, or a fault. `since` is not used. */
    ucc_status_t (*check)(int device, uint64_t *since);

    /*
     * Bracket work that may wait on a stream for this process's progress, or for another's. The
     * first waits for a release that is under way.
     */
    void (*hold_begin)(void);
    void (*hold_end)(void);

    /* The rest takes devices for which `own` or `adopt` has succeeded. */
    const tutti_mc_identity_t *(*identity)(int device);
    /*
     * Make the device's context current on this thread, for another library, and undo that. The
     * first waits as try_flush does.
     */
    ucc_status_t (*enter)(int device);
    void (*leave)(void);

    /* False unless one share can cover the range. `share` may be NULL. */
    bool (*share)(int device, const void *address, size_t bytes, tutti_mc_share_t *share);
    ucc_status_t (*map)(int device, uint64_t process, const tutti_mc_share_t *share, void **base,
                        tutti_mc_mapping_t **mapping);
    /* Once no work needs it. It stays cached until its owner frees it, or `trim` drops it. */
    void (*unmap)(tutti_mc_mapping_t *mapping);
    /* Lets the device use memory that this process has on another one. It may block. */
    ucc_status_t (*reach)(int device, const void *address);

    /* Pins an mmap()ed range. Unpinning also unmaps it, once no stream can touch it. */
    ucc_status_t (*pin)(int device, void *address, size_t bytes);
    void (*unpin)(int device, void *address, size_t bytes);

    /* A stream that waits for no other. Work that is on it when it is destroyed still runs. */
    ucc_status_t (*create)(int device, tutti_mc_stream_t *stream);
    void (*destroy)(tutti_mc_stream_t stream);
    /* Makes later work on `then` wait for the work so far on `first`, of the same device. */
    ucc_status_t (*order)(tutti_mc_stream_t first, tutti_mc_stream_t then);
    /* Makes later work on the stream wait for a fence, which must stay until that has begun. */
    ucc_status_t (*follow)(tutti_mc_stream_t stream, tutti_mc_fence_t *fence);

    ucc_status_t (*try_open)(int device);
    ucc_status_t (*try_alloc)(tutti_memory_t memory, bool staging, size_t bytes, void **buffer);
    ucc_status_t (*try_map)(int device, uint64_t process, const tutti_mc_share_t *share,
                            void **base, tutti_mc_mapping_t **mapping);
    bool (*try_hold)(void);

    /* Drops the longest unused mappings while the process has more than this many bytes mapped. */
    void (*trim)(size_t bytes);
    /* Whether this process can ask the share's owner about it. It may block. */
    bool (*can_ask)(const tutti_mc_share_t *share);
    /* The calling thread's current device, or -1. */
    int (*current)(void);
    /* For a thread of the library's: keeps its calls from spoiling another thread's capture. */
    void (*relax)(void);

    /* As `share`, with UCC_ERR_NOT_SUPPORTED for false. */
    ucc_status_t (*try_share)(int device, const void *address, size_t bytes,
                              tutti_mc_share_t *share);
    /*
     * UCC_OK once the work that had been added before the first call is on its streams. *ticket
     * starts as 0, and is 0 again by then.
     */
    ucc_status_t (*try_flush)(int device, uint64_t *ticket);
} tutti_mc_stream_ops_t;

static inline bool tutti_mc_next_single_job(void *data, tutti_mc_job_t *job)
{
    const tutti_mc_job_t **pending = data;
    if (!*pending) {
        return false;
    }
    *job = **pending;
    *pending = NULL;
    return true;
}

/* A reduction on a stream of the caller's choice. */
static inline ucc_status_t tutti_mc_reduce_on(const tutti_mc_stream_ops_t *streams,
                                              tutti_mc_stream_t stream,
                                              const tutti_mc_reduce_t *work)
{
    tutti_mc_job_t job = {.targets = {work->dst},
                          .n_sources = work->n_sources,
                          .n_targets = 1,
                          .bytes =
                              work->count * tutti_datatype_info[work->reduction->datatype].size};
    const tutti_mc_job_t *pending = &job;

    for (unsigned s = 0; s < work->n_sources; s++) {
        job.sources[s] = work->sources[s];
    }
    return streams->run(stream, &(tutti_mc_jobs_t){tutti_mc_next_single_job, &pending,
                                                   work->reduction, work->divisor, NULL});
}
