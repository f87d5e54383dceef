/* Device and pinned buffers, kept for reuse. */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>

#define SMALLEST_BYTES (4 * KIB)

static struct {
    pthread_mutex_t lock;
    tutti_list_t spare; /* the longest unused first */
    tutti_list_t blank; /* records for reuse */
    size_t bytes, limit;
} pool = {PTHREAD_MUTEX_INITIALIZER, {&pool.spare, &pool.spare}, {&pool.blank, &pool.blank}, 0, 0};

static void pool_trim(size_t limit)
{
    tutti_list_t surplus;

    tutti_list_init(&surplus);
    pthread_mutex_lock(&pool.lock);
    while (pool.bytes > limit) {
        tutti_list_t *oldest = pool.spare.next;
        pool.bytes -= container_of(oldest, holding_t, link)->bytes;
        tutti_list_remove(oldest);
        tutti_list_append(&surplus, oldest);
    }
    pthread_mutex_unlock(&pool.lock);
    tutti_list_for_each_safe(link, &surplus) {
        releases_run(container_of(link, holding_t, link));
    }
}

/* Powers of two, and from 1 MiB on the quarters between them too. */
static size_t size_class(size_t bytes)
{
    size_t power = SMALLEST_BYTES;

    while (power < bytes && power < SIZE_MAX / 4) {
        power *= 2;
    }
    return power <= MIB ? power : size_max(bytes, size_round_up(bytes, power / 8));
}

static void *pool_take(int device, release_t kind, size_t bytes)
{
    void *address = NULL;

    pthread_mutex_lock(&pool.lock);
    for (tutti_list_t *link = pool.spare.prev; link != &pool.spare; link = link->prev) {
        const holding_t *holding = container_of(link, holding_t, link);
        if (holding->bytes == bytes && holding->kind == kind && holding->device == device) {
            address = holding->address;
            pool.bytes -= bytes;
            tutti_list_remove(link);
            tutti_list_append(&pool.blank, link);
            break;
        }
    }
    pthread_mutex_unlock(&pool.lock);
    return address;
}

static CUresult driver_alloc(bool pinned, size_t bytes, void **buffer)
{
    /* Otherwise this would spoil a graph that some other thread is capturing. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    tutti_services->device_lock();
    cuThreadExchangeStreamCaptureMode(&mode);
    CUresult result =
        pinned ? cuMemHostAlloc(buffer, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
               : cuMemAlloc((CUdeviceptr *)buffer, bytes);
    cuThreadExchangeStreamCaptureMode(&mode);
    tutti_services->device_unlock();
    return result;
}

ucc_status_t pool_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer)
{
    bytes = size_class(bytes);
    *buffer = pool_take(memory.device, staging ? RELEASE_PINNED : RELEASE_DEVICE, bytes);
    if (*buffer) {
        return UCC_OK;
    }
    ucc_status_t status = gpu_enter(memory.device);
    if (status != UCC_OK) {
        return status;
    }
    CUresult result = driver_alloc(staging, bytes, buffer);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        pool_trim(0);
        result = driver_alloc(staging, bytes, buffer);
    }
    gpu_leave();
    return driver_status(result, staging ? "cuMemHostAlloc" : "cuMemAlloc");
}

void pool_free(tutti_memory_t memory, bool staging, size_t bytes, void *buffer)
{
    holding_t record = {.address = buffer,
                        .bytes = size_class(bytes),
                        .device = memory.device,
                        .kind = staging ? RELEASE_PINNED : RELEASE_DEVICE};
    holding_t *holding;

    if (!buffer) {
        return;
    }
    pthread_mutex_lock(&pool.lock);
    if (tutti_list_is_empty(&pool.blank)) {
        holding = malloc(sizeof *holding);
    } else {
        holding = container_of(pool.blank.next, holding_t, link);
        tutti_list_remove(&holding->link);
    }
    if (holding) {
        *holding = record;
        tutti_list_append(&pool.spare, &holding->link);
        pool.bytes += record.bytes;
    }
    bool too_full = pool.bytes > pool.limit;
    pthread_mutex_unlock(&pool.lock);

    if (!holding) {
        release_when_idle(record.device, record.kind, buffer, record.bytes);
    } else if (too_full) {
        pool_trim(pool.limit);
    }
}

void pool_open(size_t limit)
{
    pool.limit = limit;
}

void pool_close(void)
{
    pool_trim(0);
    tutti_list_for_each_safe(link, &pool.blank) {
        free(container_of(link, holding_t, link));
    }
    tutti_list_init(&pool.blank);
}
