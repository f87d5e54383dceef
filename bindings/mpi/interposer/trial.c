#include "trial.h"

#include "channel.h"

#include <math.h>
#include <stdlib.h>

/* The first batch makes the connections; the fastest counts. */
enum { BATCHES = 4, SMALL_COUNT = 1, SMALL_CALLS = 8, LARGE_COUNT = 1 << 17, LARGE_CALLS = 1 };

/* Without a team, times the MPI. Infinite if a call fails. */
static double time_batch(ucc_team_h team, MPI_Comm comm, double *vector, int count, int calls)
{
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
        .coll_type = UCC_COLL_TYPE_ALLREDUCE,
        .dst.info = {vector, count, UCC_DT_FLOAT64, UCC_MEMORY_TYPE_HOST},
        .op = UCC_OP_SUM,
    };

    NEXT(Barrier)(comm);
    double start = PMPI_Wtime();
    for (int i = 0; i < calls; i++) {
        if (team ? uccx_run(&args, team) != UCC_OK
                 : NEXT(Allreduce)(MPI_IN_PLACE, vector, count, MPI_DOUBLE, MPI_SUM, comm)) {
            return INFINITY;
        }
    }
    return PMPI_Wtime() - start;
}

static bool wins_at(ucc_team_h team, MPI_Comm comm, double *vector, int count, int calls)
{
    double best_of_tutti = INFINITY, best_of_mpi = INFINITY;

    for (int batch = 0; batch < BATCHES; batch++) {
        double seconds[2];

        seconds[0] = time_batch(team, comm, vector, count, calls);
        seconds[1] = time_batch(NULL, comm, vector, count, calls);
        NEXT(Allreduce)(MPI_IN_PLACE, seconds, 2, MPI_DOUBLE, MPI_MAX, comm);
        if (isinf(seconds[0])) {
            return false;
        }
        best_of_tutti = seconds[0] < best_of_tutti ? seconds[0] : best_of_tutti;
        best_of_mpi = seconds[1] < best_of_mpi ? seconds[1] : best_of_mpi;
    }
    return best_of_tutti <= best_of_mpi;
}

bool trial_favours_tutti(ucc_team_h team, MPI_Comm comm)
{
    double *vector = calloc(LARGE_COUNT, sizeof *vector);
    bool wins = channel_all(comm, vector != NULL) &&
                wins_at(team, comm, vector, SMALL_COUNT, SMALL_CALLS) &&
                wins_at(team, comm, vector, LARGE_COUNT, LARGE_CALLS);

    free(vector);
    return wins;
}
