#include "request.h"

#include "lock.h"

#include <search.h>
#include <stdlib.h>

/* Live persistent operations, by handle and by tag. */
static struct {
    pthread_mutex_t lock;
    atomic_uint count;
    void *by_handle, *by_tag;
    int last_tag;
} persistent = {PTHREAD_MUTEX_INITIALIZER};

#define LEAST_TAG_BOUND 32767

static int compare_handles(const void *a, const void *b)
{
    uintptr_t left = (uintptr_t)((const operation_t *)a)->handle;
    uintptr_t right = (uintptr_t)((const operation_t *)b)->handle;
    return (left > right) - (left < right);
}

static int compare_tags(const void *a, const void *b)
{
    return ((const operation_t *)a)->self_tag - ((const operation_t *)b)->self_tag;
}

static int query_status(void *state, MPI_Status *status)
{
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    PMPI_Status_set_cancelled(status, 0);
    return MPI_SUCCESS;
}

static int free_nothing(void *state)
{
    return MPI_SUCCESS;
}

static int ignore_cancel(void *state, int is_complete)
{
    return MPI_SUCCESS;
}

/* Tags stay within the bound that every MPI has, unless that many are in use. */
static bool claim_tag(operation_t *op)
{
    operation_t **holder;

    pthread_mutex_lock(&persistent.lock);
    int n_tags = LEAST_TAG_BOUND - SELF_TAG_FIRST_PERSISTENT;
    n_tags = (int)persistent.count < n_tags ? n_tags : 2 * (int)persistent.count;
    do {
        persistent.last_tag = (persistent.last_tag + 1) % n_tags;
        op->self_tag = SELF_TAG_FIRST_PERSISTENT + persistent.last_tag;
        holder = tsearch(op, &persistent.by_tag, compare_tags);
    } while (holder && *holder != op);
    persistent.count += holder != NULL;
    pthread_mutex_unlock(&persistent.lock);
    return holder != NULL;
}

static void forget(const operation_t *op)
{
    pthread_mutex_lock(&persistent.lock);
    tdelete(op, &persistent.by_handle, compare_handles);
    tdelete(op, &persistent.by_tag, compare_tags);
    persistent.count--;
    pthread_mutex_unlock(&persistent.lock);
}

static ucc_status_t create_persistent(operation_t *op)
{
    if (!claim_tag(op)) {
        return UCC_ERR_NO_MEMORY;
    }
    if (PMPI_Recv_init(NULL, 0, MPI_BYTE, 0, op->self_tag, op->comm->self, &op->handle) !=
        MPI_SUCCESS) {
        forget(op);
        return UCC_ERR_NO_RESOURCE;
    }
    pthread_mutex_lock(&persistent.lock);
    bool added = tsearch(op, &persistent.by_handle, compare_handles);
    pthread_mutex_unlock(&persistent.lock);
    if (!added) {
        forget(op);
        NEXT(Request_free)(&op->handle);
    }
    return added ? UCC_OK : UCC_ERR_NO_MEMORY;
}

ucc_status_t request_create(operation_t *op)
{
    if (op->form == FORM_PERSISTENT) {
        return create_persistent(op);
    }
    return PMPI_Grequest_start(query_status, free_nothing, ignore_cancel, NULL, &op->handle) ==
                   MPI_SUCCESS
               ? UCC_OK
               : UCC_ERR_NO_RESOURCE;
}

operation_t *request_find_persistent(MPI_Request handle)
{
    operation_t key;

    if (persistent.count == 0) {
        return NULL;
    }
    key.handle = handle;
    pthread_mutex_lock(&persistent.lock);
    operation_t **found = tfind(&key, &persistent.by_handle, compare_handles);
    operation_t *op = found ? *found : NULL;
    pthread_mutex_unlock(&persistent.lock);
    return op;
}

static void destroy(operation_t *op)
{
    operation_clear(op);
    communicator_drop(op->comm);
    free(op);
}

void request_free_persistent(operation_t *op)
{
    forget(op);
    NEXT(Request_free)(&op->handle);
    progress_lock();
    operation_finalize_request(op);
    progress_unlock();
    destroy(op);
}

void request_complete_in_mpi(const operation_t *op)
{
    if (op->form == FORM_PERSISTENT) {
        NEXT(Send)(NULL, 0, MPI_BYTE, 0, op->self_tag, op->comm->self);
    } else {
        PMPI_Grequest_complete(op->handle);
    }
}

void request_end_run(operation_t *op)
{
    if (op->form == FORM_NONBLOCKING) {
        destroy(op);
    }
}

/* Another thread may free a persistent operation, or finalize MPI, once the request is complete. */
void request_complete(operation_t *op)
{
    MPI_Request handle = op->handle;

    if (op->form == FORM_PERSISTENT) {
        request_complete_in_mpi(op);
    } else {
        destroy(op);
        PMPI_Grequest_complete(handle);
    }
}
