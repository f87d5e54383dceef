/*
 * UCC_PROGRESS_THREAD: finishes posted collectives while the application does something else.
 *
 * Polling takes the lock, for which a post then has to wait. That gains nothing for collectives
 * that are queued on a GPU. So while only such are being posted, the thread pauses between its
 * polls, and a post need not wake it.
 */
#include "core/progress.h"
#include "utils/background.h"
#include "utils/clock.h"

#include <stdlib.h>
#include <string.h>

/* Peers' questions are answered this often while nothing is pending. */
#define IDLE_PERIOD (250 * NS_PER_MS)
#define PAUSE (NS_PER_MS / 2)
#define PAUSES_AFTER_POST (20 * NS_PER_MS)

typedef struct progress_thread {
    pthread_t thread;
    pthread_cond_t roused;
    atomic_uint waiters; /* application threads that drive progress themselves */
    uint64_t rest;       /* how long the present one is; 0 while it is awake */
    uint64_t pauses_until;
    bool stopping;
} progress_thread_t;

static bool has_work(const context_t *context, const progress_thread_t *thread)
{
    return context->n_pending > 0 && thread->waiters == 0;
}

static bool all_are_queued(const context_t *context)
{
    return context->n_pending == context->n_queued;
}

static void rest(context_t *context, progress_thread_t *thread, uint64_t nanoseconds)
{
    struct timespec time = clock_timespec(clock_now() + nanoseconds);

    thread->rest = nanoseconds;
    pthread_cond_timedwait(&thread->roused, &context->lock, &time);
    thread->rest = 0;
}

static void *run(void *argument)
{
    context_t *context = argument;

    context_lock(context);
    progress_thread_t *thread = context->thread;
    while (!thread->stopping) {
        bool pauses = all_are_queued(context) && clock_coarse() < thread->pauses_until;
        if (!has_work(context, thread) || (pauses && context->idle_polls > 0)) {
            rest(context, thread, pauses ? PAUSE : IDLE_PERIOD);
        }
        bool works = has_work(context, thread);
        context_unlock(context);
        (works ? progress_patiently : progress_idle)(context);
        context_lock(context);
    }
    context_unlock(context);
    return NULL;
}

ucc_status_t progress_thread_start(context_t *context)
{
    progress_thread_t *thread = calloc(1, sizeof *thread);
    pthread_condattr_t monotonic;

    if (!thread) {
        return UCC_ERR_NO_MEMORY;
    }
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&thread->roused, &monotonic);
    pthread_condattr_destroy(&monotonic);
    context->thread = thread;

    int error = thread_start(&thread->thread, run, context);
    if (error) {
        log_error("cannot start the progress thread: %s", strerror(error));
        context->thread = NULL;
        pthread_cond_destroy(&thread->roused);
        free(thread);
        return UCC_ERR_NO_RESOURCE;
    }
    pthread_setname_np(thread->thread, "tutti-progress");
    return UCC_OK;
}

void progress_thread_stop(context_t *context)
{
    progress_thread_t *thread = context->thread;

    if (!thread) {
        return;
    }
    context_lock(context);
    thread->stopping = true;
    pthread_cond_signal(&thread->roused);
    progress_wake(context);
    context_unlock(context);
    pthread_join(thread->thread, NULL);
    context->thread = NULL;
    pthread_cond_destroy(&thread->roused);
    free(thread);
}

void progress_thread_rouse(context_t *context)
{
    progress_thread_t *thread = context->thread;

    /* Either the last waiter to leave sees the new request, or this sees that it has left. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!has_work(context, thread)) {
        return;
    }
    if (all_are_queued(context)) {
        thread->pauses_until = clock_coarse() + PAUSES_AFTER_POST;
        if (thread->rest == PAUSE) {
            return;
        }
    }
    if (thread->rest) {
        thread->rest = 0;
        pthread_cond_signal(&thread->roused);
    } else {
        progress_wake(context);
    }
}

void progress_thread_relieve(context_t *context)
{
    if (context->thread) {
        context->thread->waiters++;
    }
}

void progress_thread_resume(context_t *context)
{
    if (context->thread && --context->thread->waiters == 0 && context->n_pending > 0) {
        context_lock(context);
        progress_thread_rouse(context);
        context_unlock(context);
    }
}
