/* tl/nccl: collectives through NCCL, which is opened when a team first needs it. */
#pragma once

#include "plugin/device.h"
#include "utils/common.h"

#include <nccl.h>
#include <pthread.h>

#define NCCL_FUNCTIONS(X)                                                                          \
    X(GetErrorString)                                                                              \
    X(GetUniqueId)                                                                                 \
    X(CommInitRankConfig)                                                                          \
    X(CommInitAll)                                                                                 \
    X(CommGetAsyncError)                                                                           \
    X(CommFinalize)                                                                                \
    X(CommDestroy)                                                                                 \
    X(CommAbort)                                                                                   \
    X(GroupStart)                                                                                  \
    X(GroupEnd)                                                                                    \
    X(AllGather)                                                                                   \
    X(AllReduce)                                                                                   \
    X(Broadcast)                                                                                   \
    X(Reduce)                                                                                      \
    X(ReduceScatter)                                                                               \
    X(Send)                                                                                        \
    X(Recv)

#define NCCL_POINTER(name) __typeof__(nccl##name) *name; // NOLINT(bugprone-macro-parentheses)

typedef struct {
    NCCL_FUNCTIONS(NCCL_POINTER)
} nccl_api_t;

/* Valid once library_open has succeeded. */
extern TUTTI_HIDDEN nccl_api_t nccl;

typedef struct {
    const char *library;
    bool local;
} nccl_config_t;

typedef struct {
    uint64_t gpu; /* equal for ranks that NCCL would find on one GPU */
    uint64_t has_library;
} nccl_facts_t;

typedef struct {
    const nccl_config_t *config;
    enum {
        COMM_NONE,
        COMM_COMPARING, /* the ranks' facts */
        COMM_NAMING,    /* rank 0 sends the id */
        COMM_STARTING,
        COMM_READY,
        COMM_UNUSABLE, /* on all ranks alike */
        COMM_BROKEN,   /* with the team */
    } stage;
    ncclComm_t comm;
    int device;
    tutti_mc_stream_t side_stream; /* for cudaStreamPerThread; made on first use */
    tutti_task_t *exchange;
    nccl_facts_t *facts; /* by rank */
    struct {
        ncclUniqueId id;
        bool valid;
    } name;
    pthread_t closer;
    bool closing;

    tutti_list_t queue; /* runs that have not been launched, in the order of posting */
    uint64_t order;     /* a sum over the collectives that have come here */
    bool disagreed;     /* in an earlier vote, so every launch now waits for its own */

    ncclComm_t *local_comms;
    int *local_devices;
    unsigned n_local;
} nccl_team_t;

extern TUTTI_HIDDEN const tutti_device_ops_t nccl_ops;

/* NULL, or why the library cannot be used. */
const char *library_open(const char *name);

/* Starts a collective on host memory as a part of the task. */
ucc_status_t exchange_start(const tutti_task_t *task, tutti_coll_t coll, uint64_t label,
                            tutti_task_t **exchange);
void exchange_drop(tutti_task_t **exchange, bool cancel);

/* Makes the communicator, step by step. TUTTI_DEVICE_PASS if the team cannot have one. */
ucc_status_t comm_advance(nccl_team_t *team, const tutti_task_t *task,
                          const tutti_device_call_t *call);
/* UCC_INPROGRESS while NCCL is busy with the last call. An error fails the task. */
ucc_status_t comm_status(const nccl_team_t *team, const tutti_task_t *task, ncclResult_t result);
void comm_abort(nccl_team_t *team);
void comm_close(nccl_team_t *team);

bool calls_can_reduce(const tutti_reduction_t *reduction);
/* What this rank sends to a peer from src, or receives from it into dst. */
tutti_block_t calls_block(const tutti_coll_t *coll, const tutti_coll_buffer_t *side,
                          tutti_rank_t peer);
/* Whether calls_enqueue gives an average's sum, which is yet to be divided. */
bool calls_leave_division(const tutti_coll_t *coll);
ncclResult_t calls_enqueue(const tutti_coll_t *coll, ncclComm_t comm, cudaStream_t stream);

ucc_status_t local_step(const tutti_offer_t *offer, const tutti_device_local_t *work);
void local_close(nccl_team_t *team);

static inline bool succeeded(ncclResult_t result)
{
    return result == ncclSuccess || result == ncclInProgress;
}

static inline ncclResult_t group_end(ncclResult_t result)
{
    ncclResult_t ended = nccl.GroupEnd();
    return succeeded(result) ? ended : result;
}
