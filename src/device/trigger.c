#include "core/progress.h"
#include "device/engine.h"
#include "utils/clock.h"

#define WAIT_BEFORE_JOINING (10 * NS_PER_MS)

static _Thread_local trigger_t *being_placed;

static trigger_t *trigger_of(const tutti_task_t *task)
{
    return container_of(task->offer, trigger_t, offer);
}

/* ---- The posting thread ---- */

/* Once neither the request nor the posting thread needs it. */
static void trigger_retire(trigger_t *trigger)
{
    engine_t *engine = trigger->engine;

    if (trigger->request || trigger->posting) {
        return;
    }
    if (trigger->placement) {
        placement_retire(trigger->placement);
    }
    tutti_list_remove(&trigger->link);
    engine->n_triggers--;
    scratch_put(&engine->team->context->scratch, trigger, sizeof *trigger);
}

static bool is_unplaced(const trigger_t *trigger)
{
    return trigger->request && trigger->placement && !trigger->placement->placed;
}

/* Rare: a group's agreement, an allocation or mapping, a full queue, or a check that comes first.
 */
static void drive(trigger_t *trigger)
{
    context_t *context = trigger->engine->team->context;
    uint64_t joins_at = 0;

    while (unlikely(is_unplaced(trigger))) {
        tutti_list_t ended;
        tutti_list_init(&ended);
        joins_at = joins_at ? joins_at : clock_coarse() + WAIT_BEFORE_JOINING;
        if (clock_coarse() > joins_at) {
            routes_join_others(context, trigger->placement->stream.device);
        }
        trigger->driving = true;
        progress_advance(trigger->request, &ended);
        trigger->driving = false;

        bool waits = is_unplaced(trigger);
        context_unlock(context);
        being_placed = trigger;
        progress_announce(&ended);
        if (waits) {
            progress_poll(context);
        }
        being_placed = NULL;
        context_lock(context);
    }
    if (trigger->engine->placing == trigger) {
        trigger->engine->placing = NULL;
    }
}

void triggers_finish_placing(void)
{
    trigger_t *trigger = being_placed;

    if (unlikely(trigger)) {
        context_lock(trigger->engine->team->context);
        drive(trigger);
        context_unlock(trigger->engine->team->context);
    }
}

const char *trigger_place(trigger_t *trigger)
{
    trigger->driving = false;
    drive(trigger);

    const char *refusal = trigger->placement ? trigger->placement->refusal : NULL;
    trigger->posting = false;
    trigger_retire(trigger);
    return refusal;
}

/* ---- The task ---- */

void trigger_end(trigger_t *trigger)
{
    trigger->request->task.offer = trigger->wrapped;
    trigger->request->placement = NULL;
    trigger->request = NULL;
    if (trigger->engine->placing == trigger) {
        trigger->engine->placing = NULL;
    }
    trigger_retire(trigger);
}

static void trigger_complete(trigger_t *trigger)
{
    if (!trigger->placement) {
        engine_report(trigger->engine, UCC_EVENT_COLLECTIVE_COMPLETE, trigger->request);
    }
    trigger_end(trigger);
}

/* A task on device memory orders itself; any other waits for the engine. */
static ucc_status_t await_turn(trigger_t *trigger, const tutti_task_t *task)
{
    placement_t *placement = trigger->placement;

    if (!placement) {
        return trigger->signalled ? UCC_OK : UCC_INPROGRESS;
    }
    if (!task_is_on_host(task) || (placement->stream.capture && task_is_empty(task))) {
        return UCC_OK;
    }
    if (placement->stream.capture) {
        placement->refusal = "it is in host memory";
        trigger->stage = TRIGGER_FINISHING;
        return UCC_OK;
    }
    ucc_status_t status = placement->placed ? UCC_OK : placement_close(placement, task, true);
    return status == UCC_OK ? placement_at_gate(placement, task) : status;
}

/* A message's other end may still wait for this one's notes. */
static bool needs_no_host(const trigger_t *trigger)
{
    const placement_t *placement = trigger->placement;

    return placement && placement->placed && !placement->gate &&
           !(trigger->request->flags & REQUEST_MESSAGE);
}

static ucc_status_t trigger_advance(tutti_task_t *task)
{
    trigger_t *trigger = trigger_of(task);
    ucc_status_t status = UCC_OK;

    if (is_unplaced(trigger) &&
        !(trigger->driving && pthread_equal(trigger->poster, pthread_self()))) {
        return UCC_INPROGRESS;
    }
    if (trigger->stage == TRIGGER_RUNNING) {
        status = trigger->wrapped->ops->advance(task);
    } else if (trigger->stage == TRIGGER_WAITING &&
               (status = await_turn(trigger, task)) == UCC_OK &&
               trigger->stage == TRIGGER_WAITING) {
        if (!trigger->placement) {
            engine_report(trigger->engine, UCC_EVENT_COLLECTIVE_POST, trigger->request);
        }
        trigger->stage = TRIGGER_RUNNING;
        status = trigger->wrapped->ops->start(task);
    }
    if (needs_no_host(trigger)) {
        progress_set_queued(trigger->request);
    }
    if (status != UCC_OK) {
        return status;
    }
    trigger->stage = TRIGGER_FINISHING;
    status = trigger->placement ? placement_finish(trigger->placement, task) : UCC_OK;
    if (status == UCC_OK) {
        trigger_complete(trigger);
    }
    return status;
}

static void trigger_cancel(tutti_task_t *task)
{
    trigger_t *trigger = trigger_of(task);

    if (trigger->stage == TRIGGER_RUNNING && trigger->wrapped->ops->cancel) {
        trigger->wrapped->ops->cancel(task);
    }
    trigger_complete(trigger);
}

static void trigger_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const trigger_t *trigger = trigger_of(task);

    if (trigger->stage == TRIGGER_RUNNING && trigger->wrapped->ops->blockers) {
        trigger->wrapped->ops->blockers(task, visitor, visit);
    } else if (trigger->stage == TRIGGER_RUNNING) {
        task->offer = trigger->wrapped;
        tutti_task_blockers(task, visitor, visit);
        task->offer = &trigger->offer;
    }
}

trigger_t *trigger_new(engine_t *engine, request_t *request, tutti_mc_stream_t stream)
{
    static const tutti_task_ops_t ops = {.start = trigger_advance,
                                         .advance = trigger_advance,
                                         .cancel = trigger_cancel,
                                         .blockers = trigger_blockers};
    placement_t *placement =
        engine->mc ? placement_new(request->team, stream, &engine->reuse, true) : NULL;
    trigger_t *trigger = placement || !engine->mc
                             ? scratch_get(&engine->team->context->scratch, sizeof *trigger)
                             : NULL;

    if (!trigger) {
        if (placement) {
            placement_retire(placement);
        }
        return NULL;
    }
    *trigger = (trigger_t){.offer = *request->task.offer,
                           .wrapped = request->task.offer,
                           .engine = engine,
                           .request = request,
                           .placement = placement,
                           .poster = pthread_self(),
                           .posting = true,
                           .driving = true};
    trigger->offer.ops = &ops;
    request->task.offer = &trigger->offer;
    request->placement = placement;
    tutti_list_append(&engine->triggers, &trigger->link);
    engine->n_triggers++;
    engine->placing = placement ? trigger : NULL;
    return trigger;
}
