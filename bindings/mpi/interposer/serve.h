/* The general way of a collective call: decide, plan, and run or start it. */
#pragma once

#include "call.h"
#include "communicator.h"

/* No MPI error code is negative. */
#define LEFT_TO_MPI (-1)

/* Returns an MPI error code, or LEFT_TO_MPI. A blocking call has no `request`. */
int serve(entry_point_t entry, const call_t *call, form_t form, MPI_Request *request);

/* Fails the team, since the others must not wait for this rank, and raises the error. */
int serve_failure(communicator_t *comm, ucc_status_t status, const char *why);
