/*
 * Offers that take device memory only. They run ordinary tasks, which find their stream in
 * tutti_task_t.device. When a group first meets device memory, its ranks connect these transports
 * together, and so agree which of them it has. After that, every rank picks the same one by itself.
 */
#pragma once

#include "stream.h"
#include "tl.h"

#include <stdlib.h>

#define TUTTI_DEVICE_MEMORY_TYPES (1u << UCC_MEMORY_TYPE_CUDA | 1u << UCC_MEMORY_TYPE_CUDA_MANAGED)
#define TUTTI_DEVICE_COLLS (TUTTI_COLLS_ALL & ~TUTTI_COLLS_WITHOUT_DATA)

/*
 * From start or advance, on all ranks alike, and before any buffer or stream is touched: the
 * collective goes to the next such offer, or else through the host.
 */
#define TUTTI_DEVICE_PASS UCC_ERR_NOT_FOUND
/* Likewise, straight to the host. */
#define TUTTI_DEVICE_TO_HOST UCC_ERR_NOT_SUPPORTED

/* One run of a task. It lives as long as the task. */
typedef struct tutti_device_call {
    const tutti_mc_stream_ops_t *streams;
    tutti_mc_stream_t stream; /* on the device that has all the buffers */
    /*
     * The task must order itself on the stream; during a capture it then ends. Otherwise the input
     * is ready, and the stream is the library's, which must never wait for another rank.
     */
    bool triggered;
    bool placed;                      /* set by the task: the stream now waits for the collective */
    bool in_order, watched, may_pass; /* only for `begin` */
    bool settled;   /* set by the task: a peer may now finish and leave long before this rank */
    bool withdrawn; /* at cancel: nothing has failed, but a rank runs it in host memory */
    /*
     * Until `placed`, if only the posting thread calls the task; see tutti_device_unlock. A
     * triggered task that starts without it is deferred: progress adds its work to the stream.
     */
    void (*set_lock)(const tutti_task_t *task, bool held);
    bool is_message; /* it is a broadcast between two ends that have been matched */
    /*
     * While this is set, a triggered task should make its stream wait only once all ranks have
     * come. One of them may first need a message, whose work would be stuck behind that wait.
     */
    bool awaits_all;
} tutti_device_call_t;

/*
 * Work for an application's stream blocks while that is full, so it is added without the context's
 * lock. Meanwhile the task is not cancelled, but other tasks of its team run.
 */
static inline void tutti_device_unlock(const tutti_task_t *task)
{
    if (task->device->set_lock) {
        task->device->set_lock(task, false);
    }
}

static inline void tutti_device_lock(const tutti_task_t *task)
{
    if (task->device->set_lock) {
        task->device->set_lock(task, true);
    }
}

#define TUTTI_DEVICE_ROUNDS 3
#define TUTTI_DEVICE_FACTS_BYTES 288

/* One round of connecting. After each, every rank gets the facts that all have written. */
typedef struct {
    const tutti_mc_stream_ops_t *streams;
    int device;
    tutti_rank_t rank, size;
    uint64_t key; /* the group's */
    unsigned round;
    void *mine;      /* zeroed */
    const char *all; /* from the round before; see tutti_device_facts */
    size_t stride;
    bool last_resort; /* set in the last round, on all ranks alike: try the others first */
} tutti_device_setup_t;

static inline const void *tutti_device_facts(const tutti_device_setup_t *setup, tutti_rank_t rank)
{
    return setup->all + rank * setup->stride;
}

/* Some buffers of one rank, each on another device. */
typedef struct {
    void *const *buffers;
    const tutti_memory_t *memories;
    unsigned n_buffers;
    size_t count;
    const tutti_reduction_t *reduction;
    bool spread; /* copy the first to the others; otherwise reduce all into the first */
} tutti_device_local_t;

/* What tutti_offer_t.ops points to when memory_types lacks host memory. A task runs only once. */
typedef struct {
    tutti_task_ops_t task; /* without prepare; release undoes any start */
    bool needs_watching;   /* only for `begin` */

    /* Optional; from facts that are equal on all ranks. */
    bool (*accepts)(const tutti_offer_t *offer, const tutti_task_t *task);
    /* Optional; turns false, sooner or later on all ranks, when the transport proves unusable. */
    bool (*usable)(const tutti_offer_t *offer);
    /*
     * Whether it can use this side, which has data on the device. If not, the core gives it a copy.
     */
    bool (*takes)(const tutti_offer_t *offer, const tutti_device_call_t *call,
                  const tutti_coll_t *coll, const tutti_coll_buffer_t *side);

    /*
     * In Tutti 0.1 a task found out for itself whether all ranks had come. Such a transport has
     * `begin` in place of task.start, and returns TUTTI_DEVICE_TO_HOST after `withdraw`. One that
     * has placed its task by then fails the team, so `resume` is never called.
     */
    ucc_status_t (*begin)(tutti_task_t *task, tutti_device_call_t *call);
    void (*withdraw)(tutti_task_t *task);
    void (*resume)(tutti_task_t *task);

    /*
     * Optional; UCC_ERR_NOT_SUPPORTED unless the user asked for it. Ends on each device's own
     * stream. With UCC_INPROGRESS it is not there yet, and is called again with the same `buffers`.
     */
    ucc_status_t (*local_step)(const tutti_offer_t *offer, const tutti_device_local_t *work);

    /*
     * Optional; for each round, on a thread of its own and without the lock, so it may block. If it
     * returns false on any rank, the group does without the transport.
     */
    bool (*connect)(void *team, tutti_device_setup_t *setup);
    /*
     * Only for a transport whose tasks can be captured. No task follows a graph's replays, so this
     * is called now and then while the team has graphs. Once it has failed, no replay may wait.
     * Returns false if it knows of a failure, on any rank.
     */
    bool (*watch_graphs)(void *team, bool failed);
    /* In place of `takes`, if the answer may take time: UCC_OK, UCC_INPROGRESS, or else no. */
    ucc_status_t (*try_take)(const tutti_offer_t *offer, const tutti_device_call_t *call,
                             const tutti_coll_t *coll, const tutti_coll_buffer_t *side);
} tutti_device_ops_t;

/* Such a transport's context has only its settings, so that a host-only program pays nothing. */
typedef struct {
    tutti_tl_context_t base;
    const void *config;
} tutti_device_context_t;

static inline ucc_status_t tutti_device_context_create(const tutti_tl_params_t *params,
                                                       tutti_tl_context_t **result)
{
    if (!tutti_services->mc_find(UCC_MEMORY_TYPE_CUDA)) {
        tutti_log_at(TUTTI_LOG_LEVEL_INFO, "mc/cuda is not loaded");
        return UCC_ERR_NO_RESOURCE;
    }
    tutti_device_context_t *context = calloc(1, sizeof *context);
    if (!context) {
        return UCC_ERR_NO_MEMORY;
    }
    context->config = params->config;
    *result = &context->base;
    return UCC_OK;
}

static inline void tutti_device_context_destroy(tutti_tl_context_t *context)
{
    free(context);
}

static inline const void *tutti_device_context_config(const tutti_tl_context_t *context)
{
    return ((const tutti_device_context_t *)context)->config;
}

/* Offers the transport's first method, at every size. */
static inline void tutti_device_offer(const tutti_tl_iface_t *iface, const tutti_device_ops_t *ops,
                                      void *team, tutti_coll_kind_t kind, tutti_offers_t *offers)
{
    if (tutti_coll_kind_in(kind, TUTTI_DEVICE_COLLS)) {
        offers->add(offers, &(tutti_offer_t){.method = iface->component.method(0),
                                             .ops = &ops->task,
                                             .provider = &iface->component,
                                             .owner = team,
                                             .memory_types = TUTTI_DEVICE_MEMORY_TYPES,
                                             .to = SIZE_MAX});
    }
}

/* How many blocks a side of the collective has on this rank. */
static inline tutti_rank_t tutti_side_count(const tutti_coll_t *coll,
                                            const tutti_coll_buffer_t *side)
{
    unsigned many = side == &coll->src ? TUTTI_COLLS_SRC_BLOCKS : TUTTI_COLLS_DST_BLOCKS;

    if (!side->base && !side->blocks) {
        return 0;
    }
    return tutti_coll_kind_in(coll->kind, many) ? coll->size : 1;
}

/* From the first to the last byte of a side, with an offset from its base. */
static inline tutti_block_t tutti_side_extent(const tutti_coll_t *coll,
                                              const tutti_coll_buffer_t *side)
{
    tutti_rank_t count = tutti_side_count(coll, side);
    uintptr_t low = UINTPTR_MAX, high = 0;

    if (!side->blocks) {
        return (tutti_block_t){0, count * coll->bytes};
    }
    for (tutti_rank_t i = 0; i < count; i++) {
        if (side->blocks[i].bytes) {
            uintptr_t start = (uintptr_t)tutti_coll_address(side, side->blocks[i].offset);
            low = start < low ? start : low;
            high = start + side->blocks[i].bytes > high ? start + side->blocks[i].bytes : high;
        }
    }
    return high ? (tutti_block_t){low - (uintptr_t)side->base, high - low} : (tutti_block_t){0, 0};
}
