/* Making and destroying teams. */
#include "core/team/team.h"

#include "core/counter_map.h"
#include "core/device/engine.h"
#include "core/failure/failure.h"
#include "core/failure/watchdog.h"
#include "core/message.h"
#include "core/progress.h"
#include "core/wireup/wireup.h"

#include <stdlib.h>
#include <string.h>

#define AGREEMENT_CHECK_PERIOD (5 * WATCHDOG_PERIOD)
#define ID_COUNTERS 4093 /* a prime, which spreads ids that share their low bits */

static team_t *next_with_mark(const context_t *context, uint32_t mark, const team_t *previous)
{
    keyed_link_t *entry =
        table_find(&context->team_marks, mark, previous ? &previous->by_mark : NULL);
    return entry ? container_of(entry, team_t, by_mark) : NULL;
}

team_t *team_find(const context_t *context, uint64_t key)
{
    team_t *team = NULL;

    while ((team = next_with_mark(context, (uint32_t)key, team)) && team->key != key) {
    }
    return team;
}

team_t *team_find_marked(const context_t *context, uint32_t mark)
{
    team_t *team = NULL;

    while ((team = next_with_mark(context, mark, team)) && team->status < 0) {
    }
    return team;
}

/* Messages for the team are dropped from now on. */
static void team_unlist(team_t *team)
{
    if (!list_is_empty(&team->by_mark.link)) {
        table_remove(&team->context->team_marks, &team->by_mark);
        matching_disown(&team->context->matching, &team->unexpected);
    }
}

team_t *team_new(context_t *context)
{
    const core_config_t *config = context->config;
    team_t *team = calloc(1, sizeof *team);

    if (!team) {
        return NULL;
    }
    team->context = context;
    team->status = UCC_INPROGRESS;
    team->number = context->n_teams_made++;
    team->watched = (config->coll_trace >= LOG_LEVEL_INFO ? REQUEST_TRACED : 0) |
                    (config->stats ? REQUEST_COUNTED : 0) | (config->check ? REQUEST_CHECKED : 0);
    team->ordering = UCC_COLLECTIVE_POST_ORDERED;
    team->sync_type = context->sync_type;
    team->setup_deadline = clock_after(clock_now(), config->connect_timeout);
    list_append(&context->teams, &team->link);
    list_init(&team->by_mark.link);
    list_init(&team->unexpected);
    list_init(&team->queued_messages);
    return team;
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
    if (fault) {
        log_error("%s: %s", call, fault);
    }
    return fault ? UCC_ERR_INVALID_PARAM : UCC_OK;
}

static ucc_status_t fail_for_memory(team_t *team)
{
    return team_fail(team, UCC_ERR_NO_MEMORY, NULL, "creation of team %u: rank %u is out of memory",
                     team->number, team->rank);
}

static ucc_status_t check_routes(team_t *team)
{
    for (rank_t rank = 0; rank < team->size; rank++) {
        const peer_t *peer = team->group->peers[rank];
        if (!context_route(team->context, peer) && peer_known(peer)->health != PEER_ALIVE) {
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

ucc_status_t team_form(team_t *team, peer_t *const *peers, const rank_t *ranks, rank_t size,
                       uint64_t key)
{
    const failure_t *known_failure = tombstone_find(team->context, key);

    team->key = key;
    team->lineage = team->lineage ? team->lineage : key;
    team->stage = TEAM_AGREEING;
    team->group = group_new(team, peers, ranks, size, key);
    if (!team->group) {
        return fail_for_memory(team);
    }
    table_insert(&team->context->team_marks, &team->by_mark, (uint32_t)key);
    team->group->choices[COLL_SEND] = team->group->choices[COLL_RECV] = &message_choice;
    team->rank = team->group->group.rank;
    team->size = size;
    if (known_failure) {
        team_adopt_failure(team, known_failure);
        return team->status;
    }
    if (check_routes(team) != UCC_OK) {
        return team->status;
    }
    memset(&team->allowed, ABLE_ALL, sizeof team->allowed);
    group_open(team->group, &team->allowed);
    return agreement_post(team) == UCC_OK ? UCC_OK : fail_for_memory(team);
}

/* Drops whatever some other rank cannot do. */
static void apply_agreement(team_t *team)
{
    core_group_t *group = team->group;
    ucc_status_t status = UCC_OK;

    if (memcmp(&team->allowed, &group->able, sizeof group->able) != 0) {
        group_close(group);
        status = group_open(group, &team->allowed);
    }
    if (status != UCC_OK || !group->able.cls[0]) {
        fail_for_memory(team);
        return;
    }
    team->stage = TEAM_READY;
    team->status = UCC_OK;
    log_debug("team %u: rank %u of %u, on %u hosts", team->number, team->rank, team->size,
              group->group.n_hosts);
}

/* Makes the team ready, or failed, if its agreement has ended. */
static void finish_setup(team_t *team)
{
    request_t *setup = team->setup;

    if (!setup || ucc_collective_test(&setup->handle) == UCC_INPROGRESS) {
        return;
    }
    team->setup = NULL;
    request_free(setup);
    if (team->status == UCC_INPROGRESS) {
        apply_agreement(team);
    }
}

/* ---- With an out-of-band channel ---- */

static void form_from_exchange(team_t *team)
{
    const wireup_t *wireup = team->wireup;

    if (team->ep_range == UCC_COLLECTIVE_EP_RANGE_NONCONTIG && !team->eps) {
        team->eps = calloc(team->size, sizeof *team->eps);
        if (!team->eps) {
            fail_for_memory(team);
            return;
        }
        for (rank_t rank = 0; rank < team->size; rank++) {
            team->eps[rank] = wireup_note(wireup, rank);
        }
    }
    team_form(team, wireup_members(wireup), NULL, team->size, wireup_key(wireup));
}

/* The caller's channel may wait for ever. Its members are known only if they are all of the job. */
static void watch_exchange(team_t *team)
{
    context_t *context = team->context;
    uint64_t now = clock_now();
    char name[48];

    if (now < team->next_check) {
        return;
    }
    bool watches =
        team->next_check != 0 && team->size == context->size && team->rank == context->rank;
    team->next_check = now + WATCHDOG_PERIOD;
    snprintf(name, sizeof name, "creation of team %u", team->number);
    for (rank_t rank = 0; watches && rank < context->size; rank++) {
        if (watchdog_check_peer(context, context->peers[rank]) >= PEER_DEAD) {
            team_fail_lost(team, name, context->peers[rank]);
        }
    }
    if (now > team->setup_deadline) {
        team_fail(team, UCC_ERR_TIMED_OUT, NULL,
                  "%s: the out-of-band allgather did not end within %g s (UCC_CONNECT_TIMEOUT)",
                  name, context->config->connect_timeout);
    }
}

static void advance_exchange(team_t *team)
{
    context_unlock(team->context);
    ucc_status_t status = wireup_advance(team->wireup);
    context_lock(team->context);

    if (status == UCC_INPROGRESS) {
        watch_exchange(team);
        return;
    }
    if (status == UCC_OK) {
        form_from_exchange(team);
    } else {
        team->next_check = 1; /* a lost rank explains more than the channel's status does */
        watch_exchange(team);
        team_fail(team, status, NULL, "creation of team %u: the ranks could not meet: %s",
                  team->number, ucc_status_string(status));
    }
    wireup_free(team->wireup);
    team->wireup = NULL;
}

/* A member for which the step before the agreement failed will never come, and cannot say so. */
static void watch_agreement(team_t *team)
{
    context_t *context = team->context;
    uint64_t now = clock_coarse();
    bool waited = team->next_agreement_check != 0;
    char name[48];

    if (now < team->next_agreement_check) {
        return;
    }
    team->next_agreement_check = now + AGREEMENT_CHECK_PERIOD;
    if (!waited) {
        return;
    }
    const failure_t *parent = team->parent_key ? tombstone_find(context, team->parent_key) : NULL;
    snprintf(name, sizeof name, "creation of team %u", team->number);
    if (parent) {
        team_fail(team, parent->status, NULL, "%s: its parent failed: %s", name, parent->reason);
    }
    /* Asking about every rank of other hosts would cost a connection to each. */
    for (rank_t rank = 0; rank < team->size; rank++) {
        const peer_t *peer = team->group->peers[rank];
        if (peer->place.host == context->self.peer.place.host &&
            watchdog_check_peer(context, peer) == PEER_DEAD) {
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
    rank_t *ranks = calloc(team->size, sizeof *ranks);
    ucc_status_t status = ranks ? team_params_members(team, params, ranks) : UCC_ERR_NO_MEMORY;
    bool has_id = params->mask & UCC_TEAM_PARAM_FIELD_ID;
    uint64_t key = has_id ? hash_mix(0, params->id % ID_COUNTERS) : 0, earlier;

    for (rank_t rank = 0; status == UCC_OK && rank < team->size; rank++) {
        key = hash_mix(key, context->peers[ranks[rank]]->id);
    }
    if (status == UCC_OK && !counter_map_next(&context->team_counts, key, &earlier)) {
        status = UCC_ERR_NO_MEMORY;
    }
    if (status == UCC_OK) {
        team_form(team, context->peers, ranks, team->size,
                  hash_mix(hash_mix(key, earlier), has_id ? params->id : 0));
    }
    free(ranks);
    return status;
}

static ucc_status_t team_begin(team_t *team, const ucc_team_params_t *params)
{
    ucc_status_t status = team_params_apply(team, params);

    if (status != UCC_OK) {
        return status;
    }
    if (!(params->mask & UCC_TEAM_PARAM_FIELD_OOB)) {
        return form_from_map(team, params);
    }
    team->stage = TEAM_EXCHANGING;
    team->wireup = wireup_new(team->context, &params->oob, team->ep);
    return team->wireup ? UCC_OK : UCC_ERR_NO_MEMORY;
}

ucc_status_t ucc_team_create_post(ucc_context_h *contexts, uint32_t num_contexts,
                                  const ucc_team_params_t *team_params, ucc_team_h *new_team)
{
    if (num_contexts > 1) {
        log_error(
            "ucc_team_create_post: num_contexts is %u, but a team has one context on each rank",
            num_contexts);
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (num_contexts == 0 || !contexts || !contexts[0] || !team_params || !new_team) {
        log_error("ucc_team_create_post: contexts, team_params or new_team is missing");
        return UCC_ERR_INVALID_PARAM;
    }
    if (!context_enter(contexts[0])) {
        return context_refuse_child(__func__);
    }
    team_t *team = team_new(contexts[0]);
    ucc_status_t status = team ? team_begin(team, team_params) : UCC_ERR_NO_MEMORY;
    context_unlock(contexts[0]);
    if (status == UCC_OK) {
        *new_team = team;
    } else if (team) {
        ucc_team_destroy(team);
    }
    return status;
}

ucc_status_t ucc_team_create_test(ucc_team_h team)
{
    if (!team) {
        log_error("ucc_team_create_test: the team is NULL");
        return UCC_ERR_INVALID_PARAM;
    }
    context_t *context = team->context;
    if (context->destroyed) {
        log_error("ucc_team_create_test: the context of team %u has been destroyed", team->number);
        return UCC_ERR_INVALID_PARAM;
    }
    ucc_context_progress(context);
    if (!context_enter(context)) {
        return context_refuse_child(__func__);
    }
    if (team->status == UCC_INPROGRESS && team->stage == TEAM_EXCHANGING) {
        advance_exchange(team);
    }
    if (team->split) {
        split_advance(team);
    }
    finish_setup(team);
    if (team->status == UCC_INPROGRESS && team->stage == TEAM_AGREEING) {
        watch_agreement(team);
    }
    ucc_status_t status = team->status;
    context_unlock(context);
    return status;
}

/* ---- Destroying ---- */

void team_halt(team_t *team, const char *why, list_t *ended)
{
    context_t *context = team->context;

    if (team->stage != TEAM_READY && team->group) {
        team_fail(team, UCC_ERR_NO_MESSAGE, NULL, "creation of team %u: rank %u gave up: %s",
                  team->number, team->rank, why);
    }
    split_halt(team, ended);
    for (list_t *link = context->pending.next; team->n_pending;) {
        request_t *request = container_of(link, request_t, link);
        link = link->next;
        if (request->team == team) {
            task_fail(&request->task, NULL, UCC_ERR_NO_MESSAGE, "the team ended first: %s", why);
            progress_abandon(request, team->status, ended);
        }
    }
    finish_setup(team);
    team_tell_peers(team);
}

static void team_release_group(team_t *team)
{
    if (team->wireup) {
        wireup_free(team->wireup);
        team->wireup = NULL;
    }
    if (team->group) {
        group_free(team->group);
        team->group = NULL;
    }
}

void team_collect(team_t *team)
{
    if (!team->destroyed && !team->context->destroyed) {
        return;
    }
    team_unlist(team);
    if (team->holds > 0) {
        return;
    }
    team_release_group(team);
    if (team->destroyed) {
        list_remove(&team->link);
        free(team->segments.segments);
        free(team->tag_counts);
        free(team->failure);
        free(team->eps);
        free(team);
    }
}

void team_unlock_and_collect(team_t *team)
{
    context_t *context = team->context;

    team_collect(team);
    context_unlock_and_collect(context);
}

ucc_status_t ucc_team_destroy(ucc_team_h team)
{
    list_t ended;

    if (!team) {
        log_error("ucc_team_destroy: the team is NULL");
        return UCC_ERR_INVALID_PARAM;
    }
    if (context_is_inherited(team->context)) {
        return UCC_OK;
    }
    engines_drain(team);
    list_init(&ended);
    context_lock(team->context);
    team_halt(team, "it was destroyed", &ended);
    team->status = team->status < 0 ? team->status : UCC_ERR_INVALID_PARAM;
    team->destroyed = true;
    team_unlock_and_collect(team);
    progress_announce(&ended);
    return UCC_OK;
}
