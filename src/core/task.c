/* The tasks that work for another. */
#include "core/request.h"

tutti_task_t *task_new(const tutti_task_t *parent, const tutti_group_t *group,
                       const tutti_coll_t *coll)
{
    tutti_task_t *task = scratch_get(&group->context->scratch, sizeof *task);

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

void task_destroy(tutti_task_t *task)
{
    if (task) {
        task_release(task);
        scratch_put(&task->group->context->scratch, task, sizeof *task);
    }
}
