/* Runs an algorithm over a transport's messages, as a window of fragments, in one memory. */
#pragma once

#include "plugin/cl.h"
#include "schedule/cut.h"

typedef struct {
    const algorithm_t *algorithm;
    const tutti_cl_transport_t *transport;
    unsigned width;
    unsigned window; /* fragments in flight */
    size_t fragment_size;
    uint32_t first_slot; /* fragment f uses the slot first_slot + f */
    bool skips_empty;    /* the sizes of a pairwise kind have been compared already */
} executor_params_t;

typedef struct {
    const tutti_task_t *task;
    executor_params_t params;
    shape_t shape;
    cut_t cut;
    tutti_coll_buffer_t sides[2]; /* by buffer_t */
    tutti_memory_t memory;        /* of the sides with data, and of the scratch */

    struct lane *lanes;
    unsigned n_lanes;
    size_t next_fragment;
    size_t lanes_bytes;
    void *device_scratch;
    size_t device_scratch_bytes;
} executor_t;

_Static_assert(sizeof(executor_t) <= TUTTI_TASK_STATE_BYTES, "the executor lives in the task");

/* The entries of a tutti_task_ops_t. The first may return what mover_alloc does. */
ucc_status_t executor_prepare(tutti_task_t *task, const executor_params_t *params);
ucc_status_t executor_start(tutti_task_t *task);
ucc_status_t executor_advance(tutti_task_t *task);
void executor_cancel(tutti_task_t *task);
void executor_release(tutti_task_t *task);
void executor_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit);
