/*
 * Tagged messages over packets. An eager message fits one packet, and goes at once while the peer's
 * credit lasts. Any other goes by rendezvous: the sender announces it with an RTS (ready to send),
 * the receiver answers with a CTS (clear to send) when a receive matches, and the data follows. So
 * a slow peer holds up transfers but never makes a queue grow. Credit returns only on packets that
 * are sent anyway: one sent to a peer that has finished and closed its socket would reset data
 * still in flight. A large message sends an offer in place of its RTS: see bulk.h.
 */
#include "net/internal.h"
#include "plugin/mc.h"

#include <string.h>

#define PACKET_OVERHEAD_CREDIT 256
#define RTS_PAYLOAD_BYTES (32 * KIB) /* keeps the wire busy until the CTS is back */
#define DIRECT_LEAST_BYTES (8 * KIB)
#define STREAM_WINDOW 4
#define LINK_MOST_OPS 64 /* beyond these, transfers wait for the wire without a buffer */

typedef struct {
    uint64_t piece_tag;    /* a send's, if it goes in pieces */
    uint64_t done;         /* bytes given to the wire, or received */
    bulk_region_t *region; /* while the network may use its buffer */
    uint32_t sequence;
    uint16_t n_ops;
    enum { ROLE_POSTED, ROLE_RECEIVE, ROLE_SEND } role;
    bool cts_pending; /* its CTS has yet to come, or to be sent */
    bool named;       /* it is in the context's table */
    bool direct;      /* its sender asked for pieces */
    bool in_place;    /* a send was offered; a receive has read it all */
    bool stalled;     /* the wire lost part of it */
} __attribute__((may_alias)) state_t;

_Static_assert(sizeof(state_t) <= sizeof((tutti_transfer_t){0}.state),
               "a transfer holds its state");

static state_t *state_of(tutti_transfer_t *transfer)
{
    return (state_t *)transfer->state;
}

static net_link_t *link_of(const tutti_transfer_t *transfer)
{
    return container_of(transfer->endpoint, net_link_t, base);
}

static void transfer_move(tutti_transfer_t *transfer, tutti_list_t *list)
{
    tutti_list_remove(&transfer->link);
    tutti_list_append(list, &transfer->link);
}

static uint64_t rendezvous_key(const net_link_t *link, uint32_t sequence, bool sends)
{
    return tutti_hash_mix(link->id.key, (uint64_t)sequence << 1 | sends);
}

static void rendezvous_begin(tutti_transfer_t *transfer, uint32_t sequence)
{
    state_t *state = state_of(transfer);
    state->sequence = sequence;
    state->cts_pending = state->named = true;
    table_insert(&link_of(transfer)->context->rendezvous, &transfer->entry,
                 rendezvous_key(link_of(transfer), sequence, state->role == ROLE_SEND));
}

static tutti_transfer_t *rendezvous_find(const net_link_t *link, uint32_t sequence, bool sends)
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

static void link_wants_turn(net_link_t *link)
{
    if (tutti_list_is_empty(&link->streaming)) {
        tutti_list_append(&link->context->streaming, &link->streaming);
    }
}

static void op_detach(net_op_t *op)
{
    op->transfer = NULL;
    if (op->action != NET_RECV_PIECE) {
        return;
    }
    /* The peer may still send with this tag, so it must never be used again. */
    op->own_tag = 0;
    if (op->posted) {
        op->context->setup.wire->cancel(op);
    } else {
        tutti_list_remove(&op->queue);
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

static void transfer_complete(tutti_transfer_t *transfer)
{
    transfer_unlink(transfer);
    transfer->status = UCC_OK;
    tutti_services->task_wake(transfer->task);
}

static COLD void transfer_fail(tutti_transfer_t *transfer, ucc_status_t status, const char *why)
{
    net_cancel(transfer);
    transfer->status =
        tutti_services->task_fail(transfer->task, transfer->endpoint->peer, status, "%s", why);
}

static COLD void transfer_fail_by_health(tutti_transfer_t *transfer)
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

/* One side is the transfer's buffer. False if the transfer has failed. */
static bool transfer_copy(tutti_transfer_t *transfer, void *to, const void *from, size_t bytes)
{
    if (bytes == 0) {
        return true;
    }
    tutti_services->count_bytes(&transfer->endpoint->context->iface->component, bytes, 0);
    if (likely(tutti_memory_is_host(transfer->memory))) {
        memcpy(to, from, bytes);
        return true;
    }
    const tutti_mc_iface_t *mc = tutti_services->mc_find(transfer->memory.type);
    tutti_mc_fence_t *fence = NULL;
    ucc_status_t status = mc->copy(transfer->memory, to, from, bytes, &fence);
    if (status == UCC_OK && fence) {
        status = mc->test(fence, true);
    }
    if (status != UCC_OK) {
        transfer_fail(transfer, status, "a copy of GPU memory failed");
    }
    return status == UCC_OK;
}

static void *transfer_at(const tutti_transfer_t *transfer, size_t offset)
{
    return offset ? (char *)transfer->buffer + offset : transfer->buffer;
}

static void transfer_adopt(tutti_transfer_t *transfer, net_op_t *op)
{
    op->transfer = transfer;
    state_of(transfer)->n_ops++;
}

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
    if (!transfer_copy(transfer, state->piece_tag ? op->data : op_payload(op),
                       transfer_at(transfer, state->done), bytes)) {
        op_put(op);
        return NULL;
    }
    state->done += bytes;
    transfer_adopt(transfer, op);
    return op;
}

static size_t link_packet_bytes(const net_link_t *link)
{
    return size_min(link->context->setup.packet_bytes, link->address.packet_bytes);
}

/* An empty RTS is free, so that there is always a way to send. */
static uint32_t packet_cost(packet_kind_t kind, size_t bytes)
{
    return kind == PACKET_EAGER || bytes > 0 ? bytes + PACKET_OVERHEAD_CREDIT : 0;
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

static void send_begin(tutti_transfer_t *transfer)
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

static void transfer_try_complete(tutti_transfer_t *transfer)
{
    const state_t *state = state_of(transfer);
    if (state->n_ops == 0 && state->done == transfer->bytes && !state->cts_pending &&
        !state->stalled) {
        transfer_complete(transfer);
    }
}

static void send_release(tutti_transfer_t *transfer)
{
    if (transfer && state_of(transfer)->region) {
        bulk_release(state_of(transfer)->region);
        state_of(transfer)->region = NULL;
    }
}

static void transfer_count_in_place(tutti_transfer_t *transfer)
{
    state_of(transfer)->done = transfer->bytes;
    tutti_services->count_bytes(&transfer->endpoint->context->iface->component, 0, transfer->bytes);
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

static void cts_receive(net_link_t *link, const packet_header_t *header)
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

static bool send_stream(tutti_transfer_t *transfer)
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

static void recv_piece_done(tutti_transfer_t *transfer, net_op_t *op)
{
    state_t *state = state_of(transfer);
    bool flushes =
        !tutti_memory_is_host(op->memory) && op->context->setup.gpu.flush == GPU_FLUSH_HOST;
    if (op->bytes != recv_piece_bytes(transfer)) {
        transfer_fail(transfer, UCC_ERR_NO_MESSAGE, "it sent a piece of the wrong length");
    } else if (flushes && !gpu_flush(op->memory.device)) {
        transfer_fail(transfer, UCC_ERR_NO_RESOURCE, "cannot flush the writes to GPU memory");
    } else if (transfer_copy(transfer, transfer_at(transfer, state->done), op->data, op->bytes)) {
        state->done += op->bytes;
        if (state->done < transfer->bytes) {
            recv_post_piece(transfer, op);
            return;
        }
        transfer_complete(transfer);
    }
    op->own_tag = transfer->status == UCC_OK ? op->own_tag : 0;
    op_put(op);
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
    op->own_tag = receives ? 0 : op->own_tag;
    op_put(op);
    state->stalled |= !succeeded;
    transfer_try_complete(transfer);
}

static void recv_store(tutti_transfer_t *transfer, size_t offset, const packet_t *packet)
{
    if (transfer_copy(transfer, transfer_at(transfer, offset), packet->payload, packet->bytes)) {
        state_of(transfer)->done += packet->bytes;
        transfer_try_complete(transfer);
    }
}

static void recv_send_cts(tutti_transfer_t *transfer)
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

static void transfer_enqueue(tutti_transfer_t *transfer)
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

void net_send(tutti_transfer_t *transfer)
{
    *state_of(transfer) = (state_t){.role = ROLE_SEND};
    transfer->status = UCC_INPROGRESS;
    tutti_list_init(&transfer->link);
    transfer_enqueue(transfer);
    ops_flush(link_of(transfer)->context);
}

void transfer_region_ended(tutti_transfer_t *transfer, bool goes_on, bool read_all)
{
    state_of(transfer)->region = NULL;
    if (goes_on) {
        state_of(transfer)->in_place = read_all;
        transfer_enqueue(transfer);
    }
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
    if (transfer->status == UCC_INPROGRESS) {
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
    if (unlikely(link->health != TUTTI_PEER_ALIVE) && transfer->status == UCC_INPROGRESS) {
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

static void message_receive(net_link_t *link, const packet_t *packet)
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

static void data_receive(net_link_t *link, const packet_t *packet)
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
        return transfer_copy(transfer, &(char){0}, transfer_at(transfer, transfer->bytes - 1), 1);
    }
    if (!gpu_flush(transfer->memory.device)) {
        transfer_fail(transfer, UCC_ERR_NO_RESOURCE, "cannot flush the writes to GPU memory");
        return false;
    }
    return true;
}

static void confirm_receive(net_link_t *link, const packet_header_t *header)
{
    tutti_transfer_t *transfer = rendezvous_find(link, header->sequence, false);
    if (transfer && state_of(transfer)->in_place && recv_flush(transfer)) {
        transfer_count_in_place(transfer);
        transfer_try_complete(transfer);
    }
}

/* An offer that is being read is answered when its reads have drained. */
static void withdraw_receive(net_link_t *link, const packet_header_t *header)
{
    tutti_transfer_t *transfer = rendezvous_find(link, header->sequence, false);
    if (transfer && state_of(transfer)->region) {
        bulk_give_up(state_of(transfer)->region);
        return;
    }
    link->bulk.withdrawn = size_max(link->bulk.withdrawn, header->value);
    op_send_header(link, (packet_header_t){.kind = PACKET_RELEASE, .sequence = header->sequence});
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
