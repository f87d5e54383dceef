/* The state of a task on device memory. A run goes from step to step until one has to wait. */
#ifndef TUTTI_CORE_DEVICE_RUN_H
#define TUTTI_CORE_DEVICE_RUN_H

#include "core/device/device.h"
#include "core/device/engine.h"
#include "core/failure/failure.h"

/* From a step: the next one is set, and can run at once. */
#define STEP_NEXT UCC_OPERATION_INITIALIZED

typedef ucc_status_t (*step_t)(task_t *task);

typedef struct {
    const mc_iface_t *mc;
    memory_t home; /* the device that does this rank's work */
    routes_t routes;
    const offer_t *host_choice;
    bool principal; /* the request's own collective, and not a part of it */
    bool counted;
    bool reducible; /* on the device, if there is a reduction */
    uint64_t host_until_post;

    struct device_run {
        step_t step;
        trigger_t *trigger;
        unsigned route;
        device_call_t call;
        const coll_t *coll; /* the task's, or the one on `near` */
        staging_t *near;    /* on the device, for a route */
        staging_t *far;     /* on the host */
        bool owns_far;      /* else the trigger does, as it does `near` */
        mc_fence_t *fence;  /* on the library's stream */
        task_t *native;     /* of a route for device memory only */
        task_t *inner;      /* of any other offer, or the barrier before it */
        task_t *running;    /* one of those two, while it is in progress */
        const offer_t *ran;
    } run;
} device_t;

typedef struct device_run run_t;

_Static_assert(sizeof(device_t) <= TASK_STATE_BYTES, "the state must fit in its task");

/* The steps that routes lead to: the host's protocol, running `inner`, and the end of a run. */
ucc_status_t step_host(task_t *task);
ucc_status_t step_start_inner(task_t *task);
ucc_status_t step_empty_near(task_t *task);

/* Copies on the library's stream, and leaves a fence behind them. */
ucc_status_t run_copy(task_t *task, const staging_t *staging, const staged_copies_t *list);
bool run_takes_unstaged(task_t *task, const offer_t *offer);
/* Makes `inner` with this offer, or for NULL with the best for host memory. */
ucc_status_t run_make_inner(task_t *task, const coll_t *coll, const offer_t *offer);
void run_drop_child(task_t *task, task_t **child);
void run_release(task_t *task, bool buffers_idle);

static inline device_t *device_of(task_t *task)
{
    return (device_t *)task->state;
}

static inline run_t *run_of(task_t *task)
{
    return &device_of(task)->run;
}

static inline ucc_status_t go_to(task_t *task, step_t step)
{
    run_of(task)->step = step;
    return STEP_NEXT;
}

static inline ucc_status_t copy_failure(const task_t *task, ucc_status_t status)
{
    return status >= UCC_OK ? status
                            : task_fail(task, NULL, status, "cannot stage a GPU buffer: %s",
                                        ucc_status_string(status));
}

static inline ucc_status_t await_copies(task_t *task)
{
    return copy_failure(task, fence_test(device_of(task)->mc, &run_of(task)->fence));
}

static inline ucc_status_t start_child(task_t *task, task_t *child, uint64_t operation)
{
    run_of(task)->running = child;
    return task_start(child, operation);
}

static inline ucc_status_t advance_child(task_t *task)
{
    return task_advance(run_of(task)->running);
}

static inline bool side_is_at(const coll_buffer_t *side, memory_t home)
{
    return !memory_is_host(side->memory) && side->memory.device == home.device;
}

#endif
