#include "core/message.h"

typedef struct {
    tutti_transfer_t transfer;
    tutti_task_t *declining; /* a receive's answer to an offer */
} state_t;

_Static_assert(sizeof(state_t) <= TUTTI_TASK_STATE_BYTES, "the transfer lives in the task");

static state_t *state_of(tutti_task_t *task)
{
    return (state_t *)task->state;
}

static tutti_transfer_t *transfer_of(tutti_task_t *task)
{
    return &state_of(task)->transfer;
}

tutti_tl_endpoint_t *message_endpoint(const tutti_group_t *group, tutti_rank_t rank)
{
    return rank == RANK_NONE     ? NULL
           : rank == group->rank ? loopback_endpoint(group->context)
                                 : context_route(group->context, group->peers[rank]);
}

const tutti_component_t *message_find_unmatched(const tutti_group_t *group, tutti_rank_t rank)
{
    const tutti_tl_iface_t *iface = message_endpoint(group, rank)->context->iface;
    return iface->deliver ? NULL : &iface->component;
}

/* Until a transport has it, or if only the matcher does, NULL. */
static const tutti_tl_iface_t *transport_of(const tutti_transfer_t *transfer)
{
    bool has_one = transfer->endpoint && transfer->endpoint->context->iface->recv;
    return has_one ? transfer->endpoint->context->iface : NULL;
}

static ucc_status_t message_prepare(tutti_task_t *task)
{
    request_t *request = request_of(task->request);
    const tutti_tl_endpoint_t *endpoint = message_endpoint(task->group, task->coll.root);
    tutti_memory_t memory = tutti_coll_work_memory(&task->coll);

    if (!tutti_memory_is_host(memory) &&
        !(endpoint && endpoint->context->memory_types >> memory.type & 1)) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (endpoint && !endpoint->context->iface->deliver) {
        task->signature = TUTTI_COLL_SEND; /* such a transport needs both ends to have the same */
    }
    request->message.offer = *task->offer;
    request->message.offer.provider = endpoint && endpoint->peer != &task->group->context->self.peer
                                          ? &endpoint->context->iface->component
                                          : NULL;
    task->offer = &request->message.offer;
    return UCC_OK;
}

bool message_has_turn(const request_t *request)
{
    const tutti_coll_t *coll = &request->task.coll;

    for (tutti_list_t *link = request->team->queued_messages.next;
         link != &request->message.link && !request->message.slot; link = link->next) {
        const request_t *earlier = container_of(link, request_t, message.link);
        tutti_rank_t peer = earlier->task.coll.root;
        if (earlier->identity == request->identity && earlier->task.coll.kind == coll->kind &&
            (peer == coll->root || peer == RANK_NONE || coll->root == RANK_NONE)) {
            return false;
        }
    }
    return true;
}

static void post_transfer(tutti_task_t *task, tutti_rank_t peer, uint32_t slot)
{
    const tutti_coll_t *coll = &task->coll;
    const tutti_coll_buffer_t *side = coll->kind == TUTTI_COLL_SEND ? &coll->src : &coll->dst;
    tutti_matcher_t *matcher = &task->group->context->matching.matcher;
    tutti_transfer_t *transfer = transfer_of(task);

    *transfer = (tutti_transfer_t){.task = task,
                                   .endpoint = message_endpoint(task->group, peer),
                                   .buffer = side->base,
                                   .bytes = coll->bytes,
                                   .slot = slot,
                                   .memory = side->memory};
    tutti_list_init(&transfer->link);
    if (transfer->endpoint && coll->kind == TUTTI_COLL_SEND) {
        transfer->endpoint->context->iface->send(transfer);
    } else if (transport_of(transfer)) {
        transport_of(transfer)->recv(transfer);
    } else {
        matcher->receive(matcher, transfer);
    }
}

static void cancel_transfer(tutti_task_t *task)
{
    tutti_matcher_t *matcher = &task->group->context->matching.matcher;
    tutti_transfer_t *transfer = transfer_of(task);

    if (transfer->status == UCC_INPROGRESS && transport_of(transfer)) {
        transport_of(transfer)->cancel(transfer);
    } else if (transfer->status == UCC_INPROGRESS) {
        matcher->withdraw(matcher, transfer);
    }
}

ucc_status_t part_post(const tutti_task_t *parent, message_part_t what, tutti_task_t **part)
{
    tutti_coll_t coll = {.kind = what.sends ? TUTTI_COLL_SEND : TUTTI_COLL_RECV,
                         .rank = parent->group->rank,
                         .size = parent->group->size,
                         .root = what.peer,
                         .bytes = what.bytes,
                         .element_size = 1};

    (what.sends ? &coll.src : &coll.dst)->base = what.buffer;
    *part = task_new(parent, parent->group, &coll);
    if (!*part) {
        return UCC_ERR_NO_MEMORY;
    }
    (*part)->operation = what.operation;
    (*part)->signature = what.signature;
    post_transfer(*part, what.peer, what.slot);
    return UCC_OK;
}

void part_drop(tutti_task_t **part)
{
    if (*part) {
        cancel_transfer(*part);
        task_destroy(*part);
        *part = NULL;
    }
}

/* A receive has taken a note in place of its data. It declines an offer, and goes on waiting. */
static COLD ucc_status_t pass_notes(tutti_task_t *task)
{
    tutti_transfer_t *transfer = transfer_of(task);
    tutti_rank_t peer = task->coll.root != RANK_NONE
                            ? task->coll.root
                            : group_rank_of(task->group, transfer->endpoint->peer);
    note_t note = note_unpack(transfer->serial);
    bool is_offer = note.type == NOTE_OFFER;

    post_transfer(task, peer, is_offer ? note_verdict_slot(note.number) : transfer->slot);
    return is_offer && transfer->status == UCC_INPROGRESS
               ? note_send(task, peer, note_answer_slot(note.number), (note_t){NOTE_DECLINE},
                           &state_of(task)->declining)
               : UCC_OK;
}

static ucc_status_t message_advance(tutti_task_t *task)
{
    request_t *request = request_of(task->request);
    const tutti_transfer_t *transfer = transfer_of(task);

    if (transfer->status == UCC_OPERATION_INITIALIZED) {
        if (!message_has_turn(request)) {
            return UCC_INPROGRESS;
        }
        tutti_list_remove(&request->message.link);
        post_transfer(task, task->coll.root, request->message.slot);
    }
    while (transfer->status == UCC_OK && task->coll.kind == TUTTI_COLL_RECV &&
           unlikely(transfer->serial)) {
        if (pass_notes(task) != UCC_OK) {
            return UCC_ERR_NO_MEMORY;
        }
    }
    if (transfer->status == UCC_OK && task->coll.kind == TUTTI_COLL_RECV) {
        part_drop(&state_of(task)->declining);
        request->message.bytes = transfer->bytes;
        request->message.source = task->coll.root != RANK_NONE
                                      ? task->coll.root
                                      : group_rank_of(task->group, transfer->endpoint->peer);
    }
    return transfer->status;
}

static ucc_status_t message_start(tutti_task_t *task)
{
    request_t *request = request_of(task->request);
    tutti_transfer_t *transfer = transfer_of(task);

    transfer->status = UCC_OPERATION_INITIALIZED;
    state_of(task)->declining = NULL;
    ucc_status_t status = message_advance(task);
    bool is_bare = request->task.offer == &request->message.offer;
    if (transfer->status == UCC_INPROGRESS && is_bare &&
        (!transfer->endpoint || transfer->endpoint->context->iface->deliver)) {
        request->flags |= REQUEST_EVENT_DRIVEN;
    }
    return status;
}

static void message_cancel(tutti_task_t *task)
{
    cancel_transfer(task);
    part_drop(&state_of(task)->declining);
}

/* A receive from any source does without the ranks that have left, for as long as others stay. */
void message_visit_peers(const tutti_group_t *group, tutti_rank_t peer,
                         tutti_blocker_visitor_t visitor, void *visit)
{
    const tutti_peer_t *left = NULL;
    bool some_stay = false;

    if (peer != RANK_NONE && peer != group->rank) {
        visitor(visit, group->peers[peer]);
    }
    for (tutti_rank_t rank = 0; peer == RANK_NONE && rank < group->size; rank++) {
        if (peer_known(group->peers[rank])->health == TUTTI_PEER_LEFT) {
            left = group->peers[rank];
        } else if (rank != group->rank) {
            some_stay = true;
            visitor(visit, group->peers[rank]);
        }
    }
    if (left && !some_stay) {
        visitor(visit, left);
    }
}

static void message_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const tutti_transfer_t *transfer = transfer_of(task);

    if (transfer->status == UCC_INPROGRESS && transport_of(transfer)) {
        visitor(visit, transfer->endpoint->peer);
    } else if (transfer->status == UCC_INPROGRESS && !transfer->endpoint) {
        message_visit_peers(task->group, RANK_NONE, visitor, visit);
    }
}

static const tutti_method_t method = {"message", 0, "one transfer"};
static const tutti_task_ops_t ops = {message_prepare, message_start, message_advance,
                                     message_cancel,  NULL,          message_blockers};
static const tutti_offer_t offer = {.method = &method, .ops = &ops, .memory_types = ~0u};
const choice_t message_choice = {SIZE_MAX, &offer};
