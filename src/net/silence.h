/* When a peer that does not answer counts as lost. */
#pragma once

#include "net/ports.h"
#include "plugin/tl.h"
#include "utils/clock.h"

typedef struct {
    uint64_t checked_at;
    uint64_t since; /* 0 while the peer answers */
} silence_t;

/* At each check. What a pause in the checks has hidden may have been an answer. */
static inline void silence_check(silence_t *silence, uint64_t now)
{
    silence->since = now > silence->checked_at + PORTS_DOUBT_NS ? 0 : silence->since;
    silence->checked_at = now;
}

/* When this silence began, for a check that has found no answer. */
static inline uint64_t silence_start(const silence_t *silence)
{
    return silence->since ? silence->since : silence->checked_at;
}

/* For such a check. `refused_since` is 0 unless the peer's port refuses connections. */
static inline tutti_peer_health_t silence_judge(silence_t *silence, uint64_t refused_since,
                                                double link_timeout)
{
    silence->since = silence_start(silence);
    if (refused_since && silence->checked_at > refused_since + PORTS_DOUBT_NS) {
        return TUTTI_PEER_REFUSING;
    }
    return silence->checked_at > clock_after(silence->since, link_timeout) ? TUTTI_PEER_CUT
                                                                           : TUTTI_PEER_ALIVE;
}
