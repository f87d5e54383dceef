/* The context over MPI_COMM_WORLD, from MPI_Init to MPI_Finalize, and the one for sessions. */
#pragma once

#include "library.h"

typedef struct {
    library_t library;
    MPI_Comm comm, self; /* private duplicates */
    MPI_Group group;
    uint64_t *hosts; /* by rank */
    /* These are equal on all ranks. */
    bool spans_hosts, serves_between_hosts;
    bool needs_callers_thread; /* progress calls MPI, which the helper thread may not */
    bool has_one_thread;       /* so that Tutti's callbacks may call MPI and user operations */
} world_t;

extern HIDDEN world_t world;
extern HIDDEN library_t sessions;

/* Collective. Gives the team of all ranks if they are served together; failing leaves no context.
 */
ucc_team_h world_open(void);
void world_close(void);

/* Local; the first call opens it. NULL if that failed. */
ucc_context_h sessions_context(void);
