/*
 * One collective. Each rank describes its buffers in a slot of the control block. Once all have, a
 * leader for each GPU launches the kernels; processes take turns on a GPU, so a kernel per rank
 * would be slow.
 *
 * A triggered rank puts all its steps on its stream before its post returns, and so can lead only
 * if the others are there by then. The last to arrive always can. No stream ever waits for
 * progress.
 *
 * A deferred rank, as in a message, adds its steps during progress, when its program may be inside
 * a driver call that waits for all streams and blocks other threads. So it adds a wait only when
 * what ends that wait is on a stream already: it signals `ready` before it arrives, there is one
 * leader, and it follows only after that one's launch.
 */
#include "components/tl/cuda/graph.h"
#include "components/tl/cuda/run.h"
#include "utils/clock.h"

#define ALL_RANKS (~0u)
#define REASON_WAIT (500 * NS_PER_MS)
#define CANCEL_WAIT (200 * NS_PER_MS)

static void signals_follow(signals_t *signals, tutti_task_t *task)
{
    run_t *run = run_of(task);

    signals_wait(signals, &run->slot->released, 1u << task->coll.rank);
    signals_write(signals, &run->self->passed, 1);
}

/* The first leader releases everyone, once the others have finished. */
static void signals_close(signals_t *signals, tutti_task_t *task, const plan_t *plan)
{
    run_t *run = run_of(task);

    if (plan->own_index > 0 || (plan->n_leaders > 1 && !task->device->triggered)) {
        signals_write(signals, &run->self->finished, 1);
        if (task->device->triggered) {
            signals_follow(signals, task);
        }
        for (tutti_rank_t i = 0; i < plan->n_leaders && plan->own_index == 0; i++) {
            run->awaited |= 1u << plan->leaders[i];
        }
        return;
    }
    for (tutti_rank_t i = 1; i < plan->n_leaders; i++) {
        signals_wait(signals, &member_of(run, plan->leaders[i])->finished, 1);
    }
    signals_write(signals, &run->slot->released, ALL_RANKS);
}

static ucc_status_t launch(tutti_task_t *task, plan_t *plan)
{
    run_t *run = run_of(task);
    tutti_device_call_t *call = task->device;
    signals_t signals;

    run->leads = run->is_launching = run->team->led_last = true;
    run->follows = call->triggered && plan->own_index > 0;
    atomic_store(&run->slot->launched, LAUNCH_BEGUN);

    tutti_device_unlock(task);
    signals_begin(&signals, call);
    if (call->triggered && plan->n_leaders > 1) {
        signals_write(&signals, &run->self->ready, 1);
    }
    for (tutti_rank_t rank = 0; rank < task->coll.size; rank++) {
        if (rank != task->coll.rank && !atomic_load(&plan->members[rank]->ready)) {
            signals_wait(&signals, &member_of(run, rank)->ready, 1);
        }
    }
    signals_then_work(&signals, plan, &run->slot->veto);
    signals_close(&signals, task, plan);
    ucc_status_t status = signals_flush(&signals);
    tutti_device_lock(task);
    return gpu_failure(task, status);
}

/* It is placed only then, since its program need make no more progress after that. */
static ucc_status_t end_launch(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status = run_try_flush(task);

    if (status == UCC_OK) {
        atomic_store(&run->slot->launched, LAUNCH_ENDED);
        task->device->placed = task->device->triggered;
        run->is_launching = false;
    }
    return status;
}

/* For a candidate, once all have arrived. It stays one while it has to wait. */
static ucc_status_t lead_if_chosen(tutti_task_t *task)
{
    run_t *run = run_of(task);
    plan_t plan;

    plan_init(&plan, &task->coll, run->team, run->slot);
    if (plan.own_index == plan.n_leaders || atomic_load(&run->slot->veto)) {
        run->may_lead = false;
        return UCC_OK;
    }
    /* The library's own stream serves every collective, so it must never wait for one. */
    for (tutti_rank_t rank = 0; rank < task->coll.size && !task->device->triggered; rank++) {
        if (!atomic_load(&plan.members[rank]->ready)) {
            return UCC_OK;
        }
    }
    ucc_status_t status = run_prepare_to_lead(task, &plan);
    if (status != UCC_OK) {
        return status == UCC_INPROGRESS ? UCC_OK : status;
    }
    run->may_lead = false;
    return launch(task, &plan);
}

/* A triggered rank stays a candidate only if all arrive within a short time. */
static void spin_for_peers(tutti_task_t *task)
{
    run_t *run = run_of(task);
    uint64_t state = atomic_load(&run->slot->state);
    bool wanted = run->team->led_last || run->team->has_several_gpus;
    uint64_t end = wanted && !task->group->crowded && !all_arrived(task, state)
                       ? clock_after(clock_now(), run->team->config->leader_wait)
                       : 0;

    run->team->led_last = false;
    while (!all_arrived(task, state)) {
        if (end && clock_now() < end) {
            cpu_relax();
            state = atomic_load(&run->slot->state);
        } else if (atomic_compare_exchange_weak(&run->slot->state, &state,
                                                state & ~STATE_CANDIDATE(task->coll.rank))) {
            run->may_lead = false;
            break;
        }
    }
}

static bool may_follow(tutti_task_t *task)
{
    const run_t *run = run_of(task);

    return atomic_load(&run->slot->veto) ||
           (!run->may_lead &&
            (!task->device->awaits_all || all_arrived(task, atomic_load(&run->slot->state))) &&
            (!run->self->deferred || atomic_load(&run->slot->launched) == LAUNCH_ENDED));
}

static ucc_status_t follow(tutti_task_t *task)
{
    run_t *run = run_of(task);
    signals_t signals;

    run->may_lead = false;
    run->follows = task->device->placed = true;
    tutti_device_unlock(task);
    signals_begin(&signals, task->device);
    signals_write(&signals, &run->self->ready, 1);
    signals_follow(&signals, task);
    ucc_status_t status = signals_flush(&signals);
    tutti_device_lock(task);
    return gpu_failure(task, status);
}

/* Another rank has cancelled. Its notice should arrive soon, and gives a better error message. */
static ucc_status_t await_reason(tutti_task_t *task)
{
    run_t *run = run_of(task);

    run->vetoed = run->vetoed ? run->vetoed : clock_coarse();
    if (clock_coarse() - run->vetoed < REASON_WAIT) {
        return UCC_INPROGRESS;
    }
    ucc_status_t status = (ucc_status_t)atomic_load(&run->slot->veto);
    return tutti_services->task_fail(task, NULL, status < UCC_OK ? status : UCC_ERR_NO_MESSAGE,
                                     "another rank has given it up");
}

static ucc_status_t await_release(tutti_task_t *task)
{
    run_t *run = run_of(task);
    slot_t *slot = run->slot;

    while (run->awaited && atomic_load(&member_of(run, __builtin_ctz(run->awaited))->finished)) {
        run->awaited &= run->awaited - 1;
        if (!run->awaited) {
            atomic_store(&slot->released, ALL_RANKS);
        }
    }
    bool done = (atomic_load(&slot->released) >> task->coll.rank & 1) &&
                (!run->follows || atomic_load(&run->self->passed));
    if (unlikely(atomic_load(&slot->veto))) {
        return await_reason(task);
    }
    if (done) {
        return UCC_OK;
    }
    return gpu_failure(task, task->device->streams->check(task->device->stream.device, NULL));
}

static ucc_status_t cuda_advance(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_device_call_t *call = task->device;
    ucc_status_t status = UCC_OK;

    if (unlikely(call->stream.capture)) {
        return graph_advance(task);
    }
    if (!run->has_arrived && (status = run_arrive(task)) == UCC_OK && call->triggered &&
        !run->self->deferred) {
        spin_for_peers(task);
    }
    if (status == UCC_OK && run->may_lead && all_arrived(task, atomic_load(&run->slot->state))) {
        status = lead_if_chosen(task);
    }
    if (status == UCC_OK && run->is_launching) {
        status = end_launch(task);
    }
    if (status == UCC_OK && call->triggered && !call->placed) {
        status = may_follow(task) ? follow(task) : UCC_INPROGRESS;
    }
    return status == UCC_OK ? await_release(task) : status;
}

static ucc_status_t cuda_start(tutti_task_t *task)
{
    run_t *run = run_of(task);

    memset(run, 0, offsetof(run_t, mappings));
    run->team = task->offer->owner;
    run->cell = NO_CELL;
    return cuda_advance(task);
}

/* One share must cover a side. */
static ucc_status_t cuda_try_take(const tutti_offer_t *offer, const tutti_device_call_t *call,
                                  const tutti_coll_t *coll, const tutti_coll_buffer_t *side)
{
    bool maps_virtual = ((const cuda_team_t *)offer->owner)->maps_virtual;
    tutti_block_t extent = tutti_side_extent(coll, side);
    tutti_mc_share_t share;
    ucc_status_t status =
        call->streams->try_share(call->stream.device, tutti_coll_address(side, extent.offset),
                                 extent.bytes, maps_virtual ? NULL : &share);

    return status == UCC_OK && !maps_virtual && share.is_virtual ? UCC_ERR_NOT_SUPPORTED : status;
}

/* A kernel that has not begun will see the veto. A running one is awaited for a bounded time. */
static void cuda_cancel(tutti_task_t *task)
{
    run_t *run = run_of(task);
    slot_t *slot = run->slot;

    if (!slot || task->device->withdrawn) {
        return;
    }
    /* The team has failed already, so this only gives its status. */
    atomic_store(&slot->veto,
                 tutti_services->task_fail(task, NULL, UCC_ERR_NO_MESSAGE, "cancelled"));
    bool exposed = atomic_load(&slot->launched) && (run->leads || atomic_load(&run->self->ready));
    for (tutti_rank_t rank = 0; rank < task->coll.size && run->leads; rank++) {
        atomic_store(&member_of(run, rank)->ready, 1);
    }
    uint64_t end = clock_now() + CANCEL_WAIT;
    while (exposed && !run->team->waited_long && atomic_load(&slot->released) != ALL_RANKS) {
        run->team->waited_long = clock_now() > end;
    }
    for (tutti_rank_t rank = 0; rank < task->coll.size && run->leads; rank++) {
        atomic_store(&member_of(run, rank)->finished, 1);
    }
    atomic_fetch_or(&slot->released, 1u << task->coll.rank);
    /* Streams may still look at the slot, so it is never given back. */
    run->slot = NULL;
}

static void cuda_release(tutti_task_t *task)
{
    run_t *run = run_of(task);

    if (run->slot) {
        control_leave(&run->team->control, run->slot);
    }
    run_put_mappings(run->team, run->mappings, run->n_mappings);
    graph_give_back(run->team, run->cell);
}

static void cuda_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const slot_t *slot = run_of(task)->has_arrived ? run_of(task)->slot : NULL;
    uint64_t state = slot ? atomic_load(&slot->state) : 0;
    unsigned excused = slot && !all_arrived(task, state) ? atomic_load(&slot->arrived) : 0;

    if (slot && atomic_load(&slot->released) && !atomic_load(&slot->veto)) {
        return;
    }
    for (tutti_rank_t rank = 0; rank < task->coll.size; rank++) {
        if (rank != task->coll.rank && !(excused >> rank & 1)) {
            visitor(visit, tutti_task_peer(task, rank));
        }
    }
}

const tutti_device_ops_t cuda_ops = {
    .task = {.start = cuda_start,
             .advance = cuda_advance,
             .cancel = cuda_cancel,
             .release = cuda_release,
             .blockers = cuda_blockers},
    .try_take = cuda_try_take,
    .connect = cuda_connect,
    .watch_graphs = graphs_watch,
};
