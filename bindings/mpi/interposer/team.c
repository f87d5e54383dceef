#include "team.h"

#include "channel.h"
#include "progress.h"
#include "stats.h"
#include "world.h"

#include <stdlib.h>

/* Gives each member's rank in MPI_COMM_WORLD, or MPI_UNDEFINED. The caller frees the array. */
static int *world_ranks(const communicator_t *comm)
{
    int *ranks = calloc(comm->size, 2 * sizeof *ranks), likeness;
    MPI_Group group;

    if (!ranks) {
        return NULL;
    }
    for (int i = 0; i < comm->size; i++) {
        ranks[i] = ranks[comm->size + i] = i;
    }
    PMPI_Comm_group(comm->handle, &group);
    PMPI_Group_compare(group, world.group, &likeness);
    if (likeness != MPI_IDENT) {
        PMPI_Group_translate_ranks(group, comm->size, ranks + comm->size, world.group, ranks);
    }
    PMPI_Group_free(&group);
    return ranks;
}

/* Another job's ranks may not have the interposer, and would never answer. */
static reason_t judge_members(const int *ranks, int size)
{
    bool spans_hosts = false;

    for (int i = 0; i < size; i++) {
        if (ranks[i] == MPI_UNDEFINED) {
            return REASON_OTHER_JOB;
        }
        spans_hosts |= world.hosts[ranks[i]] != world.hosts[ranks[0]];
    }
    return spans_hosts && !world.serves_between_hosts ? REASON_NETWORK : REASON_NONE;
}

void team_form(communicator_t *comm)
{
    int *ranks = comm->team ? NULL : world_ranks(comm);

    if (!ranks) {
        return;
    }
    ucc_team_params_t params = {
        .mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID |
                UCC_TEAM_PARAM_FIELD_FLAGS,
        .flags = UCCX_TEAM_FLAG_ON_DEMAND,
        .ep = comm->rank,
        .ep_map = {.type = UCC_EP_MAP_ARRAY, .ep_num = comm->size, .array = {ranks, sizeof *ranks}},
        .id = comm->name,
    };
    progress_form_team(comm, world.library.context, &params);
    free(ranks);
}

/* Local, and once for each communicator. */
static reason_t examine(communicator_t *comm)
{
    int is_inter = 0;

    PMPI_Comm_test_inter(comm->handle, &is_inter);
    PMPI_Comm_rank(comm->handle, &comm->rank);
    PMPI_Comm_size(comm->handle, &comm->size);
    if (is_inter) {
        return REASON_INTERCOMMUNICATOR;
    }
    if (comm->origin == ORIGIN_SESSION) {
        return REASON_NONE;
    }
    if (!world.library.context) {
        return REASON_NOT_RUNNING;
    }
    comm->self = world.self;
    comm->quiet = world.comm;
    if (comm->team) {
        comm->ready_team = comm->team;
        return REASON_NONE;
    }
    int *ranks = world_ranks(comm);
    if (!ranks) {
        return REASON_NOT_RUNNING;
    }
    reason_t reason = judge_members(ranks, comm->size);
    free(ranks);
    return reason;
}

/* Sessions have no start at which networks could be tried, so only the user's choice is used. */
static reason_t join_session(communicator_t *comm)
{
    bool opened = sessions_context() != NULL;
    bool insists = sessions.transports_are_chosen || sessions.is_reproducible;
    uint64_t host = library_host_id(), first_host = host;

    if (sessions.wants_stats && !stats_enabled) {
        stats_enable(comm->rank);
    }
    if (!channel_all(comm->handle, opened)) {
        return REASON_NOT_RUNNING;
    }
    NEXT(Bcast)(&first_host, 1, MPI_UINT64_T, 0, comm->handle);
    if (!channel_all(comm->handle, host == first_host) &&
        !channel_all(comm->handle, insists && !sessions.names_tl_mpi)) {
        return REASON_NETWORK;
    }
    NEXT(Comm_split)(comm->handle, comm->rank, 0, &comm->self);
    NEXT(Comm_split)(comm->handle, 0, 0, &comm->quiet);
    return REASON_NONE;
}

/* Its channel calls MPI, so this thread alone drives it. */
static reason_t make_session_team(communicator_t *comm)
{
    ucc_context_h context = sessions.context;
    MPI_Comm handle = comm->handle;
    ucc_team_params_t params = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = channel_over(&handle)};

    progress_lock();
    ucc_status_t status = ucc_team_create_post(&context, 1, &params, &comm->team);
    progress_unlock();
    for (status = status == UCC_OK ? UCC_INPROGRESS : status; status == UCC_INPROGRESS;) {
        progress_both(comm);
        progress_lock();
        status = ucc_team_create_test(comm->team);
        progress_unlock();
    }
    if (!channel_all(handle, status == UCC_OK)) {
        return REASON_NOT_RUNNING;
    }
    comm->ready_team = comm->team;
    return REASON_NONE;
}

/* Collective. The name is one that the first member has never given before. */
static void agree_on_name(communicator_t *comm)
{
    static atomic_ullong n_given;
    int rank;

    PMPI_Comm_rank(world.comm, &rank);
    uint64_t name = hash_mix(hash_mix(NAME_BY_AGREEMENT, rank), n_given++);
    NEXT(Bcast)(&name, 1, MPI_UINT64_T, 0, comm->handle);
    comm->name = name;
    comm->origin = ORIGIN_NAMED;
}

static reason_t meet(communicator_t *comm)
{
    if (comm->origin == ORIGIN_UNNAMED) {
        agree_on_name(comm);
        return REASON_NONE;
    }
    reason_t reason = join_session(comm);
    return reason != REASON_NONE ? reason : make_session_team(comm);
}

static communicator_t *find_examined(MPI_Comm handle)
{
    communicator_t *comm = communicator_find(handle);

    if (!comm && world.library.context) {
        comm = communicator_attach(handle, ORIGIN_UNNAMED, 0);
    }
    if (comm && comm->size == 0) {
        comm->unserved = examine(comm);
    }
    return comm;
}

void team_name(MPI_Comm handle)
{
    communicator_t *comm = find_examined(handle);

    if (comm && comm->origin == ORIGIN_UNNAMED && comm->unserved != REASON_OTHER_JOB) {
        agree_on_name(comm);
    }
}

reason_t team_prepare(MPI_Comm handle, form_t form, communicator_t **found)
{
    if (!handle || handle == MPI_COMM_NULL) {
        return REASON_INVALID;
    }
    communicator_t *comm = find_examined(handle);
    if (!comm) {
        return REASON_NOT_RUNNING;
    }
    if (comm->unserved == REASON_NONE && form != FORM_BLOCKING && world.needs_callers_thread) {
        return REASON_NO_PROGRESS;
    }
    if (comm->unserved == REASON_NONE && !comm->team && comm->origin != ORIGIN_NAMED) {
        if (form == FORM_NONBLOCKING) {
            return REASON_NO_TEAM_YET;
        }
        comm->unserved = meet(comm);
    }
    *found = comm;
    return comm->unserved;
}
