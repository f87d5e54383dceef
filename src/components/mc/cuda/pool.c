/* Device and pinned buffers, kept for reuse. */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>

#define SMALLEST_BYTES (4 * KIB)
/* Device buffers from this size on go back to the driver when they have been idle this long. */
#define LARGE_BYTES (4 * MIB)
#define LONGEST_IDLE (500 * NS_PER_MS)

/* An allocation on another thread. It goes to the first caller that wants such a buffer. */
typedef struct {
    holding_t holding;
    ucc_status_t status;
} order_t;

static struct {
    pthread_mutex_t lock;
    tutti_list_t spare; /* the longest unused first */
    tutti_list_t blank; /* records for reuse */
    tutti_list_t orders;
    size_t bytes, limit;
} pool = {PTHREAD_MUTEX_INITIALIZER,
          {&pool.spare, &pool.spare},
          {&pool.blank, &pool.blank},
          {&pool.orders, &pool.orders}};

/* Under the lock. */
static void give_up(holding_t *holding)
{
    pool.bytes -= holding->bytes;
    tutti_list_remove(&holding->link);
    release_add(holding);
}

static void pool_trim(size_t limit)
{
    pthread_mutex_lock(&pool.lock);
    while (pool.bytes > limit) {
        give_up(container_of(pool.spare.next, holding_t, link));
    }
    pthread_mutex_unlock(&pool.lock);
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

static holding_t holding_for(tutti_memory_t memory, bool staging, size_t bytes)
{
    return (holding_t){.bytes = size_class(bytes),
                       .device = memory.device,
                       .kind = staging ? RELEASE_PINNED : RELEASE_DEVICE,
                       .idle_since = clock_coarse()};
}

/* Under the lock; the latest of its kind. */
static holding_t *holding_find(const tutti_list_t *list, const holding_t *wanted)
{
    for (tutti_list_t *link = list->prev; link != list; link = link->prev) {
        holding_t *holding = container_of(link, holding_t, link);
        if (holding->bytes == wanted->bytes && holding->kind == wanted->kind &&
            holding->device == wanted->device) {
            return holding;
        }
    }
    return NULL;
}

static CUresult driver_alloc(holding_t *holding)
{
    tutti_services->device_lock();
    CUstreamCaptureMode mode = capture_relax();
    CUresult result = holding->kind == RELEASE_PINNED
                          ? cuMemHostAlloc(&holding->address, holding->bytes,
                                           CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
                          : cuMemAlloc((CUdeviceptr *)&holding->address, holding->bytes);
    cuThreadExchangeStreamCaptureMode(&mode);
    tutti_services->device_unlock();
    return result;
}

static void order_fill(void *job)
{
    order_t *order = job;

    order->status = gpu_enter(order->holding.device);
    if (order->status != UCC_OK) {
        return;
    }
    CUresult result = driver_alloc(&order->holding);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        pool_trim(0);
        releases_run(true);
        result = driver_alloc(&order->holding);
    }
    gpu_leave();
    order->status = driver_status(result, order->holding.kind == RELEASE_PINNED ? "cuMemHostAlloc"
                                                                                : "cuMemAlloc");
}

ucc_status_t pool_alloc_here(tutti_memory_t memory, bool staging, size_t bytes, void **buffer)
{
    order_t order = {holding_for(memory, staging, bytes)};

    order_fill(&order);
    *buffer = order.holding.address;
    return order.status;
}

/* Under the lock, which it gives up. */
static ucc_status_t order_collect(const holding_t *wanted, void **buffer)
{
    order_t *order = (order_t *)holding_find(&pool.orders, wanted);
    ucc_status_t status = UCC_INPROGRESS;

    if (!order) {
        if ((order = background_new(sizeof *order))) {
            order->holding = *wanted;
            tutti_list_append(&pool.orders, &order->holding.link);
        }
        pthread_mutex_unlock(&pool.lock);
        if (order) {
            background_start(order, order_fill);
        }
        return order ? UCC_INPROGRESS : UCC_ERR_NO_MEMORY;
    }
    order->holding.idle_since = wanted->idle_since;
    if (background_is_done(order)) {
        status = order->status;
        *buffer = order->holding.address;
        tutti_list_remove(&order->holding.link);
        background_drop(order);
    }
    pthread_mutex_unlock(&pool.lock);
    return status;
}

ucc_status_t pool_try_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer)
{
    holding_t wanted = holding_for(memory, staging, bytes);

    pthread_mutex_lock(&pool.lock);
    holding_t *holding = holding_find(&pool.spare, &wanted);
    if (!holding) {
        return order_collect(&wanted, buffer);
    }
    *buffer = holding->address;
    pool.bytes -= holding->bytes;
    tutti_list_remove(&holding->link);
    tutti_list_append(&pool.blank, &holding->link);
    pthread_mutex_unlock(&pool.lock);
    return UCC_OK;
}

ucc_status_t pool_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer)
{
    uint64_t end = clock_coarse() + JOB_WAIT;
    ucc_status_t status;

    while ((status = pool_try_alloc(memory, staging, bytes, buffer)) == UCC_INPROGRESS) {
        if (clock_coarse() > end) {
            log_error("the driver has not allocated %zu bytes for GPU %d in %d s", bytes,
                      memory.device, (int)(JOB_WAIT / NS_PER_SECOND));
            return UCC_ERR_NO_RESOURCE;
        }
    }
    return status;
}

void pool_free(tutti_memory_t memory, bool staging, size_t bytes, void *buffer)
{
    holding_t record = holding_for(memory, staging, bytes);
    holding_t *holding;

    if (!buffer) {
        return;
    }
    record.address = buffer;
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

/* Under the lock: releases what nobody has asked for since this time. */
static void orders_forget(uint64_t since)
{
    tutti_list_for_each_safe(link, &pool.orders) {
        order_t *order = container_of(link, order_t, holding.link);
        const holding_t *made = &order->holding;
        if (made->idle_since < since && background_is_done(order)) {
            if (order->status == UCC_OK) {
                release_when_idle(made->device, made->kind, made->address, made->bytes);
            }
            tutti_list_remove(link);
            background_drop(order);
        }
    }
}

void pool_review(void)
{
    uint64_t since = clock_coarse() - LONGEST_IDLE;

    pthread_mutex_lock(&pool.lock);
    orders_forget(since);
    tutti_list_for_each_safe(link, &pool.spare) {
        holding_t *holding = container_of(link, holding_t, link);
        if (holding->kind == RELEASE_DEVICE && holding->bytes >= LARGE_BYTES &&
            holding->idle_since < since) {
            give_up(holding);
        }
    }
    pthread_mutex_unlock(&pool.lock);
}

void pool_open(size_t limit)
{
    pool.limit = limit;
}

void pool_close(void)
{
    tutti_list_for_each(link, &pool.orders) {
        background_wait(container_of(link, order_t, holding.link), JOB_WAIT);
    }
    orders_forget(TIME_NEVER);
    pool_trim(0);
    tutti_list_for_each_safe(link, &pool.blank) {
        free(container_of(link, holding_t, link));
    }
    tutti_list_init(&pool.blank);
}
