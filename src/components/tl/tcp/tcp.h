/*
 * tl/tcp: tagged messages over plain sockets. A pair of ranks has one main connection, made on
 * first use (connect.c). A message goes at once, as far as the peer's credit and one frame allow.
 * The rest follows when its receive has answered with a CTS, in frames that take turns on all the
 * rails to the peer. Payloads pass straight between the caller's buffers and the kernel, which
 * copies them, so nothing outlives a cancel. A lost peer's transfers wait for the watchdog, which
 * asks tcp_check.
 */
#pragma once

#include "components/tl/tcp/frame.h"
#include "net/silence.h"
#include "plugin/tl.h"
#include "utils/table.h"

/* One read takes this much beyond a payload's own buffer: many small frames, or a large one's
 * start. */
#define TCP_STAGING_BYTES (32 * KIB)

typedef struct {
    unsigned nic_select; /* a nic_select_t */
    unsigned rails;
    const char *congestion;
} tcp_config_t;

typedef struct tcp_peer tcp_peer_t;
typedef struct tcp_socket tcp_socket_t;

/* A frame that has to wait: a message for its receive, or a notice for its turn. */
typedef struct {
    tutti_unexpected_t base;
    tutti_list_t link;
    tcp_socket_t *socket; /* while its payload is arriving */
    frame_t frame;
    size_t arrived;
    char payload[];
} tcp_held_t;

/* The frame that is on its way in one direction. */
typedef struct {
    frame_t frame;
    size_t header_rest, payload_rest;
    char *payload;              /* the next byte; NULL if it is to be dropped */
    tutti_transfer_t *transfer; /* whose buffer that is */
    tcp_held_t *held;           /* or else whose */
} tcp_flow_t;

typedef enum {
    SOCKET_LISTENING,
    SOCKET_DIALLING,
    SOCKET_UNPROVEN, /* the other end's hello has not come */
    SOCKET_SPARE,    /* it has, and the lower id may yet make this the main connection */
    SOCKET_MAIN,
    SOCKET_OWN_RAIL,
    SOCKET_PEERS_RAIL,
} socket_state_t;

struct tcp_socket {
    int fd; /* -1 once closed */
    socket_state_t state;
    tcp_peer_t *peer; /* NULL until a connection that was accepted is proven */
    int port;         /* which of the peer's was dialled; -1 if it was accepted */
    bool for_rail, for_knock, awaits_room, keeps_alive;
    tcp_flow_t in, out;
    tutti_list_t link;
};

struct tcp_peer {
    tutti_tl_endpoint_t base; /* whose peer is NULL while the context is ending */
    tutti_keyed_link_t by_id;
    tutti_list_t link, active_link, dial_link;
    tutti_list_t sockets;
    tcp_socket_t *main;
    tutti_list_t controls; /* notices and the BYE */
    tutti_list_t queue;    /* transfers whose first frame, or whose CTS, has to go */
    tutti_list_t streams;  /* sends that have their CTS */
    unsigned n_controls, n_transfers;
    uint32_t credit, credit_owed, next_sequence;

    ports_t ports;
    dial_plan_t plan;
    unsigned n_dialled;
    int error;      /* that ended a connection in use */
    ip_t ip;        /* at the other end of the main connection */
    unsigned rails; /* a mask of the ports that the first large message will dial */
    uint32_t frame_bytes;
    bool has_closed; /* its kernel has accepted a dial, and closed it since */
    bool is_knocked; /* its port has been dialled again, after it closed the connection */
    uint64_t next_dial;
    silence_t silence;
    uint64_t refused_since, ended_at;   /* 0 unless it is so */
    tutti_peer_health_t ending, health; /* how it ended; and the verdict */
};

typedef struct {
    tutti_tl_context_t base;
    tutti_tl_params_t params;
    own_ports_t own;
    int epoll, wake_event;
    bool moved, warned_of_descriptors;
    unsigned polls, n_unproven;
    tutti_list_t peers;
    tutti_list_t active;   /* peers that may have transfers or controls */
    tutti_list_t dialling; /* peers that need a main connection */
    tcp_socket_t listeners[PORTS_MAX];
    tutti_list_t unproven, closed;
    tutti_list_t notices;
    table_t by_id, rendezvous;
    char staging[TCP_STAGING_BYTES];
} tcp_context_t;

static inline tcp_context_t *tcp_context_of(const tcp_peer_t *peer)
{
    return (tcp_context_t *)peer->base.context;
}

static inline tcp_socket_t *socket_at(tutti_list_t *link)
{
    return container_of(link, tcp_socket_t, link);
}

static inline void tcp_activate(tcp_peer_t *peer)
{
    if (tutti_list_is_empty(&peer->active_link)) {
        tutti_list_append(&tcp_context_of(peer)->active, &peer->active_link);
    }
}

/* socket.c. Making one fails with errno. A closed one stays in memory until the sweep. */
bool tcp_watch_listeners(tcp_context_t *context);
tcp_socket_t *tcp_accept(tcp_context_t *context, const tcp_socket_t *listener);
tcp_socket_t *tcp_dial(tcp_peer_t *peer, int port);
/* Logs the error if the kernel refuses the setting. */
bool tcp_has_congestion(const tcp_context_t *context);
void tcp_choose_congestion(const tcp_context_t *context, const tcp_socket_t *socket);
ip_t tcp_remote_ip(const tcp_socket_t *socket);
void tcp_await_room(tcp_context_t *context, tcp_socket_t *socket, bool awaits);
void tcp_close(tcp_context_t *context, tcp_socket_t *socket);
void tcp_sweep_closed(tcp_context_t *context);

/* connect.c */
void tcp_want_connection(tcp_peer_t *peer);
void tcp_want_rails(tcp_peer_t *peer);
void tcp_advance_dials(tcp_context_t *context);
/* For a socket that is listening or dialling. */
void tcp_socket_ready(tcp_context_t *context, tcp_socket_t *socket);
/* For a frame on a socket that is not yet in use. */
void tcp_take_greeting(tcp_context_t *context, tcp_socket_t *socket, const frame_t *frame);
/* The error is 0 at the end of the stream. */
void tcp_socket_ended(tcp_context_t *context, tcp_socket_t *socket, int error);

/* liveness.c */
tutti_peer_health_t tcp_check(tutti_tl_endpoint_t *endpoint);

/* transfer.c */
void tcp_send(tutti_transfer_t *transfer);
void tcp_recv(tutti_transfer_t *transfer);
void tcp_deliver(tutti_transfer_t *transfer, tutti_unexpected_t *message);
void tcp_discard(tutti_unexpected_t *message);
void tcp_cancel(tutti_transfer_t *transfer);
bool tcp_post_control(tcp_peer_t *peer, frame_kind_t kind, const void *payload, size_t bytes);
void tcp_free_held(tcp_context_t *context, tcp_held_t *held);
void tcp_fail_queued(tcp_peer_t *peer, const char *why);
/* Writes what there is room for, but no more than one frame of data to each socket. */
void tcp_write(tcp_peer_t *peer);
void tcp_read(tcp_context_t *context, tcp_socket_t *socket);
