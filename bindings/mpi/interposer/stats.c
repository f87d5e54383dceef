#include "stats.h"

#include <unistd.h>

bool stats_enabled;
atomic_ullong stats_calls[N_ENTRY_POINTS][N_REASONS];

static pid_t counting_process;
static int counting_rank;

void stats_enable(int rank)
{
    counting_process = getpid();
    counting_rank = rank;
    stats_enabled = true;
}

/* Not in a forked child, which would repeat its parent's counts. */
static __attribute__((destructor)) void stats_print(void)
{
    static const char *const names[] = {ENTRY_POINTS(ENTRY_NAME)};
    static const char *const reasons[N_REASONS] = {
        [REASON_INVALID] = "an invalid argument",
        [REASON_NOT_RUNNING] = "Tutti is not running",
        [REASON_INTERCOMMUNICATOR] = "an intercommunicator",
        [REASON_OTHER_JOB] = "ranks of another job",
        [REASON_NETWORK] = "MPI's own network is used between hosts",
        [REASON_NO_TEAM_YET] = "nonblocking, before the communicator's first blocking collective",
        [REASON_NO_PROGRESS] = "nonblocking over tl/mpi, without MPI_THREAD_MULTIPLE",
        [REASON_REDUCTION] = "an operation that is not defined on the datatype",
        [REASON_OPERANDS_TOO_LARGE] = "nonblocking, with too many operands to gather",
    };
    unsigned long long served = 0, passed = 0;

    if (counting_process != getpid()) {
        return;
    }
    for (unsigned entry = 0; entry < N_ENTRY_POINTS; entry++) {
        for (unsigned reason = 0; reason < N_REASONS; reason++) {
            unsigned long long calls = stats_calls[entry][reason];
            *(reason == REASON_NONE ? &served : &passed) += calls;
            if (calls && reason == REASON_NONE) {
                fprintf(stderr, "tutti mpi: rank %d %s served %llu\n", counting_rank, names[entry],
                        calls);
            } else if (calls) {
                fprintf(stderr, "tutti mpi: rank %d %s left to MPI %llu: %s\n", counting_rank,
                        names[entry], calls, reasons[reason]);
            }
        }
    }
    fprintf(stderr, "tutti mpi: rank %d served %llu of %llu collective calls\n", counting_rank,
            served, served + passed);
}
