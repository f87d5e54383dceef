/* Under the system's two MPIs. test/mpi_peers has the other MPIs, and the slower cases. */
#include "mpi/checks.h"

TEST(results, under_the_systems_open_mpi)
{
    check_mixed_datatypes(SYSTEM_OPEN_MPI, NULL);
}

TEST(results, under_the_systems_mpich)
{
    check_mixed_datatypes(SYSTEM_MPICH, NULL);
}

TEST(fortran, under_the_systems_open_mpi)
{
    CHECK_FORTRAN(SYSTEM_OPEN_MPI, "-DMPIF_H", "-DUSE_MPI", "-DUSE_MPI_F08");
}

TEST(fortran, under_the_systems_mpich)
{
    CHECK_FORTRAN(SYSTEM_MPICH, "-DMPIF_H", "-DUSE_MPI", "-DUSE_MPI_F08");
}

TEST(behaviour, under_the_systems_open_mpi)
{
    check_correct_programs(SYSTEM_OPEN_MPI);
    check_errors_and_other_calls(SYSTEM_OPEN_MPI);
}

TEST(hosts, the_trial_ends_alike_on_all_ranks)
{
    check_the_trial(SYSTEM_OPEN_MPI);
}
