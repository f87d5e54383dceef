/* The state of a task on device memory. A run goes from step to step until one has to wait. */
#pragma once

#include "device/device.h"
#include "device/engine.h"
#include "health/failure.h"

/* From a step: the next one is set, and can run at once. */
#define STEP_NEXT UCC_OPERATION_INITIALIZED

typedef ucc_status_t (*step_t)(tutti_task_t *task);

typedef struct {
    const tutti_mc_iface_t *mc;
    tutti_memory_t home; /* the device that does this rank's work */
    routes_t routes;
    const tutti_offer_t *host_choice;
    bool principal; /* the request's own collective, and not a part of it */
    bool counted;
    bool reducible; /* on the device, if there is a reduction */
    uint64_t host_until_post;

    struct device_run {
        step_t step;
        trigger_t *trigger;
        unsigned route;
        tutti_device_call_t call;
        const tutti_coll_t *coll; /* the task's, or the one on `on_device` */
        staging_t *on_device;     /* staging for a route */
        staging_t *on_host;       /* staging for the host's protocol */
        bool owns_on_host;        /* else the trigger does, as it does `on_device` */
        tutti_mc_fence_t *fence;  /* on the library's stream */
        tutti_task_t *native;     /* of a route for device memory only */
        tutti_task_t *inner;      /* of any other offer, or the barrier before it */
        tutti_task_t *running;    /* one of those two, while it is in progress */
        const tutti_offer_t *ran;
    } run;
} device_t;

typedef struct device_run run_t;

_Static_assert(sizeof(device_t) <= TUTTI_TASK_STATE_BYTES, "the state must fit in its task");

/* The steps that routes lead to: the host's protocol, running `inner`, and the end of a run. */
ucc_status_t step_host(tutti_task_t *task);
ucc_status_t step_start_inner(tutti_task_t *task);
ucc_status_t step_unstage_device(tutti_task_t *task);

/* Copies on the library's stream, and leaves a fence behind them. */
ucc_status_t run_copy(tutti_task_t *task, const staging_t *staging, const staged_copies_t *list);
bool run_takes_unstaged(tutti_task_t *task, const tutti_offer_t *offer);
/* Makes `inner` with this offer, or for NULL with the best for host memory. */
ucc_status_t run_make_inner(tutti_task_t *task, const tutti_coll_t *coll,
                            const tutti_offer_t *offer);
void run_drop_child(tutti_task_t *task, tutti_task_t **child);
void run_release(tutti_task_t *task, bool buffers_idle);

static inline device_t *device_of(tutti_task_t *task)
{
    return (device_t *)task->state;
}

static inline run_t *run_of(tutti_task_t *task)
{
    return &device_of(task)->run;
}

static inline ucc_status_t go_to(tutti_task_t *task, step_t step)
{
    run_of(task)->step = step;
    return STEP_NEXT;
}

static inline ucc_status_t copy_failure(const tutti_task_t *task, ucc_status_t status)
{
    return status >= UCC_OK ? status
                            : task_fail(task, NULL, status, "cannot stage a GPU buffer: %s",
                                        ucc_status_string(status));
}

static inline ucc_status_t await_copies(tutti_task_t *task)
{
    return copy_failure(task, fence_test(device_of(task)->mc, &run_of(task)->fence));
}

static inline ucc_status_t start_child(tutti_task_t *task, tutti_task_t *child, uint64_t operation)
{
    run_of(task)->running = child;
    return tutti_task_start(child, operation);
}

static inline ucc_status_t advance_child(tutti_task_t *task)
{
    return tutti_task_advance(run_of(task)->running);
}

static inline bool side_is_at(const tutti_coll_buffer_t *side, tutti_memory_t home)
{
    return !tutti_memory_is_host(side->memory) && side->memory.device == home.device;
}
