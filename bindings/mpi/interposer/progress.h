/*
 * Keeps collectives moving. Every intercepted call advances them. For a rank that sits in another
 * MPI call, or computes, a helper thread advances the exchanges, about once a millisecond.
 */
#pragma once

#include "lock.h"
#include "operation.h"

/* How often a rank that waits in a collective advances MPI. */
#define POLLS_PER_MPI_POLL 16

/* Advances what is outstanding, and completes the MPI requests of what has ended well. */
void progress(void);

/* Advances MPI's own messages. */
void progress_mpi(const communicator_t *comm);

void progress_both(const communicator_t *comm);

/* Starts making a team. Its operations wait until that has ended. */
void progress_form_team(communicator_t *comm, ucc_context_h context,
                        const ucc_team_params_t *params);
void progress_await_team(const communicator_t *comm);

/* Runs a blocking operation's exchange. */
ucc_status_t progress_run(operation_t *op);

/* Starts an operation that is packed, and has its MPI request. */
void progress_start(operation_t *op);

/*
 * An operation that has failed leaves its MPI request incomplete, until a wait or test call asks
 * for it. So no such call can miss an error. This gives the failed operation behind `handle`, now
 * complete in MPI; or NULL.
 */
operation_t *progress_claim_failure(MPI_Request handle);
bool progress_has_failures(void);

/* Once MPI has reported its request as complete. */
void progress_forget_failure(operation_t *op);

/* Ends the helper thread. */
void progress_stop(void);
