#include "core/progress.h"
#include "device/engine.h"
#include "health/failure.h"

static trigger_t *trigger_of(const tutti_task_t *task)
{
    return container_of(task->offer, trigger_t, offer);
}

/* ---- The stream ---- */

void trigger_placed(trigger_t *trigger)
{
    trigger->placing = trigger->n_stagings ? PLACING_ASKED : PLACING_DONE;
}

void trigger_ask_gate(trigger_t *trigger, staging_t *staging)
{
    if (staging) {
        trigger_keep(trigger, staging);
    }
    trigger->before_gate = staging;
    trigger->gated = true;
    trigger->placing = PLACING_ASKED;
}

static ucc_status_t trigger_reached(const trigger_t *trigger, tutti_mc_fence_t *const *fence)
{
    if (trigger->placing != PLACING_DONE) {
        return UCC_INPROGRESS;
    }
    ucc_status_t status = trigger->placing_status;
    if (status == UCC_OK && *fence) {
        status = trigger->engine->mc->streams->peek(*fence);
    }
    return status >= UCC_OK ? status
                            : task_fail(&trigger->request->task, NULL, status,
                                        "CUDA failed on the engine's stream");
}

ucc_status_t trigger_at_gate(trigger_t *trigger)
{
    return trigger_reached(trigger, &trigger->gate);
}

static void open_gate(const trigger_t *trigger)
{
    if (trigger->engine->mc && trigger->placing == PLACING_DONE && trigger->gate) {
        trigger->engine->mc->streams->open(trigger->gate);
    }
}

/* Without the lock: a full stream blocks these calls until progress opens an earlier gate. */
static ucc_status_t enqueue_rest(trigger_t *trigger, bool live)
{
    const tutti_mc_stream_ops_t *streams = trigger->engine->mc->streams;
    const staging_t *first = trigger->before_gate;
    ucc_status_t status = UCC_OK;

    if (live && first) {
        status = staging_enqueue(first, &first->in, trigger->stream);
    }
    if (live && trigger->gated && status == UCC_OK) {
        status = streams->fence(trigger->stream, true, &trigger->gate);
    }
    for (unsigned i = trigger->n_stagings; live && i-- > 0 && status == UCC_OK;) {
        status = staging_enqueue(trigger->stagings[i], &trigger->stagings[i]->out, trigger->stream);
    }
    ucc_status_t ended = streams->fence(trigger->stream, false, &trigger->end);
    return status == UCC_OK ? ended : status;
}

/* Once neither the request nor the posting thread needs it. */
static void trigger_retire(trigger_t *trigger)
{
    engine_t *engine = trigger->engine;

    if (trigger->request || trigger->posting) {
        return;
    }
    open_gate(trigger);
    tutti_list_remove(&trigger->link);
    tutti_list_append(&engine->retired, &trigger->link);
    engine->n_triggers--;
    triggers_collect(engine);
    if (engine->mc) {
        engine->mc->streams->hold_end();
    }
}

void trigger_place(trigger_t *trigger)
{
    context_t *context = trigger->engine->team->context;

    /* Rare: a first use of NCCL, a full queue, or a check that must come first. */
    while (trigger->engine->mc && trigger->request && trigger->placing == PLACING_OPEN) {
        context_unlock(context);
        progress_poll(context);
        context_lock(context);
    }
    if (trigger->engine->mc && trigger->placing != PLACING_DONE &&
        (trigger->n_stagings || trigger->gated)) {
        bool live = trigger->request != NULL;
        context_unlock(context);
        ucc_status_t status = enqueue_rest(trigger, live);
        context_lock(context);
        trigger->placing_status = status;
    }
    trigger->placing = PLACING_DONE;
    trigger->posting = false;
    trigger_retire(trigger);
}

void triggers_collect(engine_t *engine)
{
    tutti_list_for_each_safe(link, &engine->retired) {
        trigger_t *trigger = container_of(link, trigger_t, link);
        if (fence_test(engine->mc, &trigger->end) == UCC_INPROGRESS) {
            return;
        }
        if (trigger->gate) {
            engine->mc->streams->discard(trigger->gate);
        }
        while (trigger->n_stagings) {
            staging_free(trigger->stagings[--trigger->n_stagings]);
        }
        tutti_list_remove(link);
        scratch_put(&engine->team->context->scratch, trigger, sizeof *trigger);
    }
}

/* ---- The task ---- */

void trigger_end(trigger_t *trigger)
{
    trigger->request->task.offer = trigger->wrapped;
    trigger->request->trigger = NULL;
    trigger->request = NULL;
    trigger_retire(trigger);
}

static void trigger_complete(trigger_t *trigger)
{
    if (!trigger->engine->mc) {
        engine_report(trigger->engine, UCC_EVENT_COLLECTIVE_COMPLETE, trigger->request);
    }
    trigger_end(trigger);
}

/* A task on device memory orders itself; any other waits for the engine. */
static ucc_status_t await_turn(trigger_t *trigger, const tutti_task_t *task)
{
    if (!trigger->engine->mc) {
        return trigger->signalled ? UCC_OK : UCC_INPROGRESS;
    }
    if (!task_is_on_host(task)) {
        return UCC_OK;
    }
    if (!trigger->gated) {
        trigger_ask_gate(trigger, NULL);
    }
    return trigger_at_gate(trigger);
}

static ucc_status_t trigger_advance(tutti_task_t *task)
{
    trigger_t *trigger = trigger_of(task);
    ucc_status_t status = UCC_OK;

    if (trigger->engine->mc && trigger->placing != PLACING_DONE &&
        !pthread_equal(trigger->poster, pthread_self())) {
        return UCC_INPROGRESS;
    }
    if (trigger->stage == TRIGGER_RUNNING) {
        status = trigger->wrapped->ops->advance(task);
    } else if (trigger->stage == TRIGGER_WAITING &&
               (status = await_turn(trigger, task)) == UCC_OK) {
        if (!trigger->engine->mc) {
            engine_report(trigger->engine, UCC_EVENT_COLLECTIVE_POST, trigger->request);
        }
        trigger->stage = TRIGGER_RUNNING;
        status = trigger->wrapped->ops->start(task);
    }
    if (status != UCC_OK) {
        return status;
    }
    trigger->stage = TRIGGER_FINISHING;
    if (trigger->placing != PLACING_OPEN && trigger->engine->mc) {
        open_gate(trigger);
        status = trigger_reached(trigger, &trigger->end);
    }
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
    trigger_t *trigger = trigger_of(task);

    if (trigger->stage == TRIGGER_RUNNING) {
        task->offer = trigger->wrapped;
        tutti_task_blockers(task, visitor, visit);
        task->offer = &trigger->offer;
    }
}

trigger_t *trigger_new(engine_t *engine, request_t *request)
{
    static const tutti_task_ops_t ops = {.start = trigger_advance,
                                         .advance = trigger_advance,
                                         .cancel = trigger_cancel,
                                         .blockers = trigger_blockers};
    trigger_t *trigger = scratch_get(&engine->team->context->scratch, sizeof *trigger);

    if (!trigger) {
        return NULL;
    }
    *trigger = (trigger_t){.offer = *request->task.offer,
                           .wrapped = request->task.offer,
                           .engine = engine,
                           .request = request,
                           .poster = pthread_self(),
                           .posting = true};
    trigger->offer.ops = &ops;
    request->task.offer = &trigger->offer;
    tutti_list_append(&engine->triggers, &trigger->link);
    engine->n_triggers++;
    if (engine->mc) {
        request->trigger = trigger;
        engine->mc->streams->hold_begin();
    }
    return trigger;
}
