/* Several buffers on one rank: reducing them locally, and an allreduce over all of them. */
#include "core/args.h"
#include "core/device/device.h"
#include "core/device/engine.h"
#include "core/failure/failure.h"
#include "core/memory.h"
#include "core/wrappers/overlap.h"
#include "core/wrappers/wrapper.h"

#include <string.h>

typedef struct {
    void *buffers[REDUCE_MAX_SOURCES];
    memory_t memories[REDUCE_MAX_SOURCES];
    unsigned count;
} inputs_t;

typedef struct {
    wrapper_t wrapper;
    inputs_t *inputs;
    const mc_iface_t *mc; /* NULL on the host */
    unsigned divisor;     /* of the local step */
    task_t *exchange;     /* an allreduce on the first buffer */
    enum { MULTI_COMBINING, MULTI_EXCHANGING, MULTI_SPREADING } stage;
    const offer_t *helper; /* does this run's local steps in place of our kernels */
    staging_t *staging;
    mc_fence_t *fence;
    unsigned fenced; /* how many of the buffers' devices the spreading has waited for */
} multi_t;

/* Gives the reason why the buffers cannot be reduced together, or NULL. */
static const char *inputs_read(inputs_t *inputs, const void *const *buffers, uint32_t count,
                               const ucc_coll_buffer_info_t *info)
{
    if (!buffers || count == 0 || count > REDUCE_MAX_SOURCES) {
        return "there must be 1 to 64 buffers";
    }
    inputs->count = count;
    for (uint32_t i = 0; i < count; i++) {
        inputs->buffers[i] = (void *)buffers[i];
        inputs->memories[i] = info->mem_type == UCC_MEMORY_TYPE_HOST || info->count == 0
                                  ? MEMORY_HOST
                                  : memory_detect(buffers[i]);
        if (!buffers[i] && info->count) {
            return "one of the buffers is NULL";
        }
        if (memory_is_host(inputs->memories[i]) != memory_is_host(inputs->memories[0])) {
            return "some of the buffers are on the host and some on a GPU";
        }
    }
    return NULL;
}

static bool inputs_overlap(const inputs_t *inputs, size_t bytes)
{
    for (unsigned i = 1; i < inputs->count; i++) {
        for (unsigned j = 0; j < i; j++) {
            if (overlap_is_partial(inputs->buffers[i], inputs->buffers[j], bytes)) {
                return true;
            }
        }
    }
    return false;
}

/* ---- The allreduce ---- */

static multi_t *multi_of(task_t *task)
{
    return (multi_t *)task->state;
}

static ucc_status_t local_failure(const task_t *task, ucc_status_t status)
{
    return status >= UCC_OK
               ? status
               : task_fail(task, NULL, status, "the step on this rank's buffers failed: %s",
                           ucc_status_string(status));
}

static ucc_status_t helper_run(task_t *task, const offer_t *helper, bool spread)
{
    const inputs_t *inputs = multi_of(task)->inputs;
    const device_ops_t *ops = offer_device_ops(helper);
    device_local_t work = {inputs->buffers,       inputs->memories,
                           inputs->count,         task->coll.bytes / task->coll.element_size,
                           &task->coll.reduction, spread};

    return ops && ops->local_step ? ops->local_step(helper, &work) : UCC_ERR_NOT_SUPPORTED;
}

static ucc_status_t combine_by_helper(task_t *task)
{
    multi_t *multi = multi_of(task);
    routes_t routes = {0};
    ucc_status_t status = UCC_ERR_NOT_SUPPORTED;

    if (multi->inputs->memories[0].device !=
            multi->inputs->memories[multi->inputs->count - 1].device &&
        multi->divisor == 1) {
        routes_find(task, UCC_MEMORY_TYPE_CUDA, true, &routes);
    }
    for (unsigned i = 0; i < routes.count && status == UCC_ERR_NOT_SUPPORTED; i++) {
        status = helper_run(task, routes.offers[i], false);
        multi->helper = status == UCC_OK ? routes.offers[i] : NULL;
    }
    return status;
}

/* Buffers on other GPUs are copied to the first one's. The staging also spreads the result. */
static ucc_status_t combine_on_device(task_t *task, trigger_t *trigger, mc_stream_t stream)
{
    multi_t *multi = multi_of(task);
    const inputs_t *inputs = multi->inputs;
    const memory_t home = inputs->memories[0];
    const size_t bytes = task->coll.bytes, stride = size_round_up(bytes, 256);
    const void *sources[REDUCE_MAX_SOURCES] = {inputs->buffers[0]};
    staging_t *staging = staging_new(task->group->context, home, false, inputs->count);
    size_t foreign = 0;
    char *room = NULL;

    if (!staging) {
        return UCC_ERR_NO_MEMORY;
    }
    if (trigger) {
        trigger_keep(trigger, staging);
    } else {
        multi->staging = staging;
    }
    for (unsigned i = 1; i < inputs->count; i++) {
        foreign += inputs->memories[i].device != home.device;
    }
    ucc_status_t status = foreign ? staging_add_buffer(staging, foreign * stride, &room) : UCC_OK;
    for (unsigned i = 1; i < inputs->count && status == UCC_OK; i++) {
        sources[i] = inputs->buffers[i];
        if (inputs->memories[i].device != home.device) {
            staging_add_copy(&staging->in, room, inputs->buffers[i], bytes);
            sources[i] = room;
            room += stride;
        }
        staging_add_copy(&staging->out, inputs->buffers[i], inputs->buffers[0], bytes);
    }
    if (status == UCC_OK) {
        status = staging_enqueue(staging, &staging->in, stream);
    }
    mc_reduce_t work = {inputs->buffers[0],
                        sources,
                        inputs->count,
                        bytes / task->coll.element_size,
                        multi->divisor,
                        &task->coll.reduction,
                        home};
    return status == UCC_OK ? mc_reduce_on(multi->mc->streams, stream, &work) : status;
}

static ucc_status_t fence_device_of(multi_t *multi, unsigned buffer)
{
    mc_stream_t stream;
    ucc_status_t status = multi->mc->streams->own(multi->inputs->memories[buffer].device, &stream);

    return status == UCC_OK ? multi->mc->streams->fence(stream, false, &multi->fence) : status;
}

static ucc_status_t combine(task_t *task)
{
    multi_t *multi = multi_of(task);
    const inputs_t *inputs = multi->inputs;
    const coll_t *coll = &task->coll;
    trigger_t *trigger = request_of(task->request)->trigger;
    mc_stream_t stream;

    if (!multi->mc) {
        return coll->reduction.host_kernel(inputs->buffers[0], (const void *const *)inputs->buffers,
                                           inputs->count, coll->bytes / coll->element_size,
                                           multi->divisor, &coll->reduction);
    }
    if (trigger && trigger->stream.device != inputs->memories[0].device) {
        return task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                         "the engine's stream is not on the first buffer's GPU");
    }
    if (trigger) {
        return combine_on_device(task, trigger, trigger->stream);
    }
    ucc_status_t status = combine_by_helper(task);
    if (status == UCC_ERR_NOT_SUPPORTED &&
        (status = multi->mc->streams->own(inputs->memories[0].device, &stream)) == UCC_OK) {
        status = combine_on_device(task, NULL, stream);
    }
    return status == UCC_OK ? fence_device_of(multi, 0) : status;
}

static ucc_status_t spread(task_t *task)
{
    multi_t *multi = multi_of(task);
    const inputs_t *inputs = multi->inputs;
    mc_stream_t stream;

    multi->fenced = multi->helper ? 0 : inputs->count;
    if (multi->helper) {
        return helper_run(task, multi->helper, true);
    }
    for (unsigned i = 1; !multi->mc && i < inputs->count; i++) {
        memmove(inputs->buffers[i], inputs->buffers[0], task->coll.bytes);
    }
    if (!multi->mc || !multi->staging) {
        return UCC_OK;
    }
    ucc_status_t status = multi->mc->streams->own(inputs->memories[0].device, &stream);
    if (status == UCC_OK) {
        status = staging_enqueue(multi->staging, &multi->staging->out, stream);
    }
    return status == UCC_OK ? fence_device_of(multi, 0) : status;
}

static ucc_status_t await_spreading(multi_t *multi)
{
    ucc_status_t status = fence_test(multi->mc, &multi->fence);

    while (status == UCC_OK && multi->fenced < multi->inputs->count) {
        status = fence_device_of(multi, multi->fenced++);
        status = status == UCC_OK ? fence_test(multi->mc, &multi->fence) : status;
    }
    if (status == UCC_OK) {
        staging_free(multi->staging);
        multi->staging = NULL;
    }
    return status;
}

static ucc_status_t multi_advance(task_t *task)
{
    multi_t *multi = multi_of(task);
    ucc_status_t status = UCC_OK;

    if (multi->stage == MULTI_EXCHANGING) {
        status = wrapper_advance(task);
    } else if (multi->stage == MULTI_COMBINING &&
               (status = local_failure(task, fence_test(multi->mc, &multi->fence))) == UCC_OK) {
        multi->stage = MULTI_EXCHANGING;
        status = wrapper_start(task, multi->exchange, task->operation);
    }
    if (status == UCC_OK && multi->stage == MULTI_EXCHANGING) {
        multi->stage = MULTI_SPREADING;
        status = local_failure(task, spread(task));
    }
    return status == UCC_OK ? local_failure(task, await_spreading(multi)) : status;
}

static ucc_status_t multi_start(task_t *task)
{
    multi_of(task)->stage = MULTI_COMBINING;
    multi_of(task)->helper = NULL;
    ucc_status_t status = local_failure(task, combine(task));
    return status == UCC_OK ? multi_advance(task) : status;
}

static void multi_cancel(task_t *task)
{
    multi_t *multi = multi_of(task);

    wrapper_cancel(task);
    if (fence_abandon(multi->mc, &multi->fence)) {
        staging_free(multi->staging);
    }
    multi->staging = NULL;
}

static void multi_release(task_t *task)
{
    task_destroy(multi_of(task)->exchange);
    scratch_put(&task->group->context->scratch, multi_of(task)->inputs, sizeof(inputs_t));
}

static ucc_status_t multi_prepare(task_t *task, const inputs_t *inputs)
{
    static const task_ops_t ops = {NULL,         multi_start,   multi_advance,
                                   multi_cancel, multi_release, wrapper_blockers};
    static const offer_t offer = {.ops = &ops};
    scratch_pool_t *scratch = &task->group->context->scratch;
    request_t *request = request_of(task->request);
    multi_t *multi = multi_of(task);
    coll_t exchange = task->coll;

    *multi = (multi_t){.inputs = scratch_get(scratch, sizeof *inputs), .divisor = 1};
    if (!multi->inputs) {
        return UCC_ERR_NO_MEMORY;
    }
    *multi->inputs = *inputs;
    multi->mc = task_is_on_host(task) ? NULL : memory_component(inputs->memories[0].type);
    /* An average is divided in the last step that reduces; but a local sum may overflow float16. */
    if (exchange.reduction.op == UCC_OP_AVG) {
        bool is_half = exchange.reduction.datatype == DATATYPE_INDEX(UCC_DT_FLOAT16);
        *(exchange.size == 1 || is_half ? &multi->divisor : &exchange.reduction.divisor) *=
            inputs->count;
    }
    task_t *child;
    ucc_status_t status = task_create(task, task->group, &exchange, &child);
    if (status != UCC_OK) {
        scratch_put(scratch, multi->inputs, sizeof *inputs);
        return status;
    }
    request->chosen = request->chosen ? request->chosen : child->offer;
    multi->exchange = child;
    task->offer = &offer;
    return UCC_OK;
}

typedef struct {
    void *const *buffers;
    uint32_t count;
} given_t;

static ucc_status_t multi_build(request_t *request, ucc_coll_args_t *args, void *data)
{
    const given_t *given = data;
    task_t *task = &request->task;
    ucc_coll_args_t single = *args;
    inputs_t inputs;
    const char *problem = args->coll_type != UCC_COLL_TYPE_ALLREDUCE
                              ? "only an allreduce takes several buffers"
                              : inputs_read(&inputs, (const void *const *)given->buffers,
                                            given->count, &args->dst.info);

    if (problem) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "%s", problem);
    }
    single.flags = args_flags(args) | UCC_COLL_ARGS_FLAG_IN_PLACE;
    single.mask |= UCC_COLL_ARGS_FIELD_FLAGS;
    single.dst.info.buffer = inputs.buffers[0];
    ucc_status_t status = args_parse(request, &single);
    if (status == ARGS_NEED_PACKING ||
        (status == UCC_OK && !task_is_on_host(task) &&
         !memory_component(task->coll.dst.memory.type)->can_reduce(&task->coll.reduction))) {
        return args_refuse(UCC_ERR_NOT_SUPPORTED, args,
                           "several buffers of this datatype cannot be reduced in this memory");
    }
    if (status != UCC_OK) {
        return status;
    }
    if (inputs_overlap(&inputs, task->coll.bytes)) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "two of the buffers overlap in part");
    }
    status = task_is_empty(task) ? task_prepare(task) : multi_prepare(task, &inputs);
    return status == UCC_OK ? UCC_OK : args_refuse(status, args, "%s", ucc_status_string(status));
}

ucc_status_t uccx_allreduce_multi_init(ucc_coll_args_t *args, void *const *buffers,
                                       uint32_t n_buffers, ucc_coll_req_h *request, ucc_team_h team)
{
    request_t *made = NULL;
    ucc_status_t status = request_create(team, args, multi_build, &(given_t){buffers, n_buffers},
                                         request ? &made : NULL);

    if (made) {
        *request = &made->handle;
    }
    return status;
}
