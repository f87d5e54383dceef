/*
 * What the network transports share. Flow control, notices and failure detection are here. A
 * transport adds only a wire: the few calls into its network library that move this layer's
 * buffers.
 *
 * No network library can take back a send or a receive that has begun, so those never see a
 * caller's buffer. They move our packets or, from GPU memory, pieces held in GPU memory. Cancelling
 * only has to forget them, and they are registered once. Large messages are read in place: see
 * bulk.h.
 */
#pragma once

#include "net/bulk.h"
#include "net/devices.h"
#include "net/format.h"
#include "net/gpu_policy.h"
#include "net/keepalive.h"
#include "net/silence.h"
#include "plugin/mc.h"
#include "utils/table.h"

#define NET_PIECE_BYTES (4 * MIB)

typedef struct {
    unsigned gpu_direct; /* a gpu_direct_setting_t */
    unsigned nic_select; /* a nic_select_t */
    bool keepalive;
    size_t packet_bytes, zero_copy_from;
    bool host_pieces;
} net_config_t;

extern TUTTI_HIDDEN const tutti_config_field_t net_config_fields[];

/* The endpoint for one peer. */
struct net_link {
    tutti_tl_endpoint_t base;
    net_context_t *context;
    tutti_keyed_link_t id; /* the peer's, in the context's table */
    tutti_list_t member;
    net_address_t address; /* zero until endpoint_create */
    bool connected;
    union {
        void *pointer;
        uint64_t number;
    } handle; /* the wire's, once connected */

    /* Transfers, by what they wait for: room for their first packet, their turn, or the peer. */
    tutti_list_t queued, streams, waiting;
    tutti_list_t streaming; /* in the context's list while the first two have any */
    tutti_list_t early;     /* messages that overtook another */
    uint32_t next_sent, next_received;
    uint32_t credit, credit_owed;
    unsigned n_ops, n_notices; /* sends that the wire has not finished */
    unsigned n_piece_receives; /* likewise, and stores */
    uint64_t refused_in_round;
    bulk_link_t bulk;

    tutti_peer_health_t health;
    const char *broken; /* why the wire gave up on it, or NULL */
    bool met, heard, left, said_bye, saw_bye;
    bool held;  /* its keepalive stays, whether or not it is waited for */
    bool spoke; /* anything has come from it */
    silence_t silence;
    uint64_t suspected_at;
    uint64_t quiet_since; /* nothing has come over the wire since this check, or 0 */
    bool pinged;
    keepalive_t keepalive;
    tutti_list_t watched; /* in the context's list while the keepalive is in use */
};

typedef enum {
    NET_SEND_PACKET,
    NET_RECV_PACKET,
    NET_SEND_PIECE,
    NET_RECV_PIECE,
    NET_STORE, /* never reaches the wire: it only waits for a copy in a receive's GPU memory */
} net_action_t;
typedef enum { NET_POOL_SMALL, NET_POOL_LARGE, NET_POOL_PIECES, NET_POOLS } net_pool_t;

/* See gpu_copy.c. */
typedef struct {
    ucc_coll_req_h request;
    tutti_memory_t memory;
    void *place;  /* in the transfer's buffer */
    size_t bytes; /* 0 unless there is one to make */
    bool stores, has_begun;
    void *pinned;
    tutti_mc_fence_t *fence;
    uint64_t deadline; /* once its request has failed */
} net_copy_t;

/* A buffer of ours, and what the wire is to do with it. */
typedef struct {
    void *wire_state[8]; /* first, and large enough for libfabric's context */
    net_context_t *context;
    net_link_t *link; /* NULL for NET_RECV_PACKET, which takes from anyone, or if written off */
    net_action_t action;
    packet_kind_t kind;
    void *data; /* on a GPU, NULL until the operation first comes to be posted */
    size_t bytes, capacity;
    tutti_memory_t memory;
    uint64_t tag;       /* of a piece: never 0; of a posted packet: its epoch */
    void *registration; /* the wire's */

    tutti_transfer_t *transfer; /* NULL if it serves none, or no longer */
    net_pool_t pool;
    uint64_t own_tag; /* for the pieces that it receives */
    bool posted;
    net_copy_t copy;
    tutti_list_t queue, member;
} net_op_t;

static inline bool net_op_is_send(const net_op_t *op)
{
    return op->action == NET_SEND_PACKET || op->action == NET_SEND_PIECE;
}

/* Nothing needs to arrive in order, except the pieces of one tag. */
typedef struct {
    /* Sets link->handle from link->address. Returns the reason if it cannot. */
    const char *(*connect)(net_link_t *link);
    /* Optional; for a connected link whose peer has departed, once it has no operation left. */
    void (*disconnect)(net_link_t *link);
    /*
     * Starts an operation and calls net_op_done, now or later. False if there is no room now. A
     * send is done only when its delivery no longer depends on this process's progress.
     */
    bool (*post)(net_op_t *op);
    /* Hastens the end of a posted receive. */
    void (*cancel)(net_op_t *op);
    bool (*progress)(net_context_t *context);
    /* Optional; false if wake_fd would not announce everything that there is to do. */
    bool (*arm)(net_context_t *context);
    /* Optional; once for each buffer. */
    bool (*register_buffer)(net_op_t *op);
    void (*deregister_buffer)(net_op_t *op);
    /* Optional; a tag for pieces that was never given before, or 0 if none is left. */
    uint64_t (*new_tag)(net_context_t *context);
    bool keeps_no_link; /* neither a connection nor a posted operation needs its link to last */
} net_wire_t;

/* Which messages are read in place. */
typedef struct {
    bool host, gpu;
    size_t host_from;
    const char *evidence; /* why the host's are not */
} net_zero_copy_t;

/* What a transport says about itself once its library is open. */
typedef struct {
    const net_wire_t *wire;
    const void *address; /* outlives the context */
    size_t address_bytes;
    size_t packet_bytes;    /* the most payload in one packet */
    unsigned n_receives;    /* the most packets to post; 0 if the wire calls net_receive itself */
    int wake_fd;            /* readable when there is work after arm; -1 if there is none */
    const char *interfaces; /* those that it uses, as a comma list */
    bool synchronous;       /* a send is done only when the peer has received it */
    gpu_decision_t gpu;
    bool pins;               /* the library may register our buffers with a device */
    const bulk_wire_t *bulk; /* optional */
    net_zero_copy_t zero_copy;
} net_setup_t;

/* The first member of a network transport's context. */
struct net_context {
    tutti_tl_context_t base;
    net_setup_t setup;
    ucc_context_h owner;
    const net_config_t *config;
    uint64_t id;
    const network_t *network; /* until the start */
    int wake_event;
    unsigned n_held, n_departed;
    keepalive_listener_t listener;
    uint64_t swept_at, idle_polls; /* and those since */

    bool busy;    /* inside the wire, which must not be entered again */
    bool closing; /* nothing is received any more */
    uint64_t round, last_tag;
    tutti_matcher_t *matcher;
    table_t rendezvous; /* transfers that a packet may name by its sequence number */
    tutti_list_t backlog, streaming, watched, notices;
    tutti_list_t ops, pools[NET_POOLS];
    unsigned pool_sizes[NET_POOLS];
    unsigned n_met, n_receives; /* peers in use, and the packets posted for them */
    uint64_t receives_epoch;
    bool lost_peer;
    tutti_list_t links;
    table_t links_by_id;
    bulk_t bulk;
};

/* Of this size, and zeroed. `start` calls net_context_start; `destroy` undoes a failure. */
ucc_status_t net_context_create(const tutti_tl_params_t *params, size_t bytes,
                                ucc_status_t (*start)(net_context_t *, const tutti_tl_params_t *),
                                void (*destroy)(tutti_tl_context_t *), tutti_tl_context_t **made);
void net_context_init(net_context_t *context, const tutti_tl_params_t *params);
ucc_status_t net_context_start(net_context_t *context, const net_setup_t *setup);
/* A transport's context_destroy calls these two, and closes its endpoints between them. */
void net_context_leave(net_context_t *context);
void net_context_cleanup(net_context_t *context);

/* `reads` is whether the network library can read a peer's memory. */
net_zero_copy_t net_zero_copy_decide(const net_config_t *config, bool reads, bool rdma);
void net_zero_copy_report(net_zero_copy_t decision, FILE *stream);

/* Asks the GPU if that can matter. `takes` is whether the network library takes GPU memory. */
gpu_decision_t net_gpu_decide(const net_config_t *config, bool takes, bool rdma);
/* Logs the decision. An error if UCC_GPU_DIRECT=y cannot be met. */
ucc_status_t net_gpu_accept(gpu_decision_t decision);
void net_gpu_report(const char *question, gpu_decision_t decision, FILE *stream);

/* At its first use. */
void net_link_meet(net_link_t *link);
/* The reason is a static string. Transfers wait until net_check fails them. */
void net_link_break(net_link_t *link, const char *reason);

/* For the wire. `error` is NULL or a static string; a receive has set op->bytes. */
void net_receive(net_context_t *context, const void *data, size_t bytes);
void net_op_done(net_op_t *op, const char *error);
/* A buffer to receive one packet into; NULL without memory. */
net_op_t *net_op_for_packet(net_context_t *context);
/* The network library may use this buffer for ever, so it is never freed. */
void net_op_abandon(net_op_t *op);

ucc_status_t net_context_attr(tutti_tl_context_t *base, tutti_component_context_attr_t *attr);
ucc_status_t net_endpoint_create(tutti_tl_context_t *base, const tutti_peer_t *peer,
                                 const void *packed, size_t bytes, tutti_tl_endpoint_t **endpoint);
void net_endpoint_destroy(tutti_tl_endpoint_t *endpoint);
void net_send(tutti_transfer_t *transfer);
void net_recv(tutti_transfer_t *transfer);
void net_deliver(tutti_transfer_t *transfer, tutti_unexpected_t *message);
void net_discard(tutti_unexpected_t *message);
void net_cancel(tutti_transfer_t *transfer);
bool net_stop(tutti_tl_context_t *base, ucc_coll_req_h request);
bool net_progress(tutti_tl_context_t *base);
bool net_notify(tutti_tl_endpoint_t *endpoint, const void *notice, size_t bytes);
void net_poll_notices(tutti_tl_context_t *base);
tutti_peer_health_t net_check(tutti_tl_endpoint_t *endpoint);
bool net_arm(tutti_tl_context_t *base, uint64_t *ticket);
void net_wait(tutti_tl_context_t *base, uint64_t ticket, uint64_t nanoseconds);
void net_wake(tutti_tl_context_t *base);

/* All of a tutti_tl_iface_t but its component, context_create and context_destroy. */
#define NET_IFACE_ENTRIES                                                                          \
    .context_attr = net_context_attr, .endpoint_create = net_endpoint_create,                      \
    .endpoint_destroy = net_endpoint_destroy, .send = net_send, .recv = net_recv,                  \
    .cancel = net_cancel, .progress = net_progress, .notify = net_notify,                          \
    .poll_notices = net_poll_notices, .check = net_check, .arm = net_arm, .wait = net_wait,        \
    .wake = net_wake, .deliver = net_deliver, .discard = net_discard, .stop = net_stop
