#include "device/routes.h"

#include "core/memory.h"
#include "core/select.h"
#include "device/placement.h"
#include "health/health.h"
#include "utils/background.h"

#include <stdlib.h>

#define PAIR_LABEL UINT64_C(0x70616972)
#define SET_LABEL UINT64_C(0x616374697665)

static routes_t *routes_at(tutti_list_t *link)
{
    return container_of(link, routes_t, link);
}

static device_team_t *state_of(const team_t *team)
{
    return container_of(team->device, device_team_t, hooks);
}

/* ---- The end of a team ---- */

bool routes_watch_graphs(team_t *team)
{
    bool is_whole = true;

    tutti_list_for_each(link, &state_of(team)->routes) {
        const routes_t *routes = routes_at(link);
        for (unsigned i = 0; routes->agreed && i < routes->transports.count; i++) {
            const device_transport_t *transport = &routes->transports.at[i];
            if (transport->connected && transport->ops->watch_graphs) {
                is_whole &= transport->ops->watch_graphs(transport->team, team->health->failure);
            }
        }
    }
    return is_whole;
}

static void halt_team(team_t *team)
{
    tutti_list_for_each(link, &state_of(team)->routes) {
        if (routes_at(link)->agreement) {
            agreement_halt(routes_at(link)->agreement);
        }
    }
    if (!tutti_list_is_empty(&state_of(team)->captured)) {
        routes_watch_graphs(team);
    }
}

/*
 * Work that the driver has not taken yet would touch the buffers after the request's end. Those on
 * the program's streams are cancelled first, since that is what frees the driver.
 */
static bool may_cancel(const request_t *request)
{
    device_team_t *state = state_of(request->team);
    int device = tutti_coll_work_memory(&request->task.coll).device;

    if (request->placement || task_is_on_host(&request->task) ||
        state->mc->streams->try_flush(device, &(uint64_t){0}) != UCC_INPROGRESS) {
        return true;
    }
    state->cancels_from =
        state->cancels_from ? state->cancels_from : clock_now() + FENCE_ABANDON_WAIT;
    return clock_now() > state->cancels_from;
}

/* A thread or a graph may still use what they hold, so they are never destroyed. */
static void abandon_transports(const routes_t *routes)
{
    tutti_cl_transport_t *owned = group_core(routes->group)->transports;

    for (unsigned i = 0; i < TUTTI_CONTEXT_MAX_TLS; i++) {
        for (unsigned t = 0; t < routes->transports.count; t++) {
            owned[i].has_team &= owned[i].team != routes->transports.at[t].team;
        }
    }
}

static void release_team(team_t *team)
{
    device_team_t *state = state_of(team);
    bool has_graphs = placements_release(team);

    tutti_list_for_each_safe(link, &state->routes) {
        routes_t *routes = routes_at(link);
        if ((routes->agreement && !agreement_free(routes->agreement)) || has_graphs) {
            abandon_transports(routes);
        }
        background_drop(routes->stream_job);
        if (routes->stream.handle) {
            state->mc->streams->destroy(routes->stream);
        }
        if (routes->label) {
            group_free(group_core(routes->group));
        }
        free(routes);
    }
    free(state);
    team->device = NULL;
}

device_team_t *device_team_of(team_t *team)
{
    if (likely(team->device)) {
        return state_of(team);
    }
    device_team_t *state = calloc(1, sizeof *state);
    if (state) {
        state->hooks = (team_device_t){halt_team, release_team, may_cancel};
        state->mc = memory_component(UCC_MEMORY_TYPE_CUDA);
        tutti_list_init(&state->routes);
        tutti_list_init(&state->retired);
        tutti_list_init(&state->captured);
        team->device = &state->hooks;
    }
    return state;
}

/* ---- Finding a group's routes ---- */

static const device_transport_t *transport_of(const routes_t *routes, const tutti_offer_t *offer)
{
    for (unsigned i = 0; i < routes->transports.count; i++) {
        const device_transport_t *transport = &routes->transports.at[i];
        if (transport->team == offer->owner && transport->ops == offer_device_ops(offer)) {
            return transport;
        }
    }
    return NULL;
}

static ucc_status_t find_transports(routes_t *routes)
{
    device_transports_t *found = &routes->transports;
    candidate_t candidates[SELECT_MAX_OFFERS];
    ucc_status_t status = UCC_OK;

    for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_SCAN && status == UCC_OK; kind++) {
        unsigned count = 0;
        status = select_rank(routes->group, kind, UCC_MEMORY_TYPE_CUDA, 0, candidates, &count,
                             &(size_t){0});
        for (unsigned i = 0; i < count && found->count < DEVICE_MAX_TRANSPORTS; i++) {
            const tutti_offer_t *offer = candidates[i].offer;
            if (offer_device_ops(offer) && !transport_of(routes, offer)) {
                found->at[found->count++] =
                    (device_transport_t){offer_device_ops(offer), offer->owner, true};
            }
        }
    }
    return status;
}

/* By its group, or else by its label. */
static routes_t *routes_find(team_t *team, const tutti_group_t *group, uint64_t label)
{
    if (team->device) {
        tutti_list_for_each(link, &state_of(team)->routes) {
            if (group ? routes_at(link)->group == group : routes_at(link)->label == label) {
                return routes_at(link);
            }
        }
    }
    return NULL;
}

static routes_t *routes_new(team_t *team, const tutti_group_t *group, uint64_t label)
{
    device_team_t *state = device_team_of(team);
    routes_t *routes = state ? calloc(1, sizeof *routes) : NULL;

    if (!routes) {
        return NULL;
    }
    routes->team = team;
    routes->group = group;
    routes->label = label;
    tutti_list_init(&routes->line);
    if (find_transports(routes) != UCC_OK) {
        free(routes);
        return NULL;
    }
    tutti_list_append(&state->routes, &routes->link);
    return routes;
}

/* Only its members come to it, so it is a group with an agreement of its own. */
static routes_t *routes_of_part(team_t *team, tutti_rank_t first, int32_t stride, tutti_rank_t size,
                                uint64_t kind)
{
    uint64_t label = tutti_hash_mix(tutti_hash_mix(kind, (uint64_t)first << 32 | size), stride) | 1;
    routes_t *routes = routes_find(team, NULL, label);
    tutti_rank_t *ranks = routes ? NULL : calloc(size, sizeof *ranks);
    tutti_group_t *part;

    for (tutti_rank_t i = 0; ranks && i < size; i++) {
        ranks[i] = first + i * (tutti_rank_t)stride;
    }
    if (ranks && group_create_part(&team->group->group, ranks, size, label, &part) == UCC_OK &&
        !(routes = routes_new(team, part, label))) {
        group_free(group_core(part));
    }
    free(ranks);
    return routes;
}

routes_t *routes_of_task(const tutti_task_t *task)
{
    team_t *team = request_of(task->request)->team;

    if (unlikely(task->coll.size != task->group->size || task->stride != 1)) {
        return routes_of_part(team, task->first, task->stride, task->coll.size, SET_LABEL);
    }
    routes_t *routes = routes_find(team, task->group, 0);
    return routes ? routes : routes_new(team, task->group, 0);
}

/* The lower rank is first in both directions, so that on a shared GPU one process does the work. */
routes_t *routes_of_pair(team_t *team, tutti_rank_t sender, tutti_rank_t receiver)
{
    tutti_rank_t low = size_min(sender, receiver), high = size_max(sender, receiver);
    return routes_of_part(team, low, (int32_t)(high - low), 2, PAIR_LABEL + (sender == low));
}

typedef struct stream_job {
    const tutti_mc_stream_ops_t *streams;
    tutti_mc_stream_t stream;
    ucc_status_t status;
} stream_job_t;

static void make_stream(void *data)
{
    stream_job_t *job = data;

    job->streams->relax();
    job->status = job->streams->create(job->stream.device, &job->stream);
}

ucc_status_t routes_open_stream(routes_t *pair, int device)
{
    stream_job_t *job = pair->stream_job;

    if (likely(pair->stream.handle)) {
        return UCC_OK;
    }
    if (!job && (job = pair->stream_job = background_new(sizeof *job))) {
        *job = (stream_job_t){state_of(pair->team)->mc->streams, {.device = device}};
        background_start(job, make_stream);
    }
    if (!job || !background_is_done(job)) {
        return job ? UCC_INPROGRESS : UCC_ERR_NO_MEMORY;
    }
    ucc_status_t status = job->status;
    pair->stream = job->stream;
    pair->stream_job = NULL;
    background_drop(job);
    return status;
}

/* ---- The agreement ---- */

ucc_status_t routes_agree(routes_t *routes, int device)
{
    if (likely(routes->agreed)) {
        return UCC_OK;
    }
    if (!routes->agreement) {
        routes->device = device;
        routes->agreement = agreement_start(routes->team, routes->group, &routes->transports,
                                            state_of(routes->team)->mc->streams, device);
    }
    ucc_status_t status = routes->agreement
                              ? agreement_advance(routes->agreement, &routes->transports)
                              : UCC_ERR_NO_MEMORY;
    if (status == UCC_OK) {
        agreement_free(routes->agreement);
        routes->agreement = NULL;
        routes->agreed = true;
    }
    return status;
}

bool routes_have_everyone(const routes_t *routes)
{
    return routes->agreed || (routes->agreement && agreement_has_everyone(routes->agreement));
}

void routes_continue(team_t *team)
{
    tutti_list_for_each(link, &state_of(team)->routes) {
        if (routes_at(link)->agreement && team->status == UCC_OK) {
            routes_agree(routes_at(link), 0); /* the next collective will meet any error */
        }
    }
}

void routes_join_others(context_t *context, int device)
{
    tutti_list_for_each(link, &context->teams) {
        team_t *team = container_of(link, team_t, link);
        if (team->status != UCC_OK) {
            continue;
        }
        const tutti_group_t *group = &team->group->group;
        routes_t *routes = routes_find(team, group, 0);
        if ((routes && routes->agreement) ||
            (agreement_is_awaited(group) && (routes || (routes = routes_new(team, group, 0))))) {
            routes_agree(routes, device); /* the team's own collective will meet any error */
        }
    }
}

bool routes_may_exist(const routes_t *routes)
{
    for (unsigned i = 0; i < routes->transports.count; i++) {
        if (routes->transports.at[i].connected) {
            return true;
        }
    }
    return false;
}

/* ---- Choosing ---- */

/*
 * Offers for device memory come before any other, whatever the default scores, unless a TUNE rule
 * has put that one ahead. Of the others, only the best counts, and only if it differs from the
 * host's protocol.
 */
static ucc_status_t list_offers(const routes_t *routes, const tutti_coll_t *coll,
                                ucc_memory_type_t type, route_list_t *list, size_t *last_bytes)
{
    candidate_t candidates[SELECT_MAX_OFFERS];
    unsigned count = 0;
    ucc_status_t status = select_rank(routes->group, coll->kind, type, coll->total_bytes,
                                      candidates, &count, last_bytes);

    *list = (route_list_t){0};
    for (unsigned i = 0; i < count && candidates[i].standing == STANDING_WANTED; i++) {
        const tutti_offer_t *offer = candidates[i].offer;
        if (transport_of(routes, offer) && list->count < DEVICE_MAX_TRANSPORTS) {
            list->offers[list->count++] = offer;
        } else if (!offer_device_ops(offer) && !list->general) {
            list->general = offer;
            if (candidates[i].named || candidates[i].score > offer->provider->score) {
                break;
            }
        }
    }
    return status;
}

static ucc_status_t list_for_plain_memory(routes_t *routes, const tutti_coll_t *coll,
                                          route_list_t *list)
{
    __typeof__(routes->latest[0]) *latest = &routes->latest[coll->kind];
    ucc_status_t status = UCC_OK;

    if (!latest->from || coll->total_bytes + 1 < latest->from ||
        coll->total_bytes > latest->last_bytes) {
        status =
            list_offers(routes, coll, UCC_MEMORY_TYPE_CUDA, &latest->list, &latest->last_bytes);
        latest->from = status == UCC_OK ? coll->total_bytes + 1 : 0;
    }
    *list = latest->list;
    return status;
}

ucc_status_t routes_list(routes_t *routes, const tutti_task_t *task, ucc_memory_type_t type,
                         route_list_t *list)
{
    route_list_t all, own;
    ucc_status_t status = list_for_plain_memory(routes, &task->coll, &all);

    /* Ranks with different kinds of device memory must not wait for each other on different ones.
     */
    if (status == UCC_OK && type != UCC_MEMORY_TYPE_CUDA) {
        status = list_offers(routes, &task->coll, type, &own, &(size_t){0});
        all =
            own.offers[0] == all.offers[0] && own.general == all.general ? all : (route_list_t){0};
    }
    *list = (route_list_t){0};
    if (all.general &&
        (all.general->has_parts ||
         all.general != select_best(routes->group, &task->coll, UCC_MEMORY_TYPE_HOST))) {
        list->general = all.general;
    }
    for (unsigned i = 0; i < all.count; i++) {
        const tutti_device_ops_t *ops = offer_device_ops(all.offers[i]);
        if (!ops->accepts || ops->accepts(all.offers[i], task)) {
            list->offers[list->count++] = all.offers[i];
        }
    }
    return status;
}

const tutti_offer_t *routes_next(const routes_t *routes, const route_list_t *list, unsigned *cursor)
{
    for (; *cursor < 2 * list->count; ++*cursor) {
        const tutti_offer_t *offer = list->offers[*cursor % list->count];
        const device_transport_t *transport = transport_of(routes, offer);
        if (transport->connected && transport->last_resort == (*cursor >= list->count) &&
            (!transport->ops->usable || transport->ops->usable(offer))) {
            return offer;
        }
    }
    return NULL;
}
