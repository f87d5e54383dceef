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

/* False if it has no address yet, or without memory. */
bool link_send(net_link_t *link, packet_kind_t kind, const void *payload, size_t bytes);
void link_destroy(net_link_t *link);
COLD void release_departed(net_context_t *context);

/* Asks the link's keepalive, which is kept until link_unwatch or a sweep finds it unused. */
keepalive_state_t link_probe(net_link_t *link, bool waiting);
void link_unwatch(net_link_t *link);
void links_sweep_watched(net_context_t *context, uint64_t now);

/* These return NULL without memory. A packet's header is written by op_send_packet. */
net_op_t *op_get_packet(net_link_t *link, size_t payload_bytes);
net_op_t *op_get_piece(net_link_t *link, tutti_memory_t memory);
/* UCC_INPROGRESS while the driver allocates it. */
ucc_status_t op_find_gpu_data(net_op_t *op);
void op_put(net_op_t *op);
void op_destroy(net_op_t *op);

static inline void *op_payload(const net_op_t *op)
{
    return (packet_header_t *)op->data + 1;
}

void op_submit(net_op_t *op, net_action_t action);
void op_send_packet(net_op_t *op, packet_header_t header);
/* A packet with no payload. Breaks the link if there is no memory. */
void op_send_header(net_link_t *link, packet_header_t header);
/* Posts packets to receive into, as many as the peers in use need. False without memory. */
bool receives_post(net_context_t *context);
/* After a peer's loss: a receive that it had begun to fill may never end, so all are replaced. */
void receives_renew(net_context_t *context);
/* Posts what was submitted, as far as the wire has room. True if it posted any. */
bool ops_flush(net_context_t *context);

void transfers_receive(net_link_t *link, const packet_t *packet);
/* Takes over an operation that has ended and still serves a transfer. */
void transfer_op_done(net_op_t *op, bool succeeded);
/* Starts queued transfers, and sends more of the oldest with a CTS. True if there was room. */
bool transfers_stream(net_link_t *link);
/* By link->health. */
void transfers_fail(net_link_t *link);
/* The transfer has lost its region. A receive that goes on now owes its CTS. */
void transfer_region_ended(tutti_transfer_t *transfer, bool goes_on, bool read_all);

/* What is to become of an operation that has a copy, or has yet to get its GPU memory. */
typedef enum { GPU_COPY_RUNS, GPU_COPY_POST, GPU_COPY_DONE } gpu_copy_outcome_t;

gpu_copy_outcome_t gpu_copy_test(net_op_t *op);
/* As tutti_tl_iface_t.stop. */
bool gpu_copies_stop(net_context_t *context, ucc_coll_req_h request);

/* These return NULL if the message has to be copied. */
bulk_region_t *bulk_offer(net_link_t *link, tutti_transfer_t *transfer, uint32_t sequence);
bulk_region_t *bulk_accept(net_link_t *link, tutti_transfer_t *transfer, uint32_t sequence,
                           const offer_t *offer);
/* Frees a source that the peer does not read. */
void bulk_release(bulk_region_t *region);
/* Withdraws a source, or lets a destination's reads drain. */
void bulk_give_up(bulk_region_t *region);
/* Frees a region at once, closing the endpoint if it has to. */
void bulk_cancel(bulk_region_t *region);
void bulk_disconnect(net_link_t *link);
/* `why` is NULL when the context ends. */
void bulk_close(net_context_t *context, const char *why);
bool bulk_progress(net_context_t *context);

static inline bool bulk_is_busy(const bulk_t *bulk)
{
    return !tutti_list_is_empty(&bulk->sources) || !tutti_list_is_empty(&bulk->destinations);
}
