/*
 * A wrapper is a task around another. It runs an optional prelude, a step of its own, the inner
 * task, and a last step. Its state begins with a wrapper_t.
 */
#pragma once

#include "wrappers/prepare.h"

/* All are optional. A step that returns UCC_INPROGRESS is called again. */
typedef struct {
    uint64_t label; /* tells the prelude's messages from the inner task's */
    ucc_status_t (*before)(tutti_task_t *task);
    ucc_status_t (*after)(tutti_task_t *task);
    void (*cancel)(tutti_task_t *task);
    void (*release)(tutti_task_t *task);
} wrapper_steps_t;

typedef struct {
    const wrapper_steps_t *steps;
    tutti_task_t *prelude, *inner;
    void *scratch;
    size_t scratch_bytes;
    tutti_offer_t offer;
    enum { WRAPPER_PRELUDE, WRAPPER_BEFORE, WRAPPER_INNER, WRAPPER_AFTER } stage;
} wrapper_t;

static inline wrapper_t *wrapper_of(tutti_task_t *task)
{
    return (wrapper_t *)task->state;
}

/* Preparing a wrapper begins here; it gets this much memory, which lasts as long as it does. */
ucc_status_t wrapper_begin(tutti_task_t *task, const wrapper_steps_t *steps, size_t scratch_bytes);
/* Makes the prelude or the inner task, in place of any earlier one. */
ucc_status_t wrapper_make(tutti_task_t *task, const tutti_coll_t *coll, tutti_task_t **child);
/* It ends here, with the status so far. After an error nothing is left to release. */
ucc_status_t wrapper_end(tutti_task_t *task, ucc_status_t status);

/* A collective of `bytes` for each pair, or for each rank and the root, among the task's ranks. */
static inline tutti_coll_t wrapper_exchange(const tutti_task_t *task, tutti_coll_kind_t kind,
                                            size_t bytes)
{
    return (tutti_coll_t){.kind = kind,
                          .rank = task->coll.rank,
                          .size = task->coll.size,
                          .root =
                              tutti_coll_kind_in(kind, TUTTI_COLLS_ROOTED) ? task->coll.root : 0,
                          .bytes = bytes,
                          .total_bytes = bytes * task->coll.size,
                          .element_size = 1};
}
