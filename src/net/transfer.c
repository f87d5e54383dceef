/* What both ends of a transfer share: its name, its turn on the link, and how it ends. */
#include "net/transfer.h"

#include "utils/copy.h"

#define LINK_MOST_OPS 64 /* beyond these, transfers wait for the wire without a buffer */

static uint64_t rendezvous_key(const net_link_t *link, uint32_t sequence, bool sends)
{
    return tutti_hash_mix(link->id.key, (uint64_t)sequence << 1 | sends);
}

void rendezvous_begin(tutti_transfer_t *transfer, uint32_t sequence)
{
    state_t *state = state_of(transfer);
    state->sequence = sequence;
    state->cts_pending = state->named = true;
    table_insert(&link_of(transfer)->context->rendezvous, &transfer->entry,
                 rendezvous_key(link_of(transfer), sequence, state->role == ROLE_SEND));
}

tutti_transfer_t *rendezvous_find(const net_link_t *link, uint32_t sequence, bool sends)
{
    tutti_keyed_link_t *entry =
        table_find(&link->context->rendezvous, rendezvous_key(link, sequence, sends), NULL);
    return entry ? container_of(entry, tutti_transfer_t, entry) : NULL;
}

static void transfer_unlink(tutti_transfer_t *transfer)
{
    net_context_t *context = link_of(transfer)->context;
    tutti_list_remove(&transfer->link);
    if (state_of(transfer)->role == ROLE_POSTED) {
        context->matcher->withdraw(context->matcher, transfer);
    } else if (state_of(transfer)->named) {
        table_remove(&context->rendezvous, &transfer->entry);
    }
}

static void op_detach(net_op_t *op)
{
    op->transfer = NULL;
    /* The peer may still send with a receive's tag, so it must never be used again. */
    op->own_tag = net_op_is_send(op) ? op->own_tag : 0;
    if (op->action != NET_RECV_PIECE) {
        return;
    }
    if (op->posted) {
        op->context->setup.wire->cancel(op);
    } else {
        tutti_list_remove(&op->queue);
        op->link->n_piece_receives--;
        op_put(op);
    }
}

void net_cancel(tutti_transfer_t *transfer)
{
    transfer_unlink(transfer);
    state_t *state = state_of(transfer);
    tutti_list_for_each_safe(member, &link_of(transfer)->context->ops) {
        net_op_t *op = container_of(member, net_op_t, member);
        if (state->n_ops == 0) {
            break;
        }
        if (op->transfer == transfer) {
            state->n_ops--;
            op_detach(op);
        }
    }
    if (state->region) {
        bulk_region_t *region = state->region;
        state->region = NULL;
        bulk_cancel(region);
    }
}

void transfer_complete(tutti_transfer_t *transfer)
{
    transfer_unlink(transfer);
    transfer->status = UCC_OK;
    tutti_services->task_wake(transfer->task);
}

COLD void transfer_fail(tutti_transfer_t *transfer, ucc_status_t status, const char *why)
{
    net_cancel(transfer);
    transfer->status =
        tutti_services->task_fail(transfer->task, transfer->endpoint->peer, status, "%s", why);
}

COLD void transfer_fail_by_health(tutti_transfer_t *transfer)
{
    static const char *const texts[] = {
        [TUTTI_PEER_LEFT] = "it has destroyed its context",
        [TUTTI_PEER_DEAD] = "its process has ended",
        [TUTTI_PEER_CUT] = "the link to it is silent for longer than UCC_LINK_TIMEOUT",
        [TUTTI_PEER_REFUSING] = "it refuses connections: it has ended, or a firewall rejects them",
        [TUTTI_PEER_BROKEN] =
            "it is out of reach: it may be alive, but the connection to it has broken",
    };
    transfer_fail(transfer, UCC_ERR_NO_MESSAGE, texts[link_of(transfer)->health]);
}

void transfers_fail(net_link_t *link)
{
    link->context->lost_peer |= link->met && link->health != TUTTI_PEER_LEFT;
    tutti_list_t *const lists[] = {&link->queued, &link->streams, &link->waiting};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        while (!tutti_list_is_empty(lists[i])) {
            transfer_fail_by_health(container_of(lists[i]->next, tutti_transfer_t, link));
        }
    }
}

void transfer_copy(tutti_transfer_t *transfer, net_op_t *op, size_t offset, const void *arrived,
                   size_t bytes)
{
    if (bytes == 0) {
        return;
    }
    tutti_services->count_bytes(&transfer->endpoint->context->iface->component, bytes, 0);
    if (unlikely(!tutti_memory_is_host(transfer->memory))) {
        gpu_copy_plan(transfer, op, offset, arrived, bytes);
    } else if (arrived) {
        copy_data(transfer_at(transfer, offset), arrived, bytes);
    } else {
        copy_data(op->pool == NET_POOL_PIECES ? op->data : op_payload(op),
                  transfer_at(transfer, offset), bytes);
    }
}

void transfer_try_complete(tutti_transfer_t *transfer)
{
    const state_t *state = state_of(transfer);
    if (state->done != transfer->bytes || state->cts_pending || state->stalled) {
        return;
    }
    if (state->n_ops == 0) {
        transfer_complete(transfer);
    } else if (state->role == ROLE_RECEIVE && !tutti_memory_is_host(transfer->memory)) {
        tutti_list_remove(&transfer->link); /* its last copies do not depend on the link */
    }
}

void transfer_count_in_place(tutti_transfer_t *transfer)
{
    state_of(transfer)->done = transfer->bytes;
    tutti_services->count_bytes(&transfer->endpoint->context->iface->component, 0, transfer->bytes);
}

void transfer_op_done(net_op_t *op, bool succeeded)
{
    tutti_transfer_t *transfer = op->transfer;
    state_t *state = state_of(transfer);
    bool receives = op->action == NET_RECV_PIECE;
    op->transfer = NULL;
    state->n_ops--;
    if (receives && succeeded) {
        op->link->heard = true;
        recv_piece_done(transfer, op);
        return;
    }
    if (op->action == NET_STORE) {
        recv_stored(transfer, op);
        return;
    }
    op->own_tag = receives ? 0 : op->own_tag;
    op_put(op);
    state->stalled |= !succeeded;
    transfer_try_complete(transfer);
}

/* Sends the first packet of queued transfers. True if there was room for any. */
static bool link_start_queued(net_link_t *link)
{
    bool moved = false;
    for (; !tutti_list_is_empty(&link->queued) && link->n_ops < LINK_MOST_OPS; moved = true) {
        tutti_transfer_t *transfer = container_of(link->queued.next, tutti_transfer_t, link);
        transfer_move(transfer, &link->waiting);
        (state_of(transfer)->role == ROLE_SEND ? send_begin : recv_send_cts)(transfer);
    }
    return moved;
}

void transfer_enqueue(tutti_transfer_t *transfer)
{
    net_link_t *link = link_of(transfer);
    transfer_move(transfer, &link->queued);
    if (unlikely(link->health != TUTTI_PEER_ALIVE)) {
        transfer_fail_by_health(transfer);
    } else if (!link_start_queued(link) || !tutti_list_is_empty(&link->queued)) {
        link_wants_turn(link);
    }
}

bool transfers_stream(net_link_t *link)
{
    if (link->broken ||
        (tutti_list_is_empty(&link->queued) && tutti_list_is_empty(&link->streams))) {
        tutti_list_remove(&link->streaming);
        return false;
    }
    bool moved = link_start_queued(link);
    return (!tutti_list_is_empty(&link->streams) &&
            send_stream(container_of(link->streams.next, tutti_transfer_t, link))) ||
           moved;
}

void transfer_region_ended(tutti_transfer_t *transfer, bool goes_on, bool read_all)
{
    state_of(transfer)->region = NULL;
    if (goes_on) {
        state_of(transfer)->in_place = read_all;
        transfer_enqueue(transfer);
    }
}

void transfers_receive(net_link_t *link, const packet_t *packet)
{
    const packet_header_t *header = &packet->header;
    if (likely(header->kind <= PACKET_OFFER)) {
        message_receive(link, packet);
    } else if (header->kind == PACKET_CTS) {
        cts_receive(link, header);
    } else if (header->kind == PACKET_DATA) {
        data_receive(link, packet);
    } else if (header->kind == PACKET_CONFIRM) {
        confirm_receive(link, header);
    } else if (header->kind == PACKET_WITHDRAW) {
        withdraw_receive(link, header);
    } else {
        send_release(rendezvous_find(link, header->sequence, true));
    }
}
