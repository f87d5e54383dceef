/* Where Open MPI's calls mean something else than UCC's, or have to be left to Open MPI. */
#pragma once

#include "core/args.h"

#include <float.h>

static ALWAYS_INLINE const core_config_t *config_of(const request_t *request)
{
    return request->team->context->config;
}

static ALWAYS_INLINE bool is_open_mpi(const request_t *request)
{
    return config_of(request)->client == CLIENT_OPEN_MPI;
}

/* Whether receive counts are upper bounds. */
static inline bool has_roomy_counts(const request_t *request, const ucc_coll_args_t *args)
{
    return is_open_mpi(request) || (args_flags(args) & UCCX_COLL_ARGS_FLAG_ROOMY_COUNTS &&
                                    args->coll_type & TUTTI_COLLS_PAIRWISE_SIZES);
}

/* Whether the ranks have to tell each other how much they send. */
static inline bool has_loose_counts(const request_t *request, const ucc_coll_args_t *args)
{
    return tutti_coll_kind_in(request->task.coll.kind, TUTTI_COLLS_PAIRWISE_SIZES) &&
           has_roomy_counts(request, args) && !config_of(request)->mpi_exact_counts;
}

/* Open MPI's 32-bit displacements are ints. A negative offset wraps around, as addresses do. */
static inline size_t widen_displacement(const request_t *request, uint32_t displacement)
{
    return unlikely(displacement > INT32_MAX) && is_open_mpi(request)
               ? (size_t)(int32_t)displacement
               : displacement;
}

/*
 * A rank with a derived datatype runs Open MPI's own collective, and never tells us. UCC declines
 * these calls on every rank, or ignores them, so programs exist that mix datatypes in them.
 */
static ALWAYS_INLINE bool may_mix_datatypes(const request_t *request, tutti_coll_kind_t kind,
                                            bool in_place)
{
    bool swaps =
        tutti_coll_kind_in(kind, UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV) && in_place;
    bool empty = tutti_coll_kind_in(kind, UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLTOALL |
                                              UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_GATHER) &&
                 unlikely(request->task.coll.total_bytes == 0);

    return (kind == TUTTI_COLL_SCATTER || swaps || empty) && is_open_mpi(request) &&
           config_of(request)->mpi_derived_types;
}

/* Open MPI's float128 types stand for Fortran's REAL*16 as well as for C's long double. */
static ALWAYS_INLINE bool is_ambiguous(const request_t *request, ucc_datatype_t datatype,
                                       size_t element_size)
{
    return LDBL_MANT_DIG != 113 && unlikely(element_size >= sizeof(long double)) &&
           (datatype == UCC_DT_FLOAT128 || datatype == UCC_DT_FLOAT128_COMPLEX) &&
           config_of(request)->client != CLIENT_OTHER;
}
