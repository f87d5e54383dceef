/*
 * A context's status board: its last calls, and what each team waits for. It lies in a System V
 * segment that only its user can attach, so ranks on the same host, and ucc_ps, can read it even
 * while its owner is stopped. Posting writes only the history, as it would to private memory.
 */
#pragma once

#include "core/request.h"

#define BOARD_MAGIC UINT64_C(0x7475747469620001)
#define BOARD_TEAMS 64
#define HISTORY_LENGTH 256
#define LISTED_LATE_RANKS 8
#define NAME_BYTES 96
#define STALL_NS UINT64_C(700000000) /* without progress, for a rank that others need */

#define LABEL_ON_DEVICE (UINT64_C(1) << 61) /* in the history only */
#define LABEL_NUMBER(label) ((label) & (LABEL_ON_DEVICE - 1))

/* One posted collective. */
typedef struct {
    uint64_t team_key, operation, signature;
    uint64_t label; /* as request_t's */
} history_entry_t;

typedef struct {
    uint64_t key; /* 0 if the row is free */
    uint32_t number;
    tutti_rank_t rank, size;
    uint32_t has_failed;
    uint64_t since; /* when `call` began to wait; 0 if nothing waits */
    history_entry_t call;
    char cause[REASON_BYTES]; /* of the wait, or of the failure */
    uint32_t n_late;
    struct {
        tutti_rank_t rank;
        char host[sizeof((tutti_place_t){0}.host_name)];
    } late[LISTED_LATE_RANKS];
} board_team_t;

typedef struct {
    uint64_t n_posts;
    history_entry_t history[HISTORY_LENGTH];
    uint64_t magic; /* while the context is in use */
    uint64_t id, job;
    uint64_t ticked_at;
    _Atomic uint64_t edits; /* odd while a row is being written */
    board_team_t teams[BOARD_TEAMS];
} board_t;

/* Every board's segment has this size, by which it is found. */
#define BOARD_SEGMENT_BYTES (96 * KIB + 24)

/* Read-only; NULL unless that segment is a board of this user. Release it with shmdt. */
const board_t *board_attach(int segment_id);

/* Age 1 is the newest. */
static inline const history_entry_t *board_entry(const board_t *board, uint64_t age)
{
    return &board->history[(board->n_posts - age) % HISTORY_LENGTH];
}

static inline uint64_t board_history_length(const board_t *board)
{
    return size_min(board->n_posts, HISTORY_LENGTH);
}

const board_team_t *board_find_team(const board_t *board, uint64_t key);
/* The newest with this operation, or with 0 any of this team; or NULL. */
const history_entry_t *board_find_entry(const board_t *board, uint64_t team_key,
                                        uint64_t operation);

/*
 * "allreduce #41 on team 3", or with the arguments "allreduce of 8 int32 (sum) #41 on team 3".
 * `team` is such as "team 3", or NULL to leave it out. Any entry is safe to pass.
 */
void entry_describe(const history_entry_t *entry, bool with_arguments, const char *team, char *text,
                    size_t room);
