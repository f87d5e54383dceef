/*
 * A wrapper is a task that runs child tasks one at a time, with steps of its own between them. Its
 * state begins with a wrapper_t.
 */
#ifndef TUTTI_CORE_WRAPPERS_WRAPPER_H
#define TUTTI_CORE_WRAPPERS_WRAPPER_H

#include "components/task.h"

typedef struct {
    task_t *running; /* the child that is in progress or has failed; otherwise NULL */
} wrapper_t;

static inline wrapper_t *wrapper_of(task_t *task)
{
    return (wrapper_t *)task->state;
}

static inline ucc_status_t wrapper_settle(task_t *task, ucc_status_t status)
{
    if (status == UCC_OK) {
        wrapper_of(task)->running = NULL;
    }
    return status;
}

/* These two return the child's status. */
static inline ucc_status_t wrapper_start(task_t *task, task_t *child, uint64_t operation)
{
    wrapper_of(task)->running = child;
    return wrapper_settle(task, task_start(child, operation));
}

static inline ucc_status_t wrapper_advance(task_t *task)
{
    return wrapper_settle(task, task_advance(wrapper_of(task)->running));
}

/* These two serve as entries of task_ops_t. */
static inline void wrapper_cancel(task_t *task)
{
    if (wrapper_of(task)->running) {
        task_cancel(wrapper_of(task)->running);
    }
}

static inline void wrapper_blockers(task_t *task, blocker_visitor_t visitor, void *visit)
{
    if (wrapper_of(task)->running) {
        task_blockers(wrapper_of(task)->running, visitor, visit);
    }
}

#endif
