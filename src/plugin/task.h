/* A task is one collective running on one group. Whoever owns it polls it; nothing calls back. */
#pragma once

#include "coll.h"
#include "place.h"

#define TUTTI_CONTEXT_MAX_TLS 12
#define TUTTI_TASK_STATE_BYTES 768

typedef struct tutti_component_info tutti_component_t;
typedef struct tutti_tl_context tutti_tl_context_t;
typedef struct tutti_tl_endpoint tutti_tl_endpoint_t;
typedef struct tutti_task tutti_task_t;

/* Another context, or this one. It lives as long as the context that knows it. */
typedef struct {
    tutti_tl_endpoint_t
        *endpoints[TUTTI_CONTEXT_MAX_TLS]; /* by tutti_tl_context_t.index; NULL where unreachable */
    uint64_t id;                           /* random, and so unique in the job */
    tutti_place_t place;
} tutti_peer_t;

/* The members of a team, or of a part of one. Everything here but `rank` is equal on all ranks. */
typedef struct tutti_group {
    tutti_rank_t rank, size;
    tutti_peer_t *const *peers;
    uint64_t key;         /* unique among the groups of the job */
    uint32_t team_mark;   /* a short name for the team that the group belongs to */
    tutti_rank_t n_hosts; /* distinct values of place.host */
    bool crowded;         /* some host has more ranks of this group than CPUs for them */
    ucc_context_h context;
} tutti_group_t;

/* An algorithm as users see it, in ucc_info -A, in TUNE rules and in traces. */
typedef struct {
    const char *name;
    unsigned kinds; /* a mask of ucc_coll_type_t */
    const char *doc;
} tutti_method_t;

typedef void (*tutti_blocker_visitor_t)(void *visit, const tutti_peer_t *peer);

/* All of these run under the context's lock, and none may wait for another rank. */
typedef struct {
    /*
     * Optional; once, from ucc_collective_init. UCC_ERR_NOT_SUPPORTED passes the call to the next
     * offer, and so may rest only on facts that are equal on all ranks. A task on device memory is
     * prepared when it is to run, and again if this returns UCC_INPROGRESS; its data is all in one
     * memory.
     */
    ucc_status_t (*prepare)(tutti_task_t *task);
    /* At every post; runs as far as it can. UCC_OK, UCC_INPROGRESS or an error, as for advance. */
    ucc_status_t (*start)(tutti_task_t *task);
    /* Once it returns UCC_OK, no peer depends on this rank's further progress. */
    ucc_status_t (*advance)(tutti_task_t *task);
    /*
     * Optional; ends a started task that is in progress or has returned an error. Afterwards
     * nothing touches the caller's buffers, whatever a peer does.
     */
    void (*cancel)(tutti_task_t *task);
    /* Optional; undoes a successful prepare. */
    void (*release)(tutti_task_t *task);
    /* Optional; names the peers that a task in progress needs to act. The default is all. */
    void (*blockers)(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit);
} tutti_task_ops_t;

/* One row of a group's selection table: a way to run one kind of collective. */
typedef struct {
    const tutti_method_t *method;
    const tutti_task_ops_t *ops;
    const tutti_component_t
        *provider;         /* whose score and TUNE rules apply, and who is named in traces */
    void *owner;           /* for ops: usually the component's state for this group */
    const void *detail;    /* for ops */
    unsigned memory_types; /* a mask by ucc_memory_type_t of what it takes unstaged */
    /*
     * The provider's own choice for from <= total_bytes < to; earlier offers win ties. Elsewhere,
     * or everywhere if to is 0, it runs only when a rule asks for it or all else declines.
     */
    size_t from, to;
    bool has_parts; /* it runs child tasks, which on device memory may take device transports */
} tutti_offer_t;

typedef struct tutti_offers {
    void (*add)(struct tutti_offers *offers, const tutti_offer_t *offer);
} tutti_offers_t;

struct tutti_task {
    tutti_coll_t coll;
    const tutti_offer_t *offer;
    const tutti_group_t *group;
    /* An active set: rank r of coll is rank first + r * stride of the group. Otherwise 0 and 1. */
    tutti_rank_t first;
    int32_t stride;
    uint64_t operation; /* names this run in messages, alike on all ranks; set before each start */
    uint64_t signature; /* the arguments that all ranks must agree on, packed */
    ucc_coll_req_h request;           /* the caller's request that this task works for */
    struct tutti_device_call *device; /* only for an offer that takes no host memory; device.h */
    __attribute__((aligned(16))) char state[TUTTI_TASK_STATE_BYTES]; /* for ops; not initialised */
};

static inline tutti_peer_t *tutti_task_peer(const tutti_task_t *task, tutti_rank_t rank)
{
    return task->group->peers[task->first + rank * (tutti_rank_t)task->stride];
}

/* Runs a prepared child task under this name. */
static inline ucc_status_t tutti_task_start(tutti_task_t *task, uint64_t operation)
{
    task->operation = operation;
    return task->offer->ops->start(task);
}

static inline ucc_status_t tutti_task_advance(tutti_task_t *task)
{
    return task->offer->ops->advance(task);
}

static inline void tutti_task_cancel(tutti_task_t *task)
{
    if (task->offer->ops->cancel) {
        task->offer->ops->cancel(task);
    }
}

/* Without a blockers entry, that is every other member. */
static inline void tutti_task_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor,
                                       void *visit)
{
    if (task->offer->ops->blockers) {
        task->offer->ops->blockers(task, visitor, visit);
        return;
    }
    for (tutti_rank_t rank = 0; rank < task->coll.size; rank++) {
        if (rank != task->coll.rank) {
            visitor(visit, tutti_task_peer(task, rank));
        }
    }
}
