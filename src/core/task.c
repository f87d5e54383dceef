/* Making and ending tasks, and the two that the core runs itself. */
#include "core/device.h"
#include "core/request.h"
#include "core/select.h"

static ucc_status_t empty_start(task_t *task)
{
    return UCC_OK;
}

static const method_t empty_method = {"empty", COLLS_ALL, "nothing to move"};
static const task_ops_t empty_ops = {.start = empty_start, .advance = empty_start};
static const offer_t empty_offer = {.method = &empty_method, .ops = &empty_ops};

ucc_status_t task_prepare(task_t *task)
{
    if (task_is_empty(task)) {
        task->offer = &empty_offer;
        return UCC_OK;
    }
    return task_is_on_host(task) ? select_prepare_host(task) : device_prepare(task);
}

task_t *task_new(const task_t *parent, const group_t *group, const coll_t *coll)
{
    task_t *task = scratch_get(&group->context->scratch, sizeof *task);

    if (task) {
        task->coll = *coll;
        task->offer = NULL;
        task->group = group;
        task->first = group == parent->group ? parent->first : 0;
        task->stride = group == parent->group ? parent->stride : 1;
        task->operation = 0;
        task->signature = parent->signature;
        task->request = parent->request;
    }
    return task;
}

void task_destroy(task_t *task)
{
    task_release(task);
    scratch_put(&task->group->context->scratch, task, sizeof *task);
}

ucc_status_t task_create(const task_t *parent, const group_t *group, const coll_t *coll,
                         task_t **task)
{
    task_t *child = task_new(parent, group, coll);

    if (!child) {
        return UCC_ERR_NO_MEMORY;
    }
    ucc_status_t status = task_prepare(child);
    if (status != UCC_OK) {
        child->offer = NULL;
        task_destroy(child);
        return status;
    }
    *task = child;
    return UCC_OK;
}

void task_blockers(task_t *task, blocker_visitor_t visitor, void *visit)
{
    if (task->offer->ops->blockers) {
        task->offer->ops->blockers(task, visitor, visit);
        return;
    }
    for (rank_t rank = 0; rank < task->coll.size; rank++) {
        if (rank != task->coll.rank) {
            visitor(visit, task_peer(task, rank));
        }
    }
}

/* ---- UCC_CHECK ---- */

#define CHECK_LABEL UINT64_C(0x636865636b)

typedef struct {
    task_t *barrier, *collective, *running;
} checked_t;

static checked_t *checked_of(task_t *task)
{
    return (checked_t *)task->state;
}

static ucc_status_t checked_continue(checked_t *checked, ucc_status_t status)
{
    if (status != UCC_OK || checked->running == checked->collective) {
        return status;
    }
    checked->running = checked->collective;
    return checked->running->offer->ops->start(checked->running);
}

static ucc_status_t checked_start(task_t *task)
{
    checked_t *checked = checked_of(task);

    checked->barrier->operation = hash_mix(task->operation, CHECK_LABEL);
    checked->collective->operation = task->operation;
    checked->running = checked->barrier;
    return checked_continue(checked, checked->running->offer->ops->start(checked->running));
}

static ucc_status_t checked_advance(task_t *task)
{
    checked_t *checked = checked_of(task);
    return checked_continue(checked, checked->running->offer->ops->advance(checked->running));
}

static void checked_cancel(task_t *task)
{
    task_cancel(checked_of(task)->running);
}

static void checked_release(task_t *task)
{
    task_destroy(checked_of(task)->collective);
    task_destroy(checked_of(task)->barrier);
}

static void checked_blockers(task_t *task, blocker_visitor_t visitor, void *visit)
{
    task_blockers(checked_of(task)->running, visitor, visit);
}

ucc_status_t checked_prepare(task_t *task)
{
    static const task_ops_t ops = {NULL,           checked_start,   checked_advance,
                                   checked_cancel, checked_release, checked_blockers};
    static const offer_t offer = {.ops = &ops};
    coll_t barrier = {
        .kind = COLL_BARRIER, .rank = task->coll.rank, .size = task->coll.size, .element_size = 1};
    checked_t *checked = checked_of(task);
    request_t *request = request_of(task->request);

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
