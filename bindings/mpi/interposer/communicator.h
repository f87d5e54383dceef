/*
 * What the interposer knows of a communicator, kept as its attribute.
 *
 * A communicator gets its team at its first collective. That may be nonblocking, and may come in a
 * different order on each rank, so the team needs a name that ranks know without talking. The name
 * is a hash of the parent's and of how many children the parent had before. Where there is no such
 * parent, the first member broadcasts a name: in the constructor if that is intercepted, and
 * otherwise in the first blocking collective. A session's communicator makes its team in that.
 */
#pragma once

#include "interposer.h"

#define COMMUNICATOR_CACHE_BITS 6

enum { NAME_OF_WORLD = 1, NAME_OF_SELF, NAME_BY_AGREEMENT };

typedef enum { ORIGIN_UNNAMED, ORIGIN_NAMED, ORIGIN_SESSION } origin_t;

typedef struct operation operation_t;
typedef struct neighbors neighbors_t;

typedef struct communicator {
    _Atomic(MPI_Comm) handle; /* MPI_COMM_NULL until it is looked up, and once it is freed */
    _Atomic(ucc_team_h) ready_team;
    int rank, size; /* both 0 until it is examined */
    MPI_Comm self;  /* a private communicator of this rank alone */
    MPI_Comm quiet; /* one with other ranks, on which no message is ever sent */
    reason_t unserved;

    origin_t origin;
    uint64_t name, n_children;
    atomic_uint references;
    ucc_team_h team;
    int error_code; /* for the team's failure, once that has been raised */
    neighbors_t *neighbors;

    /* While the team forms; under the progress lock. */
    atomic_bool is_forming;
    struct communicator *next_forming;
    operation_t *first_waiting, *last_waiting;

    struct communicator *next_of_all, *next_unused;
} communicator_t;

/* Records are reused and never freed, so that any thread may look at a stale entry. */
extern HIDDEN _Atomic(communicator_t *) communicator_cache[1 << COMMUNICATOR_CACHE_BITS];

static ALWAYS_INLINE communicator_t *communicator_cached(MPI_Comm handle)
{
    communicator_t *comm = atomic_load_explicit(
        &communicator_cache[HANDLE_HASH(handle, COMMUNICATOR_CACHE_BITS)], memory_order_acquire);
    return atomic_load_explicit(&comm->handle, memory_order_relaxed) == handle ? comm : NULL;
}

/* Both once; the first from MPI_Init or the first communicator of a session. */
void communicators_start(void);
void communicators_stop_world(void);

/* Gives `handle` a record, in place of any that it has. NULL without memory. */
communicator_t *communicator_attach(MPI_Comm handle, origin_t origin, uint64_t name);

/* NULL if it has no record. */
communicator_t *communicator_find(MPI_Comm handle);

static inline uint64_t communicator_child_name(const communicator_t *parent, uint64_t child)
{
    return hash_mix(parent->name, child);
}

void communicator_hold(communicator_t *comm);
void communicator_drop(communicator_t *comm);

/* Raises the team's failure, or else `status`, on the communicator. Returns the error code. */
int communicator_raise(communicator_t *comm, ucc_status_t status);
