/* Who does a collective once all ranks have described their buffers, and with which jobs. */
#pragma once

#include "components/tl/cuda/team.h"

typedef struct {
    const tutti_coll_t *coll;
    const member_t *members[CONTROL_MAX_RANKS];
    const uint64_t *gpus; /* by rank */
    /* For each GPU, its lowest candidate; only the first of those if a rank is deferred. */
    tutti_rank_t leaders[CONTROL_MAX_RANKS], n_leaders;
    tutti_rank_t own_index; /* among the leaders; n_leaders if this rank is none */

    /* The leader fills these in: what to add to a member's addresses to get its own. */
    uintptr_t shifts[CONTROL_MAX_RANKS][SIDES];
    unsigned next_job;
} plan_t;

/* All ranks come to the same leaders. */
void plan_init(plan_t *plan, const tutti_coll_t *coll, const cuda_team_t *team, const slot_t *slot);
/* Fails the task if two ranks disagree on the length of a block. */
ucc_status_t plan_check(const plan_t *plan, const tutti_task_t *task);
/* For tutti_mc_jobs_t: this leader's share of the work. */
bool plan_next_job(void *plan, tutti_mc_job_t *job);
