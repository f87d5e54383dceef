/* One call of a collective as the program made it, in any of its forms. */
#pragma once

#include "interposer.h"

typedef enum {
    KIND_BARRIER,
    KIND_BCAST,
    KIND_GATHER, /* with counts, gatherv; and so on */
    KIND_SCATTER,
    KIND_ALLGATHER,
    KIND_ALLTOALL,
    KIND_NEIGHBOR_ALLGATHER,
    KIND_NEIGHBOR_ALLTOALL,
    KIND_REDUCE, /* these and the rest reduce */
    KIND_ALLREDUCE,
    KIND_REDUCE_SCATTER,
    KIND_SCAN,
    KIND_EXSCAN,
} kind_t;

typedef enum { FORM_BLOCKING, FORM_NONBLOCKING, FORM_PERSISTENT } form_t;

/* An array of int, MPI_Count or MPI_Aint. */
typedef struct {
    const void *values;
    size_t width;
} integers_t;

static inline MPI_Count integer_at(integers_t array, int index)
{
    return array.width == sizeof(int) ? ((const int *)array.values)[index]
                                      : ((const int64_t *)array.values)[index];
}

typedef struct {
    const void *base;
    MPI_Count count; /* of each block, if they are equal */
    MPI_Datatype type;
    integers_t counts, displacements;
    const MPI_Datatype *types;
    bool is_typed_by_block; /* then displacements are in bytes */
} buffer_t;

typedef struct {
    kind_t kind;
    bool is_vector; /* blocks have counts of their own */
    buffer_t send, recv;
    MPI_Op op;
    int root;
    MPI_Comm comm;
} call_t;
