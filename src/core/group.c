#include "core/group.h"

#include "core/select.h"
#include "topo/place.h"

#include <stdlib.h>
#include <string.h>

static int compare_hosts(const void *a, const void *b)
{
    const tutti_place_t *left = &(*(tutti_peer_t *const *)a)->place,
                        *right = &(*(tutti_peer_t *const *)b)->place;
    return (left->host > right->host) - (left->host < right->host);
}

/* Sets n_hosts and crowded. Sorts the members, so the caller must put them in order again. */
static void survey_hosts(core_group_t *group)
{
    place_census_t census = {0};
    tutti_rank_t size = group->group.size;

    qsort(group->peers, size, sizeof *group->peers, compare_hosts);
    for (tutti_rank_t i = 0; i < size; i++) {
        place_census_add(&census, &group->peers[i]->place);
        if (i + 1 == size || compare_hosts(&group->peers[i], &group->peers[i + 1]) != 0) {
            group->group.n_hosts++;
            group->group.crowded |= place_census_is_crowded(&census);
            census = (place_census_t){0};
        }
    }
}

static void copy_members(core_group_t *group, tutti_peer_t *const *peers, const tutti_rank_t *ranks)
{
    for (tutti_rank_t i = 0; i < group->group.size; i++) {
        group->peers[i] = peers[ranks ? ranks[i] : i];
    }
}

static void count_memberships(const core_group_t *group, int change)
{
    group->group.context->n_groups += change;
    for (tutti_rank_t rank = 0; rank < group->group.size; rank++) {
        peer_known(group->peers[rank])->n_holds += change;
    }
}

core_group_t *group_new(context_t *context, tutti_peer_t *const *peers, const tutti_rank_t *ranks,
                        tutti_rank_t size, uint64_t key)
{
    core_group_t *group = calloc(1, sizeof *group + size * sizeof(tutti_peer_t *));

    if (!group) {
        return NULL;
    }
    group->group = (tutti_group_t){.size = size,
                                   .peers = group->peers,
                                   .key = key,
                                   .team_mark = (uint32_t)key,
                                   .context = context};
    copy_members(group, peers, ranks);
    survey_hosts(group);
    copy_members(group, peers, ranks);
    group->group.rank = group_rank_of(&group->group, &context->self.peer);
    count_memberships(group, 1);
    return group;
}

tutti_rank_t group_rank_of(const tutti_group_t *group, const tutti_peer_t *peer)
{
    for (tutti_rank_t rank = 0; rank < group->size; rank++) {
        if (group->peers[rank] == peer) {
            return rank;
        }
    }
    return RANK_NONE;
}

static bool reaches_all(const tutti_group_t *group, const tutti_tl_context_t *tl)
{
    for (tutti_rank_t rank = 0; rank < group->size; rank++) {
        if (rank != group->rank && !group->peers[rank]->endpoints[tl->index]) {
            return false;
        }
    }
    return group->size > 1;
}

static bool fits_size(const tutti_component_t *component, tutti_rank_t size)
{
    tutti_component_lib_attr_t attr = {.mask = TUTTI_COMPONENT_ATTR_TEAM_SIZES};

    component_get_lib_attr(component, &attr);
    return attr.min_team_size <= size && size <= attr.max_team_size;
}

static ucc_status_t open_transport(core_group_t *group, unsigned index, unsigned allowed)
{
    tutti_tl_context_t *tl = group->group.context->tls[index].tl;
    tutti_cl_transport_t *transport = &group->transports[index];
    ucc_status_t status = UCC_ERR_NOT_SUPPORTED;

    if (!(allowed & ABLE_PRESENT) || !fits_size(&tl->iface->component, group->group.size)) {
        group->able.tls[index] = allowed & ABLE_PRESENT;
        return status;
    }
    if (allowed & ABLE_TEAM && tl->iface->component.flags & TUTTI_COMPONENT_FLAG_COLLECTIVES) {
        status = tl->iface->team_create(tl, &group->group, &transport->team);
    }
    transport->context = tl;
    transport->has_team = status == UCC_OK;
    transport->reaches_all = allowed & ABLE_REACH && reaches_all(&group->group, tl);
    group->able.tls[index] = ABLE_PRESENT | (transport->has_team ? ABLE_TEAM : 0) |
                             (transport->reaches_all ? ABLE_REACH : 0);
    return status;
}

static bool layer_may_use(const open_component_t *layer, const open_component_t *transport)
{
    return name_list_allows(layer->config->tls, plugin_short_name(transport->plugin));
}

static tutti_tl_context_t *find_shortcut(const context_t *context, const open_component_t *layer)
{
    const unsigned kind = TUTTI_COMPONENT_FLAG_MESSAGES | TUTTI_COMPONENT_FLAG_NETWORK;

    for (unsigned i = 0; i < context->n_tls; i++) {
        if ((context->tls[i].component->flags & kind) == TUTTI_COMPONENT_FLAG_MESSAGES &&
            layer_may_use(layer, &context->tls[i])) {
            return context->tls[i].tl;
        }
    }
    return NULL;
}

/* The order must be the same on all ranks, whatever order they opened their transports in. */
static int compare_transports(const void *a, const void *b)
{
    const tutti_component_t *left = &((const tutti_cl_transport_t *)a)->context->iface->component;
    const tutti_component_t *right = &((const tutti_cl_transport_t *)b)->context->iface->component;

    return left->score == right->score ? strcmp(left->name, right->name)
                                       : (left->score < right->score ? 1 : -1);
}

static ucc_status_t open_layer(core_group_t *group, unsigned index)
{
    const context_t *context = group->group.context;
    const open_component_t *layer = &context->cls[index];
    tutti_cl_transport_t *transports = calloc(context->n_tls + 1, sizeof *transports);
    tutti_cl_params_t params = {&group->group, layer->config->values, transports, 0};

    if (!transports) {
        return UCC_ERR_NO_MEMORY;
    }
    for (unsigned i = 0; i < context->n_tls; i++) {
        if (group->able.tls[i] & (ABLE_TEAM | ABLE_REACH) &&
            layer_may_use(layer, &context->tls[i])) {
            tutti_cl_transport_t *transport = &transports[params.n_transports++];
            *transport = group->transports[i];
            transport->shortcut = group->group.n_hosts > 1 ? find_shortcut(context, layer) : NULL;
        }
    }
    qsort(transports, params.n_transports, sizeof *transports, compare_transports);
    ucc_status_t status = ((const tutti_cl_iface_t *)layer->component)
                              ->team_create(&params, &group->layers[index].team);
    if (status != UCC_OK) {
        free(transports);
        return status;
    }
    group->layers[index].transports = transports;
    group->able.cls[index] = ABLE_ALL;
    return UCC_OK;
}

ucc_status_t group_open(core_group_t *group, const abilities_t *allowed)
{
    const context_t *context = group->group.context;
    ucc_status_t trouble = UCC_OK;

    for (unsigned i = 0; i < context->n_tls; i++) {
        ucc_status_t status = open_transport(group, i, allowed->tls[i]);
        trouble = status == UCC_OK || status == UCC_ERR_NOT_SUPPORTED ? trouble : status;
    }
    for (unsigned i = 0; i < context->n_cls; i++) {
        if (allowed->cls[i] && fits_size(context->cls[i].component, group->group.size)) {
            ucc_status_t status = open_layer(group, i);
            trouble = status == UCC_OK || status == UCC_ERR_NOT_SUPPORTED ? trouble : status;
        }
    }
    return trouble;
}

void group_close(core_group_t *group)
{
    const context_t *context = group->group.context;

    select_clear(group);
    for (unsigned i = context->n_cls; i-- > 0;) {
        if (group->able.cls[i]) {
            ((const tutti_cl_iface_t *)context->cls[i].component)
                ->team_destroy(group->layers[i].team);
            free(group->layers[i].transports);
        }
    }
    for (unsigned i = context->n_tls; i-- > 0;) {
        const tutti_cl_transport_t *transport = &group->transports[i];
        if (transport->has_team && transport->context->iface->team_destroy) {
            transport->context->iface->team_destroy(transport->team);
        }
    }
    memset(&group->able, 0, sizeof group->able);
    memset(group->transports, 0, sizeof group->transports);
}

void group_free(core_group_t *group)
{
    group_close(group);
    count_memberships(group, -1);
    free(group);
}

ucc_status_t group_create_part(const tutti_group_t *parent, const tutti_rank_t *ranks,
                               tutti_rank_t size, uint64_t label, tutti_group_t **part)
{
    const core_group_t *whole = group_core(parent);
    core_group_t *group =
        group_new(parent->context, parent->peers, ranks, size, tutti_hash_mix(parent->key, label));
    abilities_t allowed = {.cls = {ABLE_ALL}};

    if (!group) {
        return UCC_ERR_NO_MEMORY;
    }
    group->group.team_mark = parent->team_mark;
    group->team_number = whole->team_number;
    /* A transport that cannot serve the whole team may well serve this part. */
    for (unsigned i = 0; i < TUTTI_CONTEXT_MAX_TLS; i++) {
        allowed.tls[i] = whole->able.tls[i] & ABLE_PRESENT ? ABLE_ALL : 0;
    }
    /* A part has no agreement of its own, so any trouble must reach the team's. */
    ucc_status_t status = group_open(group, &allowed);
    if (status != UCC_OK) {
        group_free(group);
        return status;
    }
    *part = &group->group;
    return UCC_OK;
}
