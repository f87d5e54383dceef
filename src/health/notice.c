/*
 * A rank that waits asks the peers it waits for what they ran as that operation; a rank whose team
 * fails reports it. Notices may be lost, so a question is repeated until the wait ends, and a
 * failure is also the answer to any question about its team.
 */
#include "core/message.h"
#include "core/progress.h"
#include "health/failure.h"
#include "health/history.h"
#include "health/late.h"
#include "health/watchdog.h"

#include <string.h>

typedef enum {
    NOTICE_QUESTION,
    NOTICE_RAN,       /* with the answerer's signature */
    NOTICE_FORGOTTEN, /* it ran too long ago to say more */
    NOTICE_NOT_YET,
    NOTICE_NO_TEAM,
    NOTICE_LEFT, /* the sender has destroyed its context */
    NOTICE_FAILURE,
} notice_type_t;

typedef struct {
    uint32_t type;
    tutti_rank_t team_rank; /* the sender's, where the sender knows it */
    uint64_t sender;
    history_entry_t call;
    union {
        testimony_t testimony; /* in an answer */
        failure_t failure;
    };
} notice_t;

/* Questions and answers, which transports may drop sooner. */
#define SHORT_NOTICE_BYTES (offsetof(notice_t, testimony) + sizeof(testimony_t))

_Static_assert(sizeof(notice_t) <= TUTTI_NOTICE_MAX_BYTES, "a notice must fit every transport");

static void send_notice(context_t *context, const tutti_peer_t *peer, notice_t *notice)
{
    tutti_tl_endpoint_t *endpoint = context_route(context, peer);
    tutti_peer_health_t health = peer_known(peer)->health;

    notice->sender = context->self.peer.id;
    /* A link that counts as cut here may have healed, and the peer may be waiting on it. */
    if (endpoint && health != TUTTI_PEER_LEFT && health != TUTTI_PEER_DEAD) {
        endpoint->context->iface->notify(
            endpoint, notice, notice->type >= NOTICE_LEFT ? sizeof *notice : SHORT_NOTICE_BYTES);
    }
}

void notice_ask(request_t *request, const tutti_peer_t *peer)
{
    notice_t notice = {NOTICE_QUESTION, request->team->rank, .call = history_entry(request)};
    send_notice(request->team->context, peer, &notice);
}

void notice_report(context_t *context, const failure_t *failure, const tutti_peer_t *peer)
{
    notice_t notice = {NOTICE_FAILURE, RANK_NONE, .failure = *failure};
    send_notice(context, peer, &notice);
}

void notice_leave(context_t *context, const tutti_peer_t *peer)
{
    send_notice(context, peer, &(notice_t){.type = NOTICE_LEFT, .team_rank = RANK_NONE});
}

static const tutti_peer_t *find_sender(const context_t *context, const team_t *team,
                                       const notice_t *notice)
{
    if (team && notice->team_rank < team->size &&
        team->group->peers[notice->team_rank]->id == notice->sender) {
        return team->group->peers[notice->team_rank];
    }
    for (tutti_rank_t i = 0; i < context->n_peers; i++) {
        if (context->peers[i]->id == notice->sender) {
            return context->peers[i];
        }
    }
    return NULL;
}

/* Whether an operation that the history lacks must have run here all the same. */
static bool is_forgotten(const team_t *team, const history_entry_t *call)
{
    uint64_t sequence = call->label & ~LABEL_ON_DEVICE;

    /* Any other live request might be this one, not yet posted. */
    return sequence < team->sequence && call->operation == team->key + sequence &&
           team->n_pending == team->holds;
}

static void compare_calls(team_t *team, const history_entry_t *mine, const tutti_peer_t *peer,
                          const history_entry_t *theirs)
{
    request_t *request = pending_find(team->context, mine->operation, NULL);

    if (mine->signature != theirs->signature) {
        team_fail_mismatch(team, mine, peer, theirs->signature);
    } else if (request && request->flags & REQUEST_ON_DEVICE &&
               !(theirs->label & LABEL_ON_DEVICE)) {
        request->flags |= REQUEST_PEER_ON_HOST;
    }
}

static void answer_question(context_t *context, team_t *team, const tutti_peer_t *peer,
                            const history_entry_t *asked)
{
    const failure_t *failure = team && team->health->failure
                                   ? team->health->failure
                                   : failed_team_find(context, asked->team_key);
    notice_t answer = {.team_rank = team ? team->rank : RANK_NONE, .call = *asked};

    if (failure) {
        notice_report(context, failure, peer);
        return;
    }
    /* Messages with one tag share their operation, and are checked when they are matched. */
    if (!tutti_coll_kind_is_message(tutti_signature_kind(asked->signature)) &&
        history_find(context, asked->operation, &answer.call)) {
        answer.type = NOTICE_RAN;
        if (team) {
            compare_calls(team, &answer.call, peer, asked);
        }
    } else if (!team) {
        answer.type = NOTICE_NO_TEAM;
    } else if (is_forgotten(team, asked)) {
        answer.type = NOTICE_FORGOTTEN;
    } else {
        answer.type = NOTICE_NOT_YET;
    }
    late_testify(context, asked->operation, answer.type < NOTICE_NOT_YET, &answer.testimony);
    send_notice(context, peer, &answer);
}

static void take_answer(context_t *context, const tutti_peer_t *peer, const notice_t *notice)
{
    request_t *request = pending_find(context, notice->call.operation, NULL);

    while (request && request->flags & REQUEST_MESSAGE && !message_is_with(request, peer)) {
        request = pending_find(context, notice->call.operation, request);
    }
    if (!request || request_watch(request)->first_tick == 0) {
        return;
    }
    bool is_blocker = late_hear(request, peer, &notice->testimony);
    if (notice->type == NOTICE_RAN) {
        history_entry_t mine = history_entry(request);
        compare_calls(request->team, &mine, peer, &notice->call);
    } else if (is_blocker && notice->type != NOTICE_NOT_YET &&
               request->team->ready) { /* or else the peer may not have it yet */
        request_watch(request)->finished_peer = peer;
        request_watch(request)->finished_peer_left = notice->type == NOTICE_NO_TEAM;
    }
}

static void take_failure(context_t *context, failure_t *failure)
{
    team_t *team = team_find(context, failure->team_key);

    failure->reason[sizeof failure->reason - 1] = '\0';
    if (failure->status >= UCC_OK || failure->status <= UCC_ERR_LAST ||
        (unsigned)failure->lost_how > TUTTI_PEER_BROKEN) {
        return;
    }
    if (team) {
        team_adopt_failure(team, failure);
    } else {
        failed_team_add(context, failure); /* the team may be about to be made here */
    }
}

void notice_deliver(ucc_context_h context, const void *bytes, size_t length)
{
    notice_t notice = {0};

    if (length < SHORT_NOTICE_BYTES || length > sizeof notice) {
        return;
    }
    memcpy(&notice, bytes, length);
    if (notice.type == NOTICE_FAILURE) {
        take_failure(context, &notice.failure);
        return;
    }
    team_t *team = team_find(context, notice.call.team_key);
    const tutti_peer_t *peer = find_sender(context, team, &notice);
    if (peer && notice.type == NOTICE_QUESTION) {
        answer_question(context, team, peer, &notice.call);
    } else if (peer && notice.type == NOTICE_LEFT) {
        peer_known(peer)->health = TUTTI_PEER_LEFT;
    } else if (peer && notice.type < NOTICE_LEFT) {
        take_answer(context, peer, &notice);
    }
}

static bool failed_team_has_mark(const context_t *context, uint32_t team_mark)
{
    for (unsigned i = 0; i < size_min(context->health->n_failed_teams, FAILED_TEAMS_KEPT); i++) {
        if ((uint32_t)context->health->failed_teams[i].team_key == team_mark) {
            return true;
        }
    }
    return false;
}

bool notice_message_is_stale(ucc_context_h context, const tutti_peer_t *peer, uint32_t team_mark,
                             uint64_t operation, uint64_t signature)
{
    team_t *team = team_find_marked(context, team_mark);
    tutti_coll_kind_t kind = tutti_signature_kind(signature);
    history_entry_t mine;

    /* No rank has a team before all have begun its set-up, so only that can come too early. */
    if (!team) {
        return kind != TUTTI_COLL_SETUP || failed_team_has_mark(context, team_mark);
    }
    /* Only the host's protocol names its messages after the operation itself. */
    bool is_ahead = operation - team->key - team->sequence <= UINT32_MAX;
    if (kind < TUTTI_COLL_KINDS && !is_ahead && peer && history_find(context, operation, &mine) &&
        mine.team_key == team->key) {
        compare_calls(team, &mine, peer, &(history_entry_t){.signature = signature});
    }
    return team->status < 0;
}
