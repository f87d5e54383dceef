/* What all of the interposer shares. docs/mpi.md has its design. */
#pragma once

#include "mpi/entry_points.h"

#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <ucc/api/uccx.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define HIDDEN __attribute__((visibility("hidden")))
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))

extern HIDDEN function_t mpi_next[N_ENTRY_POINTS];

/*
 * MPI's own version of an intercepted function. The PMPI_ name would pass through the loader again.
 * NEXT_LIKE is for functions that mpi.h may not declare.
 */
#define NEXT_LIKE(model, name) ((__typeof__(&(model)))mpi_next[ENTRY_##name])
#define NEXT(name) NEXT_LIKE(PMPI_##name, name)

/* Begins the definition of what stands in for MPI_name. */
#define INTERCEPT(name, ...)                                                                       \
    EXPORTED int tutti_MPI_##name(__VA_ARGS__);                                                    \
    EXPORTED int tutti_MPI_##name(__VA_ARGS__)

/* Why a call is left to the MPI. But for REASON_INVALID, all ranks of a call find the same. */
typedef enum {
    REASON_NONE,
    REASON_INVALID,
    REASON_NOT_RUNNING,
    REASON_INTERCOMMUNICATOR,
    REASON_OTHER_JOB,
    REASON_NETWORK,
    REASON_NO_TEAM_YET,
    REASON_NO_PROGRESS,
    REASON_REDUCTION,
    REASON_OPERANDS_TOO_LARGE,
    N_REASONS
} reason_t;

/* Tags on a private communicator of one rank. */
enum { SELF_TAG_COPY, SELF_TAG_FIRST_PERSISTENT };

/* An index of `bits` bits for a handle, be that a pointer or an integer. */
#define HANDLE_HASH(handle, bits)                                                                  \
    ((uint32_t)(uintptr_t)(handle)*UINT32_C(0x9e3779b1) >> (32 - (bits)))

/* In integers, since the base may be MPI_BOTTOM. */
static inline char *address_at(const void *base, MPI_Aint offset)
{
    return (char *)((uintptr_t)base + (uintptr_t)offset); // NOLINT(performance-no-int-to-ptr)
}

static inline uint64_t hash_mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ hash >> 31) * UINT64_C(0x9e3779b97f4a7c15) + value + 1;
    hash = (hash ^ hash >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return hash ^ hash >> 32;
}
