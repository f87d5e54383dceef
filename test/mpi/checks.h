/* What is asked of the interposer under each MPI. */
#pragma once

#include "mpi/launch.h"

/* Random collectives. The second takes the program that the first has built. */
void check_mixed_datatypes(mpi_t mpi, const char *compiler_flag);
void check_with_and_without(mpi_t mpi);
/* Returns the log. */
const char *check_between_hosts(mpi_t mpi, const char *transports);

#define CHECK_FORTRAN(mpi, ...) check_fortran(mpi, (const char *const[]){__VA_ARGS__, NULL})
void check_fortran(mpi_t mpi, const char *const *bindings);

/* Likewise the second takes the first's program. */
void check_correct_programs(mpi_t mpi);
void check_errors_and_other_calls(mpi_t mpi);
void check_cxx(mpi_t mpi);
void check_a_death(mpi_t mpi, const char *launcher_option, const char *value);
void check_the_trial(mpi_t mpi);
void check_threads_over_tl_mpi(mpi_t mpi);
