#include "world.h"

#include "channel.h"
#include "stats.h"
#include "trial.h"

#include <pthread.h>
#include <stdlib.h>

#define LOCAL_TRANSPORTS "^tcp,ucp,ofi,mpi"
#if defined HAVE_NCCL
#define OVER_MPI_TRANSPORTS "mpi,shm,self,cuda,nccl"
#elif defined HAVE_CUDA
#define OVER_MPI_TRANSPORTS "mpi,shm,self,cuda"
#else
#define OVER_MPI_TRANSPORTS "mpi,shm,self"
#endif

world_t world;
library_t sessions;

static MPI_Comm tl_mpi_comm;
static bool has_tl_mpi_comm;

static void lend_comm_to_tl_mpi(void)
{
    PMPI_Comm_dup(world.comm, &tl_mpi_comm);
    uccx_set_mpi_comm(&tl_mpi_comm);
    has_tl_mpi_comm = true;
}

static void close_context(ucc_team_h team)
{
    ucc_context_h context = atomic_exchange(&world.library.context, NULL);

    if (team) {
        ucc_team_destroy(team);
    }
    if (context) {
        ucc_context_destroy(context);
    }
}

static ucc_team_h new_team(const ucc_team_params_t *params)
{
    ucc_context_h context = world.library.context;
    ucc_status_t status;
    ucc_team_h team;

    if (ucc_team_create_post(&context, 1, params, &team) != UCC_OK) {
        return NULL;
    }
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
    }
    if (status != UCC_OK) {
        ucc_team_destroy(team);
    }
    return status == UCC_OK ? team : NULL;
}

static bool open_context(const char *transports)
{
    ucc_oob_coll_t channel = channel_over(&world.comm);

    world.library.context = library_new_context(&world.library, &channel, transports);
    if (!channel_all(world.comm, world.library.context != NULL)) {
        close_context(NULL);
    }
    return world.library.context != NULL;
}

/* Leaves no context behind if it gives no team. */
static ucc_team_h connect_all(const char *transports, bool must_beat_mpi)
{
    if (!open_context(transports)) {
        return NULL;
    }
    ucc_team_h team = new_team(&(ucc_team_params_t){0});
    if (channel_all(world.comm, team != NULL) &&
        (!must_beat_mpi || trial_favours_tutti(team, world.comm))) {
        return team;
    }
    close_context(team);
    return NULL;
}

static bool survey_hosts(void)
{
    uint64_t host = library_host_id();
    int size;

    PMPI_Comm_size(world.comm, &size);
    world.hosts = calloc(size, sizeof *world.hosts);
    if (!channel_all(world.comm, world.hosts != NULL) || !world.hosts) {
        return false;
    }
    NEXT(Allgather)(&host, 1, MPI_UINT64_T, world.hosts, 1, MPI_UINT64_T, world.comm);
    for (int rank = 0; rank < size; rank++) {
        world.spans_hosts |= world.hosts[rank] != host;
    }
    return true;
}

/*
 * The user's choice of transports stands. Otherwise a network has to beat the MPI's own, unless
 * sums have to be reproducible, which the MPI's are not.
 */
static ucc_team_h choose_network(bool all_threads_may_call_mpi)
{
    bool may_choose =
        world.spans_hosts && !channel_all(world.comm, world.library.transports_are_chosen);
    bool must_beat_mpi = may_choose && !channel_all(world.comm, world.library.is_reproducible);
    bool over_mpi = !channel_all(world.comm, !world.library.names_tl_mpi);

    if (over_mpi) {
        lend_comm_to_tl_mpi();
    }
    ucc_team_h team = connect_all(NULL, must_beat_mpi);
    if (!team && may_choose && !over_mpi) {
        lend_comm_to_tl_mpi();
        team = connect_all(OVER_MPI_TRANSPORTS, must_beat_mpi);
        over_mpi = team != NULL;
    }
    world.serves_between_hosts = team != NULL;
    world.needs_callers_thread = over_mpi && !all_threads_may_call_mpi;
    if (!team && world.spans_hosts) {
        open_context(may_choose ? LOCAL_TRANSPORTS : NULL);
    }
    return team;
}

ucc_team_h world_open(void)
{
    int level, rank;
    ucc_team_h team = NULL;

    PMPI_Query_thread(&level);
    PMPI_Comm_dup(MPI_COMM_WORLD, &world.comm);
    PMPI_Comm_dup(MPI_COMM_SELF, &world.self);
    PMPI_Comm_group(world.comm, &world.group);
    PMPI_Comm_rank(world.comm, &rank);
    bool multiple = level == MPI_THREAD_MULTIPLE;
    bool opened = library_open(&world.library, multiple ? UCC_THREAD_MULTIPLE : UCC_THREAD_SINGLE);
    if (world.library.wants_stats) {
        stats_enable(rank);
    }
    if (channel_all(world.comm, opened) && survey_hosts()) {
        world.has_one_thread =
            channel_all(world.comm, !multiple && !world.library.has_progress_thread);
        team = choose_network(channel_all(world.comm, multiple));
    }
    if (!world.library.context && rank == 0) {
        fputs("tutti: the library did not start on every rank, so the program runs without it\n",
              stderr);
    }
    return team;
}

void world_close(void)
{
    close_context(NULL);
    if (world.library.lib) {
        ucc_finalize(world.library.lib);
    }
    /* It is not freed, since messages of a failed team may be left in it. */
    if (has_tl_mpi_comm) {
        uccx_set_mpi_comm(NULL);
    }
    free(world.hosts);
    PMPI_Group_free(&world.group);
    PMPI_Comm_free(&world.self);
    PMPI_Comm_free(&world.comm);
}

static void sessions_open(void)
{
    if (library_open(&sessions, UCC_THREAD_MULTIPLE)) {
        sessions.context = library_new_context(&sessions, NULL, NULL);
    }
}

ucc_context_h sessions_context(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, sessions_open);
    return sessions.context;
}
