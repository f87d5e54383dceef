#include "health/failure.h"

#include "core/progress.h"
#include "core/signature.h"
#include "health/history.h"
#include "health/watchdog.h"

#include <stdarg.h>
#include <stdlib.h>

const failure_t *failed_team_find(const context_t *context, uint64_t team_key)
{
    for (unsigned i = 0; i < size_min(context->health->n_failed_teams, FAILED_TEAMS_KEPT); i++) {
        if (context->health->failed_teams[i].team_key == team_key) {
            return &context->health->failed_teams[i];
        }
    }
    return NULL;
}

void failed_team_add(context_t *context, const failure_t *failure)
{
    if (!failed_team_find(context, failure->team_key)) {
        context->health->failed_teams[context->health->n_failed_teams++ % FAILED_TEAMS_KEPT] =
            *failure;
    }
}

const char *team_failure_reason(const team_t *team)
{
    if (team->context->destroyed) {
        return "its context has been destroyed";
    }
    return team->health->failure ? team->health->failure->reason : ucc_status_string(team->status);
}

static void record_failure(team_t *team, const failure_t *failure)
{
    team->status = failure->status;
    team->health->failure = malloc(sizeof *team->health->failure);
    if (team->health->failure) {
        *team->health->failure = *failure;
    }
    failed_team_add(team->context, failure);
    health_show_team(team, NULL);
    team->context->last_coarse = 0;
    team->context->has_failed_requests = true;
    progress_wake(team->context);
    log_error("%s", failure->reason);
}

void team_tell_peers(team_t *team)
{
    const failure_t *failure =
        team->health->failure ? team->health->failure : failed_team_find(team->context, team->key);

    if (team->health->peers_told || !team->group || !failure) {
        return;
    }
    team->health->peers_told = true;
    for (tutti_rank_t rank = 0; rank < team->size; rank++) {
        notice_report(team->context, failure, team->group->peers[rank]);
    }
}

void team_adopt_failure(team_t *team, const failure_t *failure)
{
    if (team->group && failure->lost_rank < team->size && failure->lost_rank != team->rank) {
        known_peer_t *lost = peer_known(team->group->peers[failure->lost_rank]);
        if (failure->lost_how >= TUTTI_PEER_CUT) {
            peer_watch(&lost->peer)->cut_elsewhere = true;
        } else if (lost->health == TUTTI_PEER_ALIVE) {
            lost->health = failure->lost_how;
        }
    }
    if (team->status >= UCC_OK) {
        team->health->peers_told = true;
        record_failure(team, failure);
    }
}

ucc_status_t team_fail(team_t *team, ucc_status_t status, const tutti_peer_t *lost,
                       const char *format, ...)
{
    failure_t failure = {.team_key = team->key, .status = status, .lost_rank = RANK_NONE};
    va_list list;

    if (team->status < 0) {
        return team->status;
    }
    failure.was_ready = team->ready;
    if (lost && team->group) {
        failure.lost_rank = group_rank_of(&team->group->group, lost);
        failure.lost_how = peer_known(lost)->health;
    }
    va_start(list, format);
    vsnprintf(failure.reason, sizeof failure.reason, format, list);
    va_end(list);
    record_failure(team, &failure);
    /* Peers have their own time limits; one that waits without any asks, and is told then. */
    if (status != UCC_ERR_TIMED_OUT) {
        team_tell_peers(team);
    }
    return status;
}

ucc_status_t team_fail_lost(team_t *team, const char *operation, const tutti_peer_t *peer)
{
    static const char *const fates[] = {
        [TUTTI_PEER_ALIVE] = "is out of reach",
        [TUTTI_PEER_LEFT] = "has destroyed its context",
        [TUTTI_PEER_DEAD] = "has died",
        [TUTTI_PEER_CUT] = "has been out of reach for longer than UCC_LINK_TIMEOUT",
        [TUTTI_PEER_REFUSING] = "refuses connections: it has ended, or a firewall rejects them",
        [TUTTI_PEER_BROKEN] =
            "is out of reach: it may be alive, but the connection to it has broken",
    };
    tutti_rank_t rank = team->group ? group_rank_of(&team->group->group, peer) : 0;

    /* Before a team's members are known, only their ranks in the context are. */
    while (!team->group && team->context->peers[rank] != peer) {
        rank++;
    }
    return team_fail(team, UCC_ERR_NO_MESSAGE, peer, "%s: rank %u on %s (pid %d) %s", operation,
                     rank, peer->place.host_name, peer->place.pid, fates[peer_known(peer)->health]);
}

static void fail_request(const request_t *request, const tutti_peer_t *peer, ucc_status_t status,
                         const char *cause)
{
    team_t *team = request->team;
    char name[NAME_BYTES];

    request_name(request, name);
    if (!peer) {
        team_fail(team, status, NULL, "%s: rank %u on %s: %s", name, team->rank,
                  team->context->self.peer.place.host_name, cause);
    } else if (watchdog_check_peer(team->context, peer) != TUTTI_PEER_ALIVE) {
        log_info("%s: %s", name, cause);
        team_fail_lost(team, name, peer);
    } else {
        team_fail(team, status, NULL, "%s: rank %u, with rank %u on %s: %s", name, team->rank,
                  group_rank_of(&team->group->group, peer), peer->place.host_name, cause);
    }
}

ucc_status_t task_fail(const tutti_task_t *task, const tutti_peer_t *peer, ucc_status_t status,
                       const char *format, ...)
{
    const request_t *request = request_of(task->request);
    team_t *team = request->team;
    char cause[REASON_BYTES];
    va_list list;

    if (team->status >= UCC_OK) {
        va_start(list, format);
        vsnprintf(cause, sizeof cause, format, list);
        va_end(list);
        fail_request(request, peer, status, cause);
    }
    if (!(request->flags & REQUEST_INTERNAL) && !team->health->history_logged) {
        team->health->history_logged = true;
        history_log(team->context);
    }
    return team->status;
}

ucc_status_t team_fail_mismatch(team_t *team, const history_entry_t *mine, const tutti_peer_t *peer,
                                uint64_t signature)
{
    char name[NAME_BYTES], difference[192];

    history_name(team, mine, name);
    signature_compare(team->rank, mine->signature, group_rank_of(&team->group->group, peer),
                      signature, difference, sizeof difference);
    return team_fail(team, UCC_ERR_INVALID_PARAM, NULL, "%s: %s", name, difference);
}

ucc_status_t task_mismatch(const tutti_task_t *task, const tutti_peer_t *peer, uint64_t signature)
{
    request_t *request = request_of(task->request);
    history_entry_t mine = history_entry(request);

    return team_fail_mismatch(request->team, &mine, peer, signature);
}

ucc_status_t task_wrong_length(const tutti_task_t *task, const tutti_peer_t *peer, size_t sent,
                               size_t expected)
{
    request_t *request = request_of(task->request);
    team_t *team = request->team;
    char name[NAME_BYTES];

    request_name(request, name);
    return team_fail(team, UCC_ERR_INVALID_PARAM, NULL,
                     "%s: the count differs: rank %u sends %zu bytes, rank %u expects %zu", name,
                     group_rank_of(&team->group->group, peer), sent, team->rank, expected);
}
