#include "wrappers/wrapper.h"

static tutti_task_t *running_child(const wrapper_t *wrapper)
{
    return wrapper->stage == WRAPPER_PRELUDE ? wrapper->prelude
           : wrapper->stage == WRAPPER_INNER ? wrapper->inner
                                             : NULL;
}

/* Goes on from what the stage in hand has returned. */
static ucc_status_t proceed(tutti_task_t *task, ucc_status_t status)
{
    wrapper_t *wrapper = wrapper_of(task);

    if (status == UCC_OK && wrapper->stage <= WRAPPER_BEFORE) {
        wrapper->stage = WRAPPER_BEFORE;
        status = wrapper->steps->before ? wrapper->steps->before(task) : UCC_OK;
        if (status == UCC_OK) {
            wrapper->stage = WRAPPER_INNER;
            status = tutti_task_start(wrapper->inner, task->operation);
        }
    }
    if (status == UCC_OK) {
        wrapper->stage = WRAPPER_AFTER;
        status = wrapper->steps->after ? wrapper->steps->after(task) : UCC_OK;
    }
    return status;
}

static ucc_status_t wrapper_start(tutti_task_t *task)
{
    wrapper_t *wrapper = wrapper_of(task);
    uint64_t operation = tutti_hash_mix(task->operation, wrapper->steps->label);

    wrapper->stage = WRAPPER_PRELUDE;
    return proceed(task, wrapper->prelude ? tutti_task_start(wrapper->prelude, operation) : UCC_OK);
}

static ucc_status_t wrapper_advance(tutti_task_t *task)
{
    tutti_task_t *child = running_child(wrapper_of(task));
    return proceed(task, child ? tutti_task_advance(child) : UCC_OK);
}

static void wrapper_cancel(tutti_task_t *task)
{
    const wrapper_t *wrapper = wrapper_of(task);

    if (running_child(wrapper)) {
        tutti_task_cancel(running_child(wrapper));
    }
    if (wrapper->steps->cancel) {
        wrapper->steps->cancel(task);
    }
}

static void wrapper_release(tutti_task_t *task)
{
    const wrapper_t *wrapper = wrapper_of(task);

    task_destroy(wrapper->inner);
    task_destroy(wrapper->prelude);
    if (wrapper->steps->release) {
        wrapper->steps->release(task);
    }
    scratch_put(&task->group->context->scratch, wrapper->scratch, wrapper->scratch_bytes);
}

static void wrapper_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    if (running_child(wrapper_of(task))) {
        tutti_task_blockers(running_child(wrapper_of(task)), visitor, visit);
    }
}

ucc_status_t wrapper_begin(tutti_task_t *task, const wrapper_steps_t *steps, size_t scratch_bytes)
{
    static const tutti_task_ops_t ops = {NULL,           wrapper_start,   wrapper_advance,
                                         wrapper_cancel, wrapper_release, wrapper_blockers};
    void *scratch =
        scratch_bytes ? scratch_get(&task->group->context->scratch, scratch_bytes) : NULL;

    *wrapper_of(task) = (wrapper_t){steps, NULL, NULL, scratch, scratch_bytes, {.ops = &ops}};
    return scratch || !scratch_bytes ? UCC_OK : UCC_ERR_NO_MEMORY;
}

ucc_status_t wrapper_make(tutti_task_t *task, const tutti_coll_t *coll, tutti_task_t **child)
{
    task_destroy(*child);
    *child = NULL;
    return task_create(task, task->group, coll, child);
}

ucc_status_t wrapper_end(tutti_task_t *task, ucc_status_t status)
{
    wrapper_t *wrapper = wrapper_of(task);
    request_t *request = request_of(task->request);

    if (status != UCC_OK) {
        wrapper_release(task);
        return status;
    }
    wrapper->offer.detail = wrapper->inner ? task_method(wrapper->inner) : NULL;
    request->chosen = request->chosen ? request->chosen : wrapper->offer.detail;
    task->offer = &wrapper->offer;
    return UCC_OK;
}
