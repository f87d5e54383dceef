/* A thread for the driver calls that nobody waits for: finding faults, and giving memory back. */
#include "components/mc/cuda/gpu.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PERIOD (100 * NS_PER_MS)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    pid_t process; /* that has the thread, or 0 */
    bool woken, stopping, has_handlers;
} keeper = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* A fault stops every stream of the context, and any of them reports it. */
static void look_for_faults(void)
{
    for (gpu_t *gpu = gpus; gpu < gpus + GPU_MAX; gpu++) {
        if (!atomic_load(&gpu->ready) || atomic_load(&gpu->fault) ||
            cuCtxPushCurrent(gpu->context) != CUDA_SUCCESS) {
            continue;
        }
        CUresult result = cuStreamQuery(gpu->stream);
        gpu_leave();
        if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY &&
            result != CUDA_ERROR_DEINITIALIZED) {
            driver_failure(result, "work on the GPU");
            atomic_store(&gpu->fault, result);
        }
    }
}

static void *keep_house(void *unused)
{
    capture_relax();
    for (bool stopping = false; !stopping;) {
        struct timespec end = clock_timespec(clock_now() + PERIOD);
        pthread_mutex_lock(&keeper.lock);
        if (!keeper.woken) {
            pthread_cond_clockwait(&keeper.changed, &keeper.lock, CLOCK_MONOTONIC, &end);
        }
        bool woken = keeper.woken;
        keeper.woken = false;
        stopping = keeper.stopping;
        pthread_mutex_unlock(&keeper.lock);

        if (!woken) {
            look_for_faults();
            pool_review();
            exports_review();
            mappings_review();
        }
        releases_run(false);
    }
    return NULL;
}

/* At exit the driver shuts down under any thread that is still calling it. */
static void stop_at_exit(void)
{
    if (keeper.process == getpid()) {
        submit_drain();
        housekeeper_stop();
        server_stop();
    }
}

/* A child's copies of the descriptors would keep freed memory on the GPU. */
static void clear_in_child(void)
{
    exports_clear();
    exports_unlock();
    server_forget();
}

void housekeeper_start(void)
{
    pthread_mutex_lock(&keeper.lock);
    if (!keeper.process) {
        keeper.woken = keeper.stopping = false;
        int error = thread_start(&keeper.thread, keep_house, NULL);
        if (error) {
            log_warn("cannot start a thread: %s; GPU faults go unseen, and idle memory is kept",
                     strerror(error));
        } else {
            keeper.process = getpid();
            pthread_setname_np(keeper.thread, "tutti-cuda");
        }
    }
    if (!keeper.has_handlers) {
        keeper.has_handlers = atexit(stop_at_exit) == 0;
        pthread_atfork(exports_lock, exports_unlock, clear_in_child);
    }
    pthread_mutex_unlock(&keeper.lock);
}

bool housekeeper_wake(void)
{
    pthread_mutex_lock(&keeper.lock);
    bool runs = keeper.process && !keeper.stopping;
    keeper.woken = true;
    pthread_cond_signal(&keeper.changed);
    pthread_mutex_unlock(&keeper.lock);
    return runs;
}

void housekeeper_stop(void)
{
    struct timespec end = clock_timespec(clock_read(CLOCK_REALTIME) + JOB_WAIT);

    pthread_mutex_lock(&keeper.lock);
    bool runs = keeper.process == getpid();
    keeper.process = 0;
    keeper.woken = keeper.stopping = true;
    pthread_cond_signal(&keeper.changed);
    pthread_mutex_unlock(&keeper.lock);
    if (runs && pthread_timedjoin_np(keeper.thread, NULL, &end) != 0) {
        pthread_detach(keeper.thread);
    }
}
