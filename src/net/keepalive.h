/*
 * Tells a dead peer from a stopped one and from a cut link, which no network library does: only
 * the peer's kernel answers for a stopped process. Each context listens on a TCP port that reads
 * nothing. A refused connection means that the process is gone; silence, that the link is.
 */
#pragma once

#include "net/format.h"
#include "plugin/list.h"

typedef struct {
    int fd; /* -1 if there is none */
    keepalive_address_t address;
    tutti_list_t member;
} keepalive_listener_t;

typedef enum {
    KEEPALIVE_UNKNOWN, /* there is no way to ask */
    KEEPALIVE_ANSWERED,
    KEEPALIVE_SILENT,
    KEEPALIVE_REFUSED,
} keepalive_state_t;

/* All zero when idle. */
typedef struct {
    int fds[KEEPALIVE_MAX_IPS];
    unsigned n_fds;
    bool refused;
    uint64_t dialled_at, answered_at;
} keepalive_t;

/* For keepalive_address_t.network. */
uint64_t keepalive_network(void);

/* On the interfaces that a comma list names, or on all if it names none. Sets errno on failure. */
bool keepalive_listen(const char *devices, keepalive_listener_t *listener);
void keepalive_unlisten(keepalive_listener_t *listener);
/* Ends the connections that wait in the kernel's queue. */
void keepalive_sweep(const keepalive_listener_t *listener);

/* Never blocks. While KEEPALIVE_SILENT, keepalive->answered_at says since when. */
keepalive_state_t keepalive_probe(keepalive_t *keepalive, const keepalive_address_t *own,
                                  const keepalive_address_t *peer, uint64_t now);
void keepalive_drop(keepalive_t *keepalive);
