/*
 * Tells a dead peer from a stopped one and from a cut link, which no network library does: only the
 * peer's kernel answers for a stopped process. A rank dials a peer's ports and presents the peer's
 * secret. The peer answers with its id and holds the connection, or with 0 if it holds too many.
 * The peer has died if its kernel closes such a connection and its port then takes no new one. A
 * refusal alone proves nothing, as it may come from a firewall.
 *
 * To learn whether the peer's process is polling its network, a rank presents the secret again. The
 * peer answers that only while it does, and once in a sweep.
 */
#pragma once

#include "net/ports.h"

#define KEEPALIVE_MOST_ACCEPTED 256

typedef struct {
    own_ports_t own;
    uint64_t id;
    double link_timeout;
    bool polling; /* this process has polled its network dry since the last sweep */
    unsigned n_accepted;
    struct {
        int fd;
        bool proven;
    } accepted[KEEPALIVE_MOST_ACCEPTED]; /* the oldest first */
} keepalive_listener_t;

typedef enum {
    KEEPALIVE_UNKNOWN, /* there is no way to ask */
    KEEPALIVE_ANSWERED,
    KEEPALIVE_SILENT,
    KEEPALIVE_REFUSED,
    KEEPALIVE_DEAD,
} keepalive_state_t;

/* All zero when idle. */
typedef struct {
    struct {
        int fd;
        unsigned port;
    } dials[PORTS_MAX];
    unsigned n_dials; /* 1 once connected */
    dial_plan_t plan;
    bool connected, probing, refused, asking;
    unsigned n_answers; /* by the peer's process; the caller may reset it */
    uint64_t dialled_at, closed_at;
} keepalive_t;

/* Takes new connections, and drops strays and those that have ended. */
void keepalive_sweep(keepalive_listener_t *listener);
void keepalive_unlisten(keepalive_listener_t *listener);

/* Dials, or goes on with it. With `waiting`, the kernel also starts to probe. Never blocks. */
keepalive_state_t keepalive_probe(keepalive_t *keepalive, const keepalive_listener_t *listener,
                                  const ports_t *peer, uint64_t peer_id, bool waiting);
/* Presents the secret, unless an answer is still due. */
void keepalive_ask(keepalive_t *keepalive, const ports_t *peer);
void keepalive_drop(keepalive_t *keepalive);

static inline bool keepalive_is_dialling(const keepalive_t *keepalive)
{
    return keepalive->plan.count == 0 || (keepalive->n_dials > 0 && !keepalive->connected);
}
