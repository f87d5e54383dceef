#include "fortran.h"

#ifdef FOR_OPENMPI

static _Thread_local MPI_Request disguised;
static _Thread_local void *scratch_request[64];

/* Given a nonblocking request that is complete, the bindings free their arrays at once. */
void fortran_disguise_request(MPI_Request *request, form_t form)
{
    disguised = *request;
    *request = form == FORM_NONBLOCKING ? MPI_REQUEST_NULL : (MPI_Request)scratch_request;
}

INTERCEPT(Request_c2f, MPI_Request request)
{
    if (disguised) {
        request = disguised;
        disguised = NULL;
    }
    return NEXT(Request_c2f)(request);
}

#endif
