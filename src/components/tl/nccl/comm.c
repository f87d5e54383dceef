/*
 * A team's communicator. It is a blocking one, since NCCL starts a thread for every call on any
 * other. But making it, and a call that has to connect, wait for ranks that may be dead. So only a
 * call that has been made before is made by the posting thread; any other is a job for another.
 */
#include "components/tl/nccl/team.h"
#include "utils/clock.h"

#include <stdlib.h>

/* For a call to return by itself, before an abort frees the communicator under it. */
#define CALL_WAIT (100 * NS_PER_MS)
/* How long the application's lock covers a launch on another thread. */
#define LAUNCH_WAIT (2 * NS_PER_MS)
/* A launch that takes longer may be on the GPU, and be kept from returning until it has run. */
#define MESSAGE_WAIT (50 * NS_PER_MS)

/* ---- Connecting ---- */

typedef union {
    uint64_t gpu; /* equal for ranks that NCCL would find on one GPU */
    ncclUniqueId id;
} facts_t;

_Static_assert(sizeof(facts_t) <= TUTTI_DEVICE_FACTS_BYTES, "the facts must fit");

static const char *find_obstacle(const nccl_team_t *team, const tutti_device_setup_t *setup)
{
    const facts_t *own = tutti_device_facts(setup, setup->rank);

    for (tutti_rank_t rank = 0; rank < setup->size; rank++) {
        const facts_t *facts = tutti_device_facts(setup, rank);
        if (rank != setup->rank && facts->gpu == own->gpu) {
            return "two ranks share a GPU";
        }
    }
    const char *problem = library_open(team->config->library);
    if (!problem && setup->rank == 0 &&
        nccl.GetUniqueId(&((facts_t *)setup->mine)->id) != ncclSuccess) {
        return "ncclGetUniqueId failed";
    }
    return problem;
}

bool comm_connect(void *data, tutti_device_setup_t *setup)
{
    nccl_team_t *team = data;

    if (setup->round == 0) {
        const char *host_id = getenv("NCCL_HOSTID");
        ((facts_t *)setup->mine)->gpu =
            tutti_hash_text(setup->streams->identity(setup->device)->id, host_id ? host_id : "");
        return true;
    }
    if (setup->round == 1) {
        const char *obstacle = find_obstacle(team, setup);
        if (obstacle) {
            log_info("a team of %u ranks cannot use NCCL: %s", setup->size, obstacle);
        }
        return !obstacle;
    }
    team->id = ((const facts_t *)tutti_device_facts(setup, 0))->id;
    team->streams = setup->streams;
    return setup->streams->create(setup->device, &team->stream) == UCC_OK;
}

/* ---- Calls on another thread ---- */

typedef struct nccl_job {
    const tutti_mc_stream_ops_t *streams;
    tutti_mc_stream_t stream;
    bool makes_comm, is_known;
    ncclUniqueId id;
    ncclComm_t comm;
    ncclResult_t result;
    tutti_coll_t coll;
    tutti_block_t blocks[]; /* src's, and then dst's */
} job_t;

static ncclResult_t call(const tutti_mc_stream_ops_t *streams, tutti_mc_stream_t stream,
                         const tutti_coll_t *coll, ncclComm_t comm)
{
    if (streams->enter(stream.device) != UCC_OK) {
        return ncclUnhandledCudaError;
    }
    ncclResult_t result = calls_enqueue(coll, comm, stream.handle);
    streams->leave();
    return result;
}

static void run_job(void *data)
{
    job_t *job = data;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

    job->streams->relax();
    if (!job->makes_comm) {
        job->result = call(job->streams, job->stream, &job->coll, job->comm);
    } else if (job->streams->enter(job->stream.device) == UCC_OK) {
        config.blocking = 1;
        job->result = nccl.CommInitRankConfig(&job->comm, (int)job->coll.size, job->id,
                                              (int)job->coll.rank, &config);
        job->streams->leave();
    }
}

typedef struct {
    job_t *job; /* which lasts until this has ended */
} launcher_t;

static void run_launcher(void *data)
{
    run_job(((launcher_t *)data)->job);
}

/* A call that may connect waits for other ranks, so the lock covers only its beginning. */
static void run_job_locked(void *data)
{
    job_t *job = data;
    launcher_t *launcher = job->is_known ? NULL : background_new(sizeof *launcher);

    tutti_services->device_lock();
    if (launcher) {
        launcher->job = job;
        background_start(launcher, run_launcher);
        background_wait(launcher, LAUNCH_WAIT);
    } else {
        run_job(job);
    }
    tutti_services->device_unlock();
    if (launcher) {
        background_wait(launcher, TIME_NEVER);
        background_drop(launcher);
    }
}

static const tutti_block_t *copy_blocks(tutti_block_t *copy, const tutti_coll_t *coll,
                                        const tutti_coll_buffer_t *side)
{
    return side->blocks ? memcpy(copy, side->blocks, coll->size * sizeof *copy) : NULL;
}

static ucc_status_t job_start(nccl_team_t *team, const tutti_coll_t *coll, tutti_mc_stream_t stream,
                              bool is_known)
{
    job_t *job = background_new(sizeof *job + (size_t)2 * coll->size * sizeof(tutti_block_t));

    if (!job) {
        return UCC_ERR_NO_MEMORY;
    }
    *job = (job_t){team->streams,          stream, !team->comm, is_known, team->id, team->comm,
                   ncclUnhandledCudaError, *coll};
    job->coll.src.blocks = copy_blocks(job->blocks, coll, &coll->src);
    job->coll.dst.blocks = copy_blocks(job->blocks + coll->size, coll, &coll->dst);
    team->job = job;
    background_start(job, run_job_locked);
    return UCC_OK;
}

static ucc_status_t call_status(const tutti_task_t *task, ncclResult_t result)
{
    return result == ncclSuccess
               ? UCC_OK
               : tutti_services->task_fail(task, NULL, UCC_ERR_NO_MESSAGE,
                                           "NCCL failed: %s; NCCL_DEBUG=WARN says more",
                                           nccl.GetErrorString(result));
}

static ucc_status_t job_test(nccl_team_t *team, const tutti_task_t *task)
{
    job_t *job = team->job;

    if (!job || !background_is_done(job)) {
        return job ? UCC_INPROGRESS : UCC_ERR_NO_MESSAGE;
    }
    ncclResult_t result = job->result;
    team->comm = job->makes_comm && result == ncclSuccess ? job->comm : team->comm;
    team->job = NULL;
    background_drop(job);
    return call_status(task, result);
}

/* ---- Launching ---- */

static ucc_status_t launch_here(nccl_team_t *team, const tutti_task_t *task)
{
    ncclComm_t comm = team->comm;

    team->is_calling = true;
    tutti_device_unlock(task);
    tutti_services->device_lock();
    ncclResult_t result = call(team->streams, task->device->stream, &task->coll, comm);
    tutti_services->device_unlock();
    tutti_device_lock(task);
    team->is_calling = false;
    return call_status(task, result);
}

/* For a per-thread stream, which the job cannot name. */
static ucc_status_t order_streams(const nccl_team_t *team, const tutti_task_t *task,
                                  tutti_mc_stream_t first, tutti_mc_stream_t then)
{
    tutti_device_unlock(task);
    ucc_status_t status = team->streams->order(first, then);
    tutti_device_lock(task);
    return status;
}

static ucc_status_t launch_elsewhere(nccl_team_t *team, const tutti_task_t *task,
                                     tutti_mc_stream_t stream, bool is_known)
{
    ucc_status_t status =
        stream.per_thread ? order_streams(team, task, stream, team->stream) : UCC_OK;

    if (status != UCC_OK || team->is_broken) {
        return UCC_ERR_NO_MESSAGE;
    }
    return job_start(team, &task->coll, stream.per_thread ? team->stream : stream, is_known);
}

ucc_status_t comm_launch(nccl_team_t *team, const tutti_task_t *task, tutti_mc_stream_t stream,
                         bool *begun)
{
    uint64_t pattern = calls_pattern(&task->coll);
    uint64_t *known = &team->known_calls[(pattern >> 1) % KNOWN_CALLS];
    ucc_status_t status = UCC_OK;

    if (unlikely(!team->comm)) {
        status = team->job ? UCC_OK : job_start(team, &task->coll, stream, false);
        if (status != UCC_OK || (status = job_test(team, task)) != UCC_OK) {
            return status;
        }
    }
    if (!*begun) {
        *begun = true;
        if (*known == pattern && task->device->set_lock) {
            return launch_here(team, task);
        }
        status = launch_elsewhere(team, task, stream, *known == pattern);
        if (status == UCC_OK && *known == pattern && task->device->is_message) {
            background_wait(team->job, MESSAGE_WAIT);
        }
    }
    if (status != UCC_OK || (status = job_test(team, task)) != UCC_OK) {
        return status;
    }
    *known = pattern;
    return stream.per_thread ? order_streams(team, task, team->stream, stream) : UCC_OK;
}

const char *comm_problem(const nccl_team_t *team)
{
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = team->comm ? nccl.CommGetAsyncError(team->comm, &state) : ncclSuccess;

    result = result == ncclSuccess ? state : result;
    return result == ncclSuccess || result == ncclInProgress ? NULL : nccl.GetErrorString(result);
}

/* ---- Closing frees device memory, which waits for held streams; so it is a job too. ---- */

typedef struct {
    ncclComm_t comm;
    job_t *job;
    bool is_calling, aborts;
} closer_t;

/* A call that waits for a dead rank returns only by an abort. Making the communicator never does.
 */
static void run_closer(void *data)
{
    closer_t *closer = data;
    job_t *job = closer->job;

    if (closer->is_calling) {
        nanosleep(&(struct timespec){0, CALL_WAIT}, NULL);
    }
    if (job && background_wait(job, job->makes_comm ? TIME_NEVER : CALL_WAIT) && job->makes_comm) {
        closer->comm = job->result == ncclSuccess ? job->comm : NULL;
    }
    if (closer->comm) {
        (closer->aborts ? nccl.CommAbort : nccl.CommDestroy)(closer->comm);
    }
    background_drop(job);
}

static void close_with(nccl_team_t *team, bool aborts)
{
    closer_t *closer = team->comm || team->job ? background_new(sizeof *closer) : NULL;

    if (closer) {
        *closer = (closer_t){team->comm, team->job, team->is_calling, aborts || team->job};
        team->may_never_close = !team->comm;
        team->closer = closer;
        background_start(closer, run_closer);
    }
    team->comm = NULL;
    team->job = NULL;
    team->is_broken = true;
}

void comm_abort(nccl_team_t *team)
{
    close_with(team, true);
}

void comm_close(nccl_team_t *team)
{
    close_with(team, false);
    if (team->closer && !team->may_never_close && !background_wait(team->closer, NCCL_CLOSE_WAIT)) {
        log_warn("NCCL has not closed a communicator in %d s, and is left to it",
                 NCCL_CLOSE_SECONDS);
    }
    background_drop(team->closer);
    if (team->stream.handle) {
        team->streams->destroy(team->stream);
    }
}
