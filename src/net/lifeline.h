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
    lifeline_address_t address;
    tutti_list_t member;
} lifeline_listener_t;

typedef enum {
    LIFELINE_UNKNOWN, /* there is no way to ask */
    LIFELINE_HELD,
    LIFELINE_SILENT,
    LIFELINE_REFUSED,
} lifeline_state_t;

/* All zero when idle. */
typedef struct {
    int fds[LIFELINE_MAX_IPS];
    unsigned n_fds;
    bool refused;
    uint64_t dialled_at, answered_at;
} lifeline_t;

/* For lifeline_address_t.network. */
uint64_t lifeline_network(void);

/* On the interfaces that a comma list names, or on all if it names none. Sets errno on failure. */
bool lifeline_listen(const char *devices, lifeline_listener_t *listener);
void lifeline_unlisten(lifeline_listener_t *listener);
/* Ends the connections that wait in the kernel's queue. */
void lifeline_sweep(const lifeline_listener_t *listener);

/* Never blocks. While LIFELINE_SILENT, lifeline->answered_at says since when. */
lifeline_state_t lifeline_probe(lifeline_t *lifeline, const lifeline_address_t *own,
                                const lifeline_address_t *peer, uint64_t now);
void lifeline_drop(lifeline_t *lifeline);
