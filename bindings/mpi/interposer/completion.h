#pragma once

#include "interposer.h"

/* MPI_Wait, with progress. */
int completion_wait(MPI_Request *request, MPI_Status *status);
