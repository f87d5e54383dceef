/*
 * The exported MPI_ and PMPI_ functions. Each passes on its arguments as whole machine words, so
 * that they arrive intact in an MPI of any family. Fortran bindings call PMPI_ names, so those are
 * exported too, and go straight to the MPI for every other caller.
 */
#include "loader.h"

#include <stdint.h>

// clang-format off
#define WORDS_1(type) type a
#define WORDS_2(type) WORDS_1(type), type b
#define WORDS_3(type) WORDS_2(type), type c
#define WORDS_4(type) WORDS_3(type), type d
#define WORDS_5(type) WORDS_4(type), type e
#define WORDS_6(type) WORDS_5(type), type f
#define WORDS_7(type) WORDS_6(type), type g
#define WORDS_8(type) WORDS_7(type), type h
#define WORDS_9(type) WORDS_8(type), type i
#define WORDS_10(type) WORDS_9(type), type j
#define WORDS_11(type) WORDS_10(type), type k
#define WORDS_12(type) WORDS_11(type), type l
// clang-format on

#define FORWARD(table, name, n)                                                                    \
    ((int (*)(WORDS_##n(uintptr_t)))__atomic_load_n(&(table)[ENTRY_##name], __ATOMIC_ACQUIRE))(    \
        WORDS_##n())

#define DEFINE_EXPORTS(name, n)                                                                    \
    static __attribute__((cold)) int first_##name(WORDS_##n(uintptr_t))                            \
    {                                                                                              \
        routes_resolve();                                                                          \
        return FORWARD(routes.from_c, name, n);                                                    \
    }                                                                                              \
    EXPORTED int MPI_##name(WORDS_##n(uintptr_t));                                                 \
    EXPORTED int MPI_##name(WORDS_##n(uintptr_t))                                                  \
    {                                                                                              \
        return FORWARD(routes.from_c, name, n);                                                    \
    }                                                                                              \
    EXPORTED int PMPI_##name(WORDS_##n(uintptr_t));                                                \
    EXPORTED int PMPI_##name(WORDS_##n(uintptr_t))                                                 \
    {                                                                                              \
        return FORWARD(routes_for(__builtin_return_address(0)), name, n);                          \
    }

static function_t *routes_for(const void *caller)
{
    routes_resolve();
    return is_fortran_binding(caller) ? routes.from_fortran : routes.mpi;
}

ENTRY_POINTS(DEFINE_EXPORTS)

#ifdef FOR_OPENMPI
/* Open MPI 4's names for the persistent collectives. */
#define DEFINE_MPIX(unused, Name, name, suffix, n, n_plus_1, n_plus_2)                             \
    EXPORTED __typeof__(MPI_##Name##_init) MPIX_##Name##_init                                      \
        __attribute__((alias("MPI_" #Name "_init")));                                              \
    EXPORTED __typeof__(PMPI_##Name##_init) PMPIX_##Name##_init                                    \
        __attribute__((alias("PMPI_" #Name "_init")));
DEFINE_MPIX(, Barrier, barrier, , 1, 2, 3)
DATA_COLLECTIVES(DEFINE_MPIX, , )
#endif

#define FIRST_ROUTE(name, n) (function_t) first_##name,
routes_t routes = {.from_c = {ENTRY_POINTS(FIRST_ROUTE)}};
