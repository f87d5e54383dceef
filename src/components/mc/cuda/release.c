/*
 * Giving memory back waits for the whole device, and meanwhile blocks every thread that has work
 * for it. So it is done in batches, off the callers' threads, and never while a stream is held.
 */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>
#include <sys/mman.h>

/* A batch is due when it has this much, or this many. */
#define BATCH_BYTES (4 * MIB)
#define BATCH_COUNT 32

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    tutti_list_t waiting;
    size_t bytes, count;
    unsigned holds;
    /* No hold begins while one of these is set. */
    unsigned n_running, n_unheld;
    bool promised; /* to the housekeeper, which would otherwise miss a short gap between holds */
} releases = {
    PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, {&releases.waiting, &releases.waiting}};

/* Failures are not logged: after a fault or a reset of the device nothing is left to release. */
static void release_now(const holding_t *holding)
{
    if (cuCtxPushCurrent(gpus[holding->device].context) == CUDA_SUCCESS) {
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

static bool batch_is_due(void)
{
    return releases.bytes >= BATCH_BYTES || releases.count >= BATCH_COUNT;
}

void releases_run(bool all)
{
    pthread_mutex_lock(&releases.lock);
    bool runs = all || batch_is_due();
    releases.promised = false;
    releases.n_running++;
    while (runs && releases.holds == 0 && !tutti_list_is_empty(&releases.waiting)) {
        holding_t *holding = container_of(releases.waiting.next, holding_t, link);
        tutti_list_remove(&holding->link);
        releases.bytes -= holding->bytes;
        releases.count--;
        pthread_mutex_unlock(&releases.lock);

        tutti_services->device_lock();
        CUstreamCaptureMode mode = capture_relax();
        release_now(holding);
        cuThreadExchangeStreamCaptureMode(&mode);
        tutti_services->device_unlock();
        free(holding);
        pthread_mutex_lock(&releases.lock);
    }
    releases.n_running--;
    pthread_cond_broadcast(&releases.changed);
    pthread_mutex_unlock(&releases.lock);
}

void release_add(holding_t *holding)
{
    pthread_mutex_lock(&releases.lock);
    tutti_list_append(&releases.waiting, &holding->link);
    releases.bytes += holding->bytes;
    releases.count++;
    pthread_mutex_unlock(&releases.lock);
}

void release_when_idle(int device, release_t kind, void *address, size_t bytes)
{
    holding_t *holding = malloc(sizeof *holding);

    if (!holding) {
        log_warn("out of memory: %zu bytes that GPU %d uses cannot be released", bytes, device);
        return;
    }
    *holding = (holding_t){.address = address, .bytes = bytes, .device = device, .kind = kind};
    release_add(holding);
}

void hold_begin(void)
{
    pthread_mutex_lock(&releases.lock);
    while (unlikely(releases.n_running || releases.promised)) {
        pthread_cond_wait(&releases.changed, &releases.lock);
    }
    releases.holds++;
    while (unlikely(releases.n_unheld)) {
        pthread_cond_wait(&releases.changed, &releases.lock);
    }
    pthread_mutex_unlock(&releases.lock);
}

bool hold_try(void)
{
    pthread_mutex_lock(&releases.lock);
    bool holds = !releases.n_running && !releases.promised && !releases.n_unheld;
    releases.holds += holds;
    pthread_mutex_unlock(&releases.lock);
    return holds;
}

void hold_force(void)
{
    pthread_mutex_lock(&releases.lock);
    releases.holds++;
    pthread_mutex_unlock(&releases.lock);
}

void hold_end(void)
{
    pthread_mutex_lock(&releases.lock);
    if (--releases.holds == 0 && unlikely(batch_is_due())) {
        releases.promised = housekeeper_wake();
    }
    pthread_mutex_unlock(&releases.lock);
}

bool unheld_try(void)
{
    pthread_mutex_lock(&releases.lock);
    bool is_unheld = releases.holds == 0 && !releases.n_running;
    releases.n_unheld += is_unheld;
    pthread_mutex_unlock(&releases.lock);
    return is_unheld;
}

void unheld_end(void)
{
    pthread_mutex_lock(&releases.lock);
    if (--releases.n_unheld == 0 && releases.holds) {
        pthread_cond_broadcast(&releases.changed);
    }
    pthread_mutex_unlock(&releases.lock);
}
