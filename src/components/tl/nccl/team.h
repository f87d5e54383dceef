/* tl/nccl: collectives through NCCL, which is opened when a team first needs it. */
#pragma once

#include "plugin/device.h"
#include "utils/background.h"
#include "utils/clock.h"

#include <nccl.h>
#include <pthread.h>

#define NCCL_FUNCTIONS(X)                                                                          \
    X(GetErrorString)                                                                              \
    X(GetUniqueId)                                                                                 \
    X(CommInitRankConfig)                                                                          \
    X(CommInitAll)                                                                                 \
    X(CommGetAsyncError)                                                                           \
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

#define KNOWN_CALLS 256
#define NCCL_CLOSE_SECONDS 10
#define NCCL_CLOSE_WAIT (NCCL_CLOSE_SECONDS * NS_PER_SECOND)

typedef struct {
    const nccl_config_t *config;
    const tutti_mc_stream_ops_t *streams;
    ncclUniqueId id;
    /* For what is not triggered, and for what another thread launches on a per-thread stream. */
    tutti_mc_stream_t stream;

    ncclComm_t comm;            /* NULL until the first launch, and after a failure */
    struct nccl_job *job;       /* the call that another thread is making */
    bool is_calling, is_broken; /* a posting thread is inside NCCL; it has been aborted */
    void *closer;               /* a job too */
    bool may_never_close;
    uint64_t known_calls[KNOWN_CALLS]; /* that have been made before, and so will not connect */

    tutti_list_t queue; /* runs that have not been launched, in the order of posting */
    uint64_t order;     /* a sum over the collectives that have come here */
    bool has_had_message;

    struct nccl_local *locals;
} nccl_team_t;

extern TUTTI_HIDDEN const tutti_device_ops_t nccl_ops;

/* NULL, or why the library cannot be used. */
const char *library_open(const char *name);

bool comm_connect(void *data, tutti_device_setup_t *setup);
/*
 * Puts the task's collective on a stream, and is called again while it returns UCC_INPROGRESS. One
 * task at a time does this. *begun turns true once it cannot be taken back. An error fails the
 * task. For a message that need not connect, the first call waits a while for the launch.
 */
ucc_status_t comm_launch(nccl_team_t *team, const tutti_task_t *task, tutti_mc_stream_t stream,
                         bool *begun);
/* NULL, or what has gone wrong since a launch. */
const char *comm_problem(const nccl_team_t *team);
void comm_abort(nccl_team_t *team);
void comm_close(nccl_team_t *team);

bool calls_can_reduce(const tutti_reduction_t *reduction);
/* What this rank sends to a peer from src, or receives from it into dst. */
tutti_block_t calls_block(const tutti_coll_t *coll, const tutti_coll_buffer_t *side,
                          tutti_rank_t peer);
/* Equal for collectives that use the same of NCCL's connections. Never 0. */
uint64_t calls_pattern(const tutti_coll_t *coll);
/* Whether calls_enqueue gives an average's sum, which is yet to be divided. */
bool calls_leave_division(const tutti_coll_t *coll);
ncclResult_t calls_enqueue(const tutti_coll_t *coll, ncclComm_t comm, cudaStream_t stream);

ucc_status_t local_step(const tutti_offer_t *offer, const tutti_device_local_t *work);
void local_close(nccl_team_t *team);

static inline bool succeeded(ncclResult_t result)
{
    return result == ncclSuccess;
}

static inline ncclResult_t group_end(ncclResult_t result)
{
    ncclResult_t ended = nccl.GroupEnd();
    return succeeded(result) ? ended : result;
}
