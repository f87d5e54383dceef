/* Making and ending tasks. */
#include "core/device/device.h"
#include "core/request.h"
#include "core/select.h"
#include "core/wrappers/loose_counts.h"
#include "core/wrappers/overlap.h"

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
    if (task->coll.detours & COLL_LOOSE_COUNTS) {
        return loose_counts_prepare(task);
    }
    /* On a device, overlapping buffers are staged. */
    if (task->coll.detours &
        (task_is_on_host(task) ? COLL_BOUNCES : COLL_BOUNCES ^ COLL_OVERLAPS)) {
        return bounce_prepare(task);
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
