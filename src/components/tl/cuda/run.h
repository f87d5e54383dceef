/* What a collective has and does in tl/cuda, whether it runs now or is captured. */
#pragma once

#include "components/tl/cuda/plan.h"

#include <string.h>

typedef struct {
    cuda_team_t *team;
    slot_t *slot; /* NULL until it has one */
    member_t *self;
    bool is_described, has_arrived;
    bool may_lead;     /* is a candidate, and has not yet led or declined */
    bool leads;        /* has launched */
    bool is_launching; /* and that has yet to reach its stream */
    bool follows;      /* its stream waits for `released` */
    uint32_t awaited;  /* other leaders, for which this one releases all from the host */
    uint32_t cell;
    uint64_t vetoed, ticket;
    unsigned n_mappings;
    tutti_mc_mapping_t *mappings[CONTROL_MAX_RANKS * SIDES];
} run_t;

_Static_assert(sizeof(run_t) <= TUTTI_TASK_STATE_BYTES, "a run must fit in its task");
_Static_assert(CONTROL_MAX_RANKS <= TUTTI_MC_MAX_TARGETS, "one job must reach all ranks");

/* Describes the buffers in the collective's slot. It may have to be called again. */
ucc_status_t run_arrive(tutti_task_t *task);
/* UCC_OK once the steps that it has added are on its stream. */
ucc_status_t run_try_flush(tutti_task_t *task);
/* Checks the lengths and maps all buffers, for which it may have to be called again. */
ucc_status_t run_prepare_to_lead(tutti_task_t *task, plan_t *plan);
void run_put_mappings(const cuda_team_t *team, tutti_mc_mapping_t *const *mappings, unsigned count);
ucc_status_t gpu_failure(const tutti_task_t *task, ucc_status_t status);

/* Steps for a stream, which go to it in batches. After an error the rest is left out. */
typedef struct {
    const tutti_device_call_t *call;
    ucc_status_t status;
    unsigned count;
    tutti_mc_signal_t steps[TUTTI_MC_MAX_SIGNALS];
} signals_t;

void signals_add(signals_t *signals, tutti_mc_signal_t step);
/* Adds this leader's kernels behind the steps so far. */
void signals_then_work(signals_t *signals, plan_t *plan, const atomic_uint *veto);
ucc_status_t signals_flush(signals_t *signals);

static inline void signals_begin(signals_t *signals, const tutti_device_call_t *call)
{
    signals->call = call;
    signals->status = UCC_OK;
    signals->count = 0;
}

static inline void signals_write(signals_t *signals, atomic_uint *word, uint32_t value)
{
    signals_add(signals, (tutti_mc_signal_t){word, value, false});
}

static inline void signals_wait(signals_t *signals, atomic_uint *word, uint32_t bits)
{
    signals_add(signals, (tutti_mc_signal_t){word, bits, true});
}

static inline run_t *run_of(tutti_task_t *task)
{
    return (run_t *)task->state;
}

static inline member_t *member_of(const run_t *run, tutti_rank_t rank)
{
    return control_member(&run->team->control, run->slot, rank);
}

static inline bool all_arrived(const tutti_task_t *task, uint64_t state)
{
    return (state & STATE_ARRIVALS) == task->coll.size;
}
