/*
 * The last step of making a team: ranks AND their abilities and compare their settings. It runs as
 * a dissemination over the core's own routes, since selection is what has yet to be agreed on.
 */
#include "membership/address.h"
#include "membership/membership.h"

#include <string.h>

#define MAX_SETTINGS 96
#define MAX_COMPONENTS (CONTEXT_MAX_CLS + TUTTI_CONTEXT_MAX_TLS)

typedef struct {
    uint32_t name, value;
} digest_t;

typedef struct {
    digest_t abilities[MAX_COMPONENTS];
    digest_t settings[MAX_SETTINGS]; /* the sender's own */
} summary_t;

typedef struct {
    summary_t mine, theirs;
    unsigned n_settings;
} exchange_t;

typedef struct {
    exchange_t *exchange;
    uint64_t distance;
    tutti_transfer_t send, recv;
} agreement_t;

_Static_assert(sizeof(agreement_t) <= TUTTI_TASK_STATE_BYTES, "the state must fit in a task");

static agreement_t *agreement_of(tutti_task_t *task)
{
    return (agreement_t *)task->state;
}

static team_t *team_of(const tutti_task_t *task)
{
    return request_of(task->request)->team;
}

static void visit_settings(const context_t *context, setting_visitor_t visitor, void *visit)
{
    settings_visit_shared(context->settings, NULL, visitor, visit);
    for (unsigned i = 0; i < context->n_cls; i++) {
        settings_visit_shared(context->settings, context->cls[i].plugin, visitor, visit);
    }
    for (unsigned i = 0; i < context->n_tls; i++) {
        settings_visit_shared(context->settings, context->tls[i].plugin, visitor, visit);
    }
}

static uint32_t setting_code(const char *variable)
{
    return (uint32_t)tutti_hash_text(0, variable) | 1;
}

static void add_setting(void *visit, const char *variable, const char *value, uint64_t hash)
{
    exchange_t *exchange = visit;

    if (exchange->n_settings < MAX_SETTINGS) {
        exchange->mine.settings[exchange->n_settings++] =
            (digest_t){setting_code(variable), (uint32_t)(hash ^ hash >> 32)};
    }
}

/* Most ranks have the same components, so the place to look first is the same index. */
static const digest_t *find_digest(const digest_t *digests, unsigned count, unsigned likely_index,
                                   uint32_t name)
{
    for (unsigned i = 0; i < count; i++) {
        const digest_t *digest = &digests[(likely_index + i) % count];
        if (digest->name == name) {
            return digest;
        }
    }
    return NULL;
}

typedef struct {
    tutti_task_t *task;
    uint32_t name;
    tutti_rank_t other_rank;
} difference_t;

static void report_difference(void *visit, const char *variable, const char *value, uint64_t hash)
{
    const difference_t *difference = visit;
    team_t *team = team_of(difference->task);

    if (setting_code(variable) == difference->name) {
        team_fail(team, UCC_ERR_INVALID_PARAM, NULL,
                  "creation of team %u: %s must be the same on all ranks, but differs between "
                  "rank %u and rank %u, which has \"%s\"",
                  team->number, variable, difference->other_rank, team->rank, value);
    }
}

static ucc_status_t merge_summaries(tutti_task_t *task, tutti_rank_t sender)
{
    exchange_t *exchange = agreement_of(task)->exchange;

    for (unsigned i = 0; i < exchange->n_settings; i++) {
        const digest_t *mine = &exchange->mine.settings[i];
        const digest_t *theirs =
            find_digest(exchange->theirs.settings, MAX_SETTINGS, i, mine->name);
        if (theirs && theirs->value != mine->value) {
            visit_settings(task->group->context, report_difference,
                           &(difference_t){task, mine->name, sender});
            return UCC_ERR_INVALID_PARAM;
        }
    }
    for (unsigned i = 0; i < MAX_COMPONENTS; i++) {
        digest_t *mine = &exchange->mine.abilities[i];
        const digest_t *theirs =
            find_digest(exchange->theirs.abilities, MAX_COMPONENTS, i, mine->name);
        mine->value &= theirs ? theirs->value : 0;
    }
    return UCC_OK;
}

static tutti_rank_t neighbour(tutti_task_t *task, bool ahead)
{
    uint64_t size = task->coll.size, distance = agreement_of(task)->distance;
    return (tutti_rank_t)((task->coll.rank + (ahead ? distance : size - distance)) % size);
}

static void post_transfer(tutti_task_t *task, bool sends)
{
    agreement_t *agreement = agreement_of(task);
    tutti_transfer_t *transfer = sends ? &agreement->send : &agreement->recv;

    *transfer = (tutti_transfer_t){
        .task = task,
        .endpoint =
            context_route(task->group->context, tutti_task_peer(task, neighbour(task, sends))),
        .buffer = sends ? &agreement->exchange->mine : &agreement->exchange->theirs,
        .bytes = sizeof(summary_t),
        .slot = (uint32_t)agreement->distance,
    };
    const tutti_tl_iface_t *iface = transfer->endpoint->context->iface;
    (sends ? iface->send : iface->recv)(transfer);
}

static ucc_status_t advance_rounds(tutti_task_t *task)
{
    agreement_t *agreement = agreement_of(task);

    for (;;) {
        ucc_status_t sent = agreement->send.status, received = agreement->recv.status;
        if (sent != UCC_OK || received != UCC_OK) {
            return sent < 0 ? sent : (received < 0 ? received : UCC_INPROGRESS);
        }
        if (agreement->distance && merge_summaries(task, neighbour(task, false)) != UCC_OK) {
            return UCC_ERR_INVALID_PARAM;
        }
        agreement->distance = agreement->distance ? 2 * agreement->distance : 1;
        if (agreement->distance >= task->coll.size) {
            return UCC_OK;
        }
        post_transfer(task, false);
        post_transfer(task, true);
    }
}

static ucc_status_t agreement_advance(tutti_task_t *task)
{
    agreement_t *agreement = agreement_of(task);
    ucc_status_t status = advance_rounds(task);

    if (status != UCC_OK) {
        return status;
    }
    abilities_t *allowed = &formation_of(team_of(task))->allowed;
    const digest_t *abilities = agreement->exchange->mine.abilities;
    for (unsigned i = 0; i < MAX_COMPONENTS; i++) {
        *(i < CONTEXT_MAX_CLS ? &allowed->cls[i] : &allowed->tls[i - CONTEXT_MAX_CLS]) =
            (uint8_t)abilities[i].value;
    }
    return UCC_OK;
}

static void agreement_cancel(tutti_task_t *task)
{
    tutti_transfer_t *transfers[] = {&agreement_of(task)->send, &agreement_of(task)->recv};

    for (unsigned i = 0; i < ARRAY_LENGTH(transfers); i++) {
        if (transfers[i]->status == UCC_INPROGRESS) {
            transfers[i]->endpoint->context->iface->cancel(transfers[i]);
        }
    }
}

static void agreement_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const tutti_transfer_t *transfers[] = {&agreement_of(task)->send, &agreement_of(task)->recv};

    for (unsigned i = 0; i < ARRAY_LENGTH(transfers); i++) {
        if (transfers[i]->status == UCC_INPROGRESS) {
            visitor(visit, transfers[i]->endpoint->peer);
        }
    }
}

static void agreement_release(tutti_task_t *task)
{
    scratch_put(&task->group->context->scratch, agreement_of(task)->exchange, sizeof(exchange_t));
}

static void fill_summary(const team_t *team, exchange_t *exchange)
{
    const context_t *context = team->context;
    const abilities_t *able = &team->group->able;

    memset(exchange, 0, sizeof *exchange);
    for (unsigned i = 0; i < context->n_cls; i++) {
        exchange->mine.abilities[i] =
            (digest_t){component_code(context->cls[i].component), able->cls[i]};
    }
    for (unsigned i = 0; i < context->n_tls; i++) {
        exchange->mine.abilities[CONTEXT_MAX_CLS + i] =
            (digest_t){component_code(context->tls[i].component), able->tls[i]};
    }
    visit_settings(context, add_setting, exchange);
}

ucc_status_t agreement_post(team_t *team)
{
    static const tutti_task_ops_t ops = {NULL,
                                         agreement_advance,
                                         agreement_advance,
                                         agreement_cancel,
                                         agreement_release,
                                         agreement_blockers};
    static const tutti_offer_t offer = {.ops = &ops};
    exchange_t *exchange = scratch_get(&team->context->scratch, sizeof *exchange);
    request_t *request = exchange ? internal_request_new(team, 0) : NULL;

    if (!request) {
        scratch_put(&team->context->scratch, exchange, sizeof *exchange);
        return UCC_ERR_NO_MEMORY;
    }
    tutti_task_t *task = &request->task;
    fill_summary(team, exchange);
    *agreement_of(task) = (agreement_t){.exchange = exchange};
    task->offer = &offer;
    task->signature = TUTTI_COLL_SETUP;
    formation_of(team)->agreement = request;
    internal_request_post(request);
    return UCC_OK;
}
