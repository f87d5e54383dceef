/* Choosing an interposer, and programs that get the wrong one. */
#include "mpi/launch.h"

static void runs_without_tutti(mpi_t mpi, const char *preload, const char *words)
{
    test_output_t result = LAUNCH(mpi, preload, "./program", "negative_displacements");

    CHECK_CONTAINS(succeeded(result), words);
    CHECK_LACKS(result.err, "served 1");
    CHECK_EQ(test_count(result.out, "all right"), RANKS);
}

TEST(loading, the_wrong_interposer_leaves_a_program_to_its_mpi)
{
    build_program(SYSTEM_OPEN_MPI, "scenarios.c", NULL, NULL);
    runs_without_tutti(SYSTEM_OPEN_MPI, interposer_for(SYSTEM_MPICH),
                       "this program uses Open MPI, so it runs without Tutti; preload "
                       "libtutti_openmpi.so instead");
    build_program(SYSTEM_MPICH, "scenarios.c", NULL, NULL);
    runs_without_tutti(SYSTEM_MPICH, interposer_for(SYSTEM_OPEN_MPI),
                       "preload libtutti_mpich.so instead");
}

TEST(loading, a_library_that_does_not_start_on_one_rank_is_left_out_by_all)
{
    static const char script[] = "[ $OMPI_COMM_WORLD_RANK != 1 ] || export UCC_MODULES=^mc_cpu;"
                                 " exec ./program negative_displacements";

    build_program(SYSTEM_OPEN_MPI, "scenarios.c", NULL, NULL);
    test_output_t result =
        LAUNCH(SYSTEM_OPEN_MPI, interposer_for(SYSTEM_OPEN_MPI), "sh", "-c", script);
    CHECK_CONTAINS(succeeded(result), "did not start on every rank");
    CHECK_CONTAINS(result.err, "rank 2 MPI_Allgatherv left to MPI 1: Tutti is not running");
    CHECK_EQ(test_count(result.out, "all right"), RANKS);
}

static void expect_choice(test_output_t result, const char *family)
{
    succeeded(result);
    CHECK_CONTAINS(result.out, test_format("/libtutti_%s.so\n", family));
}

TEST(loading, ucc_mpi_picks_by_program_and_by_launcher)
{
    interposer_for(SYSTEM_OPEN_MPI);
    interposer_for(SYSTEM_MPICH);
    build_program(SYSTEM_OPEN_MPI, "scenarios.c", NULL, NULL);
    expect_choice(TEST_RUN("ucc_mpi", "--print", "./program"), "openmpi");
    expect_choice(TEST_RUN("ucc_mpi", "--print", "--mpi=mpich", "./program"), "mpich");
    expect_choice(LAUNCH(SYSTEM_OPEN_MPI, NULL, "ucc_mpi", "--print", "sh"), "openmpi");
    expect_choice(LAUNCH(SYSTEM_MPICH, NULL, "ucc_mpi", "--print", "sh"), "mpich");
    build_program(SYSTEM_MPICH, "scenarios.c", NULL, NULL);
    expect_choice(TEST_RUN("ucc_mpi", "--print", "./program"), "mpich");
    if (!test_is_sanitized()) {
        setenv("UCC_STATS", "y", 1);
        expect_all_served(
            succeeded(LAUNCH(SYSTEM_MPICH, NULL, "ucc_mpi", "./program", "negative_displacements")),
            1);
    }
}

TEST(loading, ucc_mpi_names_what_is_wrong)
{
    CHECK_CONTAINS(TEST_RUN("ucc_mpi").err, "no program was given");
    CHECK_CONTAINS(TEST_RUN("ucc_mpi", "--mpi=lam", "true").err, "not 'lam'");
    CHECK_CONTAINS(TEST_RUN("ucc_mpi", "sh").err, "cannot tell which MPI 'sh' uses");
    test_output_t missing = TEST_RUN("ucc_mpi", "no such program");
    CHECK_CONTAINS(missing.err, "there is no program 'no such program'");
    CHECK_EQ(missing.status, 127);
}
