/* The scenarios of programs/scenarios.c and programs/cxx_habits.cc. */
#include "mpi/checks.h"

#define SCENARIOS(mpi, preload, ...) all_right(LAUNCH(mpi, preload, "./program", __VA_ARGS__))

static const char *all_right(test_output_t result)
{
    succeeded(result);
    CHECK_EQ(test_count(result.out, "all right"), RANKS);
    return result.err;
}

static void expect_on_every_rank(const char *log, const char *words)
{
    CHECKF(test_count(log, words) == RANKS, "not every rank has '%s':\n%s", words, log);
}

void check_correct_programs(mpi_t mpi)
{
    const char *preload = interposer_for(mpi);

    build_program(mpi, "scenarios.c", NULL, NULL);
    const char *log = SCENARIOS(
        mpi, preload, "roomy_counts", "negative_displacements", "doubled_neighbors",
        "reduce_scatter_keeps_the_rest", "mpi_moves_during_a_collective",
        "a_collective_moves_during_mpi", "mixed_requests", "any_order", "many_twins",
        "many_outstanding", "freed_while_pending", "collective_in_finalize", "unusual_reductions",
        "communicators_of_groups", test_is_sanitized() ? NULL : "communicators_stay_flat");
    expect_all_served(log, 2000);
    CHECK_LACKS(log, "warn");
    expect_all_served(SCENARIOS(mpi, preload, "threads", "mixed_requests"), 300);
    if (mpi != SYSTEM_OPEN_MPI && mpi != SYSTEM_MPICH) {
        expect_all_served(SCENARIOS(mpi, preload, "session"), 3);
    }
}

void check_errors_and_other_calls(mpi_t mpi)
{
    const char *log =
        SCENARIOS(mpi, interposer_for(mpi), "left_to_mpi", "mismatches", "refusal_on_one_rank");

    expect_on_every_rank(log, "MPI_Allreduce left to MPI 1: an intercommunicator");
    expect_on_every_rank(log, "MPI_Allreduce left to MPI 1: an operation that is not defined");
    expect_on_every_rank(log, "MPI_Iallreduce left to MPI 1: nonblocking, before the");
    expect_on_every_rank(log, "MPI_Bcast left to MPI 2: an invalid argument");

    test_output_t fatal = LAUNCH(mpi, interposer_for(mpi), "./program", "fatal_mismatch");
    CHECK(fatal.status != 0);
    CHECK_LACKS(fatal.out, "all right");
    CHECK_CONTAINS(fatal.err, "the operation differs: rank 0 passed max");
}

void check_cxx(mpi_t mpi)
{
    build_program(mpi, "cxx_habits.cc", NULL, NULL);
    expect_all_served(all_right(LAUNCH(mpi, interposer_for(mpi), "./program")), 3);
}

/* The launchers end the whole job at a death, unless they are told not to and see no signal. */
void check_a_death(mpi_t mpi, const char *option, const char *value)
{
    build_program(mpi, "scenarios.c", NULL, NULL);
    test_output_t result = LAUNCH(mpi, interposer_for(mpi), option, value, "sh", "-c",
                                  "trap '' USR1; ./program dead_rank; exit 0");
    CHECKF(test_count(result.out, "all right") == RANKS - 1, "%s%s", result.out, result.err);
}

static const char *run_on_two_hosts(mpi_t mpi)
{
    const char *log = all_right(LAUNCH(mpi, interposer_for(mpi), ON_TWO_HOSTS, "./program",
                                       "negative_displacements", "within_a_host"));

    expect_on_every_rank(log, "MPI_Scan served 1\n");
    return log;
}

/* Whichever network wins the trial, all ranks agree on it. */
void check_the_trial(mpi_t mpi)
{
    static const char left_to_mpi[] = "MPI_Allgatherv left to MPI 1: MPI's own network is used";

    build_program(mpi, "scenarios.c", NULL, NULL);
    const char *log = run_on_two_hosts(mpi);
    int served = test_count(log, "MPI_Allgatherv served 1\n"), left = test_count(log, left_to_mpi);
    CHECKF(served + left == RANKS && served * left == 0, "%s", log);
    CHECK_LACKS(log, "warn");

    setenv("UCC_REPRODUCIBLE", "y", 1);
    expect_all_served(run_on_two_hosts(mpi), 2);
    setenv("UCC_TLS", "shm,self", 1);
    expect_on_every_rank(run_on_two_hosts(mpi), left_to_mpi);
}

void check_threads_over_tl_mpi(mpi_t mpi)
{
    build_program(mpi, "scenarios.c", NULL, NULL);
    setenv("UCC_TLS", "mpi,shm,self", 1);
    expect_all_served(all_right(LAUNCH(mpi, interposer_for(mpi), ON_TWO_HOSTS, "./program",
                                       "threads", "a_collective_moves_during_mpi")),
                      300);
}
