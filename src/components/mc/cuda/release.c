/* Giving memory back waits for the whole device, so it is put off while any stream is held. */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>
#include <sys/mman.h>

/* The lock is held throughout a release, so that no hold begins during one. */
static struct {
    pthread_mutex_t lock;
    tutti_list_t waiting;
    unsigned holds;
} releases = {PTHREAD_MUTEX_INITIALIZER, {&releases.waiting, &releases.waiting}, 0};

/* Failures are not logged: after a fault or a reset of the device nothing is left to release. */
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

void releases_run(holding_t *another)
{
    tutti_services->device_lock();
    pthread_mutex_lock(&releases.lock);
    if (another) {
        tutti_list_append(&releases.waiting, &another->link);
    }
    if (releases.holds == 0) {
        tutti_list_for_each_safe(link, &releases.waiting) {
            holding_t *holding = container_of(link, holding_t, link);
            release_now(holding);
            free(holding);
        }
        tutti_list_init(&releases.waiting);
    }
    pthread_mutex_unlock(&releases.lock);
    tutti_services->device_unlock();
}

void release_when_idle(int device, release_t kind, void *address, size_t bytes)
{
    holding_t *holding = malloc(sizeof *holding);

    if (!holding) {
        log_warn("out of memory: %zu bytes that GPU %d uses cannot be released", bytes, device);
        return;
    }
    *holding = (holding_t){.address = address, .bytes = bytes, .device = device, .kind = kind};
    releases_run(holding);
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
    bool due = --releases.holds == 0 && !tutti_list_is_empty(&releases.waiting);
    pthread_mutex_unlock(&releases.lock);
    if (due) {
        releases_run(NULL);
    }
}
