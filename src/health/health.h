/* What health keeps for a context, a team, a peer and a request. The core only makes room. */
#pragma once

#include "health/board.h"

#define FAILED_TEAMS_KEPT 16

/* Why a team failed. It outlives the team, for peers that ask later. */
typedef struct {
    uint64_t team_key;
    ucc_status_t status;
    tutti_rank_t lost_rank; /* or RANK_NONE */
    tutti_peer_health_t lost_how;
    uint32_t was_ready; /* on the rank where it failed */
    char reason[REASON_BYTES];
} failure_t;

typedef struct health {
    board_t board;
    int segment_id; /* that holds this struct, or -1 */
    uint64_t tick, next_tick;
    unsigned n_failed_teams;
    failure_t failed_teams[FAILED_TEAMS_KEPT];
} health_t;

typedef struct team_health {
    failure_t *failure;      /* NULL until it fails */
    struct inquiry *inquiry; /* see late.h */
    bool peers_told, history_logged;
} team_health_t;

typedef struct __attribute__((may_alias)) {
    uint64_t checked_tick;
    int board_id;       /* its segment, if it is on this host */
    uint16_t questions; /* asked in that tick */
    bool cut_elsewhere; /* another rank cannot reach it, so it counts among the failed ranks */
} peer_watch_t;

/* What the watchdog knows about a request that has to wait. */
typedef struct __attribute__((may_alias)) {
    uint64_t first_tick; /* 0 until a tick has seen it */
    uint64_t since;
    uint64_t next_question_tick;
    const tutti_peer_t *finished_peer; /* said that it will send nothing more for this operation */
    bool finished_peer_left;           /* because it destroyed the team */
    uint16_t lost_ticks, finished_ticks;
} request_watch_t;

_Static_assert(sizeof(peer_watch_t) <= sizeof((known_peer_t){0}.watch) &&
                   sizeof(request_watch_t) <= sizeof((request_t){0}.watch),
               "they must fit");

/* NULL without memory. */
health_t *health_new(void);
void health_free(health_t *health);
/* Writes the team's row on the board, with this wait or with none. */
void health_show_team(const team_t *team, const board_team_t *wait);
void health_hide_team(const team_t *team);

static inline peer_watch_t *peer_watch(const tutti_peer_t *peer)
{
    return (peer_watch_t *)peer_known(peer)->watch;
}

static inline request_watch_t *request_watch(request_t *request)
{
    return (request_watch_t *)request->watch;
}
