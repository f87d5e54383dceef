/* A request: the caller's handle on one task, from init to finalize. */
#ifndef TUTTI_CORE_REQUEST_H
#define TUTTI_CORE_REQUEST_H

#include "core/team/team.h"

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
    /* Device code sets this while it waits for the peers' consent to leave the host path. */
    REQUEST_ON_DEVICE = 1 << 10,
    /* The watchdog then sets this if a peer runs the same operation without REQUEST_ON_DEVICE. */
    REQUEST_PEER_ON_HOST = 1 << 11,
    REQUEST_MATCHED = 1 << 12, /* a message has begun to arrive, so it cannot be taken back */
    REQUEST_MESSAGE = 1 << 13, /* a send or a receive; its label is the tag */
    REQUEST_PENDING = 1 << 14,
    REQUEST_EVENT_DRIVEN = 1 << 15, /* its transport wakes it, so it needs no polling */
};

/* In a label, beside the sequence number or the tag. */
#define LABEL_TAGGED (UINT64_C(1) << 63)
#define LABEL_INTERNAL (UINT64_C(1) << 62)
#define LABEL_ON_DEVICE (UINT64_C(1) << 61) /* in the history only */
#define LABEL_NO_TAG 0x10000                /* an active set without one */
#define LABEL_NUMBER(label) ((label) & (LABEL_ON_DEVICE - 1))

/* What the watchdog knows about a request that has to wait. */
typedef struct {
    uint64_t first_tick; /* 0 until a tick has seen it */
    uint64_t since;
    uint64_t next_question_tick;
    const peer_t *finished_peer; /* said that it will send nothing more for this operation */
    bool finished_peer_left;     /* because it destroyed the team */
    unsigned lost_ticks, finished_ticks;
} request_watch_t;

struct request {
    ucc_coll_req_t handle;
    unsigned flags;
    team_t *team;
    uint64_t label;
    uint64_t identity; /* the operation of its first post */
    uint64_t posts;
    block_t *blocks; /* the copied counts and displacements */
    size_t blocks_bytes;
    const offer_t *chosen;   /* for traces and statistics; a wrapper sets it to what it wraps */
    struct trigger *trigger; /* during a triggered post */
    list_t link, polled_link, awake_link;
    keyed_link_t by_operation;
    ucc_status_t outcome; /* between leaving the pending list and being announced */
    ucc_coll_callback_t callback;
    double timeout;
    uint64_t deadline;
    request_watch_t watch;
    struct {
        list_t link;   /* in its team's list from its post until a transport has it */
        offer_t offer; /* names that transport */
        rank_t source; /* of what was received */
        size_t bytes;
    } message;
    task_t task;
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

/*
 * Lets other code put its own task in front of the caller's collective. It runs under the lock in
 * place of the usual steps, args_parse() and task_prepare(), and calls those as it sees fit.
 */
typedef ucc_status_t (*request_builder_t)(request_t *request, ucc_coll_args_t *args, void *data);

/* The usual steps. */
ucc_status_t request_build(request_t *request, ucc_coll_args_t *args);

/* ucc_collective_init with a builder, which may be NULL. */
ucc_status_t request_create(team_t *team, ucc_coll_args_t *args, request_builder_t builder,
                            void *data, request_t **request);

/*
 * Under the lock: a request for the core's own use, on the whole team, limited by the connect
 * timeout, whose task is a barrier without an offer; and its end. It does not hold the team.
 */
request_t *request_new_internal(team_t *team, uint64_t number);
void request_free(request_t *request);
/* Under the lock: ucc_collective_post, except that it runs no callback. */
ucc_status_t request_start(request_t *request);

/* Selects and prepares, staging device memory where need be. The rest of the task is filled in. */
ucc_status_t task_prepare(task_t *task);
/* An unprepared task for the parent's request; on the parent's group it has the same active set. */
task_t *task_new(const task_t *parent, const group_t *group, const coll_t *coll);
/* Releases it too if it has an offer. */
void task_destroy(task_t *task);
/* task_new and task_prepare. */
ucc_status_t task_create(const task_t *parent, const group_t *group, const coll_t *coll,
                         task_t **task);

static inline bool task_is_on_host(const task_t *task)
{
    return memory_is_host(task->coll.src.memory) && memory_is_host(task->coll.dst.memory);
}

/* Every rank knows that there is nothing to move. */
static inline bool task_is_empty(const task_t *task)
{
    return task->coll.total_bytes == 0 && task->coll.kind < COLL_KINDS &&
           !coll_kind_in(task->coll.kind, COLLS_WITHOUT_DATA | COLLS_PAIRWISE_SIZES);
}

static inline void task_release(task_t *task)
{
    if (task->offer && task->offer->ops->release) {
        task->offer->ops->release(task);
    }
}

/* UCC_CHECK: prepares the task behind a barrier, which a mismatch anywhere keeps from ending. */
ucc_status_t checked_prepare(task_t *task);

#endif
