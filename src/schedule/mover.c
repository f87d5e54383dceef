#include "schedule/mover.h"

#include "schedule/fence.h"

static ucc_status_t mover_begin(mover_t *mover, tutti_mc_stream_t *stream)
{
    mover->busy = mover->unfenced = true;
    return mover->mc->streams->own(mover->memory.device, stream);
}

ucc_status_t mover_copy_device(mover_t *mover, void *dst, const void *src, size_t bytes)
{
    tutti_mc_stream_t stream;
    ucc_status_t status = mover_begin(mover, &stream);
    return status == UCC_OK ? mover->mc->streams->copy(stream, dst, src, bytes) : status;
}

ucc_status_t mover_reduce(mover_t *mover, const tutti_mc_reduce_t *work)
{
    tutti_mc_stream_t stream;
    ucc_status_t status = mover_begin(mover, &stream);
    return status == UCC_OK ? tutti_mc_reduce_on(mover->mc->streams, stream, work) : status;
}

/* One fence stands for all the work before it. */
ucc_status_t mover_test_device(mover_t *mover)
{
    const tutti_mc_stream_ops_t *streams = mover->mc->streams;
    ucc_status_t status = fence_test(mover->mc, &mover->fence);
    tutti_mc_stream_t stream;
    if (status == UCC_OK && mover->unfenced) {
        mover->unfenced = false;
        status = streams->own(mover->memory.device, &stream);
        status = status == UCC_OK ? streams->fence(stream, false, &mover->fence) : status;
        status = status == UCC_OK ? fence_test(mover->mc, &mover->fence) : status;
    }
    mover->busy = status == UCC_INPROGRESS;
    mover->lost |= status < UCC_OK;
    return status;
}

void mover_cancel(mover_t *mover)
{
    uint64_t end = mover->busy ? clock_now() + FENCE_ABANDON_WAIT : 0;
    while (mover_test(mover) == UCC_INPROGRESS && clock_now() < end) {
    }
    mover->lost |= mover->busy;
    mover->busy = false;
}

ucc_status_t mover_alloc(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                         void **buffer)
{
    ucc_status_t status = mover->mc
                              ? mover->mc->streams->try_alloc(mover->memory, staging, bytes, buffer)
                              : tutti_services->scratch_alloc(task->group->context, bytes, buffer);
    if (status < UCC_OK) {
        return tutti_services->task_fail(task, NULL, status,
                                         "cannot allocate %zu bytes of %s memory", bytes,
                                         tutti_memory_type_names[staging ? 0 : mover->memory.type]);
    }
    return status;
}

void mover_free(const mover_t *mover, const tutti_task_t *task, bool staging, size_t bytes,
                void *buffer)
{
    if (!mover->mc) {
        tutti_services->scratch_free(task->group->context, buffer, bytes);
    } else if (!mover->lost) {
        mover->mc->free(mover->memory, staging, bytes, buffer);
    }
}
