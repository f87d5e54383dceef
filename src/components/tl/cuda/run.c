#include "components/tl/cuda/run.h"

ucc_status_t gpu_failure(const tutti_task_t *task, ucc_status_t status)
{
    return status >= UCC_OK
               ? status
               : tutti_services->task_fail(task, NULL, status, "CUDA failed on this rank's GPU");
}

ucc_status_t signals_flush(signals_t *signals)
{
    const tutti_device_call_t *call = signals->call;

    if (signals->status == UCC_OK) {
        signals->status = call->streams->signal(call->stream, signals->steps, signals->count);
    }
    signals->count = 0;
    return signals->status;
}

void signals_add(signals_t *signals, tutti_mc_signal_t step)
{
    if (signals->count == TUTTI_MC_MAX_SIGNALS) {
        signals_flush(signals);
    }
    signals->steps[signals->count++] = step;
}

void signals_then_work(signals_t *signals, plan_t *plan, const atomic_uint *veto)
{
    const tutti_coll_t *coll = plan->coll;
    bool reduces = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING);
    tutti_mc_jobs_t jobs = {plan_next_job, plan, reduces ? &coll->reduction : NULL,
                            coll->reduction.divisor, veto};

    if (signals_flush(signals) == UCC_OK) {
        signals->status = signals->call->streams->run(signals->call->stream, &jobs);
    }
}

ucc_status_t run_try_flush(tutti_task_t *task)
{
    const tutti_device_call_t *call = task->device;

    return call->stream.is_own ? gpu_failure(task, call->streams->try_flush(call->stream.device,
                                                                            &run_of(task)->ticket))
                               : UCC_OK;
}

static ucc_status_t describe(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    const tutti_device_call_t *call = task->device;
    member_t *self = run_of(task)->self;
    const tutti_coll_buffer_t *sides[SIDES] = {&coll->src, &coll->dst};

    atomic_store_explicit(&self->ready, !call->triggered, memory_order_relaxed);
    atomic_store_explicit(&self->finished, 0, memory_order_relaxed);
    atomic_store_explicit(&self->passed, 0, memory_order_relaxed);
    self->deferred = call->triggered && !call->set_lock;
    self->captured = call->stream.capture != 0;
    self->cell = run_of(task)->cell;
    for (unsigned s = 0; s < SIDES; s++) {
        tutti_block_t extent = tutti_side_extent(coll, sides[s]);
        tutti_rank_t count = tutti_side_count(coll, sides[s]);
        for (tutti_rank_t i = 0; i < coll->size; i++) {
            tutti_block_t block =
                i < count ? tutti_coll_block(coll, sides[s], i) : (tutti_block_t){0, 0};
            block.offset += (uintptr_t)sides[s]->base;
            self->blocks[s * coll->size + i] = block;
        }
        self->shares[s].bytes = 0;
        ucc_status_t status =
            extent.bytes ? call->streams->try_share(call->stream.device,
                                                    tutti_coll_address(sides[s], extent.offset),
                                                    extent.bytes, &self->shares[s])
                         : UCC_OK;
        if (status != UCC_OK) {
            return status == UCC_INPROGRESS
                       ? status
                       : tutti_services->task_fail(
                             task, NULL, UCC_ERR_NO_RESOURCE,
                             "cannot share a GPU buffer; UCC_TLS=^cuda avoids that");
        }
    }
    run_of(task)->is_described = true;
    tutti_mc_signal_t ready = {&self->ready, 1};
    return self->deferred ? gpu_failure(task, call->streams->signal(call->stream, &ready, 1))
                          : UCC_OK;
}

static ucc_status_t join_slot(tutti_task_t *task)
{
    run_t *run = run_of(task);
    slot_t *slot;
    ucc_status_t status = control_join(&run->team->control, task, &slot);

    if (status != UCC_OK) {
        return status;
    }
    if (slot->signature != task->signature) {
        unsigned others = atomic_load(&slot->arrived);
        uint64_t signature = slot->signature;
        control_leave(&run->team->control, slot);
        return others ? tutti_services->task_mismatch(
                            task, tutti_task_peer(task, __builtin_ctz(others)), signature)
                      : UCC_INPROGRESS;
    }
    run->slot = slot;
    run->self = member_of(run, task->coll.rank);
    return UCC_OK;
}

ucc_status_t run_arrive(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status = run->slot ? UCC_OK : join_slot(task);

    status = status == UCC_OK && !run->is_described ? describe(task) : status;
    status = status == UCC_OK && run->self->deferred ? run_try_flush(task) : status;
    if (status == UCC_OK) {
        atomic_fetch_or(&run->slot->arrived, 1u << task->coll.rank);
        atomic_fetch_add(&run->slot->state, 1 + STATE_CANDIDATE(task->coll.rank));
        run->has_arrived = run->may_lead = true;
    }
    return status;
}

void run_put_mappings(const cuda_team_t *team, tutti_mc_mapping_t *const *mappings, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        team->control.streams->unmap(mappings[i]);
    }
    if (count) {
        team->control.streams->trim(team->config->cache_size);
    }
}

/* It asks for all at once, so that they are mapped side by side, and keeps those that it has. */
static ucc_status_t map_buffers(const tutti_task_t *task, run_t *run, plan_t *plan)
{
    const tutti_device_call_t *call = task->device;
    const cuda_team_t *team = run->team;
    tutti_mc_mapping_t *earlier[CONTROL_MAX_RANKS * SIDES];
    unsigned n_earlier = run->n_mappings;
    ucc_status_t result = UCC_OK;

    memcpy(earlier, run->mappings, n_earlier * sizeof(tutti_mc_mapping_t *));
    run->n_mappings = 0;
    for (unsigned i = 0; i < task->coll.size * SIDES && result >= UCC_OK; i++) {
        tutti_rank_t rank = i / SIDES;
        const tutti_mc_share_t *share = &plan->members[rank]->shares[i % SIDES];
        void *base = (void *)share->base; // NOLINT(performance-no-int-to-ptr)
        ucc_status_t status = UCC_OK;

        if (share->bytes && team->processes[rank] != team->processes[task->coll.rank]) {
            status = call->streams->try_map(call->stream.device, team->processes[rank], share,
                                            &base, &run->mappings[run->n_mappings]);
            run->n_mappings += status == UCC_OK;
        }
        plan->shifts[rank][i % SIDES] = (uintptr_t)base - share->base;
        result = status == UCC_OK ? result : status;
    }
    for (unsigned i = 0; i < n_earlier; i++) {
        call->streams->unmap(earlier[i]);
    }
    return result;
}

ucc_status_t run_prepare_to_lead(tutti_task_t *task, plan_t *plan)
{
    ucc_status_t status = tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_PAIRWISE_SIZES)
                              ? plan_check(plan, task)
                              : UCC_OK;

    if (status == UCC_OK && (status = map_buffers(task, run_of(task), plan)) < UCC_OK) {
        return tutti_services->task_fail(
            task, NULL, UCC_ERR_NO_RESOURCE,
            "cannot map another rank's GPU memory; UCC_TLS=^cuda avoids it");
    }
    return status;
}
