/* The sending end of a transfer. */
#include "net/transfer.h"

#define RTS_PAYLOAD_BYTES (32 * KIB) /* keeps the wire busy until the CTS is back */
#define DIRECT_LEAST_BYTES (8 * KIB)
#define STREAM_WINDOW 4

/* A packet or a piece with the next bytes of a send. NULL if the transfer has failed. */
static net_op_t *send_fill(tutti_transfer_t *transfer, size_t bytes)
{
    state_t *state = state_of(transfer);
    net_op_t *op = state->piece_tag ? op_get_piece(link_of(transfer), transfer->memory)
                                    : op_get_packet(link_of(transfer), bytes);
    if (!op) {
        transfer_fail(transfer, UCC_ERR_NO_MEMORY, "no memory for a network buffer");
        return NULL;
    }
    transfer_copy(transfer, op, state->done, NULL, bytes);
    state->done += bytes;
    transfer_adopt(transfer, op);
    return op;
}

static size_t link_packet_bytes(const net_link_t *link)
{
    return size_min(link->context->setup.packet_bytes, link->address.packet_bytes);
}

/* A packet with an offer of the send's buffer, or NULL if it is to be copied. */
static net_op_t *send_offer(tutti_transfer_t *transfer)
{
    net_link_t *link = link_of(transfer);
    bulk_region_t *region = bulk_offer(link, transfer, link->next_sent);
    if (!region) {
        return NULL;
    }
    size_t bytes = offer_size(&region->offer);
    bool fits =
        bytes <= link_packet_bytes(link) && packet_cost(PACKET_OFFER, bytes) <= link->credit;
    net_op_t *op = fits ? op_get_packet(link, bytes) : NULL;
    if (!op) {
        bulk_release(region);
        return NULL;
    }
    region->offer.on_gpu = !tutti_memory_is_host(transfer->memory);
    offer_pack(&region->offer, op_payload(op));
    state_of(transfer)->region = region;
    state_of(transfer)->in_place = true;
    transfer_adopt(transfer, op);
    return op;
}

void send_begin(tutti_transfer_t *transfer)
{
    net_link_t *link = link_of(transfer);
    const net_zero_copy_t *zero_copy = &link->context->setup.zero_copy;
    size_t bytes = transfer->bytes, most = link_packet_bytes(link);
    bool on_host = tutti_memory_is_host(transfer->memory);
    bool is_large =
        on_host ? zero_copy->host && bytes >= zero_copy->host_from : bytes >= DIRECT_LEAST_BYTES;
    net_op_t *op = is_large ? send_offer(transfer) : NULL;
    packet_kind_t kind = PACKET_EAGER;
    if (op) {
        kind = PACKET_OFFER;
        bytes = op->bytes - sizeof(packet_header_t);
    } else if (bytes >= DIRECT_LEAST_BYTES && (!on_host || link->context->config->host_pieces)) {
        kind = PACKET_RTS_DIRECT;
        bytes = 0;
    } else if (bytes > most || packet_cost(kind, bytes) > link->credit) {
        kind = PACKET_RTS;
        bytes = size_min(bytes, size_min(most, RTS_PAYLOAD_BYTES));
        bytes = packet_cost(kind, bytes) <= link->credit ? bytes : 0;
    }
    if (!op && !(op = send_fill(transfer, bytes))) {
        return;
    }
    uint32_t sequence = link->next_sent++;
    if (kind != PACKET_EAGER) {
        rendezvous_begin(transfer, sequence);
    }
    link->credit -= packet_cost(kind, bytes);
    op_send_packet(op, (packet_header_t){.kind = kind,
                                         .tag = transfer->slot,
                                         .value = transfer->bytes,
                                         .sequence = sequence,
                                         .operation = transfer->task->operation,
                                         .signature = transfer->task->signature,
                                         .team_mark = transfer->task->group->team_mark});
}

void send_release(tutti_transfer_t *transfer)
{
    if (transfer && state_of(transfer)->region) {
        bulk_release(state_of(transfer)->region);
        state_of(transfer)->region = NULL;
    }
}

static void send_confirm(tutti_transfer_t *transfer)
{
    net_op_t *op = send_fill(transfer, 0);
    if (op) {
        transfer_count_in_place(transfer);
        op_send_packet(op, (packet_header_t){.kind = PACKET_CONFIRM,
                                             .sequence = state_of(transfer)->sequence});
    }
}

void cts_receive(net_link_t *link, const packet_header_t *header)
{
    tutti_transfer_t *transfer = rendezvous_find(link, header->sequence, true);
    if (!transfer || !state_of(transfer)->cts_pending) {
        return;
    }
    state_t *state = state_of(transfer);
    state->cts_pending = false;
    send_release(transfer);
    if (state->in_place && header->value == transfer->bytes) {
        send_confirm(transfer);
        return;
    }
    state->piece_tag = header->tag;
    if (state->done == transfer->bytes) {
        transfer_try_complete(transfer);
        return;
    }
    transfer_move(transfer, &link->streams);
    link_wants_turn(link);
}

bool send_stream(tutti_transfer_t *transfer)
{
    net_link_t *link = link_of(transfer);
    state_t *state = state_of(transfer);
    if (state->n_ops >= (state->piece_tag ? 1 : STREAM_WINDOW)) {
        return false;
    }
    size_t offset = state->done;
    size_t bytes = size_min(transfer->bytes - offset,
                            state->piece_tag ? NET_PIECE_BYTES : link_packet_bytes(link));
    net_op_t *op = send_fill(transfer, bytes);
    if (!op) {
        return true;
    }
    if (state->done == transfer->bytes) {
        transfer_move(transfer, &link->waiting);
    }
    if (state->piece_tag) {
        op->tag = state->piece_tag;
        op->bytes = bytes;
        op_submit(op, NET_SEND_PIECE);
    } else {
        op_send_packet(op, (packet_header_t){
                               .kind = PACKET_DATA, .value = offset, .sequence = state->sequence});
    }
    return true;
}

void net_send(tutti_transfer_t *transfer)
{
    *state_of(transfer) = (state_t){.role = ROLE_SEND};
    transfer->status = UCC_INPROGRESS;
    tutti_list_init(&transfer->link);
    transfer_enqueue(transfer);
    ops_flush(link_of(transfer)->context);
}
