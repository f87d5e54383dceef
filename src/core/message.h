/*
 * Sends and receives. Each is one transfer on the best transport to its peer, whose operation is a
 * hash of the team and the tag. A message that must first wait, for a GPU say, keeps its place:
 * later ones with its tag are not given to a transport before it. All under the lock.
 */
#pragma once

#include "core/request.h"

/* The one way to run either kind, at any size. */
extern TUTTI_HIDDEN const choice_t message_choice;

/* At every post. */
static inline void message_enqueue(request_t *request)
{
    request->message.source = RANK_NONE;
    tutti_list_append(&request->team->queued_messages, &request->message.link);
}

/* Whether the request names this peer. */
static inline bool message_is_with(const request_t *request, const tutti_peer_t *peer)
{
    tutti_rank_t rank = request->task.coll.root;
    return rank != RANK_NONE && request->task.group->peers[rank] == peer;
}

/* The transport to a member that does its own matching, and so knows no wildcard; or NULL. */
const tutti_component_t *message_find_unmatched(const tutti_group_t *group, tutti_rank_t rank);
tutti_tl_endpoint_t *loopback_endpoint(context_t *context);
