/* A team's communicator. It is nonblocking, so that no call waits for a rank that may be dead. */
#include "components/tl/nccl/team.h"
#include "utils/clock.h"

#include <stdlib.h>

#define FACTS_LABEL UINT64_C(0x6e63636c6661)
#define NAME_LABEL UINT64_C(0x6e63636c6964)
#define CLOSE_SECONDS 10

ucc_status_t exchange_start(const tutti_task_t *task, tutti_coll_t coll, uint64_t label,
                            tutti_task_t **exchange)
{
    coll.rank = task->coll.rank;
    coll.size = task->coll.size;
    ucc_status_t status = tutti_services->task_create(task, task->group, &coll, exchange);
    if (status != UCC_OK) {
        return tutti_services->task_fail(
            task, NULL, status == UCC_ERR_NO_MEMORY ? status : UCC_ERR_NO_RESOURCE,
            "tl/nccl needs a transport for host memory too; see UCC_TLS");
    }
    return tutti_task_start(*exchange, tutti_hash_mix(task->operation, label));
}

void exchange_drop(tutti_task_t **exchange, bool cancel)
{
    if (*exchange) {
        if (cancel) {
            tutti_task_cancel(*exchange);
        }
        tutti_services->task_destroy(*exchange);
        *exchange = NULL;
    }
}

ucc_status_t comm_status(const nccl_team_t *team, const tutti_task_t *task, ncclResult_t result)
{
    ncclResult_t state = result;

    if (result == ncclSuccess || result == ncclInProgress) {
        result = nccl.CommGetAsyncError(team->comm, &state);
        state = result == ncclSuccess ? state : result;
    }
    if (state == ncclSuccess || state == ncclInProgress) {
        return state == ncclSuccess ? UCC_OK : UCC_INPROGRESS;
    }
    return tutti_services->task_fail(task, NULL, UCC_ERR_NO_MESSAGE,
                                     "NCCL failed: %s; NCCL_DEBUG=WARN says more",
                                     nccl.GetErrorString(state));
}

static ucc_status_t compare_start(nccl_team_t *team, const tutti_task_t *task,
                                  const tutti_device_call_t *call)
{
    const tutti_group_t *group = task->group;
    const char *host_id = getenv("NCCL_HOSTID");
    const char *problem = library_open(team->config->library);

    if (problem) {
        log_info("cannot use NCCL: %s", problem);
    }
    team->facts = calloc(group->size, sizeof *team->facts);
    if (!team->facts) {
        return UCC_ERR_NO_MEMORY;
    }
    team->device = call->stream.device;
    team->facts[group->rank] = (nccl_facts_t){
        tutti_hash_text(call->streams->identity(team->device)->id, host_id ? host_id : ""),
        !problem};
    team->stage = COMM_COMPARING;
    tutti_coll_t allgather = {.kind = TUTTI_COLL_ALLGATHER,
                              .in_place = true,
                              .bytes = sizeof(nccl_facts_t),
                              .total_bytes = group->size * sizeof(nccl_facts_t),
                              .element_size = 1,
                              .src = {.base = (char *)&team->facts[group->rank]},
                              .dst = {.base = (char *)team->facts}};
    return exchange_start(task, allgather, FACTS_LABEL, &team->exchange);
}

static int compare_gpus(const void *a, const void *b)
{
    uint64_t first = ((const nccl_facts_t *)a)->gpu, second = ((const nccl_facts_t *)b)->gpu;
    return (first > second) - (first < second);
}

static ucc_status_t give_up(nccl_team_t *team, const tutti_task_t *task, const char *why)
{
    if (task->group->rank == 0) {
        log_info("a team of %u ranks cannot use NCCL: %s", task->group->size, why);
    }
    team->stage = COMM_UNUSABLE;
    return TUTTI_DEVICE_PASS;
}

static ucc_status_t naming_start(nccl_team_t *team, const tutti_task_t *task)
{
    qsort(team->facts, task->group->size, sizeof *team->facts, compare_gpus);
    for (tutti_rank_t i = 0; i < task->group->size; i++) {
        if (!team->facts[i].has_library) {
            return give_up(team, task, "a rank cannot load it");
        }
        if (i > 0 && team->facts[i].gpu == team->facts[i - 1].gpu) {
            return give_up(team, task, "two ranks share a GPU");
        }
    }
    team->name.valid = task->group->rank == 0 && nccl.GetUniqueId(&team->name.id) == ncclSuccess;
    team->stage = COMM_NAMING;
    tutti_coll_t bcast = {.kind = TUTTI_COLL_BCAST,
                          .bytes = sizeof team->name,
                          .total_bytes = sizeof team->name,
                          .element_size = 1,
                          .src = {.base = (char *)&team->name},
                          .dst = {.base = (char *)&team->name}};
    return exchange_start(task, bcast, NAME_LABEL, &team->exchange);
}

static ucc_status_t init_start(nccl_team_t *team, const tutti_task_t *task,
                               const tutti_device_call_t *call)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    if (!team->name.valid) {
        return give_up(team, task, "ncclGetUniqueId failed");
    }
    if (call->streams->enter(team->device) != UCC_OK) {
        return UCC_ERR_NO_MESSAGE;
    }
    config.blocking = 0;
    team->stage = COMM_STARTING;
    tutti_services->device_lock();
    ncclResult_t result = nccl.CommInitRankConfig(&team->comm, (int)task->group->size,
                                                  team->name.id, (int)task->group->rank, &config);
    tutti_services->device_unlock();
    call->streams->leave();
    return comm_status(team, task, result);
}

ucc_status_t comm_advance(nccl_team_t *team, const tutti_task_t *task,
                          const tutti_device_call_t *call)
{
    ucc_status_t status = UCC_OK;

    if (team->stage == COMM_NONE) {
        status = compare_start(team, task, call);
    } else if (team->exchange) {
        status = tutti_task_advance(team->exchange);
    } else if (team->stage == COMM_STARTING) {
        status = comm_status(team, task, ncclSuccess);
    }
    while (status == UCC_OK && team->exchange) {
        exchange_drop(&team->exchange, false);
        status =
            team->stage == COMM_COMPARING ? naming_start(team, task) : init_start(team, task, call);
    }
    if (status == UCC_OK && team->stage == COMM_STARTING) {
        team->stage = COMM_READY;
    }
    return status == UCC_OK && team->stage != COMM_READY ? UCC_ERR_NO_MESSAGE : status;
}

/* ---- Closing frees device memory, which waits for held streams; so it has a thread. ---- */

static void *run_abort(void *comm)
{
    nccl.CommAbort(comm);
    return NULL;
}

/* Finalizing lets NCCL's proxy deliver what this rank has sent. */
static void *run_close(void *comm)
{
    uint64_t end = clock_now() + CLOSE_SECONDS * NS_PER_SECOND / 2;
    ncclResult_t state = nccl.CommFinalize(comm);

    while (state == ncclInProgress && clock_now() < end &&
           nccl.CommGetAsyncError(comm, &state) == ncclSuccess) {
        nanosleep(&(struct timespec){0, NS_PER_MS}, NULL);
    }
    (state == ncclSuccess ? nccl.CommDestroy : nccl.CommAbort)(comm);
    return NULL;
}

static void close_with(nccl_team_t *team, void *(*run)(void *comm))
{
    exchange_drop(&team->exchange, true);
    if (team->comm) {
        team->closing = pthread_create(&team->closer, NULL, run, team->comm) == 0;
        if (!team->closing) {
            run(team->comm);
        }
    }
    team->comm = NULL;
    team->stage = COMM_BROKEN;
}

void comm_abort(nccl_team_t *team)
{
    close_with(team, run_abort);
}

void comm_close(nccl_team_t *team)
{
    struct timespec end;

    close_with(team, run_close);
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_sec += CLOSE_SECONDS;
    if (team->closing && pthread_timedjoin_np(team->closer, NULL, &end) != 0) {
        log_warn("NCCL has not closed a communicator in %d s, and is left to it", CLOSE_SECONDS);
        pthread_detach(team->closer);
    }
    if (team->side_stream.handle) {
        tutti_services->mc_find(UCC_MEMORY_TYPE_CUDA)->streams->destroy(team->side_stream);
    }
    free(team->facts);
}
