#include "core/failure/failure.h"

#include "core/failure/history.h"
#include "core/failure/watchdog.h"
#include "core/progress.h"
#include "core/signature.h"

#include <stdarg.h>
#include <stdlib.h>

const failure_t *tombstone_find(const context_t *context, uint64_t team_key)
{
    for (unsigned i = 0; i < size_min(context->n_tombstones, TOMBSTONES); i++) {
        if (context->tombstones[i].team_key == team_key) {
            return &context->tombstones[i];
        }
    }
    return NULL;
}

void tombstone_add(context_t *context, const failure_t *failure)
{
    if (!tombstone_find(context, failure->team_key)) {
        context->tombstones[context->n_tombstones++ % TOMBSTONES] = *failure;
    }
}

const char *team_failure_reason(const team_t *team)
{
    if (team->context->destroyed) {
        return "its context has been destroyed";
    }
    return team->failure ? team->failure->reason : ucc_status_string(team->status);
}

static void record_failure(team_t *team, const failure_t *failure)
{
    team->status = failure->status;
    team->failure = malloc(sizeof *team->failure);
    if (team->failure) {
        *team->failure = *failure;
    }
    tombstone_add(team->context, failure);
    team->context->last_coarse = 0;
    team->context->has_failed_requests = true;
    progress_wake(team->context);
    if (!team->tentative) {
        log_error("%s", failure->reason);
    }
}

void team_tell_peers(team_t *team)
{
    const failure_t *failure =
        team->failure ? team->failure : tombstone_find(team->context, team->key);

    if (team->peers_told || !team->group || !failure) {
        return;
    }
    team->peers_told = true;
    for (rank_t rank = 0; rank < team->size; rank++) {
        notice_report(team->context, failure, team->group->peers[rank]);
    }
}

void team_adopt_failure(team_t *team, const failure_t *failure)
{
    if (team->group && failure->lost_rank < team->size && failure->lost_rank != team->rank) {
        known_peer_t *lost = peer_known(team->group->peers[failure->lost_rank]);
        if (failure->lost_how == PEER_CUT) {
            lost->cut_elsewhere = true;
        } else if (lost->health == PEER_ALIVE) {
            lost->health = failure->lost_how;
        }
    }
    if (team->status >= UCC_OK) {
        team->peers_told = true;
        record_failure(team, failure);
    }
}

ucc_status_t team_fail(team_t *team, ucc_status_t status, const peer_t *lost, const char *format,
                       ...)
{
    failure_t failure = {.team_key = team->key, .status = status, .lost_rank = RANK_NONE};
    va_list list;

    if (team->status < 0) {
        return team->status;
    }
    failure.was_ready = team->stage == TEAM_READY;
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

ucc_status_t team_fail_lost(team_t *team, const char *operation, const peer_t *peer)
{
    static const char *const fates[] = {
        [PEER_ALIVE] = "is out of reach",
        [PEER_LEFT] = "has destroyed its context",
        [PEER_DEAD] = "has died",
        [PEER_CUT] = "has been out of reach for longer than UCC_LINK_TIMEOUT",
    };
    rank_t rank = team->group ? group_rank_of(&team->group->group, peer) : 0;

    /* Before a team's members are known, only their ranks in the context are. */
    while (!team->group && team->context->peers[rank] != peer) {
        rank++;
    }
    return team_fail(team, UCC_ERR_NO_MESSAGE, peer, "%s: rank %u on %s (pid %d) %s", operation,
                     rank, peer->place.host_name, peer->place.pid, fates[peer_known(peer)->health]);
}

ucc_status_t task_fail(const task_t *task, const peer_t *peer, ucc_status_t status,
                       const char *format, ...)
{
    request_t *request = request_of(task->request);
    team_t *team = request->team;
    char name[NAME_BYTES], cause[REASON_BYTES];
    va_list list;

    if (team->status < 0) {
        return team->status;
    }
    va_start(list, format);
    vsnprintf(cause, sizeof cause, format, list);
    va_end(list);
    request_name(request, name);
    if (!peer) {
        return team_fail(team, status, NULL, "%s: rank %u on %s: %s", name, team->rank,
                         team->context->self.peer.place.host_name, cause);
    }
    if (watchdog_check_peer(team->context, peer) != PEER_ALIVE) {
        log_info("%s: %s", name, cause);
        return team_fail_lost(team, name, peer);
    }
    return team_fail(team, status, NULL, "%s: rank %u, with rank %u on %s: %s", name, team->rank,
                     group_rank_of(&team->group->group, peer), peer->place.host_name, cause);
}

ucc_status_t team_fail_mismatch(team_t *team, const history_entry_t *mine, const peer_t *peer,
                                uint64_t signature)
{
    char name[NAME_BYTES], difference[192];

    history_name(team, mine, name);
    signature_compare(team->rank, mine->signature, group_rank_of(&team->group->group, peer),
                      signature, difference, sizeof difference);
    return team_fail(team, UCC_ERR_INVALID_PARAM, NULL, "%s: %s", name, difference);
}

ucc_status_t task_mismatch(const task_t *task, const peer_t *peer, uint64_t signature)
{
    request_t *request = request_of(task->request);
    history_entry_t mine = history_entry(request);

    return team_fail_mismatch(request->team, &mine, peer, signature);
}

ucc_status_t task_wrong_length(const task_t *task, const peer_t *peer, size_t sent, size_t expected)
{
    request_t *request = request_of(task->request);
    team_t *team = request->team;
    char name[NAME_BYTES];

    request_name(request, name);
    return team_fail(team, UCC_ERR_INVALID_PARAM, NULL,
                     "%s: the count differs: rank %u sends %zu bytes, rank %u expects %zu", name,
                     group_rank_of(&team->group->group, peer), sent, team->rank, expected);
}

ucc_status_t request_abandon(request_t *request, ucc_status_t status)
{
    status = task_fail(&request->task, NULL, status, "%s", ucc_status_string(status));
    task_cancel(&request->task);
    if (request->flags & REQUEST_MESSAGE) {
        list_remove(&request->message.link);
    }
    if (!(request->flags & REQUEST_INTERNAL) && !request->team->history_logged) {
        request->team->history_logged = true;
        history_log(request->team->context);
    }
    return status;
}

/* ---- The caller's view ---- */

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
    list_t ended;

    if (!team) {
        log_error("uccx_team_abort: the team is NULL");
        return UCC_ERR_INVALID_PARAM;
    }
    list_init(&ended);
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
        log_error("uccx_team_failed_ranks needs a team with a context, and room for its results");
        return UCC_ERR_INVALID_PARAM;
    }
    if (!context_enter(team->context)) {
        return context_refuse_child(__func__);
    }
    for (rank_t rank = 0; rank < team->size; rank++) {
        if (!watchdog_peer_survives(team->context, team->group->peers[rank]) &&
            found++ < capacity) {
            ranks[found - 1] = rank;
        }
    }
    context_unlock(team->context);
    *count = found;
    return UCC_OK;
}
