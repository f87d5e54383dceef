#include "retained.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

typedef struct {
    uintptr_t handle; /* datatypes and operations never share one */
    unsigned users, frees;
} record_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *records;

static int compare_records(const void *a, const void *b)
{
    uintptr_t left = ((const record_t *)a)->handle, right = ((const record_t *)b)->handle;
    return (left > right) - (left < right);
}

static record_t *find_record(uintptr_t handle)
{
    record_t **found = tfind(&(record_t){handle}, &records, compare_records);
    return found ? *found : NULL;
}

static bool retain(uintptr_t handle)
{
    pthread_mutex_lock(&lock);
    record_t *record = find_record(handle);
    if (!record && (record = malloc(sizeof *record))) {
        *record = (record_t){handle};
        if (!tsearch(record, &records, compare_records)) {
            free(record);
            record = NULL;
        }
    }
    if (record) {
        record->users++;
    }
    pthread_mutex_unlock(&lock);
    return record != NULL;
}

/* Returns how many frees are now due. */
static unsigned release(uintptr_t handle)
{
    unsigned frees = 0;

    pthread_mutex_lock(&lock);
    record_t *record = find_record(handle);
    if (record && --record->users == 0) {
        frees = record->frees;
        tdelete(record, &records, compare_records);
        free(record);
    }
    pthread_mutex_unlock(&lock);
    return frees;
}

static bool defer_free(uintptr_t handle)
{
    pthread_mutex_lock(&lock);
    record_t *record = find_record(handle);
    if (record) {
        record->frees++;
    }
    pthread_mutex_unlock(&lock);
    return record != NULL;
}

bool retain_type(MPI_Datatype type)
{
    return retain((uintptr_t)type);
}

bool retain_op(MPI_Op op)
{
    return retain((uintptr_t)op);
}

void release_type(MPI_Datatype type)
{
    for (unsigned frees = release((uintptr_t)type); frees > 0; frees--) {
        NEXT(Type_free)(&(MPI_Datatype){type});
    }
}

void release_op(MPI_Op op)
{
    for (unsigned frees = release((uintptr_t)op); frees > 0; frees--) {
        NEXT(Op_free)(&(MPI_Op){op});
    }
}

INTERCEPT(Type_free, MPI_Datatype *type)
{
    if (!type || !defer_free((uintptr_t)*type)) {
        return NEXT(Type_free)(type);
    }
    *type = MPI_DATATYPE_NULL;
    return MPI_SUCCESS;
}

INTERCEPT(Op_free, MPI_Op *op)
{
    if (!op || !defer_free((uintptr_t)*op)) {
        return NEXT(Op_free)(op);
    }
    *op = MPI_OP_NULL;
    return MPI_SUCCESS;
}
