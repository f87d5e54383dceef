/*
 * The library that users preload. It links no MPI and includes no mpi.h: at the first call it sees
 * which MPI the program has loaded, and only if that is its own family does it load the interposer.
 */
#pragma once

#include "mpi/entry_points.h"

#include <stdbool.h>

typedef struct {
    function_t from_c[N_ENTRY_POINTS];       /* where MPI_X goes */
    function_t from_fortran[N_ENTRY_POINTS]; /* where PMPI_X goes, if a Fortran binding calls it */
    function_t mpi[N_ENTRY_POINTS];          /* where it goes otherwise */
} routes_t;

extern __attribute__((visibility("hidden"))) routes_t routes;

/* Fills the routes, once. */
void routes_resolve(void);

/* Whether this code address lies in one of MPI's Fortran libraries. */
bool is_fortran_binding(const void *address);
