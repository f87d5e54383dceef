/* Makes an MPI take the simulated driver's GPU memory, in the calls that tl/mpi gives it to. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static size_t n_gpu_buffers;

static void *resolve(const void *buffer)
{
    void *(*simulator_resolve)(const void *) = dlsym(RTLD_DEFAULT, "simulator_resolve");
    void *resolved = simulator_resolve(buffer);
    n_gpu_buffers += resolved != buffer;
    return resolved;
}

int MPI_Issend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
               MPI_Request *request)
{
    return PMPI_Issend(resolve(buf), count, datatype, dest, tag, comm, request);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    return PMPI_Irecv(resolve(buf), count, datatype, source, tag, comm, request);
}

__attribute__((destructor)) static void report(void)
{
    if (n_gpu_buffers) {
        fputs("MPI was given GPU memory\n", stderr);
    }
}
