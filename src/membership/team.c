/* Making a team from an out-of-band channel or a map, and the steps that every team ends with. */
#include "core/message.h"
#include "core/progress.h"
#include "health/history.h"
#include "membership/membership.h"
#include "membership/wireup.h"
#include "utils/counter_map.h"

#include <stdlib.h>
#include <string.h>

#define AGREEMENT_CHECK_PERIOD (5 * WATCHDOG_PERIOD)
#define ID_COUNTERS 4093 /* a prime, which spreads ids that share their low bits */

team_t *team_new(context_t *context)
{
    formation_t *formation = calloc(1, sizeof *formation);

    if (!formation) {
        return NULL;
    }
    team_init(&formation->team, context);
    formation->team.health = &formation->health;
    formation->deadline = clock_after(clock_now(), context->config->connect_timeout);
    return &formation->team;
}

team_t *team_new_child(const team_t *parent)
{
    team_t *team = team_new(parent->context);

    if (team) {
        team->ordering = parent->ordering;
        team->sync_type = parent->sync_type;
    }
    return team;
}

ucc_status_t team_check_parent(const char *call, const team_t *parent, const void *result)
{
    const char *fault = !parent || !result           ? "an argument is NULL"
                        : parent->context->inherited ? FORKED_CHILD
                        : parent->context->destroyed ? "the team's context has been destroyed"
                        : !parent->group             ? "the team has no members"
                                                     : NULL;
    return fault ? log_invalid("%s: %s", call, fault) : UCC_OK;
}

ucc_status_t team_read_status(const team_t *team)
{
    if (!team) {
        return UCC_OK;
    }
    context_lock(team->context);
    ucc_status_t status = team->status;
    context_unlock(team->context);
    return status;
}

request_t *internal_request_new(team_t *team, uint64_t number)
{
    request_t *request = request_take(team);

    if (request) {
        request->flags = REQUEST_INTERNAL | REQUEST_TIMEOUT;
        request->timeout = team->context->config->connect_timeout;
        request->label = LABEL_INTERNAL | number;
        request->task.operation = request->identity = tutti_hash_mix(team->key, request->label);
        request->task.coll = (tutti_coll_t){
            .kind = TUTTI_COLL_BARRIER, .rank = team->rank, .size = team->size, .element_size = 1};
        request->task.first = 0;
        request->task.stride = 1;
        request->task.signature = TUTTI_COLL_BARRIER;
    }
    return request;
}

void internal_request_post(request_t *request)
{
    ucc_status_t status = request->task.offer->ops->start(&request->task);

    history_record(request->team->context, request);
    request_publish(request, progress_admit(request, status));
}

static ucc_status_t fail_for_memory(team_t *team)
{
    return team_fail(team, UCC_ERR_NO_MEMORY, NULL, "creation of team %u: rank %u is out of memory",
                     team->number, team->rank);
}

static ucc_status_t check_routes(team_t *team)
{
    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        const tutti_peer_t *peer = team->group->peers[rank];
        if (!context_route(team->context, peer) && peer_known(peer)->health != TUTTI_PEER_ALIVE) {
            return team_fail_lost(team, "creation of a team", peer);
        }
        if (rank != team->rank && !context_route(team->context, peer)) {
            return team_fail(team, UCC_ERR_NO_RESOURCE, NULL,
                             "creation of team %u: no transport joins rank %u, where UCC_TLS is "
                             "\"%s\", to rank %u on %s; see ucc_info --env",
                             team->number, team->rank, team->context->cls[0].config->tls, rank,
                             peer->place.host_name);
        }
    }
    return UCC_OK;
}

ucc_status_t team_form(team_t *team, tutti_peer_t *const *peers, const tutti_rank_t *ranks,
                       tutti_rank_t size, uint64_t key)
{
    const failure_t *known_failure = failed_team_find(team->context, key);

    team->key = key;
    formation_of(team)->lineage = formation_of(team)->lineage ? formation_of(team)->lineage : key;
    team->group = group_new(team->context, peers, ranks, size, key);
    if (!team->group) {
        return fail_for_memory(team);
    }
    team_list(team);
    team->group->team_number = team->number;
    team->group->choices[TUTTI_COLL_SEND] = team->group->choices[TUTTI_COLL_RECV] = &message_choice;
    team->rank = team->group->group.rank;
    team->size = size;
    health_show_team(team, NULL);
    if (known_failure) {
        team_adopt_failure(team, known_failure);
        return team->status;
    }
    if (check_routes(team) != UCC_OK) {
        return team->status;
    }
    memset(&formation_of(team)->allowed, ABLE_ALL, sizeof formation_of(team)->allowed);
    group_open(team->group, &formation_of(team)->allowed);
    return agreement_post(team) == UCC_OK ? UCC_OK : fail_for_memory(team);
}

/* Drops whatever some other rank cannot do. */
static void apply_agreement(team_t *team)
{
    core_group_t *group = team->group;
    ucc_status_t status = UCC_OK;

    if (memcmp(&formation_of(team)->allowed, &group->able, sizeof group->able) != 0) {
        group_close(group);
        status = group_open(group, &formation_of(team)->allowed);
    }
    if (status != UCC_OK || !group->able.cls[0]) {
        fail_for_memory(team);
        return;
    }
    team->ready = true;
    team->status = UCC_OK;
    log_debug("team %u: rank %u of %u, on %u hosts", team->number, team->rank, team->size,
              group->group.n_hosts);
}

void team_settle(team_t *team)
{
    request_t *setup = formation_of(team)->agreement;

    if (!setup || ucc_collective_test(&setup->handle) == UCC_INPROGRESS) {
        return;
    }
    formation_of(team)->agreement = NULL;
    request_give_back(setup);
    if (team->status == UCC_INPROGRESS) {
        apply_agreement(team);
    }
}

/* ---- With an out-of-band channel ---- */

static void form_from_exchange(team_t *team)
{
    wireup_t *wireup = formation_of(team)->wireup;

    if (team->ep_range == UCC_COLLECTIVE_EP_RANGE_NONCONTIG && !team->eps) {
        team->eps = wireup->notes;
        wireup->notes = NULL;
    }
    team_form(team, wireup->members, NULL, team->size, wireup->key);
}

/* The caller's channel may wait for ever. Its members are known only if they are all of the job. */
static void watch_exchange(team_t *team)
{
    context_t *context = team->context;
    uint64_t now = clock_now();
    char name[48];

    if (now < formation_of(team)->next_check) {
        return;
    }
    bool watches = formation_of(team)->next_check != 0 && team->size == context->size &&
                   team->rank == context->rank;
    formation_of(team)->next_check = now + WATCHDOG_PERIOD;
    snprintf(name, sizeof name, "creation of team %u", team->number);
    for (tutti_rank_t rank = 0; watches && rank < context->size; rank++) {
        if (watchdog_check_peer(context, context->peers[rank]) >= TUTTI_PEER_DEAD) {
            team_fail_lost(team, name, context->peers[rank]);
        }
    }
    if (now > formation_of(team)->deadline) {
        team_fail(team, UCC_ERR_TIMED_OUT, NULL,
                  "%s: the out-of-band allgather did not end within %g s (UCC_CONNECT_TIMEOUT)",
                  name, context->config->connect_timeout);
    }
}

static void advance_exchange(team_t *team)
{
    context_unlock(team->context);
    ucc_status_t status = wireup_advance(formation_of(team)->wireup);
    context_lock(team->context);

    if (status == UCC_INPROGRESS) {
        watch_exchange(team);
        return;
    }
    if (status == UCC_OK) {
        form_from_exchange(team);
    } else {
        formation_of(team)->next_check =
            1; /* a lost rank explains more than the channel's status does */
        watch_exchange(team);
        team_fail(team, status, NULL, "creation of team %u: the ranks could not meet: %s",
                  team->number, ucc_status_string(status));
    }
    wireup_free(formation_of(team)->wireup);
    formation_of(team)->wireup = NULL;
}

/* A member for which the step before the agreement failed will never come, and cannot say so. */
static void watch_agreement(team_t *team)
{
    context_t *context = team->context;
    uint64_t now = clock_coarse();
    bool waited = formation_of(team)->next_agreement_check != 0;
    char name[48];

    if (now < formation_of(team)->next_agreement_check) {
        return;
    }
    formation_of(team)->next_agreement_check = now + AGREEMENT_CHECK_PERIOD;
    if (!waited) {
        return;
    }
    const failure_t *parent = formation_of(team)->parent_key
                                  ? failed_team_find(context, formation_of(team)->parent_key)
                                  : NULL;
    snprintf(name, sizeof name, "creation of team %u", team->number);
    if (parent) {
        team_fail(team, parent->status, NULL, "%s: its parent failed: %s", name, parent->reason);
    }
    /* Asking about every rank of other hosts would cost a connection to each. */
    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        const tutti_peer_t *peer = team->group->peers[rank];
        if (peer->place.host == context->self.peer.place.host &&
            watchdog_check_peer(context, peer) == TUTTI_PEER_DEAD) {
            team_fail_lost(team, name, peer);
        }
    }
}

/* ---- Without one ---- */

/*
 * Ranks make their teams with the same members and the same id in the same order. Ids share a
 * limited number of counters, so that a program can use each only once.
 */
static ucc_status_t form_from_map(team_t *team, const ucc_team_params_t *params)
{
    context_t *context = team->context;
    tutti_rank_t *ranks = calloc(team->size, sizeof *ranks);
    ucc_status_t status = ranks ? team_params_members(team, params, ranks) : UCC_ERR_NO_MEMORY;
    bool has_id = params->mask & UCC_TEAM_PARAM_FIELD_ID;
    uint64_t key = has_id ? tutti_hash_mix(0, params->id % ID_COUNTERS) : 0, earlier = 0;
    bool on_demand = has_id && params->mask & UCC_TEAM_PARAM_FIELD_FLAGS &&
                     params->flags & UCCX_TEAM_FLAG_ON_DEMAND;

    for (tutti_rank_t rank = 0; status == UCC_OK && rank < team->size; rank++) {
        key = tutti_hash_mix(key, context->peers[ranks[rank]]->id);
    }
    if (status == UCC_OK && !on_demand &&
        !counter_map_next(&membership_of(context)->team_counts, key, &earlier)) {
        status = UCC_ERR_NO_MEMORY;
    }
    if (status == UCC_OK) {
        team_form(team, context->peers, ranks, team->size,
                  tutti_hash_mix(tutti_hash_mix(key, earlier), has_id ? params->id : 0));
    }
    if (on_demand && formation_of(team)->agreement) {
        formation_of(team)->agreement->flags &= ~REQUEST_TIMEOUT;
    }
    free(ranks);
    return status;
}

ucc_status_t team_begin(team_t *team, const ucc_team_params_t *params)
{
    ucc_status_t status = team_params_apply(team, params);

    if (status != UCC_OK) {
        return status;
    }
    if (!(params->mask & UCC_TEAM_PARAM_FIELD_OOB)) {
        return form_from_map(team, params);
    }
    formation_of(team)->wireup = wireup_new(team->context, &params->oob, team->ep);
    return formation_of(team)->wireup ? UCC_OK : UCC_ERR_NO_MEMORY;
}

ucc_status_t team_advance(team_t *team)
{
    context_t *context = team->context;

    progress_poll(context);
    context_lock(context);
    if (team->status == UCC_INPROGRESS && formation_of(team)->wireup) {
        advance_exchange(team);
    }
    if (formation_of(team)->split) {
        split_advance(team);
    }
    team_settle(team);
    if (team->status == UCC_INPROGRESS && team->group) {
        watch_agreement(team);
    }
    ucc_status_t status = team->status;
    context_unlock(context);
    return status;
}
