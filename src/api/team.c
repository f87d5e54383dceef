/* The calls on teams. */
#include "core/progress.h"
#include "device/engine.h"
#include "membership/membership.h"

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
        return log_invalid("ucc_team_create_post: contexts, team_params or new_team is missing");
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
    if (!team || team->context->destroyed) {
        return log_invalid("ucc_team_create_test: %s",
                           team ? "the team's context has been destroyed" : "the team is NULL");
    }
    return team->context->inherited ? context_refuse_child(__func__) : team_advance(team);
}

ucc_status_t ucc_team_create_from_parent(uint64_t my_ep, uint32_t included, ucc_team_h parent_team,
                                         ucc_team_h *new_team)
{
    ucc_status_t status = team_check_parent("ucc_team_create_from_parent", parent_team, new_team);

    if (status != UCC_OK) {
        return status;
    }
    if (!parent_team->ready) {
        return log_invalid("ucc_team_create_from_parent: the parent is not ready");
    }
    context_lock(parent_team->context);
    team_t *team = team_new_child(parent_team);
    status = team ? split_begin(team, parent_team, my_ep, included != 0) : UCC_ERR_NO_MEMORY;
    context_unlock(parent_team->context);
    if (status == UCC_OK) {
        *new_team = team;
    } else if (team) {
        ucc_team_destroy(team);
    }
    return status;
}

ucc_status_t uccx_team_shrink(ucc_team_h team, ucc_team_h *survivors)
{
    ucc_status_t status = team_check_shrinkable(__func__, team, survivors);
    bool granted;

    return status == UCC_OK ? team_succeed(team, NULL, survivors, &granted) : status;
}

ucc_status_t ucc_team_destroy(ucc_team_h team)
{
    if (!team) {
        return log_invalid("ucc_team_destroy: the team is NULL");
    }
    if (!context_is_inherited(team->context)) {
        engines_drain(team);
        team_destroy(team);
    }
    return UCC_OK;
}

/* ---- Attributes ---- */

static ucc_status_t list_endpoints(team_t *team)
{
    context_lock(team->context);
    if (!team->eps && (team->eps = calloc(team->size, sizeof *team->eps))) {
        for (tutti_rank_t rank = 0; rank < team->size; rank++) {
            team->eps[rank] = rank;
        }
    }
    context_unlock(team->context);
    return team->eps ? UCC_OK : UCC_ERR_NO_MEMORY;
}

ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t *team_attr)
{
    if (!team || !team_attr || team->context->destroyed || !team->ready) {
        return log_invalid("ucc_team_get_attr: %s", !team || !team_attr ? "an argument is NULL"
                                                    : team->context->destroyed
                                                        ? "the team's context has been destroyed"
                                                        : "the team is not ready");
    }
    uint64_t mask = team_attr->mask;
    if (mask & UCC_TEAM_ATTR_FIELD_EPS) {
        if (list_endpoints(team) != UCC_OK) {
            return UCC_ERR_NO_MEMORY;
        }
        team_attr->eps = team->eps;
    }
    if (mask & UCC_TEAM_ATTR_FIELD_POST_ORDERING) {
        team_attr->ordering = team->ordering;
    }
    if (mask & UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS) {
        team_attr->outstanding_colls = TEAM_MAX_REQUESTS;
    }
    if (mask & UCC_TEAM_ATTR_FIELD_EP) {
        bool own_number =
            team->ep_range == UCC_COLLECTIVE_EP_RANGE_NONCONTIG && team->ep != RANK_NONE;
        team_attr->ep = own_number ? team->ep : team->rank;
    }
    if (mask & UCC_TEAM_ATTR_FIELD_EP_RANGE) {
        team_attr->ep_range = team->ep_range;
    }
    if (mask & UCC_TEAM_ATTR_FIELD_SYNC_TYPE) {
        team_attr->sync_type = team->sync_type;
    }
    if (mask & UCC_TEAM_ATTR_FIELD_MEM_PARAMS) {
        team_attr->mem_params = team->segments;
    }
    if (mask & UCC_TEAM_ATTR_FIELD_SIZE) {
        team_attr->size = team->size;
    }
    return UCC_OK;
}

uint32_t uccx_team_rank(ucc_team_h team)
{
    return team->rank;
}

uint32_t uccx_team_size(ucc_team_h team)
{
    return team->size;
}

ucc_context_h uccx_team_context(ucc_team_h team)
{
    return team->context;
}

/* ---- Failures ---- */

const char *uccx_team_error(ucc_team_h team)
{
    if (!team) {
        return "the team is NULL";
    }
    context_lock(team->context);
    const char *reason = team->status < 0 ? team_failure_reason(team) : NULL;
    context_unlock(team->context);
    return reason;
}

ucc_status_t uccx_team_abort(ucc_team_h team, const char *reason)
{
    tutti_list_t ended;

    if (!team) {
        return log_invalid("uccx_team_abort: the team is NULL");
    }
    tutti_list_init(&ended);
    if (!context_enter(team->context)) {
        return context_refuse_child(__func__);
    }
    team_fail(team, UCC_ERR_NO_MESSAGE, NULL, "rank %u on %s aborted team %u%s%s", team->rank,
              team->context->self.peer.place.host_name, team->number, reason ? ": " : "",
              reason ? reason : "");
    team_halt(team, "it was aborted", &ended);
    context_unlock(team->context);
    progress_announce(&ended);
    return UCC_OK;
}

ucc_status_t uccx_team_failed_ranks(ucc_team_h team, uint32_t *ranks, uint32_t capacity,
                                    uint32_t *count)
{
    uint32_t found = 0;

    if (!team || !team->group || !count || (capacity && !ranks)) {
        return log_invalid(
            "uccx_team_failed_ranks needs a team with a context, and room for its results");
    }
    if (!context_enter(team->context)) {
        return context_refuse_child(__func__);
    }
    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        if (!watchdog_peer_survives(team->context, team->group->peers[rank]) &&
            found++ < capacity) {
            ranks[found - 1] = rank;
        }
    }
    context_unlock(team->context);
    *count = found;
    return UCC_OK;
}
