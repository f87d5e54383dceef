/*
 * Finds out why a request waits: a lost peer, a mismatched call, or a peer that has not come yet.
 * It costs a running collective nothing. All under the lock.
 */
#pragma once

#include "health/health.h"
#include "utils/clock.h"

#define WATCHDOG_PERIOD (100 * NS_PER_MS)

/* The context's watcher: enforces deadlines, and ticks. */
void watchdog_watch(context_t *context, uint64_t now);
/* Asks the transport, unless the peer is known to be gone. */
tutti_peer_health_t watchdog_check_peer(context_t *context, const tutti_peer_t *peer);
bool watchdog_peer_survives(context_t *context, const tutti_peer_t *peer);

/* The notices that ranks exchange about it; see notice.c. */
#define NOTICE_OF_CONSENSUS 100 /* the first word of those that are for membership/ */
void notice_ask(request_t *request, const tutti_peer_t *peer);
void notice_report(context_t *context, const failure_t *failure, const tutti_peer_t *peer);
void notice_leave(context_t *context, const tutti_peer_t *peer);
void notice_deliver(ucc_context_h context, const void *bytes, size_t length);
bool notice_message_is_stale(ucc_context_h context, const tutti_peer_t *peer, uint32_t team_mark,
                             uint64_t operation, uint64_t signature);
