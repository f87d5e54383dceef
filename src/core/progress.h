/* Moves pending requests on, and decides how to wait when none can move. */
#ifndef TUTTI_CORE_PROGRESS_H
#define TUTTI_CORE_PROGRESS_H

#include "core/request.h"

void progress_init(context_t *context);
/*
 * Under the lock: polls a request that was just started and that its caller is about to wait for,
 * for about as long as a peer in step takes to answer. The caller's own loop is many times slower.
 */
ucc_status_t progress_linger(request_t *request);
/* Under the lock. */
void progress_enqueue(request_t *request);
/* Under the lock: moves a pending request to `ended`, for progress_announce. */
void progress_end(request_t *request, ucc_status_t outcome, list_t *ended);
/* Under the lock: polls a pending request, and returns whether that has ended it. */
bool progress_advance(request_t *request, list_t *ended);
/* Under the lock: ends it, after cancelling it. Waits for transports to let go of its buffers. */
void progress_abandon(request_t *request, ucc_status_t status, list_t *ended);
/* Under the lock: cancels a task that has failed. False, for now, if a transport has its buffers.
 */
bool progress_stop(request_t *request, ucc_status_t *status);
/* Under the lock: the task's request is polled at the next progress. */
void progress_wake_task(const task_t *task);
/* Without the lock: publishes each status and runs each callback. */
void progress_announce(list_t *ended);
/* Under the lock: makes threads that sleep in a transport look again. */
void progress_wake(context_t *context);

/* Without the lock: one round of progress that may sleep, and one for when nothing is pending. */
void progress_patiently(context_t *context);
void progress_idle(context_t *context);

ucc_status_t progress_thread_start(context_t *context);
void progress_thread_stop(context_t *context);
/* Under the lock: there is a request that nobody else will drive. */
void progress_thread_rouse(context_t *context);
/* Without the lock: the thread stands aside between these. */
void progress_thread_relieve(context_t *context);
void progress_thread_resume(context_t *context);

#endif
