/*
 * A request's work on a stream that may wait. All of it is put there at once, with a gate if the
 * host has to act in between: a wait for a word of pinned memory. Progress then lets the stream go
 * on with one store, and never calls the driver for it. All under the lock.
 */
#pragma once

#include "device/routes.h"

typedef struct placement {
    tutti_list_t link;
    team_t *team;
    const tutti_mc_iface_t *mc;
    tutti_mc_stream_t stream;
    staging_reuse_t *reuse;
    bool is_applications; /* so the posting thread adds the work, and unlocks to do so */
    bool placed;
    const char *refusal; /* why it cannot be captured */

    staging_t *stagings; /* the latest first, which is the order in which they are emptied */
    tutti_mc_fence_t *gate, *end;
    /* On a stream of the library's: where it begins, and where another has gone past its end. */
    tutti_mc_fence_t *after, *passed;
    bool has_begun;
    bool is_followed; /* a thread is making another stream wait for it, without the lock */
} placement_t;

/* It takes over a hold on the stream, even if it fails for want of memory. */
placement_t *placement_new(team_t *team, tutti_mc_stream_t stream, staging_reuse_t *reuse,
                           bool is_applications);
/*
 * Adds the copies into a staging, which it takes over, and then an optional reduction. With no
 * staging it only begins.
 */
ucc_status_t placement_fill(placement_t *placement, const tutti_task_t *task, staging_t *staging,
                            const tutti_mc_reduce_t *reduction);
/* Adds the rest: a gate if it is asked for, and the copies out of the stagings. */
ucc_status_t placement_close(placement_t *placement, const tutti_task_t *task, bool gated);
/* UCC_OK once the stream has come to the gate. */
ucc_status_t placement_at_gate(const placement_t *placement, const tutti_task_t *task);
/* Opens the gate; UCC_OK once the stream has done the rest. */
ucc_status_t placement_finish(const placement_t *placement, const tutti_task_t *task);
/* When its request has ended. The team keeps it for as long as a stream or a graph may use it. */
void placement_retire(placement_t *placement);

/* Likewise for a lone fence. */
void fence_retire(team_t *team, tutti_mc_fence_t *fence);

/* Waits, unlocked and for a bounded time, until streams have passed the team's failed requests. */
void placements_await(team_t *team);
/* At the team's end. Returns whether a graph is left that can still run its collectives. */
bool placements_release(team_t *team);

/* As context_t.idle_watch: looks after what outlasts its request. */
void device_watch(context_t *context);

/* As tutti_device_call_t.set_lock. */
void task_set_lock(const tutti_task_t *task, bool held);

static inline staging_reuse_t *placement_reuse(const placement_t *placement)
{
    return placement ? placement->reuse : NULL;
}
