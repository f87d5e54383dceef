/* The calls on execution engines. An engine keeps its team, and shares its context's lock. */
#include "device/engine.h"

#include "core/args.h"
#include "core/memory.h"
#include "core/progress.h"
#include "device/message.h"
#include "health/history.h"
#include "membership/membership.h"

#include <sched.h>
#include <stdlib.h>

/* A stream takes about a thousand entries, and then blocks the thread that should make progress. */
#define MAX_TRIGGERS_ON_STREAM 128
#define MAX_EVENTS 4096
#define MATCHED_ON_HOST "a message is matched on the host"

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
    return engine->mc->streams->adopt(engine->params.ee_context, device < 0 ? 0 : device, stream);
}

static COLD ucc_status_t refuse_capture(const request_t *request, const char *why)
{
    ucc_coll_args_t args = {.coll_type = (ucc_coll_type_t)(1 << request->task.coll.kind)};

    return args_refuse(UCC_ERR_NOT_SUPPORTED, &args,
                       "the stream is being captured, and a CUDA graph cannot replay it: %s", why);
}

/* Sets *refusal if the stream is being captured, and the request has ended without running. */
static ucc_status_t post_triggered(engine_t *engine, request_t *request, tutti_mc_stream_t stream,
                                   const char **refusal)
{
    context_t *context = engine->team->context;
    team_t *team = request->team;

    if (engine->mc) {
        triggers_finish_placing();
        engine->mc->streams->hold_begin();
    }
    context_lock(context);
    while (engine->mc && (engine->placing || engine->n_triggers >= MAX_TRIGGERS_ON_STREAM)) {
        context_unlock(context);
        progress_poll(context);
        sched_yield();
        context_lock(context);
    }
    trigger_t *trigger = trigger_new(engine, request, stream);
    if (!trigger) {
        context_unlock(context);
        return UCC_ERR_NO_MEMORY;
    }
    take_early_event(engine, trigger);
    team->holds++;
    context_unlock(context);

    /* From here on the request may end at any time, and its callback may finalize it. */
    ucc_status_t status = ucc_collective_post(&request->handle);
    context_lock(context);
    if (status != UCC_OK) {
        trigger_end(trigger);
    }
    *refusal = trigger_place(trigger);
    if (status == UCC_OK && engine->mc && !*refusal) {
        engine_report(engine, UCC_EVENT_COLLECTIVE_POST, request);
    }
    team_drop_and_unlock(team);
    return status;
}

/* Such a request ends within its post. If it cannot be captured, it is as if it was never posted.
 */
static COLD ucc_status_t post_captured(engine_t *engine, request_t *request,
                                       tutti_mc_stream_t stream)
{
    ucc_status_t before = request->handle.status, outcome;
    unsigned callback = request->flags & REQUEST_CALLBACK;
    const char *refusal = NULL;

    if (request->flags & REQUEST_MESSAGE) {
        return refuse_capture(request, MATCHED_ON_HOST);
    }
    request->flags &= ~callback;
    ucc_status_t status = post_triggered(engine, request, stream, &refusal);
    while ((outcome = ucc_collective_test(&request->handle)) == UCC_INPROGRESS) {
        progress_poll(engine->team->context);
    }
    request->flags |= callback;
    if (refusal && outcome == UCC_OK) {
        request->posts--;
        request_publish(request, before);
        return refuse_capture(request, refusal);
    }
    if (status == UCC_OK) {
        request_announce(request, outcome);
    }
    return status;
}

/* Finds the stream too, if the engine has one. */
static ucc_status_t check_post(const engine_t *engine, request_t *request, const char *call,
                               tutti_mc_stream_t *stream)
{
    const context_t *context = engine->team->context;

    if (context->inherited) {
        return context_refuse_child(call);
    }
    if (request->team->context != context ||
        ucc_collective_test(&request->handle) == UCC_INPROGRESS) {
        return log_invalid("%s: the request is in progress, or of another context than the engine",
                           call);
    }
    return engine->mc ? find_stream(engine, &request->task.coll, stream) : UCC_OK;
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
    tutti_mc_stream_t stream = {0};
    const char *refusal;
    ucc_status_t status = check_post(ee, request, __func__, &stream);

    if (status != UCC_OK) {
        return status;
    }
    return unlikely(stream.capture) ? post_captured(ee, request, stream)
                                    : post_triggered(ee, request, stream, &refusal);
}

#define NEEDS_DEVICE_MESSAGE "it needs a message in GPU memory, and an engine on a stream"

ucc_status_t uccx_message_post_after(ucc_coll_req_h request, ucc_ee_h ee)
{
    if (!request || !ee || !ee->mc || !device_message_is(request_of(request))) {
        return REFUSE(NEEDS_DEVICE_MESSAGE);
    }
    tutti_mc_stream_t stream = {0};
    ucc_status_t status = check_post(ee, request_of(request), __func__, &stream);

    if (status == UCC_OK && stream.capture) {
        return refuse_capture(request_of(request), MATCHED_ON_HOST);
    }
    return status == UCC_OK ? device_message_post_after(request_of(request), stream) : status;
}

ucc_status_t uccx_message_wait_on(ucc_coll_req_h request, ucc_ee_h ee, double seconds)
{
    if (!request || !ee || !ee->mc || !device_message_is(request_of(request))) {
        return REFUSE(NEEDS_DEVICE_MESSAGE);
    }
    if (ucc_collective_test(request) != UCC_INPROGRESS || ee->team->context->inherited) {
        return uccx_wait(request);
    }
    tutti_mc_stream_t stream;
    ucc_status_t status = find_stream(ee, &request_of(request)->task.coll, &stream);

    if (status == UCC_OK && stream.capture) {
        return refuse_capture(request_of(request), MATCHED_ON_HOST);
    }
    return status == UCC_OK ? device_message_wait_on(request_of(request), stream, seconds) : status;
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
        if (request->team == team && request->placement) {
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
    placements_await(team);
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
    placements_await(team);
    staging_reuse_end(&ee->reuse);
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
