/* UCC_PROGRESS_THREAD: finishes posted collectives while the application does something else. */
#include "core/progress.h"
#include "utils/background.h"
#include "utils/clock.h"

#include <stdlib.h>
#include <string.h>

/* Peers' questions are answered this often while nothing is pending. */
#define IDLE_PERIOD (250 * NS_PER_MS)

typedef struct progress_thread {
    pthread_t thread;
    pthread_cond_t roused;
    atomic_uint waiters; /* application threads that drive progress themselves */
    bool resting, stopping;
} progress_thread_t;

static bool has_work(const context_t *context, const progress_thread_t *thread)
{
    return context->n_pending > 0 && thread->waiters == 0;
}

static void rest(context_t *context, progress_thread_t *thread)
{
    uint64_t until = clock_now() + IDLE_PERIOD;
    struct timespec time = {(time_t)(until / NS_PER_SECOND), (long)(until % NS_PER_SECOND)};

    thread->resting = true;
    pthread_cond_timedwait(&thread->roused, &context->lock, &time);
    thread->resting = false;
}

static void *run(void *argument)
{
    context_t *context = argument;

    context_lock(context);
    progress_thread_t *thread = context->thread;
    while (!thread->stopping) {
        if (!has_work(context, thread)) {
            rest(context, thread);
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
    /* Either the last waiter to leave sees the new request, or this sees that it has left. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!has_work(context, context->thread)) {
        return;
    }
    if (context->thread->resting) {
        context->thread->resting = false;
        pthread_cond_signal(&context->thread->roused);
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
