/* Decides whether a communicator is served, and makes its team. */
#pragma once

#include "call.h"
#include "communicator.h"

/* Collective: names a new communicator that not all of its parent's ranks have helped to make. */
void team_name(MPI_Comm handle);

/* For a collective on `handle`. Only a session's communicator gets its team here. */
reason_t team_prepare(MPI_Comm handle, form_t form, communicator_t **found);

/* For a served call: starts making the team, if there is none. Without memory, makes none. */
void team_form(communicator_t *comm);
