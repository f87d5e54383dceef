/* Moves pending requests on, and decides how to wait when none can move. */
#pragma once

#include "core/request.h"

#define IDLE_CALLS_PER_POLL 256 /* with nothing pending, only notices can arrive */

void progress_init(context_t *context);
/*
 * Under the lock: polls a request that was just started and that its caller is about to wait for,
 * for about as long as a peer in step takes to answer. The caller's own loop is many times slower.
 */
ucc_status_t progress_spin(request_t *request);
/* Under the lock. */
void progress_enqueue(request_t *request);
/* Under the lock: moves a pending request to `ended`, for progress_announce. */
void progress_end(request_t *request, ucc_status_t outcome, tutti_list_t *ended);
/* Under the lock: polls a pending request, and returns whether that has ended it. */
bool progress_advance(request_t *request, tutti_list_t *ended);
/* Under the lock: ends it, after cancelling it. Waits for transports to let go of its buffers. */
void progress_abandon(request_t *request, ucc_status_t status, tutti_list_t *ended);
/* Under the lock: cancels a task that has failed. False, for now, if a transport has its buffers.
 */
bool progress_stop(request_t *request, ucc_status_t *status);
/* Under the lock: the task's request is polled at the next progress. */
void progress_wake_task(const tutti_task_t *task);
/* Without the lock: publishes each status and runs each callback. */
void progress_announce(tutti_list_t *ended);
/* Under the lock: makes threads that sleep in a transport look again. */
void progress_wake(context_t *context);

/* Under the lock: all of the request's work is on a stream, which waits for no host. */
static inline void progress_set_queued(request_t *request)
{
    bool is_counted = (request->flags & (REQUEST_PENDING | REQUEST_QUEUED)) == REQUEST_PENDING;

    request->team->context->n_queued += is_counted;
    request->flags |= REQUEST_QUEUED;
}

/* Under the lock: the pending request with this operation after `previous`, or the first. */
static inline request_t *pending_find(const context_t *context, uint64_t operation,
                                      const request_t *previous)
{
    tutti_keyed_link_t *entry =
        table_find(&context->operations, operation, previous ? &previous->by_operation : NULL);
    return entry ? container_of(entry, request_t, by_operation) : NULL;
}

/*
 * Under the lock: takes what a task's start returned. UCC_INPROGRESS means that the request is now
 * pending; any other status is its outcome, which the caller publishes.
 */
static ALWAYS_INLINE ucc_status_t progress_admit(request_t *request, ucc_status_t status)
{
    if (status == UCC_INPROGRESS && request->flags & REQUEST_BLOCKING) {
        status = progress_spin(request);
    }
    if (status != UCC_OK && (status == UCC_INPROGRESS || !progress_stop(request, &status))) {
        progress_enqueue(request);
        return UCC_INPROGRESS;
    }
    return status;
}

/* Without the lock: rounds of progress. The first returns false in a forked child. */
bool progress_busy(context_t *context);
void progress_patiently(context_t *context); /* may sleep, whatever the settings say */
void progress_idle(context_t *context);      /* for when nothing is pending */
ucc_status_t progress_wait(request_t *request, double seconds);

/* Without the lock: ucc_context_progress. */
static inline ucc_status_t progress_poll(context_t *context)
{
    if (atomic_load_explicit(&context->n_pending, memory_order_relaxed)) {
        return progress_busy(context) ? UCC_OK : UCC_ERR_INVALID_PARAM;
    }
    /* Threads may lose a count here, which is harmless and saves an atomic addition. */
    unsigned calls = atomic_load_explicit(&context->idle_calls, memory_order_relaxed) + 1;
    atomic_store_explicit(&context->idle_calls, calls, memory_order_relaxed);
    if (unlikely(calls % IDLE_CALLS_PER_POLL == 0)) {
        progress_idle(context);
    }
    return UCC_OK;
}

ucc_status_t progress_thread_start(context_t *context);
void progress_thread_stop(context_t *context);
/* Under the lock: there is a request that nobody else will drive. */
void progress_thread_rouse(context_t *context);
/* Without the lock: the thread stands aside between these. */
void progress_thread_relieve(context_t *context);
void progress_thread_resume(context_t *context);
