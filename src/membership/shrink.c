/* uccx_team_shrink: a team of the ranks that survive. */
#include "membership/membership.h"

#include <stdlib.h>

static tutti_rank_t list_survivors(const team_t *team, tutti_rank_t *ranks)
{
    tutti_rank_t count = 0;

    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        if (watchdog_peer_survives(team->context, team->group->peers[rank])) {
            ranks[count++] = rank;
        }
    }
    return count;
}

/*
 * A team's key depends on its ancestor and its members alone, so that ranks meet as soon as they
 * know of the same deaths, whatever attempts or teams each has been through.
 */
static team_t *attempt_shrink(const team_t *old, const tutti_rank_t *ranks, tutti_rank_t size)
{
    team_t *team = team_new_child(old);

    if (!team) {
        return NULL;
    }
    team->health->tentative = true;
    formation_of(team)->lineage = formation_of(old)->lineage;
    formation_of(team)->generation = size == old->size ? formation_of(old)->generation + 1 : 0;
    uint64_t key = tutti_hash_mix(formation_of(team)->lineage, formation_of(team)->generation);
    for (tutti_rank_t i = 0; i < size; i++) {
        key = tutti_hash_mix(key, old->group->peers[ranks[i]]->id);
    }
    team_form(team, old->group->peers, ranks, size, key);
    return team;
}

/* UCC_INPROGRESS if the attempt lost a member, so that a smaller one is due. */
static ucc_status_t await_attempt(team_t *team, tutti_rank_t *ranks)
{
    uint64_t next_check = clock_now() + WATCHDOG_PERIOD;
    ucc_status_t status;
    bool complete = true;

    do {
        status = team_advance(team);
        if (status < 0 || (status == UCC_INPROGRESS && clock_now() > next_check)) {
            next_check = clock_now() + WATCHDOG_PERIOD;
            context_lock(team->context);
            complete = !team->group || list_survivors(team, ranks) == team->size;
            for (tutti_rank_t rank = 0; !complete && rank < team->size; rank++) {
                if (!watchdog_peer_survives(team->context, team->group->peers[rank])) {
                    team_fail_lost(team, "uccx_team_shrink", team->group->peers[rank]);
                }
            }
            context_unlock(team->context);
        }
    } while (status == UCC_INPROGRESS && complete);
    /* Where a quicker rank has had the team and lost it again, this one must follow it there. */
    if (status < 0 && team->health->failure && team->health->failure->was_ready) {
        return UCC_OK;
    }
    return complete ? status : UCC_INPROGRESS;
}

ucc_status_t team_shrink(team_t *team, team_t **survivors)
{
    ucc_status_t status;

    if (formation_of(team)->shrunk) {
        log_error("uccx_team_shrink: team %u has been shrunk already; shrink the team it gave",
                  team->number);
        return UCC_ERR_INVALID_PARAM;
    }
    tutti_rank_t *ranks = calloc(team->size, sizeof *ranks);
    for (status = UCC_INPROGRESS; status == UCC_INPROGRESS;) {
        context_lock(team->context);
        team_tell_peers(team);
        team_t *attempt = ranks ? attempt_shrink(team, ranks, list_survivors(team, ranks)) : NULL;
        context_unlock(team->context);
        status = attempt ? await_attempt(attempt, ranks) : UCC_ERR_NO_MEMORY;
        if (status == UCC_OK) {
            attempt->health->tentative = false;
            formation_of(team)->shrunk = true;
            *survivors = attempt;
        } else if (attempt) {
            tutti_log_at(status < 0 ? TUTTI_LOG_LEVEL_ERROR : TUTTI_LOG_LEVEL_INFO, "%s",
                         team_failure_reason(attempt));
            team_destroy(attempt);
        }
    }
    free(ranks);
    return status;
}
