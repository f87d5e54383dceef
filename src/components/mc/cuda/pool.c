/* Device and pinned buffers, kept for reuse; and releases, which wait until no stream is held. */
#include "components/mc/cuda/gpu.h"

#include "utils/list.h"

#include <stdlib.h>
#include <sys/mman.h>

#define SMALLEST_BYTES (4 * KIB)

typedef struct {
    list_t link;
    void *address;
    size_t bytes;
    int device;
    release_t kind;
} holding_t;

static struct {
    pthread_mutex_t lock;
    list_t spare; /* the longest unused first */
    list_t blank; /* records for reuse */
    size_t bytes, limit;
} pool = {PTHREAD_MUTEX_INITIALIZER, {&pool.spare, &pool.spare}, {&pool.blank, &pool.blank}, 0, 0};

/* The lock is held throughout a release, so that no hold begins during one. */
static struct {
    pthread_mutex_t lock;
    list_t waiting;
    unsigned holds;
} releases = {PTHREAD_MUTEX_INITIALIZER, {&releases.waiting, &releases.waiting}, 0};

/* Failures are not logged: after a fault or a reset of the device there is nothing left to release.
 */
static void release_now(const holding_t *holding)
{
    if (cuCtxPushCurrent(gpus[holding->device].context) == CUDA_SUCCESS) {
        cuCtxSynchronize();
        if (holding->kind == RELEASE_DEVICE) {
            cuMemFree((CUdeviceptr)holding->address);
        } else if (holding->kind == RELEASE_PINNED) {
            cuMemFreeHost(holding->address);
        } else if (holding->kind == RELEASE_MAPPING) {
            share_release(holding->address);
        } else {
            cuMemHostUnregister(holding->address);
        }
        gpu_leave();
    }
    if (holding->kind == RELEASE_REGISTERED) {
        munmap(holding->address, holding->bytes);
    }
}

/* Takes the records in `more`, and releases all that waits if it is safe now. */
static void releases_run(list_t *more)
{
    services->device_lock();
    pthread_mutex_lock(&releases.lock);
    list_for_each_safe(link, more) {
        list_remove(link);
        list_append(&releases.waiting, link);
    }
    if (releases.holds == 0) {
        list_for_each_safe(link, &releases.waiting) {
            holding_t *holding = container_of(link, holding_t, link);
            release_now(holding);
            free(holding);
        }
        list_init(&releases.waiting);
    }
    pthread_mutex_unlock(&releases.lock);
    services->device_unlock();
}

void release_when_idle(int device, release_t kind, void *address, size_t bytes)
{
    holding_t *holding = malloc(sizeof *holding);
    list_t one;

    if (!holding) {
        log_warn("out of memory: %zu bytes that GPU %d uses cannot be released", bytes, device);
        return;
    }
    *holding = (holding_t){.address = address, .bytes = bytes, .device = device, .kind = kind};
    list_init(&one);
    list_append(&one, &holding->link);
    releases_run(&one);
}

void hold_begin(void)
{
    pthread_mutex_lock(&releases.lock);
    releases.holds++;
    pthread_mutex_unlock(&releases.lock);
}

void hold_end(void)
{
    pthread_mutex_lock(&releases.lock);
    bool due = --releases.holds == 0 && !list_is_empty(&releases.waiting);
    pthread_mutex_unlock(&releases.lock);
    if (due) {
        list_t none;
        list_init(&none);
        releases_run(&none);
    }
}

static void pool_trim(size_t limit)
{
    list_t surplus;

    list_init(&surplus);
    pthread_mutex_lock(&pool.lock);
    while (pool.bytes > limit) {
        list_t *oldest = pool.spare.next;
        pool.bytes -= container_of(oldest, holding_t, link)->bytes;
        list_remove(oldest);
        list_append(&surplus, oldest);
    }
    pthread_mutex_unlock(&pool.lock);
    if (!list_is_empty(&surplus)) {
        releases_run(&surplus);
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
    for (list_t *link = pool.spare.prev; link != &pool.spare; link = link->prev) {
        const holding_t *holding = container_of(link, holding_t, link);
        if (holding->bytes == bytes && holding->kind == kind && holding->device == device) {
            address = holding->address;
            pool.bytes -= bytes;
            list_remove(link);
            list_append(&pool.blank, link);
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

    services->device_lock();
    cuThreadExchangeStreamCaptureMode(&mode);
    CUresult result =
        pinned ? cuMemHostAlloc(buffer, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
               : cuMemAlloc((CUdeviceptr *)buffer, bytes);
    cuThreadExchangeStreamCaptureMode(&mode);
    services->device_unlock();
    return result;
}

ucc_status_t pool_alloc(memory_t memory, bool staging, size_t bytes, void **buffer)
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

void pool_free(memory_t memory, bool staging, size_t bytes, void *buffer)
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
    if (list_is_empty(&pool.blank)) {
        holding = malloc(sizeof *holding);
    } else {
        holding = container_of(pool.blank.next, holding_t, link);
        list_remove(&holding->link);
    }
    if (holding) {
        *holding = record;
        list_append(&pool.spare, &holding->link);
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
    list_for_each_safe(link, &pool.blank) {
        free(container_of(link, holding_t, link));
    }
    list_init(&pool.blank);
}
