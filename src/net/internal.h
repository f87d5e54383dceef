/* Between the files of this directory. */
#pragma once

#include "net/net.h"

/* How much a peer may send that no receive has asked for yet. */
#define LINK_CREDIT_BYTES (512 * KIB)

/* A packet that has to wait. */
typedef struct {
    tutti_unexpected_t base;
    tutti_list_t member; /* while it is early, or a notice */
    packet_t packet;
    char payload[];
} arrival_t;

arrival_t *arrival_create(net_link_t *link, const packet_t *packet);
void arrival_destroy(net_context_t *context, arrival_t *arrival);

/* These return NULL without memory. A packet's header is written by op_send_packet. */
net_op_t *op_get_packet(net_link_t *link, size_t payload_bytes);
net_op_t *op_get_piece(net_link_t *link, tutti_memory_t memory);
void op_put(net_op_t *op);
void op_destroy(net_op_t *op);

static inline void *op_payload(const net_op_t *op)
{
    return (packet_header_t *)op->data + 1;
}

void op_submit(net_op_t *op, net_action_t action);
void op_send_packet(net_op_t *op, packet_header_t header);
/* Posts what was submitted, as far as the wire has room. True if it posted any. */
bool ops_flush(net_context_t *context);

void transfers_receive(net_link_t *link, const packet_t *packet);
/* Takes over an operation that has ended and still serves a transfer. */
void transfer_op_done(net_op_t *op, bool succeeded);
/* Starts queued transfers, and sends more of the oldest with a CTS. True if there was room. */
bool transfers_stream(net_link_t *link);
/* By link->health. */
void transfers_fail(net_link_t *link);
