/*
 * One collective. NCCL needs every rank, in the same order, and notices no mismatch. So the ranks
 * compare their calls on the host: whether all have come, after the same collectives, with counts
 * that match. A triggered collective is launched at once, unless it awaits all, and is compared
 * later, during progress; its request ends only after both. Any other is launched once it has been
 * compared.
 *
 * A message is launched during progress. The program may then be in a driver call that waits for
 * all kernels and blocks further launches, so ranks that had each launched one end of different
 * messages would wait in a circle. Therefore the end with the lower id launches first and only then
 * compares, which tells the other to launch. A pair's first message cannot do so, as it connects.
 */
#include "components/tl/nccl/team.h"
#include "utils/clock.h"

#define CHECK_LABEL UINT64_C(0x6e63636c766f)
#define ABORT_WAIT (2 * NS_PER_SECOND)

typedef struct {
    uint64_t order, balance;
} summary_t;

typedef struct {
    nccl_team_t *team;
    tutti_list_t link;
    bool is_eager; /* it is launched before it has been compared */
    bool goes_first;
    bool holds, begun, launched;
    tutti_mc_fence_t *fence;
    tutti_task_t *check; /* while it runs; the call is `settled` once it has passed */
    summary_t own, sum;
} run_t;

_Static_assert(sizeof(run_t) <= TUTTI_TASK_STATE_BYTES, "a run must fit in its task");

static run_t *run_of(tutti_task_t *task)
{
    return (run_t *)task->state;
}

/* ---- Comparing ---- */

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

/* Its messages carry the collective's signature, so a mismatch there fails it. */
static ucc_status_t check_start(tutti_task_t *task)
{
    const unsigned type = TUTTI_DATATYPE_INDEX(UCC_DT_UINT64);
    run_t *run = run_of(task);
    tutti_coll_t allreduce = {
        .kind = TUTTI_COLL_ALLREDUCE,
        .rank = task->coll.rank,
        .size = task->coll.size,
        .bytes = sizeof(summary_t),
        .total_bytes = sizeof(summary_t),
        .element_size = sizeof(uint64_t),
        .src = {.base = (char *)&run->own},
        .dst = {.base = (char *)&run->sum},
        .reduction = {tutti_services->mc_find(UCC_MEMORY_TYPE_HOST)->host_kernel(type, UCC_OP_SUM),
                      NULL, 1, type, UCC_OP_SUM}};

    run->own.balance = length_balance(&task->coll);
    ucc_status_t status = tutti_services->task_create(task, task->group, &allreduce, &run->check);
    if (status != UCC_OK) {
        return tutti_services->task_fail(
            task, NULL, status == UCC_ERR_NO_MEMORY ? status : UCC_ERR_NO_RESOURCE,
            "tl/nccl needs a transport for host memory too; see UCC_TLS");
    }
    return tutti_task_start(run->check, tutti_hash_mix(task->operation, CHECK_LABEL));
}

static ucc_status_t check_advance(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status = run->check ? tutti_task_advance(run->check) : check_start(task);

    if (status != UCC_OK) {
        return status;
    }
    tutti_services->task_destroy(run->check);
    run->check = NULL;
    if (run->sum.balance != 0) {
        return tutti_services->task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                                         "the count differs between a sender and its receiver");
    }
    task->device->settled = run->sum.order == run->own.order * task->coll.size;
    if (!task->device->settled && run->begun) {
        return tutti_services->task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                                         "the ranks posted their collectives in different orders, "
                                         "and it is on NCCL's stream already");
    }
    return task->device->settled ? UCC_OK : TUTTI_DEVICE_PASS;
}

/* ---- Launching ---- */

static ucc_status_t add_last_steps(tutti_task_t *task, tutti_mc_stream_t stream)
{
    const tutti_coll_t *coll = &task->coll;
    const tutti_mc_stream_ops_t *streams = task->device->streams;
    const void *sum = coll->dst.base;
    ucc_status_t status = UCC_OK;

    tutti_device_unlock(task);
    if (calls_leave_division(coll) && sum) {
        tutti_mc_reduce_t divide = {coll->dst.base,
                                    &sum,
                                    1,
                                    coll->bytes / coll->element_size,
                                    coll->reduction.divisor,
                                    &coll->reduction,
                                    coll->dst.memory};
        status = tutti_mc_reduce_on(streams, stream, &divide);
    }
    if (status == UCC_OK && !stream.capture) {
        status = streams->fence(stream, false, &run_of(task)->fence);
    }
    tutti_device_lock(task);
    return status;
}

/* A team has its own stream, so that two teams' collectives never wait behind each other. */
static ucc_status_t launch(tutti_task_t *task)
{
    run_t *run = run_of(task);
    tutti_device_call_t *call = task->device;
    tutti_mc_stream_t stream = call->triggered ? call->stream : run->team->stream;

    if (run->team->queue.next != &run->link ||
        !(call->settled || (run->is_eager && !call->awaits_all)) ||
        !(call->triggered || run->holds || (run->holds = call->streams->try_hold()))) {
        return UCC_INPROGRESS;
    }
    bool tells_peer = run->goes_first && !run->begun;
    ucc_status_t status = comm_launch(run->team, task, stream, &run->begun);
    if (status >= UCC_OK && tells_peer) { /* now, as the program may make no more progress */
        ucc_status_t compared = check_advance(task);
        status = compared < UCC_OK ? compared : status;
    }
    status = status == UCC_OK ? add_last_steps(task, stream) : status;
    if (status == UCC_OK) {
        run->launched = true;
        call->placed = call->triggered;
        tutti_list_remove(&run->link);
    }
    return status;
}

static ucc_status_t nccl_advance(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_device_call_t *call = task->device;

    if (run->team->is_broken) {
        return UCC_ERR_NO_MESSAGE;
    }
    bool compares = !call->settled && (run->begun || !run->goes_first);
    ucc_status_t status = compares ? check_advance(task) : UCC_OK;
    if (status >= UCC_OK) {
        status = run->launched ? UCC_OK : launch(task);
    }
    if (status != UCC_OK || !run->fence) {
        return status;
    }
    status = call->streams->peek(run->fence);
    const char *problem = status < UCC_OK ? "CUDA failed on its GPU" : comm_problem(run->team);
    if (problem) {
        return tutti_services->task_fail(task, NULL, UCC_ERR_NO_MESSAGE,
                                         "NCCL failed: %s; NCCL_DEBUG=WARN says more", problem);
    }
    return call->settled ? status : UCC_INPROGRESS;
}

/* Unlike a broadcast, a send and a receive connect once for all sizes. */
static void start_message(tutti_task_t *task)
{
    run_t *run = run_of(task);
    tutti_coll_t *coll = &task->coll;

    coll->kind = coll->rank == coll->root ? TUTTI_COLL_SEND : TUTTI_COLL_RECV;
    if (run->team->has_had_message) {
        run->is_eager = run->goes_first =
            tutti_task_peer(task, coll->rank)->id < tutti_task_peer(task, !coll->rank)->id;
    }
    run->team->has_had_message = true;
}

static ucc_status_t nccl_start(tutti_task_t *task)
{
    nccl_team_t *team = task->offer->owner;
    run_t *run = run_of(task);
    const tutti_device_call_t *call = task->device;

    team->order += tutti_hash_mix(task->operation, CHECK_LABEL);
    *run = (run_t){.team = team,
                   .is_eager = call->triggered && !call->stream.capture,
                   .own.order = tutti_hash_mix(team->order, CHECK_LABEL)};
    if (call->is_message) {
        start_message(task);
    }
    tutti_list_append(&team->queue, &run->link);
    if (!run->is_eager || team->is_broken) {
        return nccl_advance(task);
    }
    ucc_status_t status = launch(task);
    return status == UCC_OK ? UCC_INPROGRESS : status;
}

/* Aborting makes NCCL's kernels return, and with that the stream goes on. */
static void nccl_cancel(tutti_task_t *task)
{
    run_t *run = run_of(task);
    uint64_t end = clock_now() + ABORT_WAIT;
    bool waits = !run->team->is_broken;

    if (task->device->withdrawn) {
        /* The rank on the host has not counted it; after a check that has ended, all have. */
        run->team->order -= tutti_hash_mix(task->operation, CHECK_LABEL);
        return;
    }
    comm_abort(run->team);
    while (waits && run->fence && task->device->streams->peek(run->fence) == UCC_INPROGRESS &&
           clock_now() < end) {
    }
}

static void nccl_release(tutti_task_t *task)
{
    run_t *run = run_of(task);
    const tutti_mc_stream_ops_t *streams = task->device->streams;

    if (run->check) {
        tutti_task_cancel(run->check);
        tutti_services->task_destroy(run->check);
    }
    tutti_list_remove(&run->link);
    if (run->fence && streams->peek(run->fence) != UCC_INPROGRESS) {
        streams->discard(run->fence);
    }
    if (run->holds) {
        streams->hold_end();
    }
}

static bool nccl_accepts(const tutti_offer_t *offer, const tutti_task_t *task)
{
    return !tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_REDUCING) ||
           calls_can_reduce(&task->coll.reduction);
}

/* NCCL faults on a misaligned element, and cannot exchange blocks in place. */
static bool nccl_takes(const tutti_offer_t *offer, const tutti_device_call_t *call,
                       const tutti_coll_t *coll, const tutti_coll_buffer_t *side)
{
    return (uintptr_t)side->base % coll->element_size == 0 &&
           !(coll->in_place && side == &coll->src &&
             tutti_coll_kind_in(coll->kind, UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV));
}

static bool nccl_watch_graphs(void *team, bool failed)
{
    if (failed) {
        comm_abort(team);
    }
    return !comm_problem(team);
}

const tutti_device_ops_t nccl_ops = {
    .task = {.start = nccl_start,
             .advance = nccl_advance,
             .cancel = nccl_cancel,
             .release = nccl_release},
    .accepts = nccl_accepts,
    .takes = nccl_takes,
    .local_step = local_step,
    .connect = comm_connect,
    .watch_graphs = nccl_watch_graphs,
};
