/* Copies and reductions in one memory. On a device they go on the library's stream, in order. */
#pragma once

#include "plugin/stream.h"
#include "utils/helped.h"

typedef struct {
    const tutti_mc_iface_t *mc; /* NULL for host memory */
    tutti_memory_t memory;
    bool busy;     /* work on the device may still run */
    bool unfenced; /* some of it has no fence behind it yet */
    bool lost;     /* it never ended, so its buffers are not given back */
    tutti_mc_fence_t *fence;
} mover_t;

static inline void mover_init(mover_t *mover, tutti_memory_t memory)
{
    *mover = (mover_t){tutti_memory_is_host(memory) ? NULL : tutti_services->mc_find(memory.type),
                       memory};
}

ucc_status_t mover_copy_device(mover_t *mover, void *dst, const void *src, size_t bytes);
ucc_status_t mover_reduce(mover_t *mover, const tutti_mc_reduce_t *work);
ucc_status_t mover_test_device(mover_t *mover);
/* After a failure: waits for its work, for a bounded time. */
void mover_cancel(mover_t *mover);

/*
 * Pooled memory: the mover's own kind, or with `staging` the host's. While a device's driver is
 * allocating it, this returns UCC_INPROGRESS.
 */
ucc_status_t mover_alloc(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                         void **buffer);
void mover_free(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                void *buffer);

/* Each side is in the mover's memory, or from its mover_alloc. */
static inline ucc_status_t mover_copy(mover_t *mover, void *dst, const void *src, size_t bytes)
{
    if (bytes == 0 || dst == src) {
        return UCC_OK;
    }
    if (likely(!mover->mc)) {
        helped_copy(dst, src, bytes);
        return UCC_OK;
    }
    return mover_copy_device(mover, dst, src, bytes);
}

/* UCC_OK once all work is done. */
static inline ucc_status_t mover_test(mover_t *mover)
{
    return likely(!mover->busy) ? UCC_OK : mover_test_device(mover);
}
