/* The calls on execution engines. An engine keeps its team, and shares its context's lock. */
#include "device/engine.h"

#include "core/memory.h"
#include "core/progress.h"
#include "membership/membership.h"
#include "utils/clock.h"

#include <stdlib.h>

/* A stream takes about a thousand entries, and then blocks the thread that should make progress. */
#define MAX_TRIGGERS_ON_STREAM 128
#define MAX_EVENTS 4096
#define DESTROY_WAIT (10 * NS_PER_SECOND)

typedef struct {
    ucc_ev_t event;
    tutti_list_t link;
} queued_event_t;

#define FAIL(status, why) log_failure(status, "%s: " why, __func__)
#define REFUSE(why) FAIL(UCC_ERR_INVALID_PARAM, why)

/* Under the lock, which it gives up meanwhile. */
static void make_progress(context_t *context)
{
    context_unlock(context);
    progress_patiently(context);
    context_lock(context);
}

/* ---- Events ---- */

static bool event_push(context_t *context, tutti_list_t *queue, unsigned *length,
                       const ucc_ev_t *event)
{
    queued_event_t *queued = scratch_get(&context->scratch, sizeof *queued);

    if (queued) {
        queued->event = *event;
        tutti_list_append(queue, &queued->link);
        ++*length;
    }
    return queued != NULL;
}

static queued_event_t *event_take(tutti_list_t *link, unsigned *length)
{
    tutti_list_remove(link);
    --*length;
    return container_of(link, queued_event_t, link);
}

static void event_free(context_t *context, queued_event_t *queued)
{
    scratch_put(&context->scratch, queued, sizeof *queued);
}

/* A program need not take events, so the queue is bounded, and ends with a note of what is lost. */
void engine_report(engine_t *engine, ucc_event_type_t type, request_t *request)
{
    bool full = engine->n_outgoing >= MAX_EVENTS;
    ucc_ev_t event = {.ev_type = full ? UCC_EVENT_OVERFLOW : type,
                      .req = full ? NULL : &request->handle};

    if (!full || !engine->overflowed) {
        event_push(engine->team->context, &engine->outgoing, &engine->n_outgoing, &event);
    }
    engine->overflowed = full;
}

static bool event_concerns(const ucc_ev_t *event, const trigger_t *trigger)
{
    return trigger->request && !trigger->signalled &&
           (!event->req || event->req == &trigger->request->handle);
}

ucc_status_t ucc_ee_set_event(ucc_ee_h ee, ucc_ev_t *ev)
{
    if (!ee || !ev || ev->ev_type != UCC_EVENT_COMPUTE_COMPLETE) {
        return REFUSE("it needs an engine, and an event of type UCC_EVENT_COMPUTE_COMPLETE");
    }
    if (ee->mc) {
        return UCC_OK; /* a stream knows when its work is complete */
    }
    context_t *context = ee->team->context;
    bool taken = false;

    context_lock(context);
    for (tutti_list_t *link = ee->triggers.next; link != &ee->triggers && !taken;
         link = link->next) {
        trigger_t *trigger = container_of(link, trigger_t, link);
        taken = event_concerns(ev, trigger);
        trigger->signalled |= taken;
    }
    if (taken) {
        progress_wake(context);
    } else if (ee->n_incoming < MAX_EVENTS) {
        taken = event_push(context, &ee->incoming, &ee->n_incoming, ev);
    }
    context_unlock(context);
    return taken ? UCC_OK : FAIL(UCC_ERR_NO_RESOURCE, "too many events wait for a triggered post");
}

ucc_status_t ucc_ee_get_event(ucc_ee_h ee, ucc_ev_t **ev)
{
    if (!ee || !ev) {
        return REFUSE("an argument is NULL");
    }
    context_lock(ee->team->context);
    bool found = ee->n_outgoing > 0;
    if (found) {
        *ev = &event_take(ee->outgoing.next, &ee->n_outgoing)->event;
    }
    context_unlock(ee->team->context);
    return found ? UCC_OK : UCC_ERR_NOT_FOUND;
}

ucc_status_t ucc_ee_ack_event(ucc_ee_h ee, ucc_ev_t *ev)
{
    if (!ee || !ev) {
        return REFUSE("an argument is NULL");
    }
    context_lock(ee->team->context);
    event_free(ee->team->context, container_of(ev, queued_event_t, event));
    context_unlock(ee->team->context);
    return UCC_OK;
}

static unsigned count_signalled(const engine_t *engine)
{
    unsigned count = 0;

    tutti_list_for_each(link, &engine->triggers) {
        count += container_of(link, trigger_t, link)->signalled;
    }
    return count;
}

ucc_status_t ucc_ee_wait(ucc_ee_h ee, ucc_ev_t *ev)
{
    if (!ee || !ev) {
        return REFUSE("an argument is NULL");
    }
    context_t *context = ee->team->context;

    if (!context_enter(context)) {
        return REFUSE(FORKED_CHILD);
    }
    while (ee->n_outgoing == 0 &&
           (count_signalled(ee) ||
            (context->lib->thread_mode == UCC_THREAD_MULTIPLE && ee->team->status == UCC_OK))) {
        make_progress(context);
    }
    bool found = ee->n_outgoing > 0;
    if (found) {
        queued_event_t *queued = event_take(ee->outgoing.next, &ee->n_outgoing);
        *ev = queued->event;
        event_free(context, queued);
    }
    context_unlock(context);
    return found ? UCC_OK : FAIL(UCC_ERR_NOT_FOUND, "the engine has no event, and none can come");
}

/* ---- Posting ---- */

static void take_early_event(engine_t *engine, trigger_t *trigger)
{
    tutti_list_for_each(link, &engine->incoming) {
        if (event_concerns(&container_of(link, queued_event_t, link)->event, trigger)) {
            trigger->signalled = true;
            event_free(engine->team->context, event_take(link, &engine->n_incoming));
            return;
        }
    }
}

static ucc_status_t find_stream(const engine_t *engine, const tutti_coll_t *coll,
                                tutti_mc_stream_t *stream)
{
    int device = tutti_coll_work_memory(coll).device;
    ucc_status_t status =
        engine->mc->streams->adopt(engine->params.ee_context, device < 0 ? 0 : device, stream);

    return status == UCC_ERR_NOT_SUPPORTED
               ? log_failure(
                     status,
                     "ucc_collective_triggered_post: "
                     "the stream is being captured, and a CUDA graph cannot replay a collective")
               : status;
}

ucc_status_t ucc_collective_triggered_post(ucc_ee_h ee, ucc_ev_t *ee_event)
{
    if (!ee || !ee_event || !ee_event->req) {
        return REFUSE("it needs an engine, and an event that names a request");
    }
    if (ee_event->ev_type != UCC_EVENT_COMPUTE_COMPLETE) {
        return FAIL(UCC_ERR_NOT_IMPLEMENTED,
                    "only UCC_EVENT_COMPUTE_COMPLETE can trigger a collective");
    }
    request_t *request = request_of(ee_event->req);
    context_t *context = ee->team->context;
    tutti_mc_stream_t stream = {0};

    if (context->inherited) {
        return REFUSE(FORKED_CHILD);
    }
    if (request->team->context != context || ucc_collective_test(ee_event->req) == UCC_INPROGRESS) {
        return REFUSE("the request is in progress, or of another context than the engine");
    }
    ucc_status_t status = ee->mc ? find_stream(ee, &request->task.coll, &stream) : UCC_OK;
    if (status != UCC_OK) {
        return status;
    }
    context_lock(context);
    while (ee->mc && ee->n_triggers >= MAX_TRIGGERS_ON_STREAM) {
        make_progress(context);
    }
    trigger_t *trigger = trigger_new(ee, request);
    if (trigger) {
        trigger->stream = stream;
        take_early_event(ee, trigger);
    }
    context_unlock(context);
    if (!trigger) {
        return UCC_ERR_NO_MEMORY;
    }
    /* From here on the request may end at any time, and its callback may finalize it. */
    status = ucc_collective_post(&request->handle);
    context_lock(context);
    if (status != UCC_OK) {
        trigger_end(trigger);
    } else if (ee->mc) {
        engine_report(ee, UCC_EVENT_COLLECTIVE_POST, request);
    }
    trigger_place(trigger);
    context_unlock(context);
    return status;
}

/* ---- Making and ending ---- */

ucc_status_t ucc_ee_create(ucc_team_h team, const ucc_ee_params_t *params, ucc_ee_h *ee)
{
    if (!team || !params || !ee || (unsigned)params->ee_type >= UCC_EE_LAST) {
        return REFUSE("an argument is NULL, or ee_type is no type of engine");
    }
    const tutti_mc_iface_t *mc =
        params->ee_type == UCC_EE_CUDA_STREAM ? memory_component(UCC_MEMORY_TYPE_CUDA) : NULL;
    if (params->ee_type != UCC_EE_CPU_THREAD && !mc) {
        return FAIL(UCC_ERR_NOT_SUPPORTED,
                    "no component for that kind of stream is usable here (see ucc_info --env)");
    }
    if (mc) {
        /* Loading the kernels waits for the device, which a post must not. It may be too early. */
        mc->streams->adopt(params->ee_context, -1, &(tutti_mc_stream_t){0});
    }
    engine_t *engine = malloc(sizeof *engine);
    if (!engine) {
        return UCC_ERR_NO_MEMORY;
    }
    *engine = (engine_t){.team = team, .params = *params, .mc = mc};
    tutti_list_init(&engine->triggers);
    tutti_list_init(&engine->retired);
    tutti_list_init(&engine->incoming);
    tutti_list_init(&engine->outgoing);
    context_lock(team->context);
    team->holds++;
    context_unlock(team->context);
    *ee = engine;
    return UCC_OK;
}

static bool stream_waits_for(const team_t *team)
{
    tutti_list_for_each(link, &team->context->pending) {
        const request_t *request = container_of(link, request_t, link);
        if (request->team == team && request->trigger) {
            return true;
        }
    }
    return false;
}

void engines_drain(team_t *team)
{
    context_lock(team->context);
    while (stream_waits_for(team)) {
        make_progress(team->context);
    }
    context_unlock(team->context);
}

ucc_status_t ucc_ee_destroy(ucc_ee_h ee)
{
    if (!ee) {
        return REFUSE("the engine is NULL");
    }
    team_t *team = ee->team;
    context_t *context = team->context;

    if (!context_enter(context)) {
        return UCC_OK;
    }
    if (!ee->mc && count_signalled(ee) < ee->n_triggers) {
        context_unlock(context);
        return REFUSE("a collective still waits for its event; call ucc_ee_set_event first");
    }
    while (ee->n_triggers) {
        make_progress(context);
    }
    for (uint64_t end = clock_now() + DESTROY_WAIT; !tutti_list_is_empty(&ee->retired);) {
        if (clock_now() > end) {
            log_warn("ucc_ee_destroy: the stream has not passed a failed collective, whose staging "
                     "buffers are lost");
            break;
        }
        context_unlock(context);
        nanosleep(&(struct timespec){0, NS_PER_MS}, NULL);
        context_lock(context);
        triggers_collect(ee);
    }
    while (ee->n_incoming) {
        event_free(context, event_take(ee->incoming.next, &ee->n_incoming));
    }
    while (ee->n_outgoing) {
        event_free(context, event_take(ee->outgoing.next, &ee->n_outgoing));
    }
    free(ee);
    team_drop_and_unlock(team);
    return UCC_OK;
}
