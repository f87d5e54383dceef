/* The state of a task on device memory, and what its steps share. */
#pragma once

#include "device/placement.h"

/* From a step: the next one is set, and can run at once. */
#define STEP_NEXT UCC_OPERATION_INITIALIZED

typedef ucc_status_t (*step_t)(tutti_task_t *task);

typedef struct {
    step_t step;
    placement_t *placement;
    tutti_memory_t home; /* the device that does this rank's work */
    bool may_withdraw;   /* it is on a route, to which not all ranks are known to have come */
    bool listens;        /* to all peers, for a message of the host's protocol */
    uint64_t began, awaits_all_since;
    tutti_list_t link; /* in the routes' line */
    unsigned cursor;
    const tutti_offer_t *offer; /* the route in hand; NULL for the host's protocol */
    tutti_device_call_t call;
    staging_t *staging;      /* a placement owns it, if there is one */
    staging_t *pinned;       /* between a side in host memory and that staging */
    tutti_mc_fence_t *fence; /* on the library's stream */
    tutti_task_t *child;
    bool child_runs;
} run_t;

typedef struct {
    const tutti_mc_iface_t *mc;
    tutti_memory_t home;
    routes_t *routes;
    route_list_t list;
    const tutti_offer_t *host_choice, *ran;
    placement_t *given;
    bool principal; /* the request's own collective, and not a part of it */
    bool counted;
    bool reducible; /* on the device, if there is a reduction */
    uint64_t host_until_post;
    run_t run;
} device_t;

_Static_assert(sizeof(device_t) <= TUTTI_TASK_STATE_BYTES, "the state must fit in its task");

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

ucc_status_t run_await_copies(tutti_task_t *task);
ucc_status_t run_stage(tutti_task_t *task, unsigned sides, bool on_host);
/* Nothing is copied back. */
void run_drop_staging(run_t *run);
const tutti_coll_t *run_coll(tutti_task_t *task);
/*
 * The sides with data that are not on the home device, or that the route, if any, cannot use. It
 * has SIDES_UNKNOWN while the route cannot say yet.
 */
unsigned run_sides_to_stage(tutti_task_t *task, const tutti_offer_t *route);
#define SIDES_UNKNOWN 4u
void run_drop_child(run_t *run);
void run_stop_listening(tutti_task_t *task);
void run_end(tutti_task_t *task, bool staging_is_idle);
ucc_status_t run_child_has_ended(tutti_task_t *task);
ucc_status_t run_use_device(tutti_task_t *task, tutti_memory_t home);
/* Tells the peers that ask. */
void run_set_on_device(tutti_task_t *task, bool on_device);
