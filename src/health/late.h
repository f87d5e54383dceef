/*
 * Finds the ranks that a request is really waiting for. Its blockers may only be waiting in turn,
 * so a rank that has made the call is passed over for the ranks that it names in its answer
 * (notice.c), and those are asked next. Ranks on this host need not answer, since their boards can
 * be read. This inquiry is made for one request of each team, the oldest collective that waits.
 * Under the lock.
 */
#pragma once

#include "health/health.h"

typedef enum {
    WHERE_UNKNOWN, /* it does not answer, or was not asked */
    WHERE_ABSENT,
    WHERE_STALLED, /* it has made the call, and does not call progress */
    WHERE_ARRIVED,
} whereabouts_t;

typedef struct {
    tutti_rank_t rank;
    uint32_t where;
    tutti_rank_t waits_for; /* in its last call, and by its rank in that team; or RANK_NONE */
    history_entry_t last;   /* all zero if it is not known */
} sighting_t;

/* What a rank says of itself, and of the ranks that it finds late. */
typedef struct {
    sighting_t self, first_late;
    uint32_t n_late;
    tutti_rank_t late[LISTED_LATE_RANKS];
} testimony_t;

/* At each tick, for each request that waits. `asks` is whether its questions are due. */
void late_inquire(request_t *request, bool asks, uint64_t now);
/* The context's unwatch. */
void late_end_inquiry(request_t *request);

void late_testify(const context_t *context, uint64_t operation, bool has_arrived,
                  testimony_t *testimony);
/* Returns false if the peer was asked only as a suspect, and is no blocker. */
bool late_hear(request_t *request, const tutti_peer_t *peer, const testimony_t *testimony);

/* "rank 2 on node3"; and "rank 2 has not arrived, and last posted ...", or nothing. */
typedef struct {
    char ranks[160], doing[224];
} late_text_t;

late_text_t late_describe(request_t *request);
