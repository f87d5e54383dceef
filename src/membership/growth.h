/*
 * Taking new processes into a team. Members and newcomers first make a trial team. The members then
 * run the consensus of shrink.c on their old team, and go on with a copy of the trial team only if
 * all of them are there and have it. So a failure at any step leaves them with one and the same
 * team. A newcomer has joined once that copy is ready; until then it may just leave.
 * All without the lock.
 */
#pragma once

#include "membership/membership.h"

typedef struct {
    ucc_oob_coll_t oob; /* over members and newcomers, in their new order */
    tutti_rank_t seat;
    ucc_status_t (*check)(void *coll_info); /* an error once waiting is of no use */
} trial_t;

/* `old` is NULL for a newcomer. */
ucc_status_t trial_make(const trial_t *trial, context_t *context, const team_t *old, team_t **made);
/* For a newcomer. Destroys the trial team. */
ucc_status_t trial_await_verdict(const trial_t *trial, team_t *team, team_t **next);
/* Destroys it, and tells the others why. */
void trial_abandon(team_t *team);
