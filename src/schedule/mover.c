#include "schedule/mover.h"

/* With `block`, ends every fence even if some fail, so that nothing touches a buffer later. */
ucc_status_t mover_drain(mover_t *mover, bool block)
{
    ucc_status_t result = UCC_OK;
    unsigned ended = 0;
    while (ended < mover->n_fences && (block || result == UCC_OK)) {
        ucc_status_t status = mover->mc->test(mover->fences[ended], block);
        ended += status != UCC_INPROGRESS;
        result = result == UCC_OK ? status : result;
    }
    mover->n_fences -= ended;
    memmove(mover->fences, mover->fences + ended, mover->n_fences * sizeof(mover->fences[0]));
    return result;
}

static ucc_status_t mover_keep(mover_t *mover, ucc_status_t status, tutti_mc_fence_t *fence)
{
    if (status != UCC_OK || !fence) {
        return status;
    }
    mover->fences[mover->n_fences++] = fence;
    return mover->n_fences == MOVER_MAX_FENCES ? mover_drain(mover, true) : UCC_OK;
}

ucc_status_t mover_copy_device(mover_t *mover, void *dst, const void *src, size_t bytes)
{
    tutti_mc_fence_t *fence = NULL;
    ucc_status_t status = mover->mc->copy(mover->memory, dst, src, bytes, &fence);
    return mover_keep(mover, status, fence);
}

ucc_status_t mover_reduce(mover_t *mover, const tutti_mc_reduce_t *work)
{
    tutti_mc_fence_t *fence = NULL;
    ucc_status_t status = mover->mc->reduce(work, &fence);
    return mover_keep(mover, status, fence);
}

ucc_status_t mover_alloc(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                         void **buffer)
{
    ucc_status_t status = mover->mc
                              ? mover->mc->alloc(mover->memory, staging, bytes, buffer)
                              : tutti_services->scratch_alloc(task->group->context, bytes, buffer);
    if (status != UCC_OK) {
        return tutti_services->task_fail(task, NULL, status,
                                         "cannot allocate %zu bytes of %s memory", bytes,
                                         tutti_memory_type_names[staging ? 0 : mover->memory.type]);
    }
    return UCC_OK;
}

void mover_free(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                void *buffer)
{
    if (mover->mc) {
        mover->mc->free(mover->memory, staging, bytes, buffer);
    } else {
        tutti_services->scratch_free(task->group->context, buffer, bytes);
    }
}
