/* The step among one rank's GPUs, for an allreduce over several buffers. */
#include "components/tl/nccl/team.h"

#include <string.h>

/*
 * A job that joins some GPUs, and then launches one step at a time, which may have to connect them.
 * Each list of GPUs that is ever used has one.
 */
typedef struct nccl_local {
    struct nccl_local *next;
    const tutti_mc_stream_ops_t *streams;
    const char *library;
    unsigned count;
    char problem[256]; /* a copy, since the loader's text ends with its thread */
    int devices[TUTTI_REDUCE_MAX_SOURCES];
    ncclComm_t comms[TUTTI_REDUCE_MAX_SOURCES];

    const void *caller; /* names the step that is being launched, or is NULL */
    tutti_coll_t step;  /* without its buffers */
    void *buffers[TUTTI_REDUCE_MAX_SOURCES];
} local_t;

static void join_gpus(void *job)
{
    local_t *local = job;

    local->streams->relax();
    const char *problem = library_open(local->library);
    if (!problem) {
        tutti_services->device_lock();
        ncclResult_t result = nccl.CommInitAll(local->comms, (int)local->count, local->devices);
        tutti_services->device_unlock();
        problem = succeeded(result) ? NULL : nccl.GetErrorString(result);
    }
    snprintf(local->problem, sizeof local->problem, "%s", problem ? problem : "");
}

static void part_gpus(void *job)
{
    local_t *local = job;

    for (unsigned i = 0; i < local->count && !local->problem[0]; i++) {
        nccl.CommDestroy(local->comms[i]);
    }
}

void local_close(nccl_team_t *team)
{
    for (local_t *local; (local = team->locals); background_drop(local)) {
        team->locals = local->next;
        if (background_wait(local, NCCL_CLOSE_WAIT)) {
            background_start(local, part_gpus);
            background_wait(local, NCCL_CLOSE_WAIT);
        }
    }
}

/* NULL without memory. */
static local_t *local_find(nccl_team_t *team, const local_t *wanted)
{
    local_t *local = team->locals;

    while (local && (local->count != wanted->count ||
                     memcmp(local->devices, wanted->devices, sizeof local->devices) != 0)) {
        local = local->next;
    }
    if (!local && (local = background_new(sizeof *local))) {
        *local = *wanted;
        local->next = team->locals;
        team->locals = local;
        background_start(local, join_gpus);
    }
    return local;
}

static ncclResult_t local_enqueue(local_t *local)
{
    ncclResult_t result = nccl.GroupStart();
    tutti_mc_stream_t stream;

    if (result != ncclSuccess) {
        return result;
    }
    for (unsigned i = 0; i < local->count && succeeded(result); i++) {
        local->step.src.base = local->step.dst.base = local->buffers[i];
        result = local->streams->own(local->devices[i], &stream) == UCC_OK
                     ? calls_enqueue(&local->step, local->comms[i], stream.handle)
                     : ncclUnhandledCudaError;
    }
    return group_end(result);
}

static void launch_step(void *job)
{
    local_t *local = job;

    local->streams->relax();
    tutti_services->device_lock();
    ncclResult_t result = local_enqueue(local);
    tutti_services->device_unlock();
    if (result != ncclSuccess) {
        snprintf(local->problem, sizeof local->problem, "%s", nccl.GetErrorString(result));
    }
}

static ucc_status_t local_advance(local_t *local, const tutti_device_local_t *work)
{
    if (!background_is_done(local)) {
        return UCC_INPROGRESS;
    }
    if (local->problem[0]) {
        log_error("UCC_TL_NCCL_LOCAL is set, but NCCL failed: %s", local->problem);
        return UCC_ERR_NO_MESSAGE;
    }
    if (local->caller == work->buffers) {
        local->caller = NULL;
        return UCC_OK;
    }
    if (!local->caller) {
        local->caller = work->buffers;
        local->step = (tutti_coll_t){.kind = work->spread ? TUTTI_COLL_BCAST : TUTTI_COLL_REDUCE,
                                     .bytes = work->count *
                                              tutti_datatype_info[work->reduction->datatype].size,
                                     .reduction = *work->reduction};
        memcpy(local->buffers, work->buffers, local->count * sizeof *local->buffers);
        background_start(local, launch_step);
    }
    return UCC_INPROGRESS;
}

ucc_status_t local_step(const tutti_offer_t *offer, const tutti_device_local_t *work)
{
    nccl_team_t *team = offer->owner;
    const tutti_mc_stream_ops_t *ops = tutti_services->mc_find(UCC_MEMORY_TYPE_CUDA)->streams;
    local_t wanted = {NULL, ops, team->config->library, work->n_buffers};
    int *devices = wanted.devices;

    if (!team->config->local || !calls_can_reduce(work->reduction)) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    for (unsigned i = 0; i < work->n_buffers; i++) {
        devices[i] = work->memories[i].device;
        for (unsigned earlier = 0; earlier < i; earlier++) {
            if (devices[earlier] == devices[i]) {
                return UCC_ERR_NOT_SUPPORTED;
            }
        }
    }
    local_t *local = local_find(team, &wanted);
    return local ? local_advance(local, work) : UCC_ERR_NO_MEMORY;
}
