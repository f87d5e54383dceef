/* UCC_CHECK: a barrier that carries the signature goes before the collective. */
#include "core/request.h"
#include "core/wrappers/wrapper.h"

#define CHECK_LABEL UINT64_C(0x636865636b)

typedef struct {
    wrapper_t wrapper;
    task_t *barrier, *collective;
} checked_t;

static checked_t *checked_of(task_t *task)
{
    return (checked_t *)task->state;
}

static ucc_status_t after_barrier(task_t *task, ucc_status_t status)
{
    return status == UCC_OK ? wrapper_start(task, checked_of(task)->collective, task->operation)
                            : status;
}

static ucc_status_t checked_start(task_t *task)
{
    uint64_t operation = hash_mix(task->operation, CHECK_LABEL);
    return after_barrier(task, wrapper_start(task, checked_of(task)->barrier, operation));
}

static ucc_status_t checked_advance(task_t *task)
{
    bool at_barrier = wrapper_of(task)->running == checked_of(task)->barrier;
    ucc_status_t status = wrapper_advance(task);
    return at_barrier ? after_barrier(task, status) : status;
}

static void checked_release(task_t *task)
{
    task_destroy(checked_of(task)->collective);
    task_destroy(checked_of(task)->barrier);
}

ucc_status_t checked_prepare(task_t *task)
{
    static const task_ops_t ops = {NULL,           checked_start,   checked_advance,
                                   wrapper_cancel, checked_release, wrapper_blockers};
    static const offer_t offer = {.ops = &ops};
    coll_t barrier = {
        .kind = COLL_BARRIER, .rank = task->coll.rank, .size = task->coll.size, .element_size = 1};
    checked_t *checked = checked_of(task);
    request_t *request = request_of(task->request);

    checked->wrapper.running = NULL;
    ucc_status_t status = task_create(task, task->group, &barrier, &checked->barrier);
    if (status != UCC_OK) {
        return status;
    }
    status = task_create(task, task->group, &task->coll, &checked->collective);
    if (status != UCC_OK) {
        task_destroy(checked->barrier);
        return status;
    }
    request->chosen = request->chosen ? request->chosen : checked->collective->offer;
    task->offer = &offer;
    return UCC_OK;
}
