/*
 * Tagged messages over packets. An eager message fits one packet, and goes at once while the peer's
 * credit lasts. Any other goes by rendezvous: the sender announces it with an RTS (ready to send),
 * the receiver answers with a CTS (clear to send) when a receive matches, and the data follows. So
 * a slow peer holds up transfers but never makes a queue grow. Credit returns only on packets that
 * are sent anyway: one sent to a peer that has finished and closed its socket would reset data
 * still in flight. A large message sends an offer in place of its RTS: see bulk.h.
 */
#pragma once

#include "net/internal.h"

#define PACKET_OVERHEAD_CREDIT 256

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

static inline state_t *state_of(tutti_transfer_t *transfer)
{
    return (state_t *)transfer->state;
}

static inline net_link_t *link_of(const tutti_transfer_t *transfer)
{
    return container_of(transfer->endpoint, net_link_t, base);
}

static inline void transfer_move(tutti_transfer_t *transfer, tutti_list_t *list)
{
    tutti_list_remove(&transfer->link);
    tutti_list_append(list, &transfer->link);
}

static inline void *transfer_at(const tutti_transfer_t *transfer, size_t offset)
{
    return offset ? (char *)transfer->buffer + offset : transfer->buffer;
}

static inline void transfer_adopt(tutti_transfer_t *transfer, net_op_t *op)
{
    op->transfer = transfer;
    state_of(transfer)->n_ops++;
}

/* An empty RTS is free, so that there is always a way to send. */
static inline uint32_t packet_cost(packet_kind_t kind, size_t bytes)
{
    return kind == PACKET_EAGER || bytes > 0 ? bytes + PACKET_OVERHEAD_CREDIT : 0;
}

static inline void link_wants_turn(net_link_t *link)
{
    if (tutti_list_is_empty(&link->streaming)) {
        tutti_list_append(&link->context->streaming, &link->streaming);
    }
}

/* transfer.c */
void rendezvous_begin(tutti_transfer_t *transfer, uint32_t sequence);
tutti_transfer_t *rendezvous_find(const net_link_t *link, uint32_t sequence, bool sends);
/* Until the link has room for its first packet, or its CTS. */
void transfer_enqueue(tutti_transfer_t *transfer);
/*
 * Copies `arrived` into the transfer's buffer or, if that is NULL, from there into the operation.
 * For GPU memory this only plans it, and the operation must be submitted.
 */
void transfer_copy(tutti_transfer_t *transfer, net_op_t *op, size_t offset, const void *arrived,
                   size_t bytes);
void gpu_copy_plan(tutti_transfer_t *transfer, net_op_t *op, size_t offset, const void *arrived,
                   size_t bytes);
void transfer_count_in_place(tutti_transfer_t *transfer);
void transfer_complete(tutti_transfer_t *transfer);
void transfer_try_complete(tutti_transfer_t *transfer);
COLD void transfer_fail(tutti_transfer_t *transfer, ucc_status_t status, const char *why);
COLD void transfer_fail_by_health(tutti_transfer_t *transfer);

/* send.c */
void send_begin(tutti_transfer_t *transfer);
/* Sends its next bytes. False if too many are on their way already. */
bool send_stream(tutti_transfer_t *transfer);
/* Frees the region of an offer. The transfer may be NULL. */
void send_release(tutti_transfer_t *transfer);
void cts_receive(net_link_t *link, const packet_header_t *header);

/* receive.c */
void recv_send_cts(tutti_transfer_t *transfer);
void recv_piece_done(tutti_transfer_t *transfer, net_op_t *op);
void recv_stored(tutti_transfer_t *transfer, net_op_t *op);
void message_receive(net_link_t *link, const packet_t *packet);
void data_receive(net_link_t *link, const packet_t *packet);
void confirm_receive(net_link_t *link, const packet_header_t *header);
void withdraw_receive(net_link_t *link, const packet_header_t *header);
