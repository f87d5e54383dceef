/* The step among one rank's GPUs, for an allreduce over several buffers. */
#include "components/tl/nccl/team.h"

#include <stdlib.h>
#include <string.h>

void local_close(nccl_team_t *team)
{
    for (unsigned i = 0; i < team->n_local; i++) {
        nccl.CommDestroy(team->local_comms[i]);
    }
    free(team->local_comms);
    free(team->local_devices);
    team->local_comms = NULL;
    team->local_devices = NULL;
    team->n_local = 0;
}

static ncclResult_t local_open(nccl_team_t *team, const int *devices, unsigned count)
{
    if (team->n_local == count && memcmp(team->local_devices, devices, count * sizeof(int)) == 0) {
        return ncclSuccess;
    }
    local_close(team);
    team->local_comms = calloc(count, sizeof(ncclComm_t));
    team->local_devices = calloc(count, sizeof(int));
    if (!team->local_comms || !team->local_devices) {
        return ncclSystemError;
    }
    memcpy(team->local_devices, devices, count * sizeof(int));
    ncclResult_t result = nccl.CommInitAll(team->local_comms, (int)count, devices);
    team->n_local = result == ncclSuccess ? count : 0;
    return result;
}

static ncclResult_t local_enqueue(const nccl_team_t *team, const tutti_device_local_t *work,
                                  const tutti_mc_stream_t *streams)
{
    ncclResult_t result = nccl.GroupStart();

    if (result != ncclSuccess) {
        return result;
    }
    for (unsigned i = 0; i < work->n_buffers && succeeded(result); i++) {
        tutti_coll_t coll = {.kind = work->spread ? TUTTI_COLL_BCAST : TUTTI_COLL_REDUCE,
                             .bytes =
                                 work->count * tutti_datatype_info[work->reduction->datatype].size,
                             .src = {.base = work->buffers[i]},
                             .dst = {.base = work->buffers[i]},
                             .reduction = *work->reduction};
        result = calls_enqueue(&coll, team->local_comms[i], streams[i].handle);
    }
    return group_end(result);
}

ucc_status_t local_step(const tutti_offer_t *offer, const tutti_device_local_t *work)
{
    nccl_team_t *team = offer->owner;
    const tutti_mc_stream_ops_t *ops = tutti_services->mc_find(UCC_MEMORY_TYPE_CUDA)->streams;
    tutti_mc_stream_t streams[TUTTI_REDUCE_MAX_SOURCES];
    int devices[TUTTI_REDUCE_MAX_SOURCES];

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
        ucc_status_t status = ops->own(devices[i], &streams[i]);
        if (status != UCC_OK) {
            return status;
        }
    }
    const char *problem = library_open(team->config->library);
    if (!problem) {
        tutti_services->device_lock();
        ncclResult_t result = local_open(team, devices, work->n_buffers);
        result = result == ncclSuccess ? local_enqueue(team, work, streams) : result;
        tutti_services->device_unlock();
        problem = result == ncclSuccess ? NULL : nccl.GetErrorString(result);
    }
    if (problem) {
        log_error("UCC_TL_NCCL_LOCAL is set, but NCCL failed: %s", problem);
    }
    return problem ? UCC_ERR_NO_MESSAGE : UCC_OK;
}
