#include "shortcut.h"

int shortcut_refused(communicator_t *comm, ucc_status_t status)
{
    return serve_failure(comm, status, uccx_last_error());
}

int shortcut_wait(communicator_t *comm, ucc_coll_req_h request)
{
    ucc_context_h context = uccx_team_context(comm->team);
    ucc_status_t status;

    for (unsigned polls = 1; (status = ucc_collective_test(request)) == UCC_INPROGRESS; polls++) {
        ucc_context_progress(context);
        if (polls % POLLS_PER_MPI_POLL == 0) {
            progress_mpi(comm);
        }
    }
    ucc_collective_finalize(request);
    return status == UCC_OK ? MPI_SUCCESS : communicator_raise(comm, status);
}
