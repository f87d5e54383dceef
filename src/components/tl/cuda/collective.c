/*
 * One collective. Each rank describes its buffers in a slot of the control block. Once all have, a
 * leader for each GPU launches the kernels; processes take turns on a GPU, so a kernel per rank
 * would be slow.
 *
 * A triggered rank puts all its steps on its stream before its post returns, and so can lead only
 * if the others are there by then. The last to arrive always can. No stream ever waits for
 * progress.
 */
#include "components/tl/cuda/cuda.h"
#include "components/tl/cuda/plan.h"
#include "utils/clock.h"

#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define ALL_RANKS (~0u)
#define REASON_WAIT (500 * NS_PER_MS)
#define CANCEL_WAIT (200 * NS_PER_MS)

_Static_assert(CONTROL_MAX_RANKS <= TUTTI_MC_MAX_TARGETS &&
                   CONTROL_MAX_RANKS + 2 <= TUTTI_MC_MAX_SIGNALS,
               "limits");

/* In these, a rank on the host may finish and leave without hearing from every other. */
enum {
    COLLS_FINISHED_ALONE =
        TUTTI_COLLS_ROOTED | UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_REDUCE_SCATTERV
};

typedef struct {
    tutti_device_call_t *call;
    cuda_team_t *team;
    slot_t *slot; /* NULL until it has one */
    member_t *self;
    bool may_lead;  /* is a candidate, and has not yet led or declined */
    bool leads;     /* has launched */
    bool follows;   /* its stream waits for `released` */
    bool withdrawn; /* before it had a slot */
    bool resumed;
    uint32_t awaited; /* other leaders, for which this one releases all from the host */
    uint64_t began, since, vetoed;
} run_t;

_Static_assert(sizeof(run_t) <= TUTTI_TASK_STATE_BYTES, "a run must fit in its task");

typedef struct {
    tutti_mc_signal_t steps[TUTTI_MC_MAX_SIGNALS];
    unsigned count;
} signals_t;

static run_t *run_of(tutti_task_t *task)
{
    return (run_t *)task->state;
}

static member_t *member_of(const run_t *run, tutti_rank_t rank)
{
    return control_member(&run->team->control, run->slot, rank);
}

static bool all_arrived(const tutti_task_t *task, uint64_t state)
{
    return (state & STATE_ARRIVALS) == task->coll.size;
}

/* Process ids alone repeat in containers. A forked child keeps the random bytes, but not the id. */
static uint64_t process_token(void)
{
    static _Atomic uint64_t token;
    uint64_t value = atomic_load(&token);

    if (unlikely(value == 0)) {
        memcpy(&value, (const void *)getauxval(AT_RANDOM), sizeof value); // NOLINT
        value = tutti_hash_mix(tutti_hash_mix(value, 0) >> 8, getpid()) | 1;
        atomic_store(&token, value);
    }
    return value;
}

static void signals_write(signals_t *signals, atomic_uint *word, uint32_t value)
{
    signals->steps[signals->count++] = (tutti_mc_signal_t){word, value, false};
}

static void signals_wait(signals_t *signals, atomic_uint *word, uint32_t bits)
{
    signals->steps[signals->count++] = (tutti_mc_signal_t){word, bits, true};
}

static void signals_follow(signals_t *signals, tutti_task_t *task)
{
    run_t *run = run_of(task);

    signals_wait(signals, &run->slot->released, 1u << task->coll.rank);
    signals_write(signals, &run->self->passed, 1);
    run->follows = true;
}

static ucc_status_t signals_flush(signals_t *signals, const tutti_device_call_t *call)
{
    unsigned count = signals->count;

    signals->count = 0;
    return call->streams->signal(call->stream, signals->steps, count);
}

static ucc_status_t gpu_failure(const tutti_task_t *task, ucc_status_t status)
{
    return tutti_services->task_fail(task, NULL, status, "CUDA failed on this rank's GPU");
}

static bool describe(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    const tutti_device_call_t *call = run_of(task)->call;
    member_t *self = run_of(task)->self;
    const tutti_coll_buffer_t *sides[SIDES] = {&coll->src, &coll->dst};

    atomic_store_explicit(&self->ready, !call->triggered, memory_order_relaxed);
    atomic_store_explicit(&self->finished, 0, memory_order_relaxed);
    atomic_store_explicit(&self->passed, 0, memory_order_relaxed);
    self->triggered = call->triggered;
    self->may_pass = call->may_pass;
    self->process = process_token();
    self->gpu = *call->streams->identity(call->stream.device);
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
        if (extent.bytes &&
            !call->streams->share(call->stream.device, tutti_coll_address(sides[s], extent.offset),
                                  extent.bytes, &self->shares[s])) {
            return false;
        }
    }
    return true;
}

static ucc_status_t map_buffers(run_t *run, plan_t *plan)
{
    const tutti_device_call_t *call = run->call;
    ucc_status_t status = UCC_OK;

    for (unsigned i = 0; i < plan->coll->size * SIDES && status == UCC_OK; i++) {
        const member_t *member = plan->members[i / SIDES];
        const tutti_mc_share_t *share = &member->shares[i % SIDES];
        void *base = (void *)share->base; // NOLINT(performance-no-int-to-ptr)

        if (share->bytes && member->process != run->self->process) {
            status = mappings_find(&run->team->mappings, call, member->process, share, &base);
        } else if (share->bytes && member->gpu.id != run->self->gpu.id) {
            status = call->streams->reach(call->stream.device, base);
        }
        plan->shifts[i / SIDES][i % SIDES] = (uintptr_t)base - share->base;
    }
    return status;
}

/* The first leader releases everyone, once the others have finished. */
static void signals_close(signals_t *signals, tutti_task_t *task, const plan_t *plan)
{
    run_t *run = run_of(task);
    bool triggered = run->call->triggered;

    if (plan->own_index > 0 || (plan->n_leaders > 1 && !triggered)) {
        signals_write(signals, &run->self->finished, 1);
        if (triggered) {
            signals_follow(signals, task);
        }
        for (tutti_rank_t i = 0; i < plan->n_leaders && plan->own_index == 0; i++) {
            run->awaited |= 1u << plan->leaders[i];
        }
        return;
    }
    for (tutti_rank_t i = 1; i < plan->n_leaders; i++) {
        signals_wait(signals, &member_of(run, plan->leaders[i])->finished, 1);
    }
    signals_write(signals, &run->slot->released, ALL_RANKS);
}

static ucc_status_t launch(tutti_task_t *task, plan_t *plan)
{
    run_t *run = run_of(task);
    const tutti_coll_t *coll = &task->coll;
    signals_t signals;
    tutti_mc_jobs_t jobs = {plan_next_job, plan,
                            tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING) ? &coll->reduction
                                                                                 : NULL,
                            coll->reduction.divisor, &run->slot->veto};

    signals.count = 0;
    if (run->call->triggered && plan->n_leaders > 1) {
        signals_write(&signals, &run->self->ready, 1);
    }
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        if (rank != coll->rank && !atomic_load(&plan->members[rank]->ready)) {
            signals_wait(&signals, &member_of(run, rank)->ready, 1);
        }
    }
    run->leads = run->team->led_last = true;
    atomic_store(&run->slot->launched, 1);
    ucc_status_t status = signals_flush(&signals, run->call);
    if (status == UCC_OK) {
        status = run->call->streams->run(run->call->stream, &jobs);
    }
    if (status == UCC_OK) {
        signals_close(&signals, task, plan);
        status = signals_flush(&signals, run->call);
    }
    mappings_trim(&run->team->mappings, run->team->config->cache_size);
    return status == UCC_OK ? UCC_OK : gpu_failure(task, status);
}

/* Every candidate comes to the same decision: 0, or the state bit that ends the collective here. */
static uint64_t decide(const tutti_task_t *task, const plan_t *plan, control_header_t *header)
{
    bool all_may_pass = true, any_triggered = false;
    unsigned gpu_facts = plan->n_gpus > 1 ? GPUS_SEVERAL : 0;

    for (tutti_rank_t rank = 0; rank < task->coll.size; rank++) {
        all_may_pass &= plan->members[rank]->may_pass;
        any_triggered |= plan->members[rank]->triggered;
    }
    if (plan->n_gpus > 1 && plan->n_gpus == task->group->size) {
        gpu_facts |= GPUS_ONE_EACH;
    }
    if (plan->n_leaders == 0) {
        gpu_facts |= GPUS_UNREACHABLE;
    }
    if (gpu_facts & ~atomic_load(&header->gpu_facts)) {
        atomic_fetch_or(&header->gpu_facts, gpu_facts);
    }
    if ((gpu_facts & GPUS_ONE_EACH) && all_may_pass && !any_triggered) {
        return STATE_PASS;
    }
    return plan->n_leaders == 0 ? STATE_TO_HOST : 0;
}

/* For a candidate, once all have arrived. */
static ucc_status_t lead_if_chosen(tutti_task_t *task)
{
    run_t *run = run_of(task);
    control_t *control = &run->team->control;
    plan_t plan;

    plan_init(&plan, &task->coll, control, run->slot);
    uint64_t decision = decide(task, &plan, control->header);
    if (decision || plan.own_index == plan.n_leaders || atomic_load(&run->slot->veto)) {
        if (decision) {
            atomic_fetch_or(&run->slot->state, decision);
        }
        run->may_lead = false;
        return UCC_OK;
    }
    /* The library's own stream serves every collective, so it must never wait for one. */
    for (tutti_rank_t rank = 0; rank < task->coll.size && !run->call->triggered; rank++) {
        if (!atomic_load(&plan.members[rank]->ready)) {
            return UCC_OK;
        }
    }
    run->may_lead = false;
    ucc_status_t status = tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_PAIRWISE_SIZES)
                              ? plan_check(&plan, task)
                              : UCC_OK;
    if (status != UCC_OK || map_buffers(run, &plan) == UCC_OK) {
        return status == UCC_OK ? launch(task, &plan) : status;
    }
    if (plan.n_leaders > 1) {
        return tutti_services->task_fail(
            task, NULL, UCC_ERR_NO_RESOURCE,
            "cannot map another rank's GPU memory; UCC_TLS=^cuda avoids it");
    }
    if (!run->team->mappings.has_worked) {
        log_warn(
            "cannot map another rank's GPU memory; this team's GPU buffers go through the host");
        atomic_fetch_or(&control->header->gpu_facts, GPUS_UNREACHABLE);
    }
    atomic_fetch_or(&run->slot->state, STATE_TO_HOST);
    return UCC_OK;
}

/* A triggered rank stays a candidate only if all arrive within a short time. */
static uint64_t spin_for_peers(tutti_task_t *task, uint64_t state)
{
    run_t *run = run_of(task);
    bool wanted =
        run->team->led_last || (atomic_load(&run->team->control.header->gpu_facts) & GPUS_SEVERAL);
    uint64_t end = wanted && !task->group->crowded && !all_arrived(task, state)
                       ? clock_after(clock_now(), run->team->config->leader_wait)
                       : 0;

    while (!all_arrived(task, state)) {
        if (end && !(state & STATE_TO_HOST) && clock_now() < end) {
            cpu_relax();
            state = atomic_load(&run->slot->state);
        } else if (atomic_compare_exchange_weak(&run->slot->state, &state,
                                                state & ~STATE_CANDIDATE(task->coll.rank))) {
            run->may_lead = false;
            break;
        }
    }
    return state;
}

static ucc_status_t place_on_stream(tutti_task_t *task, uint64_t state)
{
    run_t *run = run_of(task);
    signals_t signals;

    state = spin_for_peers(task, state);
    run->team->led_last = false;
    if (run->may_lead && !(state & STATE_TO_HOST)) {
        ucc_status_t status = lead_if_chosen(task);
        if (status != UCC_OK || run->leads) {
            run->call->placed = run->leads;
            return status;
        }
    }
    if (atomic_load(&run->slot->state) & STATE_TO_HOST) {
        return UCC_OK;
    }
    signals.count = 0;
    signals_write(&signals, &run->self->ready, 1);
    signals_follow(&signals, task);
    run->call->placed = true;
    ucc_status_t status = signals_flush(&signals, run->call);
    return status == UCC_OK ? UCC_OK : gpu_failure(task, status);
}

static void cuda_withdraw(tutti_task_t *task)
{
    run_t *run = run_of(task);
    uint64_t state = run->slot ? atomic_load(&run->slot->state) : 0;

    run->withdrawn = !run->slot;
    while (run->slot && !all_arrived(task, state) &&
           !atomic_compare_exchange_weak(&run->slot->state, &state, state | STATE_TO_HOST)) {
    }
}

static ucc_status_t arrive(tutti_task_t *task)
{
    run_t *run = run_of(task);
    tutti_rank_t rank = task->coll.rank;
    slot_t *slot;
    ucc_status_t status = control_join(&run->team->control, task, run->call->may_pass, &slot);

    if (status != UCC_OK) {
        return status;
    }
    run->slot = slot;
    if (run->slot->signature != task->signature || run->slot->size != task->coll.size) {
        unsigned others = atomic_load(&run->slot->arrived);
        uint64_t signature = run->slot->signature;
        control_leave(&run->team->control, run->slot);
        run->slot = NULL;
        tutti_rank_t other = others ? (tutti_rank_t)__builtin_ctz(others) : task->coll.size;
        return other < task->coll.size
                   ? tutti_services->task_mismatch(task, tutti_task_peer(task, other), signature)
                   : UCC_INPROGRESS;
    }
    run->self = member_of(run, rank);
    if (!describe(task)) {
        cuda_withdraw(task);
    }
    uint64_t mine = 1 + STATE_CANDIDATE(rank);
    atomic_fetch_or(&run->slot->arrived, 1u << rank);
    uint64_t state = atomic_fetch_add(&run->slot->state, mine) + mine;
    run->may_lead = true;
    return run->call->triggered ? place_on_stream(task, state) : UCC_OK;
}

/* Falling back to the host is safe while a rank is missing, but slow once a stream waits. */
static void time_out_to_host(tutti_task_t *task)
{
    run_t *run = run_of(task);
    double patience = run->team->config->patience;

    if (run->call->triggered ||
        (run->call->watched && !tutti_coll_kind_in(task->coll.kind, COLLS_FINISHED_ALONE))) {
        return;
    }
    /* With no watchdog to tell, a rank that has never used its GPU is likely on the host. */
    if (!run->call->watched &&
        (tutti_rank_t)__builtin_popcount(run->team->control.header->attached) < task->group->size) {
        patience /= 10;
    }
    run->began = run->began ? run->began : clock_coarse();
    if (clock_coarse() > clock_after(run->began, patience)) {
        cuda_withdraw(task);
    }
}

/* Another rank has cancelled. Its notice should arrive soon, and gives a better error message. */
static ucc_status_t await_reason(tutti_task_t *task)
{
    run_t *run = run_of(task);

    run->vetoed = run->vetoed ? run->vetoed : clock_coarse();
    if (clock_coarse() - run->vetoed < REASON_WAIT) {
        return UCC_INPROGRESS;
    }
    ucc_status_t status = (ucc_status_t)atomic_load(&run->slot->veto);
    return tutti_services->task_fail(task, NULL, status < UCC_OK ? status : UCC_ERR_NO_MESSAGE,
                                     "another rank has given it up");
}

static ucc_status_t await_release(tutti_task_t *task)
{
    run_t *run = run_of(task);
    slot_t *slot = run->slot;

    while (run->awaited && atomic_load(&member_of(run, __builtin_ctz(run->awaited))->finished)) {
        run->awaited &= run->awaited - 1;
        if (!run->awaited) {
            atomic_store(&slot->released, ALL_RANKS);
        }
    }
    bool done = (atomic_load(&slot->released) >> task->coll.rank & 1) &&
                (!run->follows || atomic_load(&run->self->passed));
    if (unlikely(atomic_load(&slot->veto))) {
        return await_reason(task);
    }
    if (done) {
        return UCC_OK;
    }
    ucc_status_t status = run->call->streams->check(run->call->stream.device, &run->since);
    return status == UCC_INPROGRESS ? status : gpu_failure(task, status);
}

static ucc_status_t cuda_advance(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status = run->slot ? UCC_OK : run->withdrawn ? TUTTI_DEVICE_TO_HOST : arrive(task);

    if (status == UCC_INPROGRESS) {
        time_out_to_host(task);
    }
    if (status != UCC_OK) {
        return status;
    }
    uint64_t state = atomic_load(&run->slot->state);
    if (run->may_lead && all_arrived(task, state) && !(state & (STATE_TO_HOST | STATE_PASS))) {
        status = lead_if_chosen(task);
        if (status != UCC_OK) {
            return status;
        }
        state = atomic_load(&run->slot->state);
    }
    if (state & STATE_PASS) {
        return TUTTI_DEVICE_PASS;
    }
    if ((state & STATE_TO_HOST) && !run->resumed) {
        if (!run->follows || atomic_load(&run->self->ready)) {
            return TUTTI_DEVICE_TO_HOST;
        }
    } else if (!all_arrived(task, state) && !run->resumed) {
        time_out_to_host(task);
    }
    return await_release(task);
}

/* A side must lie in one allocation that has a handle, unless the collective is about to pass. */
static bool cuda_takes(const tutti_offer_t *offer, const tutti_device_call_t *call,
                       const tutti_coll_t *coll, const tutti_coll_buffer_t *side)
{
    const control_header_t *header = ((const cuda_team_t *)offer->owner)->control.header;
    tutti_block_t extent = tutti_side_extent(coll, side);

    return (call->may_pass && header && (atomic_load(&header->gpu_facts) & GPUS_ONE_EACH)) ||
           call->streams->share(call->stream.device, tutti_coll_address(side, extent.offset),
                                extent.bytes, NULL);
}

static ucc_status_t cuda_begin(tutti_task_t *task, tutti_device_call_t *call)
{
    cuda_team_t *team = task->offer->owner;

    *run_of(task) = (run_t){.call = call, .team = team};
    if (unlikely(!team->control.header)) {
        team->attach_failed =
            team->attach_failed || control_attach(&team->control, task->group, call) != UCC_OK;
        if (team->attach_failed) {
            return TUTTI_DEVICE_TO_HOST;
        }
    }
    return cuda_advance(task);
}

static void cuda_resume(tutti_task_t *task)
{
    run_t *run = run_of(task);

    run->resumed = true;
    atomic_fetch_or(&run->slot->released, 1u << task->coll.rank);
}

/* A kernel that has not begun will see the veto. A running one is awaited for a bounded time. */
static void cuda_cancel(tutti_task_t *task)
{
    run_t *run = run_of(task);
    slot_t *slot = run->slot;

    if (!slot) {
        return;
    }
    /* The team has failed already, so this only gives its status. */
    atomic_store(&slot->veto,
                 tutti_services->task_fail(task, NULL, UCC_ERR_NO_MESSAGE, "cancelled"));
    bool exposed = atomic_load(&slot->launched) && (run->leads || atomic_load(&run->self->ready));
    for (tutti_rank_t rank = 0; rank < task->coll.size && run->leads; rank++) {
        atomic_store(&member_of(run, rank)->ready, 1);
    }
    uint64_t end = clock_now() + CANCEL_WAIT;
    while (exposed && !run->team->waited_long && atomic_load(&slot->released) != ALL_RANKS) {
        run->team->waited_long = clock_now() > end;
    }
    for (tutti_rank_t rank = 0; rank < task->coll.size && run->leads; rank++) {
        atomic_store(&member_of(run, rank)->finished, 1);
    }
    atomic_fetch_or(&slot->released, 1u << task->coll.rank);
    /* Streams may still look at the slot, so it is never given back. */
    run->slot = NULL;
}

/* Until now the slot has told latecomers if the collective went to the host. */
static void cuda_release(tutti_task_t *task)
{
    run_t *run = run_of(task);

    if (run->slot) {
        control_leave(&run->team->control, run->slot);
    }
}

static void cuda_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const slot_t *slot = run_of(task)->slot;
    uint64_t state = slot ? atomic_load(&slot->state) : 0;
    unsigned excused = slot && !all_arrived(task, state) ? atomic_load(&slot->arrived) : 0;

    if (slot &&
        ((state & STATE_TO_HOST) || (atomic_load(&slot->released) && !atomic_load(&slot->veto)))) {
        return;
    }
    for (tutti_rank_t rank = 0; rank < task->coll.size; rank++) {
        if (rank != task->coll.rank && !(excused >> rank & 1)) {
            visitor(visit, tutti_task_peer(task, rank));
        }
    }
}

const tutti_device_ops_t cuda_ops = {
    .task = {.advance = cuda_advance,
             .cancel = cuda_cancel,
             .release = cuda_release,
             .blockers = cuda_blockers},
    .takes = cuda_takes,
    .begin = cuda_begin,
    .withdraw = cuda_withdraw,
    .resume = cuda_resume,
};
