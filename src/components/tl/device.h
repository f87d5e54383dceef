/*
 * Offers that take device memory only. Memory type is a local fact, so such a task first finds out
 * whether all ranks have come to it, and otherwise hands the collective back to the core.
 */
#ifndef TUTTI_COMPONENTS_TL_DEVICE_H
#define TUTTI_COMPONENTS_TL_DEVICE_H

#include "components/mc/stream.h"
#include "components/tl/tl.h"

#include <stdlib.h>

#define DEVICE_MEMORY_TYPES (1u << UCC_MEMORY_TYPE_CUDA | 1u << UCC_MEMORY_TYPE_CUDA_MANAGED)
#define DEVICE_COLLS (COLLS_ALL & ~COLLS_WITHOUT_DATA)

/* From begin or advance, with no buffer touched: no rank runs it here, so stage it on the host. */
#define DEVICE_TO_HOST UCC_ERR_NOT_SUPPORTED
/* Likewise, but every rank gets this, and goes on to the next such offer. */
#define DEVICE_PASS UCC_ERR_NOT_FOUND

/* One run of a task. It lives as long as the task. */
typedef struct {
    const mc_stream_ops_t *streams;
    mc_stream_t stream; /* on the device that has all the buffers */
    /* The stream is the application's. Until `placed`, only the posting thread calls the task. */
    bool triggered;
    bool placed;   /* set by the task: the stream now waits for the collective */
    bool in_order; /* all ranks post it at the same place in the team's sequence */
    bool watched;  /* withdraw will be called if a rank runs it on the host */
    bool may_pass; /* another such offer follows */
    bool settled;  /* set by the task: a peer may now finish and leave long before this rank */
} device_call_t;

/* Some buffers of one rank, each on another device. */
typedef struct {
    void *const *buffers;
    const memory_t *memories;
    unsigned n_buffers;
    size_t count;
    const reduction_t *reduction;
    bool spread; /* copy the first to the others; otherwise reduce all into the first */
} device_local_t;

/* What offer_t.ops points to when memory_types lacks host memory. A task runs only once. */
typedef struct {
    task_ops_t task;     /* without prepare and start; release undoes any begin */
    bool needs_watching; /* it cannot give up waiting unless withdraw is called */

    /* Optional; from facts that are equal on all ranks. */
    bool (*accepts)(const offer_t *offer, const task_t *task);
    /* Optional; turns false, sooner or later on all ranks, when the transport proves unusable. */
    bool (*usable)(const offer_t *offer);
    /*
     * Whether it can use this side, which has data on the device. If not, the core gives it a copy.
     */
    bool (*takes)(const offer_t *offer, const device_call_t *call, const coll_t *coll,
                  const coll_buffer_t *side);
    ucc_status_t (*begin)(task_t *task, device_call_t *call);
    /* A rank runs the collective on the host: advance will return DEVICE_TO_HOST. */
    void (*withdraw)(task_t *task);
    /*
     * DEVICE_TO_HOST after `placed` leaves the stream held, with its earlier work done. This lets
     * it go on; advance then returns UCC_OK.
     */
    void (*resume)(task_t *task);

    /*
     * Optional; UCC_ERR_NOT_SUPPORTED unless the user asked for it. Ends on each device's own
     * stream.
     */
    ucc_status_t (*local_step)(const offer_t *offer, const device_local_t *work);
} device_ops_t;

/* Such a transport's context has only its settings, so that a host-only program pays nothing. */
typedef struct {
    tl_context_t base;
    const void *config;
} device_context_t;

static inline ucc_status_t device_context_create(const tl_params_t *params, tl_context_t **result)
{
    if (!services->mc_find(UCC_MEMORY_TYPE_CUDA)) {
        log_info("mc/cuda is not loaded");
        return UCC_ERR_NO_RESOURCE;
    }
    device_context_t *context = calloc(1, sizeof *context);
    if (!context) {
        return UCC_ERR_NO_MEMORY;
    }
    context->config = params->config;
    *result = &context->base;
    return UCC_OK;
}

static inline void device_context_destroy(tl_context_t *context)
{
    free(context);
}

static inline const void *device_context_config(const tl_context_t *context)
{
    return container_of(context, device_context_t, base)->config;
}

/* Offers the transport's first method, at every size. */
static inline void device_offer(const tl_iface_t *iface, const device_ops_t *ops, void *team,
                                coll_kind_t kind, offers_t *offers)
{
    if (coll_kind_in(kind, DEVICE_COLLS)) {
        offers->add(offers, &(offer_t){.method = iface->component.method(0),
                                       .ops = &ops->task,
                                       .provider = &iface->component,
                                       .owner = team,
                                       .memory_types = DEVICE_MEMORY_TYPES,
                                       .to = SIZE_MAX});
    }
}

/* How many blocks a side of the collective has on this rank. */
static inline rank_t side_count(const coll_t *coll, const coll_buffer_t *side)
{
    unsigned many = side == &coll->src ? COLLS_SRC_BLOCKS : COLLS_DST_BLOCKS;

    if (!side->base && !side->blocks) {
        return 0;
    }
    return coll_kind_in(coll->kind, many) ? coll->size : 1;
}

/* From the first to the last byte of a side, with an offset from its base. */
static inline block_t side_extent(const coll_t *coll, const coll_buffer_t *side)
{
    rank_t count = side_count(coll, side);
    uintptr_t low = UINTPTR_MAX, high = 0;

    if (!side->blocks) {
        return (block_t){0, count * coll->bytes};
    }
    for (rank_t i = 0; i < count; i++) {
        if (side->blocks[i].bytes) {
            uintptr_t start = (uintptr_t)coll_address(side, side->blocks[i].offset);
            low = size_min(low, start);
            high = size_max(high, start + side->blocks[i].bytes);
        }
    }
    return high ? (block_t){low - (uintptr_t)side->base, high - low} : (block_t){0, 0};
}

#endif
