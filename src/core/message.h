/*
 * Sends and receives. Each is one transfer on the best transport to its peer, whose operation is a
 * hash of the team and the tag. A message that must first wait, for a GPU say, keeps its place:
 * later ones with its tag are not given to a transport before it. All under the lock.
 */
#pragma once

#include "core/note.h"
#include "core/request.h"

/* The one way to run either kind, at any size. */
extern TUTTI_HIDDEN const choice_t message_choice;

/* At every post. */
static inline void message_enqueue(request_t *request)
{
    request->message.source = RANK_NONE;
    request->message.slot = 0;
    tutti_list_append(&request->team->queued_messages, &request->message.link);
}

/* Whether no earlier message has to be given to a transport first. */
bool message_has_turn(const request_t *request);

/* The ranks that a message with this peer, or with any, waits for. */
void message_visit_peers(const tutti_group_t *group, tutti_rank_t peer,
                         tutti_blocker_visitor_t visitor, void *visit);

/* Whether the request names this peer. */
static inline bool message_is_with(const request_t *request, const tutti_peer_t *peer)
{
    tutti_rank_t rank = request->task.coll.root;
    return rank != RANK_NONE && request->task.group->peers[rank] == peer;
}

/* The transport to a member that does its own matching, and so knows no wildcard; or NULL. */
const tutti_component_t *message_find_unmatched(const tutti_group_t *group, tutti_rank_t rank);
tutti_tl_endpoint_t *loopback_endpoint(context_t *context);
/* NULL for any source. */
tutti_tl_endpoint_t *message_endpoint(const tutti_group_t *group, tutti_rank_t rank);

/* One transfer of host memory as a child task, outside the order of the team's messages. */
typedef struct {
    bool sends;
    tutti_rank_t peer;
    uint64_t operation, signature;
    uint32_t slot;
    void *buffer;
    size_t bytes;
} message_part_t;

ucc_status_t part_post(const tutti_task_t *parent, message_part_t what, tutti_task_t **part);
/* Cancels it if need be, and sets it to NULL. */
void part_drop(tutti_task_t **part);

static inline tutti_transfer_t *part_transfer(tutti_task_t *part)
{
    return (tutti_transfer_t *)part->state;
}

static inline ucc_status_t note_send(const tutti_task_t *parent, tutti_rank_t peer, uint32_t slot,
                                     note_t note, tutti_task_t **part)
{
    return part_post(parent, (message_part_t){true, peer, parent->operation, note_pack(note), slot},
                     part);
}

/* A part that is NULL has ended. */
static inline ucc_status_t part_status(tutti_task_t *part)
{
    return part ? part_transfer(part)->status : UCC_OK;
}
