/*
 * Sends and receives. Each is one transfer on the best transport to its peer, whose operation is a
 * hash of the team and the tag. A message that must first wait, for a GPU say, keeps its place:
 * later ones with its tag are not given to a transport before it. All under the lock.
 */
#ifndef TUTTI_CORE_MESSAGE_H
#define TUTTI_CORE_MESSAGE_H

#include "core/request.h"

/* The one way to run either kind, at any size. */
extern HIDDEN const choice_t message_choice;

/* At every post. */
static inline void message_enqueue(request_t *request)
{
    request->message.source = RANK_NONE;
    list_append(&request->team->queued_messages, &request->message.link);
}

/* Whether the request names this peer. */
static inline bool message_is_with(const request_t *request, const peer_t *peer)
{
    rank_t rank = request->task.coll.root;
    return rank != RANK_NONE && request->task.group->peers[rank] == peer;
}

/* The transport to a member that does its own matching, and so knows no wildcard; or NULL. */
const component_t *message_find_unmatched(const group_t *group, rank_t rank);

/* Without the lock. UCC's own way to send is a broadcast from the first of two ranks. */
bool message_is_broadcast(const ucc_coll_args_t *args, const team_t *team);
ucc_status_t message_init_broadcast(ucc_coll_args_t *args, ucc_coll_req_h *request, team_t *team);

#endif
