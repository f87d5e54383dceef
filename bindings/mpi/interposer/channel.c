#include "channel.h"

#include <sched.h>
#include <stdlib.h>

static ucc_status_t channel_allgather(void *mine, void *all, size_t bytes, void *comm,
                                      void **request)
{
    MPI_Request *gather = malloc(sizeof *gather);

    if (!gather) {
        return UCC_ERR_NO_MEMORY;
    }
    if (NEXT(Iallgather)(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, *(MPI_Comm *)comm, gather) !=
        MPI_SUCCESS) {
        free(gather);
        return UCC_ERR_NO_MESSAGE;
    }
    *request = gather;
    return UCC_OK;
}

/* Not every MPI yields when ranks outnumber CPUs. */
static ucc_status_t channel_test(void *request)
{
    int done = 0;

    if (NEXT(Test)(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS) {
        return UCC_ERR_NO_MESSAGE;
    }
    if (!done) {
        sched_yield();
    }
    return done ? UCC_OK : UCC_INPROGRESS;
}

static ucc_status_t channel_free(void *request)
{
    free(request);
    return UCC_OK;
}

ucc_oob_coll_t channel_over(MPI_Comm *comm)
{
    int rank, size;

    PMPI_Comm_rank(*comm, &rank);
    PMPI_Comm_size(*comm, &size);
    return (ucc_oob_coll_t){channel_allgather, channel_test, channel_free, comm, size, rank};
}

bool channel_all(MPI_Comm comm, bool mine)
{
    int all = mine;

    return NEXT(Allreduce)(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_LAND, comm) == MPI_SUCCESS && all;
}
