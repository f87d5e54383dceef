/* What the boards of this user's processes show, as jobs, their teams, and the ranks of those. */
#pragma once

#include "health/board.h"

typedef struct {
    board_t board; /* a copy */
    int segment_id, pid;
    char command[32];
    bool is_stopped, is_posting;
    size_t job; /* the index of its job's first process */
} process_t;

typedef enum {
    RANK_IDLE,
    RANK_ACTIVE,
    RANK_WAITING,
    RANK_STALLED,
    RANK_STOPPED,
    RANK_FAILED
} state_t;

typedef struct {
    const process_t *process;
    const board_team_t *team;
    unsigned team_number; /* that of its lowest rank here, since processes may count differently */
    state_t state;
    bool is_in_call; /* or else `call` is the last one that it made, if any */
    double seconds;  /* in that call */
    char call[2 * NAME_BYTES];
} member_t;

typedef struct {
    process_t *processes;
    size_t n_processes;
    member_t *members; /* in order of job, team and rank */
    size_t n_members;
} survey_t;

extern const char *const state_names[];

/* Takes a moment, to see who is posting. Exits on failure. */
survey_t survey_take(void);
void survey_free(survey_t *survey);
