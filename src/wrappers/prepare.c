#include "wrappers/prepare.h"

#include "device/device.h"
#include "device/message.h"
#include "wrappers/wrapper.h"

static ucc_status_t empty_start(tutti_task_t *task)
{
    return UCC_OK;
}

static const tutti_method_t empty_method = {"empty", TUTTI_COLLS_ALL, "nothing to move"};
static const tutti_task_ops_t empty_ops = {.start = empty_start, .advance = empty_start};
static const tutti_offer_t empty_offer = {.method = &empty_method, .ops = &empty_ops};

ucc_status_t task_prepare(tutti_task_t *task)
{
    if (task_is_empty(task)) {
        task->offer = &empty_offer;
        return UCC_OK;
    }
    if (task->coll.detours & TUTTI_COLL_LOOSE_COUNTS) {
        return loose_counts_prepare(task);
    }
    /* On a device, overlapping buffers are staged. */
    if (task->coll.detours &
        (task_is_on_host(task) ? TUTTI_COLL_BOUNCES : TUTTI_COLL_BOUNCES ^ TUTTI_COLL_OVERLAPS)) {
        return bounce_prepare(task);
    }
    if (!task_is_on_host(task)) {
        return tutti_coll_kind_is_message(task->coll.kind) ? device_message_prepare(task)
                                                           : device_prepare(task);
    }
    /* Two terms have no order. */
    if (task_needs_fixed_order(task) && task->coll.size > 2) {
        return reproducible_prepare(task);
    }
    return task_needs_wider_sums(task) ? average_prepare(task) : select_prepare_host(task);
}

ucc_status_t task_create(const tutti_task_t *parent, const tutti_group_t *group,
                         const tutti_coll_t *coll, tutti_task_t **task)
{
    tutti_task_t *child = task_new(parent, group, coll);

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

/* A barrier that carries the signature goes first, which a mismatch anywhere keeps from ending. */
ucc_status_t task_prepare_checked(tutti_task_t *task)
{
    static const wrapper_steps_t steps = {UINT64_C(0x636865636b)};
    tutti_coll_t barrier = wrapper_exchange(task, TUTTI_COLL_BARRIER, 0);

    if (!(request_of(task->request)->flags & REQUEST_CHECKED)) {
        return task_prepare(task);
    }
    wrapper_begin(task, &steps, 0);
    ucc_status_t status = wrapper_make(task, &barrier, &wrapper_of(task)->prelude);
    status = status == UCC_OK ? wrapper_make(task, &task->coll, &wrapper_of(task)->inner) : status;
    return wrapper_end(task, status);
}

/* Open MPI falls back and asks again at every call, so each kind is logged once. */
ucc_status_t refuse_unserved(const ucc_coll_args_t *args, const tutti_task_t *task,
                             ucc_status_t status)
{
    context_t *context = task->group->context;
    bool logged = tutti_coll_kind_in(task->coll.kind, context->unserved_kinds);

    if (status != UCC_ERR_NOT_SUPPORTED) {
        return args_refuse(status, args, "%s", ucc_status_string(status));
    }
    context->unserved_kinds |= 1u << task->coll.kind;
    return args_refuse_at(
        logged ? TUTTI_LOG_LEVEL_DEBUG : TUTTI_LOG_LEVEL_ERROR, status, args,
        "no component takes %zu bytes on %u ranks; see UCC_TLS and the TUNE settings",
        task->coll.total_bytes, task->coll.size);
}
