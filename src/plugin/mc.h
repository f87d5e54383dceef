/* A memory component detects, allocates, copies and reduces one family of memory types. */
#pragma once

#include "component.h"

/* Work that is still running. NULL stands for work that is already done. */
typedef struct tutti_mc_fence tutti_mc_fence_t;

/* As tutti_reduce_kernel_t; dst and all sources are in `memory`. */
typedef struct {
    void *dst;
    const void *const *sources; /* read before the call returns */
    unsigned n_sources;
    size_t count;
    unsigned divisor;
    const tutti_reduction_t *reduction;
    tutti_memory_t memory;
} tutti_mc_reduce_t;

/* One instance serves the whole process, so every entry is thread-safe. */
struct tutti_mc_iface {
    tutti_component_t component;
    unsigned memory_types; /* a mask by ucc_memory_type_t */

    /* Optional. An error leaves the component out. The settings outlive it. */
    ucc_status_t (*open)(const void *config);
    void (*close)(void);

    /* Not for host memory. False unless the address is of one of its types. Must be cheap. */
    bool (*detect)(const void *address, tutti_memory_t *memory);

    /* Pooled. With `staging`, host memory that copies to and from `memory` are fastest with. */
    ucc_status_t (*alloc)(tutti_memory_t memory, bool staging, size_t bytes, void **buffer);
    void (*free)(tutti_memory_t memory, bool staging, size_t bytes, void *buffer);

    /*
     * Work on one `memory` runs in the order of these calls. One side of a copy is in `memory`, and
     * the other there too or on the host.
     */
    ucc_status_t (*copy)(tutti_memory_t memory, void *dst, const void *src, size_t bytes,
                         tutti_mc_fence_t **fence);
    ucc_status_t (*reduce)(const tutti_mc_reduce_t *work, tutti_mc_fence_t **fence);
    /* Any status but UCC_INPROGRESS ends the fence. With `block`, waits for the outcome. */
    ucc_status_t (*test)(tutti_mc_fence_t *fence, bool block);

    /* Whether reduce takes this. The core stages other reductions through the host. */
    bool (*can_reduce)(const tutti_reduction_t *reduction);
    /* Host memory only: by datatype index and operation; NULL where the pair has no meaning. */
    tutti_reduce_kernel_t (*host_kernel)(unsigned datatype, ucc_reduction_op_t op);

    /* For device memory: streams, and sharing among processes. See stream.h. */
    const struct tutti_mc_stream_ops *streams;
};
