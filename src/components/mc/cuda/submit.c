/*
 * Work for the library's own streams is added under a context's lock, by the thread that has to see
 * deaths and timeouts. But another thread's first launch of a kernel waits for all streams, and
 * blocks such calls meanwhile. So a call is made at once only if no stream is held. Otherwise it
 * joins a queue, which a thread for that GPU works through in order. A queue that is not empty
 * counts as a hold, so that later calls join it too, and nothing that it uses is released.
 */
#include "components/mc/cuda/gpu.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* The steps of one message follow each other sooner than a sleeping thread wakes. */
#define SPIN_BEFORE_SLEEP (NS_PER_MS / 5)
#define SLEEP_BEFORE_ENDING NS_PER_SECOND
#define WARNING_SECONDS 5

typedef struct {
    tutti_list_t link;
    driver_call_t call;
    _Alignas(16) char arguments[];
} queued_call_t;

typedef struct {
    _Atomic uint64_t n_queued, n_made;
    _Atomic uint64_t call_began; /* 0 between calls */
    tutti_list_t calls;
    pthread_cond_t changed;
    bool has_thread;
} queue_t;

/* It is never held during a call to the driver. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static queue_t queues[GPU_MAX];

static bool is_empty(const queue_t *queue)
{
    return atomic_load(&queue->n_made) == atomic_load(&queue->n_queued);
}

/* NULL if none has come for a long time; the thread then ends. */
static queued_call_t *await_call(queue_t *queue)
{
    for (uint64_t end = clock_now() + SPIN_BEFORE_SLEEP; is_empty(queue) && clock_now() < end;) {
        sched_yield();
    }
    struct timespec end = clock_timespec(clock_now() + SLEEP_BEFORE_ENDING);

    pthread_mutex_lock(&lock);
    if (is_empty(queue)) {
        pthread_cond_clockwait(&queue->changed, &lock, CLOCK_MONOTONIC, &end);
    }
    tutti_list_t *first = is_empty(queue) ? NULL : queue->calls.next;
    queue->has_thread = first != NULL;
    pthread_mutex_unlock(&lock);
    return first ? container_of(first, queued_call_t, link) : NULL;
}

static ucc_status_t make_call(const gpu_t *gpu, queued_call_t *queued)
{
    ucc_status_t status = DRIVER(cuCtxSetCurrent, gpu->context);
    return status == UCC_OK ? queued->call(queued->arguments) : status;
}

/* An error has no caller to go to. It stops all later work, whose fences would report success. */
static void *make_calls(void *argument)
{
    queue_t *queue = argument;
    gpu_t *gpu = &gpus[queue - queues];

    capture_relax();
    for (queued_call_t *queued; (queued = await_call(queue)); free(queued)) {
        atomic_store(&queue->call_began, clock_coarse());
        if (!atomic_load(&gpu->fault) && make_call(gpu, queued) != UCC_OK) {
            atomic_store(&gpu->fault, CUDA_ERROR_UNKNOWN);
        }
        atomic_store(&queue->call_began, 0);

        pthread_mutex_lock(&lock);
        tutti_list_remove(&queued->link);
        if (tutti_list_is_empty(&queue->calls)) {
            hold_end();
        }
        atomic_fetch_add(&queue->n_made, 1);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

/* Under the lock. */
static COLD bool queue_start(queue_t *queue)
{
    pthread_t thread;

    tutti_list_init(&queue->calls);
    pthread_cond_init(&queue->changed, NULL);
    int error = thread_start(&thread, make_calls, queue);
    if (error) {
        log_error("cannot start a thread for calls to the CUDA driver: %s", strerror(error));
        return false;
    }
    pthread_setname_np(thread, "tutti-submit");
    pthread_detach(thread);
    return true;
}

static ucc_status_t queue_add(queue_t *queue, driver_call_t call, const void *arguments,
                              size_t bytes)
{
    queued_call_t *queued = malloc(sizeof *queued + bytes);

    if (!queued) {
        return UCC_ERR_NO_MEMORY;
    }
    queued->call = call;
    memcpy(queued->arguments, arguments, bytes);

    pthread_mutex_lock(&lock);
    bool has_thread = queue->has_thread = queue->has_thread || queue_start(queue);
    if (has_thread) {
        if (is_empty(queue)) {
            hold_force();
        }
        tutti_list_append(&queue->calls, &queued->link);
        atomic_fetch_add(&queue->n_queued, 1);
        pthread_cond_signal(&queue->changed);
    } else {
        free(queued);
    }
    pthread_mutex_unlock(&lock);
    return has_thread ? UCC_OK : UCC_ERR_NO_RESOURCE;
}

ucc_status_t submit(tutti_mc_stream_t stream, driver_call_t call, void *arguments, size_t bytes)
{
    if (unlikely(atomic_load(&gpus[stream.device].fault))) {
        return UCC_ERR_NO_MESSAGE;
    }
    if (!stream.is_own) {
        return call(arguments);
    }
    if (graphs_exist() || !unheld_try()) {
        return queue_add(&queues[stream.device], call, arguments, bytes);
    }
    ucc_status_t status = call(arguments);
    unheld_end();
    return status;
}

static COLD void warn_if_blocked(int device)
{
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    uint64_t began = atomic_load(&queues[device].call_began);

    if (began && clock_coarse() > began + WARNING_SECONDS * NS_PER_SECOND &&
        !atomic_flag_test_and_set(&has_warned)) {
        log_warn("the driver has taken no work for GPU %d in %d s. Another thread may be launching "
                 "a kernel for the first time, or freeing memory, which waits for the collectives "
                 "on all streams; CUDA_MODULE_LOADING=EAGER avoids most such launches",
                 device, WARNING_SECONDS);
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the interface has it so
ucc_status_t work_check(int device, uint64_t *since)
{
    if (unlikely(!is_empty(&queues[device]))) {
        warn_if_blocked(device);
        sched_yield(); /* a rank that is bound to one CPU shares it with the queue's thread */
    }
    return likely(atomic_load(&gpus[device].fault) == CUDA_SUCCESS) ? UCC_INPROGRESS
                                                                    : UCC_ERR_NO_MESSAGE;
}

ucc_status_t submit_try_flush(int device, uint64_t *ticket)
{
    if (!gpu_is_open(device)) {
        return UCC_OK;
    }
    *ticket = *ticket ? *ticket : atomic_load(&queues[device].n_queued);
    if (atomic_load(&queues[device].n_made) < *ticket) {
        return work_check(device, NULL);
    }
    *ticket = 0;
    return atomic_load(&gpus[device].fault) ? UCC_ERR_NO_MESSAGE : UCC_OK;
}

ucc_status_t submit_flush(int device)
{
    uint64_t ticket = 0, began = 0;
    ucc_status_t status;

    while ((status = submit_try_flush(device, &ticket)) == UCC_INPROGRESS) {
        began = began ? began : clock_now();
        background_pause(began);
    }
    return status;
}

void submit_drain(void)
{
    uint64_t began = clock_now();

    for (const queue_t *queue = queues; queue < queues + GPU_MAX; queue++) {
        while (!is_empty(queue) && clock_now() - began < JOB_WAIT) {
            background_pause(began);
        }
    }
}
