/* From a call's arguments to a prepared task, with whatever has to be wrapped around it. */
#pragma once

#include "core/args.h"
#include "core/select.h"

#define WORK_BUFFER_WORDS 5

/* All under the lock. Selects and prepares, by way of wrappers and staging where need be. */
ucc_status_t task_prepare(tutti_task_t *task);
/* task_new and task_prepare. */
ucc_status_t task_create(const tutti_task_t *parent, const tutti_group_t *group,
                         const tutti_coll_t *coll, tutti_task_t **task);
/* For the task that has the caller's collective: task_prepare, and UCC_CHECK. */
ucc_status_t task_prepare_checked(tutti_task_t *task);
COLD ucc_status_t refuse_unserved(const ucc_coll_args_t *args, const tutti_task_t *task,
                                  ucc_status_t status);

/* The wrappers that task_prepare chooses among. */
ucc_status_t average_prepare(tutti_task_t *task);
ucc_status_t bounce_prepare(tutti_task_t *task);
ucc_status_t loose_counts_prepare(tutti_task_t *task);
ucc_status_t reproducible_prepare(tutti_task_t *task);

/* Those that need the arguments. They take the place of request_build, and log their refusals. */
typedef ucc_status_t (*request_builder_t)(request_t *request, ucc_coll_args_t *args, void *data);

typedef struct {
    void *const *buffers;
    uint32_t count;
} multi_buffers_t;

ucc_status_t multi_build(request_t *request, ucc_coll_args_t *args, void *multi_buffers);
ucc_status_t neighbors_build(request_t *request, ucc_coll_args_t *args, void *neighborhood);
/* For any call with MEM_MAPPED_BUFFERS, a work buffer or a memory handle. */
ucc_status_t mem_map_build(request_t *request, ucc_coll_args_t *args, void *data);
/* Its part for a one-sided alltoallv, whose dst has `room` bytes of mapped memory. */
ucc_status_t one_sided_build(request_t *request, const ucc_coll_args_t *args, size_t room);
/* For arguments that args_parse() answered with ARGS_NEED_PACKING. */
ucc_status_t generic_build_packed(request_t *request, const ucc_coll_args_t *args);
/* Sets context->segments, before the context meets its peers. */
ucc_status_t segments_create(context_t *context, const ucc_mem_map_params_t *params);

static ALWAYS_INLINE ucc_status_t request_build(request_t *request, ucc_coll_args_t *args)
{
    tutti_task_t *task = &request->task;
    ucc_status_t status = args_parse(request, args);

    if (unlikely(status != UCC_OK)) {
        return status == ARGS_NEED_PACKING ? generic_build_packed(request, args) : status;
    }
    bool is_plain = !(request->flags & (REQUEST_CHECKED | REQUEST_REPRODUCIBLE)) &&
                    task_is_on_host(task) && !task_is_empty(task) && !task->coll.detours &&
                    task->coll.reduction.op != UCC_OP_AVG;
    status = likely(is_plain) ? select_prepare_host(task) : task_prepare_checked(task);
    return likely(status == UCC_OK) ? UCC_OK : refuse_unserved(args, task, status);
}
