#include "components/tl/cuda/plan.h"

#define ANY_RANK UINT32_MAX
#define COLLS_TO_ALL                                                                               \
    (UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_ALLGATHER |                     \
     UCC_COLL_TYPE_ALLGATHERV)
#define CUT_BYTES (64 * KIB) /* a job that leaders share is cut at multiples of this */

static tutti_rank_t leader_on_gpu_of(const plan_t *plan, tutti_rank_t rank)
{
    tutti_rank_t index = 0;

    while (index < plan->n_leaders && plan->gpus[plan->leaders[index]] != plan->gpus[rank]) {
        index++;
    }
    return index;
}

void plan_init(plan_t *plan, const tutti_coll_t *coll, const cuda_team_t *team, const slot_t *slot)
{
    uint64_t state = atomic_load(&slot->state);

    plan->coll = coll;
    plan->gpus = team->gpus;
    plan->n_leaders = plan->next_job = 0;
    plan->own_index = ANY_RANK;
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        plan->members[rank] = control_member(&team->control, slot, rank);
        if ((state & STATE_CANDIDATE(rank)) && leader_on_gpu_of(plan, rank) == plan->n_leaders) {
            plan->own_index = rank == coll->rank ? plan->n_leaders : plan->own_index;
            plan->leaders[plan->n_leaders++] = rank;
        }
    }
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        plan->n_leaders = plan->members[rank]->deferred ? 1 : plan->n_leaders;
    }
    plan->own_index = size_min(plan->own_index, plan->n_leaders);
}

static tutti_block_t block_of(const plan_t *plan, tutti_rank_t rank, unsigned side,
                              tutti_rank_t index)
{
    return plan->members[rank]->blocks[side * plan->coll->size + index];
}

ucc_status_t plan_check(const plan_t *plan, const tutti_task_t *task)
{
    const tutti_coll_t *coll = plan->coll;
    bool from_root = coll->kind == TUTTI_COLL_SCATTERV, to_root = coll->kind == TUTTI_COLL_GATHERV;

    for (tutti_rank_t pair = 0; pair < coll->size * coll->size; pair++) {
        tutti_rank_t from = pair / coll->size, to = pair % coll->size;
        if ((from_root && from != coll->root) || (to_root && to != coll->root)) {
            continue;
        }
        size_t sent = block_of(plan, from, SIDE_SRC, to_root ? 0 : to).bytes;
        size_t expected = block_of(plan, to, SIDE_DST, from_root ? 0 : from).bytes;
        if (sent != expected) {
            return tutti_services->task_fail(
                task, NULL, UCC_ERR_INVALID_PARAM,
                "the count differs: rank %u sends %zu bytes to rank %u, which expects %zu", from,
                sent, to, expected);
        }
    }
    return UCC_OK;
}

static void *address_of(const plan_t *plan, tutti_rank_t rank, unsigned side, tutti_rank_t index)
{
    uintptr_t address = block_of(plan, rank, side, index).offset + plan->shifts[rank][side];
    return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

static void add_source(const plan_t *plan, tutti_rank_t rank, tutti_rank_t index,
                       tutti_mc_job_t *job)
{
    job->sources[job->n_sources++] = address_of(plan, rank, SIDE_SRC, index);
    job->bytes = block_of(plan, rank, SIDE_SRC, index).bytes;
}

/* A copy leaves out the block that is in place already. */
static void add_target(const plan_t *plan, tutti_rank_t rank, tutti_rank_t index,
                       tutti_mc_job_t *job)
{
    void *target = address_of(plan, rank, SIDE_DST, index);

    if (tutti_coll_kind_in(plan->coll->kind, TUTTI_COLLS_REDUCING) ||
        target != job->sources[job->n_sources - 1]) {
        job->targets[job->n_targets++] = target;
    }
}

/* Both directions of a pair make one job if they are equally long, as they are in place. */
static tutti_rank_t exchange_job(const plan_t *plan, tutti_rank_t from, tutti_rank_t to,
                                 tutti_mc_job_t *job)
{
    bool paired = from != to && block_of(plan, from, SIDE_SRC, to).bytes ==
                                    block_of(plan, to, SIDE_SRC, from).bytes;

    if (paired && from > to) {
        return to;
    }
    add_source(plan, from, to, job);
    add_target(plan, to, from, job);
    if (paired) {
        add_source(plan, to, from, job);
        add_target(plan, from, to, job);
    }
    return paired && (from + to) % 2 ? to : from;
}

/*
 * Describes a job, and returns the rank whose GPU is best placed for it. A collective on one vector
 * is one job. In the others, job `index` moves that rank's block, or in an alltoall a pair's.
 */
static tutti_rank_t job_describe(const plan_t *plan, unsigned index, tutti_mc_job_t *job)
{
    const tutti_coll_t *coll = plan->coll;
    bool src_blocks = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS);
    bool dst_blocks = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_DST_BLOCKS);
    tutti_rank_t from = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_FROM_ROOT) ? coll->root : index;
    tutti_rank_t to = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_TO_ROOT) ? coll->root : index;

    if (src_blocks && dst_blocks) {
        return exchange_job(plan, index / coll->size, index % coll->size, job);
    }
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        if (rank == from || tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING)) {
            add_source(plan, rank, src_blocks ? index : 0, job);
        }
    }
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        if (rank == to || tutti_coll_kind_in(coll->kind, COLLS_TO_ALL)) {
            add_target(plan, rank, dst_blocks ? index : 0, job);
        }
    }
    return src_blocks || dst_blocks ? index : ANY_RANK;
}

static unsigned job_count(const tutti_coll_t *coll)
{
    return (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS) ? coll->size : 1) *
           (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_DST_BLOCKS) ? coll->size : 1);
}

static void job_cut(const plan_t *plan, tutti_mc_job_t *job)
{
    size_t each = size_round_up(size_div_up(job->bytes, plan->n_leaders), CUT_BYTES);
    size_t offset = size_min(plan->own_index * each, job->bytes);

    job->bytes = size_min(each, job->bytes - offset);
    for (unsigned i = 0; i < job->n_sources; i++) {
        job->sources[i] = (const char *)job->sources[i] + offset;
    }
    for (unsigned i = 0; i < job->n_targets; i++) {
        job->targets[i] = (char *)job->targets[i] + offset;
    }
}

bool plan_next_job(void *data, tutti_mc_job_t *job)
{
    plan_t *plan = data;

    while (plan->next_job < job_count(plan->coll)) {
        job->n_sources = job->n_targets = 0;
        tutti_rank_t home = job_describe(plan, plan->next_job++, job);
        if (job->n_targets == 0 || job->bytes == 0) {
            continue;
        }
        tutti_rank_t doer = home == ANY_RANK ? plan->n_leaders : leader_on_gpu_of(plan, home);
        if (doer == plan->n_leaders) {
            job_cut(plan, job);
            return true;
        }
        if (doer == plan->own_index) {
            return true;
        }
    }
    return false;
}
