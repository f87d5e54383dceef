/*
 * NCCL, as messages in files of the working directory. As with the real one, calls match by their
 * order alone, and each end waits on its stream for the other, or until it is aborted.
 */
#include "memory/simulator/simulator.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#include <nccl.h>
#pragma GCC visibility pop

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucc/api/uccx.h>
#include <unistd.h>

/* NCCL declares these two without a prototype. */
ncclResult_t ncclGroupStart(void); // NOLINT(readability-redundant-declaration)
ncclResult_t ncclGroupEnd(void);   // NOLINT(readability-redundant-declaration)

enum { MAX_RANKS = 8, MAX_STEPS = 128, EVERYONE = -1 };

struct ncclComm {
    ncclUniqueId id;
    int rank, size;
    bool is_local; /* all its ranks are in this process */
    atomic_bool aborted;
    unsigned sent[MAX_RANKS], received[MAX_RANKS];
};

/* A send, a receive, or a receive from everyone that reduces. */
typedef struct {
    ncclComm_t comm;
    cudaStream_t stream;
    bool sends;
    int peer;
    void *buffer;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    unsigned numbers[MAX_RANKS];
    unsigned *replays; /* so far, if it is captured */
} step_t;

static const struct {
    size_t size;
    ucc_datatype_t datatype;
} types[ncclNumTypes] = {
    [ncclInt8] = {1, UCC_DT_INT8},       [ncclUint8] = {1, UCC_DT_UINT8},
    [ncclInt32] = {4, UCC_DT_INT32},     [ncclUint32] = {4, UCC_DT_UINT32},
    [ncclInt64] = {8, UCC_DT_INT64},     [ncclUint64] = {8, UCC_DT_UINT64},
    [ncclFloat16] = {2, UCC_DT_FLOAT16}, [ncclBfloat16] = {2, UCC_DT_BFLOAT16},
    [ncclFloat32] = {4, UCC_DT_FLOAT32}, [ncclFloat64] = {8, UCC_DT_FLOAT64},
};

static _Thread_local step_t steps[MAX_STEPS];
static _Thread_local int n_steps, group_depth;

static void message_name(const step_t *step, int peer, char name[80])
{
    snprintf(name, 80, "nccl-%.24s-%d-%d-%u-%u", step->comm->id.internal,
             step->sends ? step->comm->rank : peer, step->sends ? peer : step->comm->rank,
             step->numbers[peer], step->replays ? *step->replays : 0);
}

static void message_write(const step_t *step)
{
    char name[80], draft[90];

    message_name(step, step->peer, name);
    snprintf(draft, sizeof draft, "%s.new", name);
    FILE *file = fopen(draft, "w");
    if (!file || fwrite(step->buffer, types[step->type].size, step->count, file) != step->count ||
        fclose(file) != 0 || rename(draft, name) != 0) {
        abort();
    }
}

static bool message_read(const step_t *step, int peer, void *buffer)
{
    char name[80];
    FILE *file;

    message_name(step, peer, name);
    while (!(file = fopen(name, "r"))) {
        if (step->comm->aborted) {
            return false;
        }
        usleep(50);
    }
    bool fits = fread(buffer, types[step->type].size, step->count, file) == step->count &&
                fgetc(file) == EOF;
    fclose(file);
    while (!fits && !step->comm->aborted) {
        usleep(50);
    }
    return unlink(name) == 0;
}

static void await_receiver(void *argument)
{
    const step_t *step = argument;
    char name[80];

    message_name(step, step->peer, name);
    while (access(name, F_OK) == 0 && !step->comm->aborted) {
        usleep(50);
    }
}

static void run_step(void *argument)
{
    static const ucc_reduction_op_t ops[] = {[ncclSum] = UCC_OP_SUM,
                                             [ncclProd] = UCC_OP_PROD,
                                             [ncclMin] = UCC_OP_MIN,
                                             [ncclMax] = UCC_OP_MAX,
                                             [ncclAvg] = UCC_OP_AVG};
    const step_t *step = argument;
    void *parts[MAX_RANKS] = {0};
    bool complete = true;

    if (step->replays) {
        ++*step->replays;
    }
    if (step->peer != EVERYONE) {
        step->sends ? message_write(step) : (void)message_read(step, step->peer, step->buffer);
        return;
    }
    size_t bytes = step->count * types[step->type].size;
    char *room = malloc(MAX_RANKS * bytes);
    for (int peer = 0; peer < step->comm->size; peer++) {
        parts[peer] = room + peer * bytes;
        complete &= message_read(step, peer, parts[peer]);
    }
    if (complete) {
        uccx_reduce_local(&(ucc_coll_buffer_info_t){step->buffer, step->count,
                                                    types[step->type].datatype,
                                                    UCC_MEMORY_TYPE_HOST},
                          (const void *const *)parts, step->comm->size, ops[step->op]);
    }
    free(room);
}

static ncclResult_t add(ncclComm_t comm, cudaStream_t stream, bool sends, int peer,
                        const void *buffer, size_t count, ncclDataType_t type, ncclRedOp_t op)
{
    if (group_depth == 0 || n_steps == MAX_STEPS) {
        abort();
    }
    step_t *step = &steps[n_steps++];
    *step = (step_t){comm, stream, sends, peer, simulator_resolve(buffer), count, type, op, {0}};
    step->replays = simulator_capture_of(stream) ? calloc(1, sizeof *step->replays) : NULL;
    for (int each = 0; each < comm->size; each++) {
        if (peer == each || peer == EVERYONE) {
            step->numbers[each] = (sends ? comm->sent : comm->received)[each]++;
        }
    }
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void)
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (--group_depth > 0) {
        return ncclSuccess;
    }
    if (n_steps > 0 && steps[0].comm->is_local) { /* no post gives up its lock for these */
        SIMULATOR_MAY_BLOCK();
    }
    for (int i = 0; i < 2 * n_steps; i++) {
        const step_t *step = &steps[i % n_steps];
        if (step->sends == (i < n_steps)) {
            simulator_enqueue(step->stream, run_step, step, sizeof *step);
        }
    }
    for (const step_t *step = steps; step < steps + n_steps; step++) {
        if (step->sends && !step->comm->is_local) {
            simulator_enqueue(step->stream, await_receiver, step, sizeof *step);
        }
    }
    n_steps = 0;
    usleep(20); /* the real one goes on to record events, when its kernel is running already */
    simulator_await_loading();
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add(comm, stream, true, peer, sendbuff, count, datatype, ncclSum);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add(comm, stream, false, peer, recvbuff, count, datatype, ncclSum);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    ncclSend(sendbuff, count, datatype, root, comm, stream);
    return root == comm->rank ? add(comm, stream, false, EVERYONE, recvbuff, count, datatype, op)
                              : ncclSuccess;
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    for (int peer = 0; peer < comm->size && root == comm->rank; peer++) {
        ncclSend(sendbuff, count, datatype, peer, comm, stream);
    }
    return ncclRecv(recvbuff, count, datatype, root, comm, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    for (int root = 0; root < comm->size; root++) {
        ncclReduce(sendbuff, recvbuff, count, datatype, op, root, comm, stream);
    }
    return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    for (int root = 0; root < comm->size; root++) {
        ncclReduce((const char *)sendbuff + root * recvcount * types[datatype].size, recvbuff,
                   recvcount, datatype, op, root, comm, stream);
    }
    return ncclSuccess;
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    for (int root = 0; root < comm->size; root++) {
        ncclBroadcast(sendbuff, (char *)recvbuff + root * sendcount * types[datatype].size,
                      sendcount, datatype, root, comm, stream);
    }
    return ncclSuccess;
}

/* ---- Communicators ---- */

const char *ncclGetErrorString(ncclResult_t result)
{
    return "the simulator refuses";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    static atomic_uint made;
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "%d.%u", getpid(), made++);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    SIMULATOR_MAY_BLOCK();
    *comm = calloc(1, sizeof **comm);
    if (!*comm || nranks > MAX_RANKS) {
        abort();
    }
    **comm = (struct ncclComm){.id = commId, .rank = rank, .size = nranks};
    for (int i = 0; config && i < 2 * nranks; i++) { /* it waits for all ranks */
        char byte = 0;
        run_step(&(step_t){*comm, NULL, i < nranks, i % nranks, &byte, 1, ncclUint8});
        (*comm)->sent[i % nranks] = (*comm)->received[i % nranks] = 1;
    }
    return ncclSuccess;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comm, int ndev, const int *devlist)
{
    ncclUniqueId id;

    ncclGetUniqueId(&id);
    for (int rank = 0; rank < ndev; rank++) {
        ncclCommInitRankConfig(&comm[rank], ndev, id, rank, NULL);
        comm[rank]->is_local = true;
    }
    fprintf(stderr, "simulator: NCCL joins %d GPUs of one process\n", ndev);
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    *asyncError = ncclSuccess;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    simulator_synchronize();
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    comm->aborted = true;
    return ncclCommDestroy(comm);
}
