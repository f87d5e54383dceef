/* A request: the caller's handle on one task, from init to finalize. */
#pragma once

#include "core/team.h"

enum {
    /* These two have the values of the caller's flags, and are copied from them. */
    REQUEST_PERSISTENT = UCC_COLL_ARGS_FLAG_PERSISTENT,
    REQUEST_BLOCKING = UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY, /* its caller is about to wait */
    REQUEST_CALLBACK = 1 << 0,
    REQUEST_TIMEOUT = 1 << 2,
    REQUEST_TAGGED = 1 << 3, /* matched by tag and members, in the order of posting */
    REQUEST_TRACED = 1 << 5,
    REQUEST_COUNTED = 1 << 6,
    REQUEST_CHECKED = 1 << 7,
    REQUEST_INTERNAL = 1 << 8,
    REQUEST_WARNED = 1 << 9, /* it has been reported as stuck */
    /* It does not run by the host's protocol. */
    REQUEST_ON_DEVICE = 1 << 10,
    /* The watchdog then sets this if a peer runs the same operation without REQUEST_ON_DEVICE. */
    REQUEST_PEER_ON_HOST = 1 << 11,
    REQUEST_MATCHED = 1 << 12, /* a message has begun to arrive, so it cannot be taken back */
    REQUEST_MESSAGE = 1 << 13, /* a send or a receive; its label is the tag */
    REQUEST_PENDING = 1 << 14,
    REQUEST_EVENT_DRIVEN = 1 << 15, /* its transport wakes it, so it needs no polling */
    REQUEST_OWN_KIND = 1 << 16,     /* its coll_type is ours, and none of UCC's */
    REQUEST_REPRODUCIBLE = 1 << 19,
    REQUEST_WATCHED = 1 << 20,  /* the context's watcher is told when it ends */
    REQUEST_UNLOCKED = 1 << 21, /* a thread works on it without the lock; it cannot be cancelled */
    REQUEST_QUEUED = 1 << 22,   /* a GPU runs it without progress, which only has to end it */
};

/* In a label, beside the sequence number or the tag. */
#define LABEL_TAGGED (UINT64_C(1) << 63)
#define LABEL_INTERNAL (UINT64_C(1) << 62)
#define LABEL_NO_TAG 0x10000 /* an active set without one */

struct request {
    ucc_coll_req_t handle;
    unsigned flags;
    team_t *team;
    uint64_t label;
    uint64_t identity; /* the operation of its first post */
    uint64_t posts;
    tutti_block_t *blocks; /* the copied counts and displacements */
    size_t blocks_bytes;
    const tutti_offer_t *chosen; /* for traces and statistics; a wrapper sets it to what it wraps */
    struct placement *placement; /* while an engine's stream is to wait for it */
    tutti_list_t link, polled_link, awake_link;
    tutti_keyed_link_t by_operation;
    ucc_status_t outcome; /* between leaving the pending list and being announced */
    ucc_coll_callback_t callback;
    double timeout;
    uint64_t deadline;
    uint64_t watch[5]; /* for the context's watcher; the first is 0 when it begins to wait */
    struct {
        tutti_list_t link;   /* in its team's list from its post until a transport has it */
        tutti_offer_t offer; /* names that transport */
        uint32_t slot;       /* 0 unless an offer went first; see note.h */
        tutti_rank_t source; /* of what was received */
        size_t bytes;
    } message;
    tutti_task_t task;
};

static inline request_t *request_of(ucc_coll_req_h handle)
{
    return container_of(handle, request_t, handle);
}

/* Clients read the status with no call, so everything else must be in place before it. */
static inline void request_publish(request_t *request, ucc_status_t status)
{
    __atomic_store_n(&request->handle.status, status, __ATOMIC_RELEASE);
}

/* Without the lock. The callback, or another thread, may finalize the request at once. */
static inline void request_announce(request_t *request, ucc_status_t status)
{
    if (likely(!(request->flags & REQUEST_CALLBACK))) {
        request_publish(request, status);
        return;
    }
    ucc_coll_callback_t callback = request->callback;
    request_publish(request, status);
    callback.cb(callback.data, status);
}

static inline bool task_is_on_host(const tutti_task_t *task)
{
    return tutti_memory_is_host(task->coll.src.memory) &&
           tutti_memory_is_host(task->coll.dst.memory);
}

/* Every rank knows that there is nothing to move. */
static inline bool task_is_empty(const tutti_task_t *task)
{
    return task->coll.total_bytes == 0 && task->coll.kind < TUTTI_COLL_KINDS &&
           !tutti_coll_kind_in(task->coll.kind,
                               TUTTI_COLLS_WITHOUT_DATA | TUTTI_COLLS_PAIRWISE_SIZES);
}

/* The offer that moves a prepared task's data. One that only wraps it keeps it as its detail. */
static inline const tutti_offer_t *task_method(const tutti_task_t *task)
{
    return task->offer->method || !task->offer->detail ? task->offer : task->offer->detail;
}

static inline void task_release(tutti_task_t *task)
{
    if (task->offer && task->offer->ops->release) {
        task->offer->ops->release(task);
    }
}

/* Partial sums of an average of integers or float16 may overflow, unless it takes one step. */
static inline bool task_needs_wider_sums(const tutti_task_t *task)
{
    unsigned type = task->coll.reduction.datatype;
    bool is_integer =
        type <= TUTTI_DATATYPE_INDEX(UCC_DT_UINT64) && type != TUTTI_DATATYPE_INDEX(UCC_DT_INT128);

    return task->coll.reduction.op == UCC_OP_AVG && task->coll.size > 2 &&
           (is_integer || type == TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT16));
}

/* Under UCC_REPRODUCIBLE: whether the order of the terms could change the result. */
static inline bool task_needs_fixed_order(const tutti_task_t *task)
{
    const tutti_reduction_t *reduction = &task->coll.reduction;

    return request_of(task->request)->flags & REQUEST_REPRODUCIBLE &&
           tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_REDUCING & TUTTI_COLLS_ALL) &&
           reduction->datatype > TUTTI_DATATYPE_INDEX(UCC_DT_UINT128) &&
           reduction->datatype != TUTTI_DATATYPE_GENERIC &&
           (reduction->op == UCC_OP_SUM || reduction->op == UCC_OP_AVG ||
            reduction->op == UCC_OP_PROD);
}

/* The rest is under the lock. A request does not hold its team unless its maker sees to that. */
static ALWAYS_INLINE request_t *request_take(team_t *team)
{
    context_t *context = team->context;
    request_t *request = context->spare_request;

    context->spare_request = NULL;
    if (unlikely(!request) && !(request = scratch_get(&context->scratch, sizeof *request))) {
        return NULL;
    }
    request->handle.status = UCC_OPERATION_INITIALIZED;
    request->flags = team->watched;
    request->team = team;
    request->posts = 0;
    request->blocks = NULL;
    request->chosen = NULL;
    request->placement = NULL;
    request->task.offer = NULL;
    request->task.group = &team->group->group;
    request->task.request = &request->handle;
    return request;
}

static ALWAYS_INLINE void request_give_back(request_t *request)
{
    context_t *context = request->team->context;

    task_release(&request->task);
    if (unlikely(request->blocks)) {
        scratch_put(&context->scratch, request->blocks, request->blocks_bytes);
    }
    if (likely(!context->spare_request)) {
        context->spare_request = request;
    } else {
        scratch_put(&context->scratch, request, sizeof *request);
    }
}

static inline void request_cancel(request_t *request)
{
    tutti_task_cancel(&request->task);
    if (request->flags & REQUEST_MESSAGE) {
        tutti_list_remove(&request->message.link);
    }
}

/* An unprepared task for the parent's request; on the parent's group it has the same active set. */
tutti_task_t *task_new(const tutti_task_t *parent, const tutti_group_t *group,
                       const tutti_coll_t *coll);
/* Releases it too if it has an offer. NULL is ignored. */
void task_destroy(tutti_task_t *task);
