/* Under conda-forge's MPIs, and between hosts. These run with: test/run mpi_peers */
#include "mpi/checks.h"

TEST(results, under_open_mpi_5)
{
    check_mixed_datatypes(OPEN_MPI_5, NULL);
    check_with_and_without(OPEN_MPI_5);
}

TEST(results, with_large_counts_under_mpich_5)
{
    check_mixed_datatypes(MPICH_5, "-DLARGE_COUNTS");
    check_with_and_without(MPICH_5);
}

TEST(results, under_intel_mpi)
{
    check_mixed_datatypes(INTEL_MPI, NULL);
}

TEST(results, under_the_mpi_5_abi)
{
    check_mixed_datatypes(MPICH_ABI, NULL);
}

TEST(behaviour, under_open_mpi_5)
{
    check_correct_programs(OPEN_MPI_5);
    check_errors_and_other_calls(OPEN_MPI_5);
}

TEST(behaviour, under_mpich_5)
{
    check_correct_programs(MPICH_5);
    check_errors_and_other_calls(MPICH_5);
}

TEST(behaviour, under_intel_mpi)
{
    check_correct_programs(INTEL_MPI);
}

TEST(behaviour, a_death_reaches_the_error_handler)
{
    check_a_death(OPEN_MPI_5, "--runtime-options", "continuous");
    check_a_death(MPICH_5, "-disable-auto-cleanup", "-genvall");
}

/* Module files suit only the compiler that made them. */
TEST(fortran, under_conda_forges_mpis)
{
    CHECK_FORTRAN(OPEN_MPI_5, "-DMPIF_H");
    CHECK_FORTRAN(MPICH_5, "-DMPIF_H");
    CHECK_FORTRAN(INTEL_MPI, "-DMPIF_H");
}

TEST(cxx, under_both_families)
{
    check_cxx(OPEN_MPI_5);
    check_cxx(MPICH_5);
}

/* Python loads its MPI privately, long after the interposer. */
TEST(mpi4py, is_served)
{
    const char *python = test_peer_path("ompi", "bin/python3");
    const char *script = test_source_path("test/clients/mpi_client.py");
    test_output_t result = LAUNCH(OPEN_MPI_5, interposer_for(OPEN_MPI_5), python, script);

    expect_all_served(succeeded(result), 100);
    CHECK_EQ(test_count(result.out, "all right"), RANKS);
}

TEST(hosts, over_tcp)
{
    const char *log = check_between_hosts(SYSTEM_OPEN_MPI, "tcp,shm,self");
    expect_all_served(log, 160);
    CHECK_CONTAINS(log, "tl/tcp");
}

TEST(hosts, over_ucx)
{
    const char *log = check_between_hosts(SYSTEM_MPICH, "ucp,shm,self");
    expect_all_served(log, 160);
    CHECK_CONTAINS(log, "cl/hier");
}

TEST(hosts, over_open_mpi)
{
    setenv("OMPI_MPI_THREAD_LEVEL", "3", 1);
    expect_all_served(check_between_hosts(SYSTEM_OPEN_MPI, "mpi,shm,self"), 160);
    check_threads_over_tl_mpi(OPEN_MPI_5);
}

/* Without MPI_THREAD_MULTIPLE, some calls go each way. */
TEST(hosts, over_mpich)
{
    const char *log = check_between_hosts(MPICH_5, "mpi,shm,self");
    CHECK_CONTAINS(log, "MPI_Allreduce served");
    CHECK_CONTAINS(log, "nonblocking over tl/mpi");
}

TEST(hosts, the_trial_ends_alike_under_mpich)
{
    check_the_trial(MPICH_5);
}
