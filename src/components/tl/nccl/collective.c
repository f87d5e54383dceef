/*
 * One collective. NCCL needs every rank, in the same order, so the ranks first vote on the host:
 * whether all have come, after the same collectives, with counts that match. A triggered collective
 * that is bound to be in order does not wait for the vote, which can then only fail it.
 */
#include "components/tl/nccl/team.h"
#include "utils/clock.h"

#define VOTE_LABEL UINT64_C(0x6e63636c766f)
/* NCCL launches from a thread of its own, which the application's lock should cover. */
#define LAUNCH_WAIT (2 * NS_PER_MS)
#define ABORT_WAIT (2 * NS_PER_SECOND)

typedef struct {
    uint64_t order, balance;
} vote_t;

typedef struct {
    tutti_device_call_t *call;
    nccl_team_t *team;
    tutti_list_t link;
    enum { RUN_QUEUED, RUN_LAUNCHING, RUN_LAUNCHED } stage;
    tutti_task_t *voting; /* NULL once the vote is in */
    vote_t vote, tally;
    bool withdrawn;
    tutti_mc_fence_t *fence;
} run_t;

_Static_assert(sizeof(run_t) <= TUTTI_TASK_STATE_BYTES, "a run must fit in its task");

static run_t *run_of(tutti_task_t *task)
{
    return (run_t *)task->state;
}

/* Over all ranks this sums to 0 if both ends of every message agree on its length. */
static uint64_t length_balance(const tutti_coll_t *coll)
{
    uint64_t balance = 0;

    for (tutti_rank_t peer = 0;
         peer < coll->size && tutti_coll_kind_in(coll->kind, TUTTI_COLLS_PAIRWISE_SIZES); peer++) {
        size_t out = calls_block(coll, &coll->src, peer).bytes;
        size_t in = calls_block(coll, &coll->dst, peer).bytes;
        balance += out ? tutti_hash_mix((uint64_t)coll->rank << 32 | peer, out) : 0;
        balance -= in ? tutti_hash_mix((uint64_t)peer << 32 | coll->rank, in) : 0;
    }
    return balance;
}

static ucc_status_t vote_start(tutti_task_t *task)
{
    const unsigned type = TUTTI_DATATYPE_INDEX(UCC_DT_UINT64);
    run_t *run = run_of(task);
    tutti_coll_t allreduce = {
        .kind = TUTTI_COLL_ALLREDUCE,
        .bytes = sizeof(vote_t),
        .total_bytes = sizeof(vote_t),
        .element_size = sizeof(uint64_t),
        .src = {.base = (char *)&run->vote},
        .dst = {.base = (char *)&run->tally},
        .reduction = {tutti_services->mc_find(UCC_MEMORY_TYPE_HOST)->host_kernel(type, UCC_OP_SUM),
                      NULL, 1, type, UCC_OP_SUM}};

    run->team->order += tutti_hash_mix(task->operation, VOTE_LABEL);
    run->vote = (vote_t){tutti_hash_mix(run->team->order, VOTE_LABEL), length_balance(&task->coll)};
    return exchange_start(task, allreduce, VOTE_LABEL, &run->voting);
}

static ucc_status_t go_to_host(tutti_task_t *task, const char *why)
{
    run_t *run = run_of(task);

    run->team->disagreed = true;
    if (run->stage != RUN_QUEUED) {
        return tutti_services->task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                                         "%s, and it is on NCCL's stream already", why);
    }
    tutti_list_remove(&run->link);
    return TUTTI_DEVICE_TO_HOST;
}

/* Takes the outcome of a step of the vote. UCC_OK unless the collective cannot run here. */
static ucc_status_t vote_count(tutti_task_t *task, ucc_status_t status)
{
    run_t *run = run_of(task);

    if (status == UCC_INPROGRESS && run->withdrawn) {
        exchange_drop(&run->voting, true);
        run->team->order -= tutti_hash_mix(task->operation, VOTE_LABEL);
        return go_to_host(task, "a rank runs it in host memory");
    }
    if (status != UCC_OK) {
        return status == UCC_INPROGRESS ? UCC_OK : status;
    }
    exchange_drop(&run->voting, false);
    run->call->settled = true;
    if (run->tally.balance != 0) {
        return tutti_services->task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                                         "the count differs between a sender and its receiver");
    }
    return run->tally.order == run->vote.order * task->coll.size
               ? UCC_OK
               : go_to_host(task, "the ranks posted their collectives in different orders");
}

/* On NCCL's thread this handle would name another stream, so the team's side stream is used. */
static bool needs_side_stream(const tutti_device_call_t *call)
{
    return call->stream.handle == cudaStreamPerThread;
}

static ucc_status_t side_stream_follow(nccl_team_t *team, const tutti_device_call_t *call)
{
    ucc_status_t status =
        team->side_stream.handle ? UCC_OK : call->streams->create(team->device, &team->side_stream);
    return status == UCC_OK ? call->streams->order(call->stream, team->side_stream) : status;
}

static ucc_status_t launch(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_device_call_t *call = run->call;

    if ((needs_side_stream(call) && side_stream_follow(run->team, call) != UCC_OK) ||
        call->streams->enter(call->stream.device) != UCC_OK) {
        return UCC_ERR_NO_MESSAGE;
    }
    cudaStream_t stream =
        needs_side_stream(call) ? run->team->side_stream.handle : call->stream.handle;
    uint64_t end = clock_now() + LAUNCH_WAIT;
    run->stage = RUN_LAUNCHING;
    call->streams->hold_begin();
    tutti_services->device_lock();
    ucc_status_t status =
        comm_status(run->team, task, calls_enqueue(&task->coll, run->team->comm, stream));
    while (status == UCC_INPROGRESS && clock_now() < end) {
        status = comm_status(run->team, task, ncclSuccess);
    }
    tutti_services->device_unlock();
    call->streams->leave();
    return status;
}

static ucc_status_t finish_launch(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_coll_t *coll = &task->coll;
    tutti_device_call_t *call = run->call;
    ucc_status_t status = needs_side_stream(call)
                              ? call->streams->order(run->team->side_stream, call->stream)
                              : UCC_OK;

    if (status == UCC_OK && calls_leave_division(coll) && coll->dst.base) {
        const void *sum = coll->dst.base;
        tutti_mc_reduce_t divide = {coll->dst.base,
                                    &sum,
                                    1,
                                    coll->bytes / coll->element_size,
                                    coll->reduction.divisor,
                                    &coll->reduction,
                                    coll->dst.memory};
        status = tutti_mc_reduce_on(call->streams, call->stream, &divide);
    }
    run->stage = RUN_LAUNCHED;
    call->placed = call->triggered;
    tutti_list_remove(&run->link);
    return status == UCC_OK ? call->streams->fence(call->stream, false, &run->fence) : status;
}

static ucc_status_t run_continue(tutti_task_t *task)
{
    run_t *run = run_of(task);
    nccl_team_t *team = run->team;
    ucc_status_t status = UCC_OK;

    if (team->stage == COMM_UNUSABLE || team->stage == COMM_BROKEN) {
        return team->stage == COMM_UNUSABLE ? TUTTI_DEVICE_PASS : UCC_ERR_NO_MESSAGE;
    }
    if (run->stage == RUN_QUEUED) {
        bool eager = run->call->triggered && run->call->in_order && !team->disagreed &&
                     team->stage == COMM_READY;
        if (team->queue.next != &run->link || (run->voting && !eager)) {
            return UCC_INPROGRESS;
        }
        status = comm_advance(team, task, run->call);
        if (status == UCC_OK && run->call->stream.device != team->device) {
            return tutti_services->task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                                             "NCCL serves this team on GPU %d, not on GPU %d",
                                             team->device, run->call->stream.device);
        }
        status = status == UCC_OK ? launch(task) : status;
    } else {
        status = comm_status(team, task, ncclSuccess);
    }
    if (status == UCC_OK && run->stage == RUN_LAUNCHING) {
        status = finish_launch(task);
    }
    if (status < UCC_OK || run->stage != RUN_LAUNCHED) {
        return status;
    }
    status = run->call->streams->peek(run->fence);
    if (status < UCC_OK) {
        return tutti_services->task_fail(task, NULL, status, "CUDA failed on this rank's GPU");
    }
    return run->voting ? UCC_INPROGRESS : status;
}

static ucc_status_t nccl_advance(tutti_task_t *task)
{
    tutti_task_t *voting = run_of(task)->voting;
    ucc_status_t status = voting ? vote_count(task, tutti_task_advance(voting)) : UCC_OK;

    return status == UCC_OK ? run_continue(task) : status;
}

static ucc_status_t nccl_begin(tutti_task_t *task, tutti_device_call_t *call)
{
    nccl_team_t *team = task->offer->owner;
    run_t *run = run_of(task);

    *run = (run_t){.call = call, .team = team};
    tutti_list_init(&run->link);
    if (team->stage != COMM_NONE && call->stream.device != team->device) {
        return TUTTI_DEVICE_TO_HOST;
    }
    tutti_list_append(&team->queue, &run->link);
    ucc_status_t status = vote_count(task, vote_start(task));
    return status == UCC_OK ? run_continue(task) : status;
}

static void nccl_withdraw(tutti_task_t *task)
{
    run_of(task)->withdrawn = true;
}

/* Aborting makes NCCL's kernels return, and with that the stream goes on. */
static void nccl_cancel(tutti_task_t *task)
{
    run_t *run = run_of(task);
    uint64_t end = clock_now() + ABORT_WAIT;
    bool waits = run->team->stage != COMM_BROKEN;

    comm_abort(run->team);
    while (waits && run->fence && run->call->streams->peek(run->fence) == UCC_INPROGRESS &&
           clock_now() < end) {
    }
}

static void nccl_release(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_mc_stream_ops_t *streams = run->call->streams;

    exchange_drop(&run->voting, true);
    tutti_list_remove(&run->link);
    if (run->fence && streams->peek(run->fence) != UCC_INPROGRESS) {
        streams->discard(run->fence);
    }
    if (run->stage != RUN_QUEUED) {
        streams->hold_end();
    }
}

static bool nccl_accepts(const tutti_offer_t *offer, const tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;

    return coll->size == task->group->size && task->first == 0 && task->stride == 1 &&
           (!tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING) ||
            calls_can_reduce(&coll->reduction));
}

/* NCCL faults on a misaligned element, and cannot exchange blocks in place. */
static bool nccl_takes(const tutti_offer_t *offer, const tutti_device_call_t *call,
                       const tutti_coll_t *coll, const tutti_coll_buffer_t *side)
{
    return (uintptr_t)side->base % coll->element_size == 0 &&
           !(coll->in_place && side == &coll->src &&
             tutti_coll_kind_in(coll->kind, UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV));
}

static bool nccl_usable(const tutti_offer_t *offer)
{
    return ((const nccl_team_t *)offer->owner)->stage != COMM_UNUSABLE;
}

const tutti_device_ops_t nccl_ops = {
    .task = {.advance = nccl_advance, .cancel = nccl_cancel, .release = nccl_release},
    .needs_watching = true,
    .takes = nccl_takes,
    .accepts = nccl_accepts,
    .usable = nccl_usable,
    .begin = nccl_begin,
    .withdraw = nccl_withdraw,
    .local_step = local_step,
};
