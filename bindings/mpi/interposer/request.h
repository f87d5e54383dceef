/*
 * The MPI requests that stand for our operations. They are MPI's own, so its wait and test calls
 * and its Fortran bindings take them: a generalized request, or for a persistent operation a
 * persistent receive of an empty message, which this rank sends itself when a run ends.
 */
#pragma once

#include "operation.h"

/* Gives a nonblocking or persistent operation its handle. */
ucc_status_t request_create(operation_t *op);

/* The persistent operation behind a handle, or NULL. */
operation_t *request_find_persistent(MPI_Request handle);
void request_free_persistent(operation_t *op);

/* Ends a run that has succeeded. One that has failed takes the next two steps in its place. */
void request_complete(operation_t *op);
void request_complete_in_mpi(const operation_t *op);

/* Frees a nonblocking operation. */
void request_end_run(operation_t *op);
