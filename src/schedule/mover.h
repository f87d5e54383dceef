/* Copies between host memory and one other memory, and the work on it that is still running. */
#pragma once

#include "plugin/mc.h"
#include "utils/helped.h"

#define MOVER_MAX_FENCES 16

typedef struct {
    const tutti_mc_iface_t *mc; /* NULL for host memory */
    tutti_memory_t memory;
    unsigned n_fences;
    tutti_mc_fence_t *fences[MOVER_MAX_FENCES]; /* oldest first */
} mover_t;

static inline void mover_init(mover_t *mover, tutti_memory_t memory)
{
    mover->mc = tutti_memory_is_host(memory) ? NULL : tutti_services->mc_find(memory.type);
    mover->memory = memory;
    mover->n_fences = 0;
}

ucc_status_t mover_copy_device(mover_t *mover, void *dst, const void *src, size_t bytes);
ucc_status_t mover_reduce(mover_t *mover, const tutti_mc_reduce_t *work);
ucc_status_t mover_drain(mover_t *mover, bool block);

/* Pooled memory: the mover's own kind, or with `staging` the host's. */
ucc_status_t mover_alloc(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                         void **buffer);
void mover_free(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                void *buffer);

static inline ucc_status_t mover_copy(mover_t *mover, void *dst, tutti_memory_t dst_memory,
                                      const void *src, tutti_memory_t src_memory, size_t bytes)
{
    if (bytes == 0 || dst == src) {
        return UCC_OK;
    }
    if (likely(tutti_memory_is_host(dst_memory) && tutti_memory_is_host(src_memory))) {
        helped_copy(dst, src, bytes);
        return UCC_OK;
    }
    return mover_copy_device(mover, dst, src, bytes);
}

/* UCC_OK once all work is done. */
static inline ucc_status_t mover_test(mover_t *mover)
{
    return likely(mover->n_fences == 0) ? UCC_OK : mover_drain(mover, false);
}
