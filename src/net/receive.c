/* The receiving end of a transfer. */
#include "net/transfer.h"

static size_t recv_piece_bytes(tutti_transfer_t *transfer)
{
    return size_min(transfer->bytes - state_of(transfer)->done, NET_PIECE_BYTES);
}

static void recv_post_piece(tutti_transfer_t *transfer, net_op_t *op)
{
    op->tag = op->own_tag;
    op->bytes = recv_piece_bytes(transfer);
    transfer_adopt(transfer, op);
    op_submit(op, NET_RECV_PIECE);
}

/* The tag to send pieces with, or 0 if packets will have to do. */
static uint64_t recv_start_pieces(tutti_transfer_t *transfer)
{
    net_context_t *context = link_of(transfer)->context;
    net_op_t *op = op_get_piece(link_of(transfer), transfer->memory);
    if (!op) {
        return 0;
    }
    if (op->own_tag == 0) {
        const net_wire_t *wire = context->setup.wire;
        op->own_tag = wire->new_tag ? wire->new_tag(context) : ++context->last_tag;
    }
    if (op->own_tag == 0) {
        op_put(op);
        return 0;
    }
    recv_post_piece(transfer, op);
    return op->own_tag;
}

/* A piece's operation goes on to receive the next. */
void recv_stored(tutti_transfer_t *transfer, net_op_t *op)
{
    if (op->pool == NET_POOL_PIECES && state_of(transfer)->done < transfer->bytes) {
        recv_post_piece(transfer, op);
        return;
    }
    op_put(op);
    transfer_try_complete(transfer);
}

static void recv_await_copy(tutti_transfer_t *transfer, net_op_t *op)
{
    transfer_adopt(transfer, op);
    op_submit(op, NET_STORE);
}

void recv_piece_done(tutti_transfer_t *transfer, net_op_t *op)
{
    state_t *state = state_of(transfer);
    bool on_gpu = !tutti_memory_is_host(op->memory);
    if (op->bytes != recv_piece_bytes(transfer)) {
        transfer_fail(transfer, UCC_ERR_NO_MESSAGE, "it sent a piece of the wrong length");
    } else if (on_gpu && op->context->setup.gpu.flush == GPU_FLUSH_HOST &&
               !gpu_flush(op->memory.device)) {
        transfer_fail(transfer, UCC_ERR_NO_RESOURCE, "cannot flush the writes to GPU memory");
    } else {
        transfer_copy(transfer, op, state->done, op->data, op->bytes);
        state->done += op->bytes;
        if (on_gpu) {
            recv_await_copy(transfer, op);
            transfer_try_complete(transfer);
        } else {
            recv_stored(transfer, op);
        }
        return;
    }
    op->own_tag = 0;
    op_put(op);
}

/* As transfer_copy, for a receive's GPU memory and with an operation of its own. */
static NOINLINE bool recv_copy_on_gpu(tutti_transfer_t *transfer, size_t offset,
                                      const void *arrived, size_t bytes)
{
    net_op_t *op = op_get_packet(link_of(transfer), bytes);
    if (!op) {
        transfer_fail(transfer, UCC_ERR_NO_MEMORY, "no memory for a network buffer");
        return false;
    }
    transfer_copy(transfer, op, offset, arrived, bytes);
    recv_await_copy(transfer, op);
    return true;
}

static void recv_store(tutti_transfer_t *transfer, size_t offset, const packet_t *packet)
{
    if (likely(tutti_memory_is_host(transfer->memory)) || packet->bytes == 0) {
        transfer_copy(transfer, NULL, offset, packet->payload, packet->bytes);
    } else if (!recv_copy_on_gpu(transfer, offset, packet->payload, packet->bytes)) {
        return;
    }
    state_of(transfer)->done += packet->bytes;
    transfer_try_complete(transfer);
}

void recv_send_cts(tutti_transfer_t *transfer)
{
    state_t *state = state_of(transfer);
    net_op_t *op = op_get_packet(link_of(transfer), 0);
    if (!op) {
        transfer_fail(transfer, UCC_ERR_NO_MEMORY, "no memory for a network buffer");
        return;
    }
    /* The sender needs the CTS even if all the data is here. */
    if (state->done == transfer->bytes) {
        transfer_adopt(transfer, op);
    }
    state->cts_pending = false;
    bool in_pieces = state->direct && !state->in_place;
    op_send_packet(op, (packet_header_t){.kind = PACKET_CTS,
                                         .tag = in_pieces ? recv_start_pieces(transfer) : 0,
                                         .value = state->in_place ? transfer->bytes : 0,
                                         .sequence = state->sequence});
}

static void recv_accept(tutti_transfer_t *transfer, const packet_t *packet)
{
    state_t *state = state_of(transfer);
    offer_t offer = {0};
    offer_parse(packet->payload, packet->bytes, &offer);
    state->direct = offer.on_gpu;
    state->region = bulk_accept(link_of(transfer), transfer, state->sequence, &offer);
    if (state->region) {
        transfer_move(transfer, &link_of(transfer)->waiting);
    } else {
        transfer_enqueue(transfer);
    }
}

/* What a lost peer sent whole is still good. */
static void recv_match(tutti_transfer_t *transfer, const packet_t *packet)
{
    const packet_header_t *header = &packet->header;
    *state_of(transfer) = (state_t){
        .role = ROLE_RECEIVE, .direct = header->kind == PACKET_RTS_DIRECT && packet->bytes == 0};
    if (header->kind != PACKET_EAGER) {
        rendezvous_begin(transfer, header->sequence);
    }
    if (header->kind == PACKET_OFFER) {
        recv_accept(transfer, packet);
        return;
    }
    recv_store(transfer, 0, packet);
    if (header->kind != PACKET_EAGER && transfer->status == UCC_INPROGRESS) {
        transfer_enqueue(transfer);
    }
}

/* Its credit is the peer's again. */
void net_discard(tutti_unexpected_t *message)
{
    net_link_t *link = container_of(message->envelope.endpoint, net_link_t, base);
    arrival_t *arrival = container_of(message, arrival_t, base);
    link->credit_owed += packet_cost(arrival->packet.header.kind, arrival->packet.bytes);
    arrival_destroy(link->context, arrival);
}

void net_deliver(tutti_transfer_t *transfer, tutti_unexpected_t *message)
{
    recv_match(transfer, &container_of(message, arrival_t, base)->packet);
    net_discard(message);
    ops_flush(link_of(transfer)->context);
}

void net_recv(tutti_transfer_t *transfer)
{
    net_link_t *link = link_of(transfer);
    *state_of(transfer) = (state_t){.role = ROLE_POSTED};
    tutti_list_append(&link->waiting, &transfer->link);
    link->context->matcher->receive(link->context->matcher, transfer);
    if (unlikely(link->health != TUTTI_PEER_ALIVE) && !tutti_list_is_empty(&transfer->link)) {
        transfer_fail_by_health(transfer);
    }
}

static void message_deliver(net_link_t *link, const packet_t *packet)
{
    const packet_header_t *header = &packet->header;
    tutti_matcher_t *matcher = link->context->matcher;
    tutti_envelope_t envelope = {
        &link->base,           header->operation,           header->signature,
        (uint32_t)header->tag, (uint32_t)header->team_mark, header->value};
    tutti_transfer_t *transfer = matcher->arrive(matcher, &envelope);
    arrival_t *arrival;
    link->next_received++;
    if (transfer) {
        link->credit_owed += packet_cost(header->kind, packet->bytes);
        recv_match(transfer, packet);
    } else if ((arrival = arrival_create(link, packet))) {
        arrival->base.envelope = envelope;
        matcher->keep(matcher, &arrival->base);
    }
}

static arrival_t *link_next_early(const net_link_t *link)
{
    tutti_list_for_each(member, &link->early) {
        arrival_t *arrival = container_of(member, arrival_t, member);
        if (arrival->packet.header.sequence == link->next_received) {
            return arrival;
        }
    }
    return NULL;
}

void message_receive(net_link_t *link, const packet_t *packet)
{
    arrival_t *arrival;
    if (unlikely(packet->header.sequence != link->next_received)) {
        if ((arrival = arrival_create(link, packet))) {
            tutti_list_append(&link->early, &arrival->member);
        }
        return;
    }
    message_deliver(link, packet);
    while (unlikely(arrival = link_next_early(link))) {
        message_deliver(link, &arrival->packet);
        arrival_destroy(link->context, arrival);
    }
}

void data_receive(net_link_t *link, const packet_t *packet)
{
    tutti_transfer_t *transfer = rendezvous_find(link, packet->header.sequence, false);
    if (transfer && packet->header.value + packet->bytes > transfer->bytes) {
        transfer_fail(transfer, UCC_ERR_NO_MESSAGE, "it sent data past the end of its message");
    } else if (transfer && !state_of(transfer)->region) {
        recv_store(transfer, packet->header.value, packet);
    }
}

/* Makes what the network wrote visible to the GPU's kernels. False if the transfer has failed. */
static bool recv_flush(tutti_transfer_t *transfer)
{
    gpu_flush_t flush = link_of(transfer)->context->setup.gpu.flush;
    if (tutti_memory_is_host(transfer->memory) || flush == GPU_FLUSH_NONE) {
        return true;
    }
    if (flush == GPU_FLUSH_BY_COPY) {
        return recv_copy_on_gpu(transfer, transfer->bytes - 1, NULL, 1);
    }
    if (!gpu_flush(transfer->memory.device)) {
        transfer_fail(transfer, UCC_ERR_NO_RESOURCE, "cannot flush the writes to GPU memory");
        return false;
    }
    return true;
}

void confirm_receive(net_link_t *link, const packet_header_t *header)
{
    tutti_transfer_t *transfer = rendezvous_find(link, header->sequence, false);
    if (transfer && state_of(transfer)->in_place && recv_flush(transfer)) {
        transfer_count_in_place(transfer);
        transfer_try_complete(transfer);
    }
}

/* An offer that is being read is answered when its reads have drained. */
void withdraw_receive(net_link_t *link, const packet_header_t *header)
{
    tutti_transfer_t *transfer = rendezvous_find(link, header->sequence, false);
    if (transfer && state_of(transfer)->region) {
        bulk_give_up(state_of(transfer)->region);
        return;
    }
    link->bulk.withdrawn = size_max(link->bulk.withdrawn, header->value);
    op_send_header(link, (packet_header_t){.kind = PACKET_RELEASE, .sequence = header->sequence});
}
