/* Tutti's out-of-band channel over an MPI communicator. */
#pragma once

#include "interposer.h"

/* `comm` must outlive the channel's use. */
ucc_oob_coll_t channel_over(MPI_Comm *comm);

/* Whether `mine` holds on every rank. */
bool channel_all(MPI_Comm comm, bool mine);
