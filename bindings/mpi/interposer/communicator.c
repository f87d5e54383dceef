#include "communicator.h"

#include "lock.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static communicator_t nobody;
_Atomic(communicator_t *) communicator_cache[1 << COMMUNICATOR_CACHE_BITS] = {
    [0 ...(1 << COMMUNICATOR_CACHE_BITS) - 1] = &nobody};

static int record_key;
static atomic_bool has_key;

/* MPI may hold a lock of its own in an attribute's callback, so those never take the progress lock.
 */
static struct {
    pthread_mutex_t lock;
    communicator_t *all, *unused, *dropped;
} records = {PTHREAD_MUTEX_INITIALIZER};

static communicator_t *record_new(origin_t origin, uint64_t name)
{
    pthread_mutex_lock(&records.lock);
    communicator_t *comm = records.unused;
    if (comm) {
        records.unused = comm->next_unused;
    } else if ((comm = calloc(1, sizeof *comm))) {
        comm->handle = MPI_COMM_NULL;
        comm->next_of_all = records.all;
        records.all = comm;
    }
    pthread_mutex_unlock(&records.lock);
    if (comm) {
        comm->origin = origin;
        comm->name = name;
        comm->references = 1;
        comm->self = MPI_COMM_NULL;
        comm->unserved = REASON_NONE;
        comm->rank = comm->size = comm->error_code = 0;
        comm->n_children = 0;
    }
    return comm;
}

static void destroy_team(communicator_t *comm)
{
    comm->ready_team = NULL;
    if (comm->team) {
        progress_lock();
        ucc_team_destroy(comm->team);
        progress_unlock();
        comm->team = NULL;
    }
}

static void recycle_dropped(void)
{
    for (;;) {
        pthread_mutex_lock(&records.lock);
        communicator_t *comm = records.dropped;
        records.dropped = comm ? comm->next_unused : NULL;
        pthread_mutex_unlock(&records.lock);
        if (!comm) {
            return;
        }
        destroy_team(comm);
        pthread_mutex_lock(&records.lock);
        comm->next_unused = records.unused;
        records.unused = comm;
        pthread_mutex_unlock(&records.lock);
    }
}

void communicator_hold(communicator_t *comm)
{
    comm->references++;
}

void communicator_drop(communicator_t *comm)
{
    if (--comm->references > 0) {
        return;
    }
    if (comm->origin == ORIGIN_SESSION && comm->self != MPI_COMM_NULL) {
        PMPI_Comm_free(&comm->self);
        PMPI_Comm_free(&comm->quiet);
    }
    free(comm->neighbors);
    comm->neighbors = NULL;
    comm->ready_team = NULL;
    pthread_mutex_lock(&records.lock);
    communicator_t **list = comm->team ? &records.dropped : &records.unused;
    comm->next_unused = *list;
    *list = comm;
    pthread_mutex_unlock(&records.lock);
}

static int on_duplicate(MPI_Comm handle, int key, void *state, void *record, void *copy,
                        int *copied)
{
    communicator_t *parent = record;
    communicator_t *child =
        record_new(parent->origin, communicator_child_name(parent, parent->n_children++));

    *(communicator_t **)copy = child;
    *copied = child != NULL;
    return child ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static int on_free(MPI_Comm handle, int key, void *record, void *state)
{
    communicator_t *comm = record;

    comm->handle = MPI_COMM_NULL;
    communicator_drop(comm);
    return MPI_SUCCESS;
}

void communicators_start(void)
{
    PMPI_Comm_create_keyval(on_duplicate, on_free, &record_key, NULL);
    has_key = true;
}

void communicators_stop_world(void)
{
    recycle_dropped();
    for (communicator_t *comm = records.all; comm; comm = comm->next_of_all) {
        if (comm->origin != ORIGIN_SESSION) {
            destroy_team(comm);
            comm->unserved = REASON_NOT_RUNNING;
        }
    }
}

static communicator_t *remember(communicator_t *comm, MPI_Comm handle)
{
    comm->handle = handle;
    communicator_cache[HANDLE_HASH(handle, COMMUNICATOR_CACHE_BITS)] = comm;
    return comm;
}

communicator_t *communicator_attach(MPI_Comm handle, origin_t origin, uint64_t name)
{
    recycle_dropped();
    communicator_t *comm = record_new(origin, name);
    if (comm && PMPI_Comm_set_attr(handle, record_key, comm) != MPI_SUCCESS) {
        communicator_drop(comm);
        return NULL;
    }
    return comm ? remember(comm, handle) : NULL;
}

communicator_t *communicator_find(MPI_Comm handle)
{
    communicator_t *comm;
    int found = 0;

    if (!has_key || !handle || handle == MPI_COMM_NULL) {
        return NULL;
    }
    if ((comm = communicator_cached(handle))) {
        return comm;
    }
    PMPI_Comm_get_attr(handle, record_key, &comm, &found);
    if (found && comm->size == 0) {
        recycle_dropped();
    }
    return found ? remember(comm, handle) : NULL;
}

static int new_error_code(ucc_status_t status, const char *explanation)
{
    int class = status == UCC_ERR_INVALID_PARAM ? MPI_ERR_ARG
                : status == UCC_ERR_NO_MEMORY   ? MPI_ERR_NO_MEM
                                                : MPI_ERR_OTHER;
    char text[MPI_MAX_ERROR_STRING];
    int code;

    if (PMPI_Add_error_code(class, &code) != MPI_SUCCESS) {
        return class;
    }
    snprintf(text, sizeof text - 1, "Tutti: %s", explanation);
    PMPI_Add_error_string(code, text);
    return code;
}

int communicator_raise(communicator_t *comm, ucc_status_t status)
{
    progress_lock();
    const char *failure = comm->team ? uccx_team_error(comm->team) : NULL;
    progress_unlock();
    int code = comm->error_code;
    MPI_Comm handle = comm->handle;

    if (!code) {
        code = new_error_code(status, failure ? failure : ucc_status_string(status));
        comm->error_code = failure ? code : 0;
    }
    if (handle != MPI_COMM_NULL || comm->origin != ORIGIN_SESSION) {
        PMPI_Comm_call_errhandler(handle != MPI_COMM_NULL ? handle : MPI_COMM_SELF, code);
    }
    return code;
}
