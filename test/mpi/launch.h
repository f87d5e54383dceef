/* Builds and runs the programs in test/mpi/programs under each MPI, with its real launcher. */
#pragma once

#include "harness/harness.h"

/* Debian's come first; the rest are conda-forge's, with MPICH_ABI the MPI 5 ABI of its MPICH. */
typedef enum { SYSTEM_OPEN_MPI, SYSTEM_MPICH, OPEN_MPI_5, MPICH_5, INTEL_MPI, MPICH_ABI } mpi_t;

enum { RANKS = 3 };

/* Makes ./program from a C, C++ or Fortran source, with up to two more flags. */
void build_program(mpi_t mpi, const char *source, const char *flag, const char *other_flag);

/* The interposer for this MPI. It is built here if configure found no headers for the MPI 5 ABI. */
const char *interposer_for(mpi_t mpi);

/*
 * Runs RANKS ranks of a command, which may begin with pairs of an option and a value for the
 * launcher. Unless `preload` is NULL, the ranks have that and UCC_STATS=y.
 */
#define LAUNCH(mpi, preload, ...) launch(mpi, preload, (const char *const[]){__VA_ARGS__, NULL})
test_output_t launch(mpi_t mpi, const char *preload, const char *const *words);

/* Goes before a program. A name of its own makes a host of rank 2, for Tutti if not for the MPI. */
#define ON_TWO_HOSTS "sh", "-c", second_host_script, "sh"
extern const char second_host_script[];

/* Checks that it ended well, and returns its stderr. */
const char *succeeded(test_output_t result);

/* Checks that each rank made at least so many calls, and that Tutti served them all. */
void expect_all_served(const char *log, long at_least);

/* Compares the files FIRST.RANK and SECOND.RANK, which must have so many lines. */
void expect_same_results(const char *first, const char *second, int lines);
