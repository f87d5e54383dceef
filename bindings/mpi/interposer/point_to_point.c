/*
 * While a collective is outstanding, the common blocking calls poll it. The helper thread would
 * also get it there, only later.
 */
#include "completion.h"
#include "progress.h"

static int then_wait(int started, MPI_Request *request, MPI_Status *status)
{
    return started == MPI_SUCCESS ? completion_wait(request, status) : started;
}

INTERCEPT(Send, const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
{
    MPI_Request request;
    return nothing_is_outstanding()
               ? NEXT(Send)(buffer, count, type, peer, tag, comm)
               : then_wait(PMPI_Isend(buffer, count, type, peer, tag, comm, &request), &request,
                           MPI_STATUS_IGNORE);
}

INTERCEPT(Ssend, const void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
{
    MPI_Request request;
    return nothing_is_outstanding()
               ? NEXT(Ssend)(buffer, count, type, peer, tag, comm)
               : then_wait(PMPI_Issend(buffer, count, type, peer, tag, comm, &request), &request,
                           MPI_STATUS_IGNORE);
}

/* Some MPIs give a wrong status for a nonblocking receive from MPI_PROC_NULL. */
INTERCEPT(Recv, void *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
          MPI_Status *status)
{
    MPI_Request request;
    return nothing_is_outstanding() || peer == MPI_PROC_NULL
               ? NEXT(Recv)(buffer, count, type, peer, tag, comm, status)
               : then_wait(PMPI_Irecv(buffer, count, type, peer, tag, comm, &request), &request,
                           status);
}

INTERCEPT(Sendrecv, const void *out, int out_count, MPI_Datatype out_type, int to, int out_tag,
          void *in, int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
          MPI_Status *status)
{
    MPI_Request send;

    if (nothing_is_outstanding()) {
        return NEXT(Sendrecv)(out, out_count, out_type, to, out_tag, in, in_count, in_type, from,
                              in_tag, comm, status);
    }
    int sent = PMPI_Isend(out, out_count, out_type, to, out_tag, comm, &send);
    if (sent != MPI_SUCCESS) {
        return sent;
    }
    int received = tutti_MPI_Recv(in, in_count, in_type, from, in_tag, comm, status);
    sent = completion_wait(&send, MPI_STATUS_IGNORE);
    return received != MPI_SUCCESS ? received : sent;
}

INTERCEPT(Iprobe, int peer, int tag, MPI_Comm comm, int *found, MPI_Status *status)
{
    if (!nothing_is_outstanding()) {
        progress();
    }
    return NEXT(Iprobe)(peer, tag, comm, found, status);
}

INTERCEPT(Improbe, int peer, int tag, MPI_Comm comm, int *found, MPI_Message *message,
          MPI_Status *status)
{
    if (!nothing_is_outstanding()) {
        progress();
    }
    return NEXT(Improbe)(peer, tag, comm, found, message, status);
}

INTERCEPT(Probe, int peer, int tag, MPI_Comm comm, MPI_Status *status)
{
    for (int found = 0; !nothing_is_outstanding();) {
        int result = tutti_MPI_Iprobe(peer, tag, comm, &found, status);
        if (result != MPI_SUCCESS || found) {
            return result;
        }
    }
    return NEXT(Probe)(peer, tag, comm, status);
}

INTERCEPT(Mprobe, int peer, int tag, MPI_Comm comm, MPI_Message *message, MPI_Status *status)
{
    for (int found = 0; !nothing_is_outstanding();) {
        int result = tutti_MPI_Improbe(peer, tag, comm, &found, message, status);
        if (result != MPI_SUCCESS || found) {
            return result;
        }
    }
    return NEXT(Mprobe)(peer, tag, comm, message, status);
}
