/* Several buffers on one rank: reducing them locally, and an allreduce over all of them. */
#include "core/overlap.h"
#include "device/placement.h"
#include "device/routes.h"
#include "health/failure.h"
#include "utils/helped.h"
#include "wrappers/wrapper.h"

#include <string.h>

typedef struct {
    void *buffers[TUTTI_REDUCE_MAX_SOURCES];
    tutti_memory_t memories[TUTTI_REDUCE_MAX_SOURCES];
    unsigned count;
} inputs_t;

typedef struct {
    wrapper_t wrapper;
    inputs_t *inputs;
    const tutti_mc_iface_t *mc;  /* NULL on the host */
    unsigned divisor;            /* of the local step */
    bool stepping;               /* the local step before or after the exchange has begun */
    bool helper_is_busy;         /* it may be launching that step on another thread */
    const tutti_offer_t *helper; /* does this run's local steps in place of our kernels */
    staging_t *staging;
    tutti_mc_fence_t *fence;
    unsigned fenced; /* how many of the buffers' devices the spreading has waited for */
} multi_t;

/* Gives the reason why the buffers cannot be reduced together, or NULL. */
static const char *inputs_read(inputs_t *inputs, const void *const *buffers, uint32_t count,
                               const ucc_coll_buffer_info_t *info)
{
    if (!buffers || count == 0 || count > TUTTI_REDUCE_MAX_SOURCES) {
        return "there must be 1 to 64 buffers";
    }
    inputs->count = count;
    for (uint32_t i = 0; i < count; i++) {
        inputs->buffers[i] = (void *)buffers[i];
        inputs->memories[i] = info->mem_type == UCC_MEMORY_TYPE_HOST || info->count == 0
                                  ? TUTTI_MEMORY_HOST
                                  : memory_detect(buffers[i]);
        if (!buffers[i] && info->count) {
            return "one of the buffers is NULL";
        }
        if (tutti_memory_is_host(inputs->memories[i]) !=
            tutti_memory_is_host(inputs->memories[0])) {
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

static multi_t *multi_of(tutti_task_t *task)
{
    return (multi_t *)task->state;
}

static ucc_status_t local_failure(const tutti_task_t *task, ucc_status_t status)
{
    return status >= UCC_OK
               ? status
               : task_fail(task, NULL, status, "the step on this rank's buffers failed: %s",
                           ucc_status_string(status));
}

static ucc_status_t helper_run(tutti_task_t *task, const tutti_offer_t *helper, bool spread)
{
    const inputs_t *inputs = multi_of(task)->inputs;
    const tutti_device_ops_t *ops = offer_device_ops(helper);
    tutti_device_local_t work = {inputs->buffers,       inputs->memories,
                                 inputs->count,         task->coll.bytes / task->coll.element_size,
                                 &task->coll.reduction, spread};
    ucc_status_t status =
        ops && ops->local_step ? ops->local_step(helper, &work) : UCC_ERR_NOT_SUPPORTED;

    multi_of(task)->helper_is_busy = status == UCC_INPROGRESS;
    return status;
}

static ucc_status_t combine_by_helper(tutti_task_t *task)
{
    multi_t *multi = multi_of(task);
    route_list_t routes = {0};
    routes_t *known;
    ucc_status_t status = UCC_ERR_NOT_SUPPORTED;

    if (multi->inputs->memories[0].device !=
            multi->inputs->memories[multi->inputs->count - 1].device &&
        multi->divisor == 1 && (known = routes_of_task(task))) {
        routes_list(known, task, UCC_MEMORY_TYPE_CUDA, &routes);
    }
    for (unsigned i = 0; i < routes.count && status == UCC_ERR_NOT_SUPPORTED; i++) {
        status = helper_run(task, routes.offers[i], false);
        multi->helper = status == UCC_OK ? routes.offers[i] : NULL;
    }
    return status;
}

/* Buffers on other GPUs are copied to the first one's. The staging also spreads the result. */
static ucc_status_t combine_on_device(tutti_task_t *task, placement_t *placement,
                                      tutti_mc_stream_t stream)
{
    multi_t *multi = multi_of(task);
    const inputs_t *inputs = multi->inputs;
    const tutti_memory_t home = inputs->memories[0];
    const size_t bytes = task->coll.bytes, stride = size_round_up(bytes, 256);
    const void *sources[TUTTI_REDUCE_MAX_SOURCES] = {inputs->buffers[0]};
    staging_place_t place = {task->group->context, home, false, placement_reuse(placement)};
    staging_t *staging;
    size_t foreign = 0;

    for (unsigned i = 1; i < inputs->count; i++) {
        foreign += inputs->memories[i].device != home.device;
    }
    ucc_status_t status = staging_new(&place, foreign * stride, inputs->count, &staging);
    if (status != UCC_OK) {
        return status;
    }
    char *room = staging->room;
    for (unsigned i = 1; i < inputs->count; i++) {
        sources[i] = inputs->buffers[i];
        if (inputs->memories[i].device != home.device) {
            staging_add_copy(&staging->in, room, inputs->buffers[i], bytes);
            sources[i] = room;
            room += stride;
        }
        staging_add_copy(&staging->out, inputs->buffers[i], inputs->buffers[0], bytes);
    }
    tutti_mc_reduce_t work = {inputs->buffers[0],
                              sources,
                              inputs->count,
                              bytes / task->coll.element_size,
                              multi->divisor,
                              &task->coll.reduction,
                              home};
    if (placement) {
        return placement_fill(placement, task, staging, &work);
    }
    multi->staging = staging;
    status = staging_enqueue(staging, &staging->in, stream);
    return status == UCC_OK ? tutti_mc_reduce_on(multi->mc->streams, stream, &work) : status;
}

static ucc_status_t fence_device_of(multi_t *multi, unsigned buffer)
{
    tutti_mc_stream_t stream;
    ucc_status_t status = multi->mc->streams->own(multi->inputs->memories[buffer].device, &stream);

    return status == UCC_OK ? multi->mc->streams->fence(stream, false, &multi->fence) : status;
}

static ucc_status_t combine(tutti_task_t *task)
{
    multi_t *multi = multi_of(task);
    const inputs_t *inputs = multi->inputs;
    const tutti_coll_t *coll = &task->coll;
    placement_t *placement = request_of(task->request)->placement;
    tutti_mc_stream_t stream;

    multi->helper = NULL;
    if (!multi->mc) {
        return helped_kernel(&coll->reduction, coll->bytes)(
            inputs->buffers[0], (const void *const *)inputs->buffers, inputs->count,
            coll->bytes / coll->element_size, multi->divisor, &coll->reduction);
    }
    if (placement && placement->stream.device != inputs->memories[0].device) {
        return task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                         "the engine's stream is not on the first buffer's GPU");
    }
    if (placement && placement->stream.capture) {
        placement->refusal = "it has several buffers";
        return UCC_OK;
    }
    if (placement) {
        return combine_on_device(task, placement, placement->stream);
    }
    ucc_status_t status = UCC_OK;
    for (unsigned i = 0; i < inputs->count && status == UCC_OK; i++) {
        status = multi->mc->streams->try_open(inputs->memories[i].device);
    }
    status = status == UCC_OK ? combine_by_helper(task) : status;
    if (status == UCC_ERR_NOT_SUPPORTED &&
        (status = multi->mc->streams->own(inputs->memories[0].device, &stream)) == UCC_OK) {
        status = combine_on_device(task, NULL, stream);
    }
    return status == UCC_OK ? fence_device_of(multi, 0) : status;
}

static ucc_status_t spread(tutti_task_t *task)
{
    multi_t *multi = multi_of(task);
    const inputs_t *inputs = multi->inputs;
    tutti_mc_stream_t stream;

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

static ucc_status_t step_locally(tutti_task_t *task)
{
    multi_t *multi = multi_of(task);
    bool combines = multi->wrapper.stage == WRAPPER_BEFORE;
    ucc_status_t status = multi->stepping ? UCC_OK : (combines ? combine : spread)(task);

    if (status == UCC_INPROGRESS) {
        return status; /* it has yet to begin */
    }
    if (status == UCC_OK) {
        status = combines ? fence_test(multi->mc, &multi->fence) : await_spreading(multi);
    }
    multi->stepping = status == UCC_INPROGRESS;
    return local_failure(task, status);
}

static void multi_cancel(tutti_task_t *task)
{
    multi_t *multi = multi_of(task);
    uint64_t end = clock_now() + FENCE_ABANDON_WAIT;

    while (multi->helper_is_busy && clock_now() < end) {
        step_locally(task);
    }
    if (fence_abandon(multi->mc, &multi->fence)) {
        staging_free(multi->staging);
    }
    multi->staging = NULL;
}

static ucc_status_t multi_prepare(tutti_task_t *task, const inputs_t *inputs)
{
    static const wrapper_steps_t steps = {0, step_locally, step_locally, multi_cancel};
    multi_t *multi = multi_of(task);
    tutti_coll_t exchange = task->coll;

    *multi = (multi_t){.divisor = 1};
    if (wrapper_begin(task, &steps, sizeof *inputs) != UCC_OK) {
        return UCC_ERR_NO_MEMORY;
    }
    multi->inputs = memcpy(multi->wrapper.scratch, inputs, sizeof *inputs);
    multi->mc = task_is_on_host(task) ? NULL : memory_component(inputs->memories[0].type);
    /* An average is divided in the last step that reduces; but a local sum may overflow float16. */
    if (exchange.reduction.op == UCC_OP_AVG) {
        bool is_half = exchange.reduction.datatype == TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT16);
        *(exchange.size == 1 || is_half ? &multi->divisor : &exchange.reduction.divisor) *=
            inputs->count;
    }
    return wrapper_end(task, wrapper_make(task, &exchange, &multi->wrapper.inner));
}

ucc_status_t multi_build(request_t *request, ucc_coll_args_t *args, void *multi_buffers)
{
    const multi_buffers_t *given = multi_buffers;
    tutti_task_t *task = &request->task;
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
