/* A team's parameters. */
#include "membership/membership.h"
#include "membership/wireup.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define REFUSE(...) log_invalid("ucc_team_create_post: " __VA_ARGS__)

static bool has(const ucc_team_params_t *params, uint64_t field)
{
    return params->mask & field;
}

static ucc_status_t read_size(team_t *team, const ucc_team_params_t *params)
{
    const struct {
        uint64_t field;
        const char *name;
    } sources[] = {{UCC_TEAM_PARAM_FIELD_TEAM_SIZE, "team_size"},
                   {UCC_TEAM_PARAM_FIELD_OOB, "oob.n_oob_eps"},
                   {UCC_TEAM_PARAM_FIELD_EP_MAP, "ep_map.ep_num"}};
    const char *first = NULL;

    team->size = team->context->size;
    for (unsigned i = 0; i < ARRAY_LENGTH(sources); i++) {
        if (!has(params, sources[i].field)) {
            continue;
        }
        uint64_t size =
            i == 0 ? params->team_size : (i == 1 ? params->oob.n_oob_eps : params->ep_map.ep_num);
        if (size == 0 || size > TEAM_MAX_SIZE) {
            return REFUSE("%s is %" PRIu64 "; a team has 1 to %u ranks", sources[i].name, size,
                          TEAM_MAX_SIZE);
        }
        if (first && size != team->size) {
            return REFUSE("%s is %u, but %s is %" PRIu64, first, team->size, sources[i].name, size);
        }
        first = sources[i].name;
        team->size = (tutti_rank_t)size;
    }
    return UCC_OK;
}

static void *copy_array(const void *array, size_t count, size_t element_size)
{
    void *copy = calloc(count, element_size);
    return copy ? memcpy(copy, array, count * element_size) : NULL;
}

/* With a contiguous range, the endpoint is the rank. RANK_NONE leaves the rank to the map. */
static ucc_status_t read_rank(team_t *team, const ucc_team_params_t *params)
{
    bool has_oob = has(params, UCC_TEAM_PARAM_FIELD_OOB);

    team->ep_range = has(params, UCC_TEAM_PARAM_FIELD_EP_RANGE) ? params->ep_range
                                                                : UCC_COLLECTIVE_EP_RANGE_CONTIG;
    team->rank = has_oob ? params->oob.oob_ep : RANK_NONE;
    team->ep = has(params, UCC_TEAM_PARAM_FIELD_EP) ? params->ep : team->rank;
    if (team->ep_range == UCC_COLLECTIVE_EP_RANGE_NONCONTIG) {
        if (has(params, UCC_TEAM_PARAM_FIELD_EP_LIST) && params->ep_list) {
            team->eps = copy_array(params->ep_list, team->size, sizeof *team->eps);
            return team->eps ? UCC_OK : UCC_ERR_NO_MEMORY;
        }
        return UCC_OK;
    }
    if (!has(params, UCC_TEAM_PARAM_FIELD_EP)) {
        return UCC_OK;
    }
    if (params->ep >= team->size) {
        return REFUSE("ep %" PRIu64 " is not a rank of a team of %u", params->ep, team->size);
    }
    if (has_oob && params->ep != team->rank) {
        return REFUSE("ep is %" PRIu64 ", but oob.oob_ep is %u", params->ep, team->rank);
    }
    team->rank = (tutti_rank_t)params->ep;
    return UCC_OK;
}

ucc_status_t team_params_apply(team_t *team, const ucc_team_params_t *params)
{
    const char *fault =
        has(params, UCC_TEAM_PARAM_FIELD_OOB) ? wireup_check_channel(&params->oob) : NULL;
    ucc_status_t status;

    if (fault) {
        return REFUSE("%s", fault);
    }
    if (has(params, UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS) &&
        params->outstanding_colls > TEAM_MAX_REQUESTS && params->outstanding_colls != UINT64_MAX) {
        return REFUSE("outstanding_colls is %" PRIu64 "; the limit is %u",
                      params->outstanding_colls, TEAM_MAX_REQUESTS);
    }
    if ((status = read_size(team, params)) != UCC_OK ||
        (status = read_rank(team, params)) != UCC_OK) {
        return status;
    }
    if (has(params, UCC_TEAM_PARAM_FIELD_ORDERING)) {
        team->ordering = params->ordering;
    }
    if (has(params, UCC_TEAM_PARAM_FIELD_SYNC_TYPE)) {
        team->sync_type = params->sync_type;
    }
    if (has(params, UCC_TEAM_PARAM_FIELD_MEM_PARAMS) && params->mem_params.n_segments) {
        if (!params->mem_params.segments) {
            return REFUSE("mem_params.segments is NULL");
        }
        team->segments.n_segments = params->mem_params.n_segments;
        team->segments.segments = copy_array(params->mem_params.segments, team->segments.n_segments,
                                             sizeof(ucc_mem_map_t));
        return team->segments.segments ? UCC_OK : UCC_ERR_NO_MEMORY;
    }
    return UCC_OK;
}

/* ---- Members without an out-of-band channel ---- */

static const char *check_map(const ucc_ep_map_t *map)
{
    switch (map->type) {
    case UCC_EP_MAP_FULL:
    case UCC_EP_MAP_STRIDED:
        return NULL;
    case UCC_EP_MAP_ARRAY:
        if (!map->array.map) {
            return "ep_map.array.map is NULL";
        }
        return map->array.elem_size == 4 || map->array.elem_size == 8
                   ? NULL
                   : "ep_map.array.elem_size is neither 4 nor 8";
    case UCC_EP_MAP_CB:
        return map->cb.cb ? NULL : "ep_map.cb.cb is NULL";
    default:
        return "ep_map.type is not a kind of map";
    }
}

static uint64_t map_rank(const ucc_ep_map_t *map, tutti_rank_t rank)
{
    switch (map->type) {
    case UCC_EP_MAP_STRIDED:
        return map->strided.start + rank * (uint64_t)map->strided.stride;
    case UCC_EP_MAP_ARRAY:
        return map->array.elem_size == 4 ? ((const uint32_t *)map->array.map)[rank]
                                         : ((const uint64_t *)map->array.map)[rank];
    case UCC_EP_MAP_CB:
        return map->cb.cb(rank, map->cb.cb_ctx);
    default:
        return rank;
    }
}

static ucc_status_t map_members(const team_t *team, const ucc_ep_map_t *map, bool *taken,
                                tutti_rank_t *context_ranks)
{
    const context_t *context = team->context;

    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        uint64_t mapped = map_rank(map, rank);
        if (mapped >= context->size) {
            return REFUSE("ep_map sends rank %u to %" PRIu64 ", but the context has %u ranks; a "
                          "team of other processes needs its own oob",
                          rank, mapped, context->size);
        }
        if (taken[mapped]) {
            return REFUSE("ep_map names context rank %" PRIu64 " twice", mapped);
        }
        taken[mapped] = true;
        context_ranks[rank] = (tutti_rank_t)mapped;
    }
    if (!taken[context->rank] ||
        (team->rank != RANK_NONE && context_ranks[team->rank] != context->rank)) {
        return REFUSE("ep_map does not send ep to this process, which is context rank %u",
                      context->rank);
    }
    return UCC_OK;
}

ucc_status_t team_params_members(const team_t *team, const ucc_team_params_t *params,
                                 tutti_rank_t *context_ranks)
{
    ucc_ep_map_t map = {.type = UCC_EP_MAP_FULL};

    if (has(params, UCC_TEAM_PARAM_FIELD_EP_MAP)) {
        map = params->ep_map;
    } else if (has(params, UCC_TEAM_PARAM_FIELD_EP_LIST)) {
        map =
            (ucc_ep_map_t){.type = UCC_EP_MAP_ARRAY, .array = {params->ep_list, sizeof(uint64_t)}};
    } else if (team->size == 1) {
        map = (ucc_ep_map_t){.type = UCC_EP_MAP_STRIDED, .strided = {team->context->rank, 1}};
    } else if (team->size != team->context->size) {
        return REFUSE("a team of %u of the context's %u ranks needs an ep_map or an oob",
                      team->size, team->context->size);
    }
    const char *fault = check_map(&map);
    if (fault) {
        return REFUSE("%s", fault);
    }
    bool *taken = calloc(team->context->size, sizeof *taken);
    ucc_status_t status = taken ? map_members(team, &map, taken, context_ranks) : UCC_ERR_NO_MEMORY;
    free(taken);
    return status;
}
