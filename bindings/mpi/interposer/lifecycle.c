/* MPI_Init, MPI_Finalize, and the constructors through which communicators get their names. */
#include "communicator.h"
#include "layout.h"
#include "predefined.h"
#include "progress.h"
#include "team.h"
#include "world.h"

EXPORTED extern function_t tutti_mpi_next[N_ENTRY_POINTS] __attribute__((alias("mpi_next")));
function_t mpi_next[N_ENTRY_POINTS];

static void start_tables(void)
{
    predefined_start();
    layout_start();
    communicators_start();
}

static void start_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start_tables);
}

/* MPI_Finalize deletes MPI_COMM_SELF's attributes first, and the oldest of them last. */
static int on_finalize(MPI_Comm self, int key, void *value, void *state)
{
    progress_stop();
    communicators_stop_world();
    world_close();
    return MPI_SUCCESS;
}

static int start_world(int result)
{
    int key;

    if (result != MPI_SUCCESS) {
        return result;
    }
    start_once();
    ucc_team_h team = world_open();
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    PMPI_Comm_free_keyval(&key);
    communicator_t *comm = communicator_attach(MPI_COMM_WORLD, ORIGIN_NAMED, NAME_OF_WORLD);
    if (!comm || !communicator_attach(MPI_COMM_SELF, ORIGIN_NAMED, NAME_OF_SELF)) {
        return MPI_ERR_NO_MEM;
    }
    comm->team = team;
    return MPI_SUCCESS;
}

INTERCEPT(Init, int *argc, char ***argv)
{
    return start_world(NEXT(Init)(argc, argv));
}

INTERCEPT(Init_thread, int *argc, char ***argv, int required, int *provided)
{
    return start_world(NEXT(Init_thread)(argc, argv, required, provided));
}

static int attach(MPI_Comm handle, origin_t origin, uint64_t name)
{
    if (handle == MPI_COMM_NULL || communicator_attach(handle, origin, name)) {
        return MPI_SUCCESS;
    }
    PMPI_Comm_call_errhandler(handle, MPI_ERR_NO_MEM);
    return MPI_ERR_NO_MEM;
}

INTERCEPT(Comm_create_from_group, MPI_Group group, const char *tag, MPI_Info info,
          MPI_Errhandler handler, MPI_Comm *made)
{
    int result = NEXT_LIKE(tutti_MPI_Comm_create_from_group,
                           Comm_create_from_group)(group, tag, info, handler, made);
    if (result != MPI_SUCCESS || *made == MPI_COMM_NULL) {
        return result;
    }
    start_once();
    return attach(*made, ORIGIN_SESSION, 0);
}

static int name_by_agreement(int result, const MPI_Comm *made)
{
    if (result == MPI_SUCCESS && *made != MPI_COMM_NULL) {
        team_name(*made);
    }
    return result;
}

INTERCEPT(Comm_create_group, MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made)
{
    const communicator_t *parent = communicator_find(comm);
    int result = NEXT(Comm_create_group)(comm, group, tag, made);

    return result == MPI_SUCCESS && parent && parent->origin == ORIGIN_SESSION
               ? attach(*made, ORIGIN_SESSION, 0)
               : name_by_agreement(result, made);
}

INTERCEPT(Intercomm_merge, MPI_Comm comm, int is_high, MPI_Comm *made)
{
    return name_by_agreement(NEXT(Intercomm_merge)(comm, is_high, made), made);
}

/* The count is set afresh, in case the MPI has duplicated the parent on some ranks on the way. */
static int name_child(int result, communicator_t *parent, uint64_t number, const MPI_Comm *child)
{
    if (result != MPI_SUCCESS || !parent) {
        return result;
    }
    parent->n_children = number + 1;
    return attach(*child, parent->origin, communicator_child_name(parent, number));
}

#define CONSTRUCT(name, ...)                                                                       \
    communicator_t *parent = communicator_find(comm);                                              \
    uint64_t number = parent ? parent->n_children : 0;                                             \
    return name_child(NEXT(name)(comm, __VA_ARGS__, made), parent, number, made)

INTERCEPT(Comm_create, MPI_Comm comm, MPI_Group group, MPI_Comm *made)
{
    CONSTRUCT(Comm_create, group);
}

INTERCEPT(Comm_split, MPI_Comm comm, int color, int key, MPI_Comm *made)
{
    CONSTRUCT(Comm_split, color, key);
}

INTERCEPT(Comm_split_type, MPI_Comm comm, int type, int key, MPI_Info info, MPI_Comm *made)
{
    CONSTRUCT(Comm_split_type, type, key, info);
}

INTERCEPT(Cart_create, MPI_Comm comm, int n_dims, const int *dims, const int *periods, int reorder,
          MPI_Comm *made)
{
    CONSTRUCT(Cart_create, n_dims, dims, periods, reorder);
}

INTERCEPT(Cart_sub, MPI_Comm comm, const int *kept_dims, MPI_Comm *made)
{
    CONSTRUCT(Cart_sub, kept_dims);
}

INTERCEPT(Graph_create, MPI_Comm comm, int n_nodes, const int *index, const int *edges, int reorder,
          MPI_Comm *made)
{
    CONSTRUCT(Graph_create, n_nodes, index, edges, reorder);
}

INTERCEPT(Dist_graph_create, MPI_Comm comm, int n_sources, const int *sources, const int *degrees,
          const int *destinations, const int *weights, MPI_Info info, int reorder, MPI_Comm *made)
{
    CONSTRUCT(Dist_graph_create, n_sources, sources, degrees, destinations, weights, info, reorder);
}

INTERCEPT(Dist_graph_create_adjacent, MPI_Comm comm, int n_sources, const int *sources,
          const int *source_weights, int n_destinations, const int *destinations,
          const int *destination_weights, MPI_Info info, int reorder, MPI_Comm *made)
{
    CONSTRUCT(Dist_graph_create_adjacent, n_sources, sources, source_weights, n_destinations,
              destinations, destination_weights, info, reorder);
}
