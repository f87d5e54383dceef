/* The part of a run on device memory that uses the host's protocol, and how every run ends. */
#include "device/run.h"

#include "core/select.h"
#include "health/history.h"
#include "report/stats.h"

ucc_status_t run_copy(tutti_task_t *task, const staging_t *staging, const staged_copies_t *list)
{
    device_t *device = device_of(task);
    const tutti_mc_stream_ops_t *streams = device->mc->streams;
    tutti_mc_stream_t stream;

    if (list->count == 0) {
        return UCC_OK;
    }
    ucc_status_t status = streams->own(device->home.device, &stream);
    if (status == UCC_OK) {
        status = staging_enqueue(staging, list, stream);
    }
    if (status == UCC_OK) {
        status = streams->fence(stream, false, &device->run.fence);
    }
    return copy_failure(task, status);
}

void run_drop_child(tutti_task_t *task, tutti_task_t **child)
{
    if (*child) {
        run_of(task)->running = run_of(task)->running == *child ? NULL : run_of(task)->running;
        task_destroy(*child);
        *child = NULL;
    }
}

ucc_status_t run_make_inner(tutti_task_t *task, const tutti_coll_t *coll,
                            const tutti_offer_t *offer)
{
    if (!offer) {
        return tutti_services->task_create(task, task->group, coll, &run_of(task)->inner);
    }
    tutti_task_t *inner = run_of(task)->inner = task_new(task, task->group, coll);
    ucc_status_t status = inner ? select_try(inner, offer) : UCC_ERR_NO_MEMORY;
    if (inner && status != UCC_OK) {
        inner->offer = NULL;
        run_drop_child(task, &run_of(task)->inner);
    }
    return status;
}

/* ---- The end of a run ---- */

void run_release(tutti_task_t *task, bool buffers_idle)
{
    run_t *run = run_of(task);

    run_drop_child(task, &run->inner);
    run_drop_child(task, &run->native);
    if (buffers_idle) {
        staging_free(run->owns_on_host ? run->on_host : NULL);
        staging_free(run->trigger ? NULL : run->on_device);
    }
    run->on_device = run->on_host = NULL;
}

static ucc_status_t step_end(tutti_task_t *task)
{
    device_t *device = device_of(task);
    request_t *request = request_of(task->request);
    ucc_status_t status = await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    if (device->principal) {
        request->chosen = device->run.ran;
        request->flags &= ~REQUEST_PEER_ON_HOST;
        request->flags |= device->routes.count ? REQUEST_ON_DEVICE : 0;
    }
    if (device->counted) {
        stats_count_ran(device->run.ran->provider, task->coll.kind);
    }
    run_release(task, true);
    return UCC_OK;
}

ucc_status_t step_unstage_device(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status = run->on_device && !run->trigger
                              ? run_copy(task, run->on_device, &run->on_device->out)
                              : UCC_OK;

    run->running = NULL;
    return status == UCC_OK ? go_to(task, step_end) : status;
}

static ucc_status_t step_resumed(tutti_task_t *task)
{
    ucc_status_t status = advance_child(task);
    return status == UCC_OK ? go_to(task, step_unstage_device) : status;
}

static ucc_status_t step_host_unstaged(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status = await_copies(task);

    if (status != UCC_OK || !run->call.placed) {
        return status == UCC_OK ? go_to(task, step_unstage_device) : status;
    }
    offer_device_ops(run->native->offer)->resume(run->native);
    run->running = run->native;
    return go_to(task, step_resumed);
}

/* ---- Offers that take host memory ---- */

static ucc_status_t inner_returned(tutti_task_t *task, ucc_status_t status)
{
    run_t *run = run_of(task);

    if (status != UCC_OK) {
        return status;
    }
    run->running = NULL;
    run->ran = task_method(run->inner);
    status = run->on_host && run->owns_on_host ? run_copy(task, run->on_host, &run->on_host->out)
                                               : UCC_OK;
    return status == UCC_OK ? go_to(task, step_host_unstaged) : status;
}

static ucc_status_t step_inner(tutti_task_t *task)
{
    return inner_returned(task, advance_child(task));
}

ucc_status_t step_start_inner(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status =
        run->trigger && !run->owns_on_host ? trigger_at_gate(run->trigger) : await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    run->step = step_inner;
    return inner_returned(task, start_child(task, run->inner, task->operation));
}

bool run_takes_unstaged(tutti_task_t *task, const tutti_offer_t *offer)
{
    const device_t *device = device_of(task);
    const tutti_coll_buffer_t *sides[] = {&device->run.coll->src, &device->run.coll->dst};
    bool takes = offer && device->reducible && !device->run.trigger && !device->run.coll->detours &&
                 !task_needs_wider_sums(task);

    for (unsigned i = 0; i < 2 && takes; i++) {
        takes = tutti_memory_is_host(sides[i]->memory) ||
                (side_is_at(sides[i], device->home) &&
                 offer->memory_types >> sides[i]->memory.type & 1);
    }
    return takes;
}

static ucc_status_t stage_on_host(tutti_task_t *task)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;
    unsigned sides = (tutti_memory_is_host(run->coll->src.memory) ? 0 : STAGE_SRC) |
                     (tutti_memory_is_host(run->coll->dst.memory) ? 0 : STAGE_DST);
    ucc_status_t status =
        staging_for_coll(task->group->context, run->coll, sides, device->home, true, &run->on_host);

    if (status != UCC_OK) {
        return copy_failure(task, status);
    }
    /* Once a route holds the stream, it is too late to put the copies on that. */
    run->owns_on_host = !run->trigger || run->call.placed;
    if (run->owns_on_host) {
        status = run_copy(task, run->on_host, &run->on_host->in);
    } else {
        trigger_ask_gate(run->trigger, run->on_host);
    }
    return status == UCC_OK ? run_make_inner(task, &run->on_host->coll, NULL) : status;
}

ucc_status_t step_host(tutti_task_t *task)
{
    device_t *device = device_of(task);
    request_t *request = request_of(task->request);
    ucc_status_t status = UCC_ERR_NOT_SUPPORTED;

    device->run.running = NULL;
    if (device->principal && request->flags & REQUEST_ON_DEVICE) {
        request->flags &= ~REQUEST_ON_DEVICE;
        history_record(task->group->context, request);
    }
    if (run_takes_unstaged(task, device->host_choice)) {
        status = run_make_inner(task, device->run.coll, device->host_choice);
    }
    if (status == UCC_ERR_NOT_SUPPORTED) {
        status = stage_on_host(task);
    }
    if (status == UCC_ERR_NOT_SUPPORTED) {
        return task_fail(task, NULL, status,
                         "it has to go through the host, and no component takes it there; see "
                         "UCC_TLS and the TUNE settings");
    }
    return status == UCC_OK ? go_to(task, step_start_inner) : status;
}
