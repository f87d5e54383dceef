/*
 * A call costs what can move, not what is pending. A message is polled only when its transport has
 * woken it. Of the other requests, the oldest few are polled at every call, and so are the few that
 * were last posted or woken. The rest wait for a message to wake them, or for their turn in a
 * sweep.
 */
#include "core/progress.h"

#include "core/note.h"
#include "utils/clock.h"

#include <limits.h>
#include <math.h>
#include <sched.h>

enum {
    SPIN_POLLS = 128,
    SPIN_CROWDED_POLLS = 1024,
    SPIN_YIELDS = 16,
    CROWDED_POLLS = 24,
    OLDEST_POLLED = 8,
    LATEST_POLLED = 8,
    SWEPT_PER_POLL = 2,
    MANY_PENDING = 64,
    PATIENT_POLLS = 128, /* fruitless ones, before the wait is timed */
};

#define SPIN_BEFORE_SLEEP (50 * UINT64_C(1000))
/* With a CPU for each rank, only something unforeseen can be keeping a peer from running. */
#define SPIN_BEFORE_YIELD (20 * NS_PER_MS)
#define LONGEST_SLEEP (50 * NS_PER_MS)
/* When a transport other than the one slept in may have news, or the caller has other duties. */
#define SHORT_SLEEP NS_PER_MS

static void count_pending(request_t *request, int change)
{
    context_t *context = request->team->context;
    unsigned count = atomic_load_explicit(&context->n_pending, memory_order_relaxed);

    atomic_store_explicit(&context->n_pending, count + change, memory_order_relaxed);
    request->team->n_pending += change;
    request->flags ^= REQUEST_PENDING;
    context->n_queued += request->flags & REQUEST_QUEUED ? change : 0;
    if (!(request->flags & REQUEST_EVENT_DRIVEN)) {
        context->matching.matcher.n_listeners -= context->n_polled > OLDEST_POLLED;
        context->n_polled += change;
        context->matching.matcher.n_listeners += context->n_polled > OLDEST_POLLED;
    }
}

static void wake_request(context_t *context, request_t *request)
{
    if ((request->flags & REQUEST_EVENT_DRIVEN || context->n_polled > OLDEST_POLLED) &&
        tutti_list_is_empty(&request->awake_link)) {
        tutti_list_append(&context->awake, &request->awake_link);
        context->n_awake++;
    }
}

static void rest_request(context_t *context, request_t *request)
{
    context->n_awake -= !tutti_list_is_empty(&request->awake_link);
    tutti_list_remove(&request->awake_link);
}

void progress_wake_task(const tutti_task_t *task)
{
    request_t *request = request_of(task->request);

    if (request->flags & REQUEST_PENDING) {
        wake_request(task->group->context, request);
        progress_wake(task->group->context);
    }
}

static tutti_list_t *admit_message(matching_t *matching, const tutti_envelope_t *envelope)
{
    context_t *context = container_of(matching, context_t, matching);

    if (note_is_answer(envelope) ||
        tutti_services->message_is_stale(context, envelope->endpoint->peer, envelope->team_mark,
                                         envelope->operation, envelope->signature)) {
        return NULL;
    }
    team_t *team = team_find_marked(context, envelope->team_mark);
    request_t *request = pending_find(context, envelope->operation, NULL);
    if (request && !(request->flags & REQUEST_MESSAGE)) {
        wake_request(context, request);
    }
    return team ? &team->unexpected : &context->early_messages;
}

void progress_init(context_t *context)
{
    tutti_list_init(&context->pending);
    tutti_list_init(&context->polled);
    tutti_list_init(&context->awake);
    tutti_list_init(&context->unplaced_messages);
    context->sweep = &context->polled;
    table_init(&context->operations);
    matching_init(&context->matching, admit_message);
}

/* One more of many receives, which only an arrival can move, is no reason to spin or to wake up. */
static bool only_listens(const context_t *context, const request_t *request)
{
    return context->n_pending > MANY_PENDING && request->task.coll.kind == TUTTI_COLL_RECV &&
           (request->flags & (REQUEST_EVENT_DRIVEN | REQUEST_MATCHED | REQUEST_TIMEOUT)) ==
               REQUEST_EVENT_DRIVEN;
}

void progress_enqueue(request_t *request)
{
    context_t *context = request->team->context;

    request_publish(request, UCC_INPROGRESS);
    request->watch[0] = 0;
    count_pending(request, 1);
    tutti_list_append(&context->pending, &request->link);
    table_insert(&context->operations, &request->by_operation, request->task.operation);
    tutti_list_init(&request->awake_link);
    tutti_list_init(&request->polled_link);
    if (!(request->flags & REQUEST_EVENT_DRIVEN)) {
        tutti_list_append(&context->polled, &request->polled_link);
        wake_request(context, request);
    }
    if (likely(!only_listens(context, request))) {
        context->idle_polls = 0;
    } else if (context->sleepers) {
        return;
    }
    if (request->flags & REQUEST_TIMEOUT) {
        request->deadline = clock_after(clock_now(), request->timeout);
        context->next_watch = size_min(context->next_watch, request->deadline);
    }
    if (unlikely(context->thread) && !(request->flags & REQUEST_BLOCKING)) {
        progress_thread_rouse(context);
    }
}

void progress_end(request_t *request, ucc_status_t outcome, tutti_list_t *ended)
{
    context_t *context = request->team->context;

    if (context->sweep == &request->polled_link) {
        context->sweep = context->sweep->next;
    }
    tutti_list_remove(&request->link);
    tutti_list_remove(&request->polled_link);
    table_remove(&context->operations, &request->by_operation);
    rest_request(context, request);
    count_pending(request, -1);
    if (unlikely(request->flags & (REQUEST_WATCHED | REQUEST_INTERNAL))) {
        if (request->flags & REQUEST_WATCHED) {
            context->unwatch(request);
        }
        if (request->flags & REQUEST_INTERNAL) {
            request_publish(request, outcome); /* its owner looks under the lock, and may free it */
            return;
        }
    }
    request->outcome = outcome;
    tutti_list_append(ended, &request->link);
}

void progress_announce(tutti_list_t *ended)
{
    tutti_list_for_each_safe(link, ended) {
        request_t *request = container_of(link, request_t, link);
        request_announce(request, request->outcome);
    }
}

static ALWAYS_INLINE bool poll_transports(const context_t *context)
{
    bool moved = false;

    for (unsigned i = 0; i < context->n_pollers; i++) {
        moved |= context->pollers[i]->iface->progress(context->pollers[i]);
    }
    return moved;
}

COLD bool progress_stop(request_t *request, ucc_status_t *status)
{
    context_t *context = request->team->context;
    bool stopped = !(request->flags & REQUEST_UNLOCKED);

    *status =
        tutti_services->task_fail(&request->task, NULL, *status, "%s", ucc_status_string(*status));
    for (unsigned i = 0; i < context->n_pollers; i++) {
        tutti_tl_context_t *tl = context->pollers[i];
        stopped &= !tl->iface->stop || tl->iface->stop(tl, &request->handle);
    }
    if (stopped && request->team->device) {
        stopped = request->team->device->may_cancel(request);
    }
    if (stopped) {
        request_cancel(request);
    }
    context->has_failed_requests |= !stopped;
    return stopped;
}

void progress_abandon(request_t *request, ucc_status_t status, tutti_list_t *ended)
{
    while (!progress_stop(request, &status)) {
        poll_transports(request->team->context);
    }
    progress_end(request, status, ended);
}

/* Returns whether the request has ended. */
static ALWAYS_INLINE bool advance_request(request_t *request, tutti_list_t *ended)
{
    ucc_status_t status = request->team->status;

    if (likely(status >= UCC_OK)) {
        status = tutti_task_advance(&request->task);
    }
    if (status == UCC_INPROGRESS || (unlikely(status < 0) && !progress_stop(request, &status))) {
        return false;
    }
    progress_end(request, status, ended);
    return true;
}

bool progress_advance(request_t *request, tutti_list_t *ended)
{
    return advance_request(request, ended);
}

/* These return whether any request ended. */
static ALWAYS_INLINE bool advance_oldest(context_t *context, unsigned limit, tutti_list_t *ended)
{
    bool any_ended = false;

    tutti_list_for_each_safe(link, &context->polled) {
        if (advance_request(container_of(link, request_t, polled_link), ended)) {
            any_ended = true;
        } else if (--limit == 0) {
            break;
        }
    }
    return any_ended;
}

static NOINLINE bool advance_others(context_t *context, tutti_list_t *ended)
{
    bool any_ended = false;

    for (unsigned turns = context->n_awake; turns > 0; turns--) {
        request_t *request = container_of(context->awake.next, request_t, awake_link);
        rest_request(context, request);
        if (advance_request(request, ended)) {
            any_ended = true;
        } else if (!(request->flags & REQUEST_EVENT_DRIVEN) && context->n_awake < LATEST_POLLED) {
            wake_request(context, request);
        }
    }
    for (unsigned i = 0; i < SWEPT_PER_POLL && context->n_polled > OLDEST_POLLED; i++) {
        tutti_list_t *link =
            context->sweep == &context->polled ? context->polled.next : context->sweep;
        context->sweep = link->next;
        context->n_unswept -= context->n_unswept > 0;
        any_ended |= advance_request(container_of(link, request_t, polled_link), ended);
    }
    return any_ended;
}

static ALWAYS_INLINE bool advance_requests(context_t *context, tutti_list_t *ended)
{
    bool any_ended = advance_oldest(context, OLDEST_POLLED, ended);

    if (context->n_awake || context->n_polled > OLDEST_POLLED) {
        any_ended |= advance_others(context, ended);
    }
    return any_ended;
}

static bool end_failed_requests(context_t *context, tutti_list_t *ended)
{
    bool any_ended = false;

    context->has_failed_requests = false;
    tutti_list_for_each_safe(link, &context->pending) {
        request_t *request = container_of(link, request_t, link);
        any_ended |= request->team->status < 0 && advance_request(request, ended);
    }
    return any_ended;
}

typedef struct {
    const context_t *context;
    bool assumed; /* of a peer whose transport cannot tell */
    bool needed;
} cpu_claim_t;

static void claim_cpu(void *visit, const tutti_peer_t *peer)
{
    cpu_claim_t *claim = visit;

    if (claim->needed) {
        return;
    }
    tutti_tl_endpoint_t *endpoint = context_route(claim->context, peer);
    const tutti_tl_iface_t *iface = endpoint ? endpoint->context->iface : NULL;

    claim->needed = iface && iface->shares_cpu ? iface->shares_cpu(endpoint) : claim->assumed;
}

/* Whether the task waits for a rank that needs the caller's CPU. */
static bool holds_up_peer(const context_t *context, tutti_task_t *task)
{
    cpu_claim_t claim = {context, context->crowded, false};

    tutti_task_blockers(task, claim_cpu, &claim);
    return claim.needed;
}

/*
 * On a crowded host, after this many fruitless polls in a row. Yielding to a rank that has nothing
 * to do costs two switches, so a rank that waits only for other CPUs spins for about that long.
 */
static bool should_yield(const context_t *context, tutti_task_t *task, unsigned fruitless)
{
    return fruitless >= CROWDED_POLLS || (fruitless == 1 && holds_up_peer(context, task));
}

static NOINLINE ucc_status_t spin_crowded(context_t *context, tutti_task_t *task)
{
    unsigned fruitless = 0, yields = 0;

    for (unsigned polls = 0; polls < SPIN_CROWDED_POLLS && yields < SPIN_YIELDS; polls++) {
        ucc_status_t status = tutti_task_advance(task);
        if (status != UCC_INPROGRESS) {
            return status;
        }
        fruitless = poll_transports(context) ? 0 : fruitless + 1;
        if (should_yield(context, task, fruitless)) {
            if (context->locking) {
                break; /* other threads would wait for the lock all that time */
            }
            sched_yield();
            yields++;
            fruitless = 0;
        }
    }
    return UCC_INPROGRESS;
}

ucc_status_t progress_spin(request_t *request)
{
    context_t *context = request->team->context;
    tutti_task_t *task = &request->task;
    ucc_status_t (*advance)(tutti_task_t *) = task->offer->ops->advance;

    if (context->n_polled) {
        return UCC_INPROGRESS;
    }
    if (context->crowded) {
        return spin_crowded(context, task);
    }
    for (unsigned polls = 0; polls < SPIN_POLLS; polls++) {
        ucc_status_t status = advance(task);
        if (status != UCC_INPROGRESS) {
            return status;
        }
        poll_transports(context);
        cpu_relax();
    }
    return UCC_INPROGRESS;
}

static void poll_notices(context_t *context)
{
    matching_audit(&context->matching);
    for (unsigned i = 0; i < context->n_pollers; i++) {
        context->pollers[i]->iface->poll_notices(context->pollers[i]);
    }
    if (context->idle_watch) {
        context->idle_watch(context);
    }
}

/* Everything that need not happen more often than the coarse clock changes. */
static NOINLINE bool keep_house(context_t *context, tutti_list_t *ended)
{
    uint64_t now = clock_now();
    /* What has arrived counts before it is judged late. */
    bool any_ended = now >= context->next_watch && advance_oldest(context, UINT_MAX, ended);

    poll_notices(context);
    if (now >= context->next_watch) {
        context->watch(context, now);
    }
    return (context->has_failed_requests && end_failed_requests(context, ended)) || any_ended;
}

/* Under the lock. Returns whether anything moved. */
static ALWAYS_INLINE bool poll(context_t *context, tutti_list_t *ended)
{
    bool moved = poll_transports(context);

    moved |= advance_requests(context, ended);
    context->polls++;
    uint64_t coarse = clock_coarse();
    if (unlikely(coarse != context->last_coarse)) {
        context->last_coarse = coarse;
        moved |= keep_house(context, ended);
    }
    return moved;
}

void progress_wake(context_t *context)
{
    for (unsigned i = 0; context->sleepers && i < context->n_pollers; i++) {
        if (context->pollers[i]->iface->wake) {
            context->pollers[i]->iface->wake(context->pollers[i]);
        }
    }
}

/* Under the lock, which it gives up while it sleeps. Several transports take turns. */
static void sleep_in_transport(context_t *context, uint64_t nanoseconds, tutti_list_t *ended)
{
    tutti_tl_context_t *tl = NULL;
    uint64_t ticket = 0;

    if (context->n_pollers > 0) {
        tl = context->pollers[context->sleeps_taken++ % context->n_pollers];
        tl = tl->iface->arm ? tl : NULL;
    }
    if (!tl || context->n_pollers > 1) {
        nanoseconds = size_min(nanoseconds, SHORT_SLEEP);
    }
    if ((tl && !tl->iface->arm(tl, &ticket)) || poll_transports(context) ||
        advance_requests(context, ended) || poll_transports(context)) {
        context->idle_polls = 0;
        return;
    }
    context->sleepers++;
    context_unlock(context);
    if (tl) {
        tl->iface->wait(tl, ticket, nanoseconds);
    } else {
        nanosleep(&(struct timespec){0, (long)nanoseconds}, NULL);
    }
    context_lock(context);
    context->sleepers--;
    context->n_unswept = context->n_polled;
    context->last_coarse = 0; /* it may have been a notice that woke it */
}

/* Under the lock, when a wait has gone on for a while. Returns whether to yield the CPU. */
static NOINLINE bool wait_longer(context_t *context, uint64_t longest_sleep, tutti_list_t *ended)
{
    uint64_t now = clock_now();

    if (context->idle_polls == PATIENT_POLLS) {
        context->idle_since = now;
        context->n_unswept = context->n_polled;
    }
    context->idle_polls = PATIENT_POLLS;
    uint64_t idle = now - context->idle_since;
    bool sweeps = context->n_polled > OLDEST_POLLED && context->n_unswept > 0;
    if (longest_sleep == 0 || idle < SPIN_BEFORE_SLEEP || sweeps) {
        /* Even with CPUs to spare, the kernel may put two unbound ranks on one. */
        request_t *oldest = container_of(context->pending.next, request_t, link);
        return context->crowded || idle > SPIN_BEFORE_YIELD ||
               (idle > SPIN_BEFORE_SLEEP && context->polls % PATIENT_POLLS == 0 &&
                holds_up_peer(context, &oldest->task));
    }
    /* Nothing announces the end of work on a device, so sleep for a part of the time waited. */
    uint64_t until_watch = context->next_watch > now ? context->next_watch - now : 0;
    sleep_in_transport(context, size_min(size_min(idle / 4, longest_sleep), until_watch), ended);
    return false;
}

/* False in a forked child. */
static NOINLINE bool progress_round(context_t *context, uint64_t longest_sleep)
{
    bool yields = false;
    tutti_list_t ended;

    tutti_list_init(&ended);
    if (!context_enter(context)) {
        return false;
    }
    if (poll(context, &ended)) {
        context->idle_polls = 0;
    } else if (unlikely(++context->idle_polls >= PATIENT_POLLS) && context->n_pending) {
        yields = wait_longer(context, longest_sleep, &ended);
    } else {
        yields = context->crowded;
    }
    context_unlock(context);
    progress_announce(&ended);
    if (yields) {
        sched_yield();
    }
    return true;
}

bool progress_busy(context_t *context)
{
    return progress_round(context, context->sleeps ? SHORT_SLEEP : 0);
}

void progress_idle(context_t *context)
{
    if (context_enter(context)) {
        poll_transports(context);
        poll_notices(context);
        context_unlock(context);
    }
}

void progress_patiently(context_t *context)
{
    progress_round(context, LONGEST_SLEEP);
}

ucc_status_t progress_wait(request_t *request, double seconds)
{
    context_t *context = request->team->context;
    uint64_t deadline = seconds < INFINITY ? clock_after(clock_now(), seconds) : 0;
    uint64_t longest_sleep = context->sleeps ? LONGEST_SLEEP : 0;
    ucc_status_t status;

    progress_thread_relieve(context);
    while ((status = ucc_collective_test(&request->handle)) == UCC_INPROGRESS) {
        uint64_t now = deadline ? clock_now() : 0;
        if (now > deadline) {
            break;
        }
        progress_round(context, deadline ? size_min(longest_sleep, deadline - now) : longest_sleep);
    }
    progress_thread_resume(context);
    return status;
}
