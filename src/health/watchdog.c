#include "health/watchdog.h"

#include "health/failure.h"
#include "health/history.h"
#include "health/late.h"

enum {
    /* What a peer sent before it went may still be on its way, so failing takes several ticks. */
    LOST_TICKS = 3,
    ABANDONED_TICKS = 10,
    FORGOTTEN_TICKS = 50,
    QUESTIONS_PER_PEER = 4, /* in one tick */
    LONGEST_QUESTION_GAP = 10,
    IDLE_FACTOR = 20, /* with very many requests, ticks take no more than this share of the time */
};

typedef struct {
    request_t *request;
    bool exact; /* the blockers are really waited for, and not merely members */
    bool asks, asked_all;
    const tutti_peer_t *lost;
    bool waits_for_finished;
} inspection_t;

tutti_peer_health_t watchdog_check_peer(context_t *context, const tutti_peer_t *peer)
{
    known_peer_t *known = peer_known(peer);
    tutti_tl_endpoint_t *endpoint = context_route(context, peer);

    if (known->health == TUTTI_PEER_ALIVE && endpoint) {
        known->health = endpoint->context->iface->check(endpoint);
    }
    return known->health;
}

bool watchdog_peer_survives(context_t *context, const tutti_peer_t *peer)
{
    return watchdog_check_peer(context, peer) == TUTTI_PEER_ALIVE &&
           !peer_watch(peer)->cut_elsewhere;
}

static void inspect_blocker(void *visit, const tutti_peer_t *peer)
{
    inspection_t *inspection = visit;
    context_t *context = inspection->request->team->context;
    const known_peer_t *known = peer_known(peer);
    peer_watch_t *watch = peer_watch(peer);

    if (watch->checked_tick != context->health->tick) {
        watch->checked_tick = context->health->tick;
        watch->questions = 0;
        watchdog_check_peer(context, peer);
    }
    if (known->health != TUTTI_PEER_ALIVE) {
        bool counts = inspection->exact || known->health != TUTTI_PEER_LEFT;
        /* One that died is the cause; one that left has probably only reacted to it. */
        if (counts && (!inspection->lost || known->health != TUTTI_PEER_LEFT)) {
            inspection->lost = peer;
        }
        return;
    }
    inspection->waits_for_finished |=
        inspection->exact && peer == request_watch(inspection->request)->finished_peer;
    if (inspection->asks && watch->questions < QUESTIONS_PER_PEER) {
        watch->questions++;
        notice_ask(inspection->request, peer);
    } else {
        inspection->asked_all = false;
    }
}

static void fail_finished(request_t *request)
{
    const request_watch_t *watch = request_watch(request);

    task_fail(&request->task, watch->finished_peer,
              watch->finished_peer_left ? UCC_ERR_NO_MESSAGE : UCC_ERR_INVALID_PARAM, "%s",
              watch->finished_peer_left
                  ? "that rank has destroyed the team without taking part"
                  : "that rank finished this collective long ago, so its arguments were different");
}

static void warn_if_stuck(request_t *request, uint64_t now)
{
    unsigned tenths = (unsigned)((now - request_watch(request)->since) / (NS_PER_SECOND / 10));
    char name[NAME_BYTES];

    if (now >= clock_after(request_watch(request)->since,
                           request->team->context->config->stuck_warning) &&
        !(request->flags & REQUEST_WARNED)) {
        request->flags |= REQUEST_WARNED;
        request_name(request, name);
        late_text_t late = late_describe(request);
        log_warn("%s: rank %u has been waiting for %s for %u.%u s%s%s", name, request->team->rank,
                 late.ranks, tenths / 10, tenths % 10, late.doing[0] ? "; " : "", late.doing);
    }
}

static void inspect(request_t *request, uint64_t tick, uint64_t now)
{
    request_watch_t *watch = request_watch(request);
    bool asks = tick >= watch->next_question_tick;
    inspection_t inspection = {
        request, request->task.offer->ops->blockers != NULL, asks, asks, NULL, false};

    late_inquire(request, asks, now);
    tutti_task_blockers(&request->task, inspect_blocker, &inspection);
    if (inspection.asked_all) {
        watch->next_question_tick =
            tick + size_min((tick - watch->first_tick + 1) / 2, LONGEST_QUESTION_GAP);
    }
    watch->lost_ticks = inspection.lost ? watch->lost_ticks + 1 : 0;
    watch->finished_ticks = inspection.waits_for_finished ? watch->finished_ticks + 1 : 0;

    if (watch->lost_ticks >= LOST_TICKS) {
        char name[NAME_BYTES];
        request_name(request, name);
        team_fail_lost(request->team, name, inspection.lost);
    } else if (watch->finished_ticks >=
               (watch->finished_peer_left ? ABANDONED_TICKS : FORGOTTEN_TICKS)) {
        fail_finished(request);
    } else {
        warn_if_stuck(request, now);
    }
}

static void tick_once(context_t *context, uint64_t now)
{
    context->health->tick++;
    context->health->board.ticked_at = now;
    tutti_list_for_each(link, &context->pending) {
        request_t *request = container_of(link, request_t, link);
        /* Only a request that two ticks have seen is waiting, and worth a system call. */
        if (request_watch(request)->first_tick == 0) {
            *request_watch(request) =
                (request_watch_t){.first_tick = context->health->tick, .since = now};
        } else if (request->team->status >= UCC_OK) {
            inspect(request, context->health->tick, now);
        }
    }
    context->health->next_tick = now + size_max(WATCHDOG_PERIOD, IDLE_FACTOR * (clock_now() - now));
}

static void enforce_deadlines(context_t *context, uint64_t now)
{
    tutti_list_for_each(link, &context->pending) {
        request_t *request = container_of(link, request_t, link);
        if (!(request->flags & REQUEST_TIMEOUT) || request->team->status < 0) {
            continue;
        }
        if (request->deadline > now) {
            context->next_watch = size_min(context->next_watch, request->deadline);
            continue;
        }
        late_text_t late = late_describe(request);
        task_fail(&request->task, NULL, UCC_ERR_TIMED_OUT,
                  "timed out after %g s, waiting for %s%s%s", request->timeout, late.ranks,
                  late.doing[0] ? "; " : "", late.doing);
    }
}

void watchdog_watch(context_t *context, uint64_t now)
{
    if (now >= context->health->next_tick) {
        tick_once(context, now);
    }
    context->next_watch = context->health->next_tick;
    enforce_deadlines(context, now);
}
