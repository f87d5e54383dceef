#include "device/run.h"

#include "health/failure.h"
#include "health/history.h"
#include "report/stats.h"

ucc_status_t run_use_device(tutti_task_t *task, tutti_memory_t home)
{
    run_t *run = run_of(task);
    ucc_status_t status = run->placement ? UCC_OK : run->call.streams->try_open(home.device);

    run->home = home;
    if (status == UCC_OK && !run->placement) {
        status = run->call.streams->own(home.device, &run->call.stream);
    }
    return status >= UCC_OK ? status
                            : task_fail(task, NULL, status, "cannot use GPU %d", home.device);
}

void run_set_on_device(tutti_task_t *task, bool on_device)
{
    request_t *request = request_of(task->request);

    if (device_of(task)->principal && on_device != !!(request->flags & REQUEST_ON_DEVICE)) {
        request->flags ^= REQUEST_ON_DEVICE;
        history_record(task->group->context, request);
    }
}

/* ---- Staging ---- */

static ucc_status_t copy_failure(const tutti_task_t *task, ucc_status_t status)
{
    return status >= UCC_OK ? status
                            : task_fail(task, NULL, status, "cannot stage a GPU buffer: %s",
                                        ucc_status_string(status));
}

/* Copies on the library's stream, and leaves a fence behind them. */
static ucc_status_t copy(tutti_task_t *task, const staged_copies_t *list)
{
    run_t *run = run_of(task);

    if (list->count == 0) {
        return UCC_OK;
    }
    ucc_status_t status = staging_enqueue(run->staging, list, run->call.stream);
    if (status == UCC_OK) {
        status = run->call.streams->fence(run->call.stream, false, &run->fence);
    }
    return copy_failure(task, status);
}

ucc_status_t run_await_copies(tutti_task_t *task)
{
    return copy_failure(task, fence_test(device_of(task)->mc, &run_of(task)->fence));
}

/* A side in host memory reaches a device through pinned memory: a copy of any other would block. */
static ucc_status_t pin_host_sides(tutti_task_t *task, staging_place_t place, unsigned sides)
{
    run_t *run = run_of(task);

    if (place.on_host || run->pinned || !(sides &= staging_host_sides(&task->coll))) {
        return UCC_OK;
    }
    place.on_host = true;
    ucc_status_t status = staging_for_coll(&place, &task->coll, sides, &run->pinned);
    if (status == UCC_OK) {
        staging_copy_on_host(&run->pinned->in);
    }
    return status;
}

ucc_status_t run_stage(tutti_task_t *task, unsigned sides, bool on_host)
{
    run_t *run = run_of(task);
    staging_place_t place = {task->group->context,
                             {UCC_MEMORY_TYPE_CUDA, run->home.device},
                             on_host,
                             placement_reuse(run->placement)};
    ucc_status_t status = sides ? pin_host_sides(task, place, sides) : UCC_OK;

    if (status == UCC_OK && sides) {
        const tutti_coll_t *coll = run->pinned ? &run->pinned->coll : &task->coll;
        status = staging_for_coll(&place, coll, sides, &run->staging);
    }
    if (status != UCC_OK) {
        return copy_failure(task, status);
    }
    if (run->placement) {
        return placement_fill(run->placement, task, run->staging, NULL);
    }
    return run->staging ? copy(task, &run->staging->in) : UCC_OK;
}

void run_drop_staging(run_t *run)
{
    if (run->staging && run->placement) {
        run->staging->out.count = 0;
    } else {
        staging_free(run->staging);
    }
    staging_free(run->pinned);
    run->staging = run->pinned = NULL;
}

const tutti_coll_t *run_coll(tutti_task_t *task)
{
    return run_of(task)->staging ? &run_of(task)->staging->coll : &task->coll;
}

static ucc_status_t try_take(tutti_task_t *task, const tutti_offer_t *route,
                             const tutti_coll_buffer_t *side)
{
    const run_t *run = run_of(task);
    const tutti_device_ops_t *ops = route ? offer_device_ops(route) : NULL;

    if (tutti_memory_is_host(side->memory) || side->memory.device != run->home.device) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (ops && ops->try_take) {
        return ops->try_take(route, &run->call, &task->coll, side);
    }
    return !ops || ops->takes(route, &run->call, &task->coll, side) ? UCC_OK
                                                                    : UCC_ERR_NOT_SUPPORTED;
}

unsigned run_sides_to_stage(tutti_task_t *task, const tutti_offer_t *route)
{
    const tutti_coll_t *coll = &task->coll;
    const tutti_coll_buffer_t *sides[] = {&coll->src, &coll->dst};
    unsigned to_stage = route && coll->detours & TUTTI_COLL_OVERLAPS ? STAGE_SRC : 0;

    for (unsigned i = 0; i < 2; i++) {
        ucc_status_t status =
            tutti_side_extent(coll, sides[i]).bytes ? try_take(task, route, sides[i]) : UCC_OK;
        to_stage |= status == UCC_INPROGRESS ? SIDES_UNKNOWN : 0;
        if (status < UCC_OK) {
            to_stage |= i ? STAGE_DST : STAGE_SRC;
        }
    }
    return to_stage;
}

/* ---- The end of a run ---- */

void run_drop_child(run_t *run)
{
    task_destroy(run->child);
    run->child = NULL;
    run->child_runs = false;
}

void run_stop_listening(tutti_task_t *task)
{
    run_t *run = run_of(task);

    task->group->context->matching.matcher.n_listeners -= run->listens;
    run->listens = run->may_withdraw = false;
}

void run_end(tutti_task_t *task, bool staging_is_idle)
{
    run_t *run = run_of(task);

    run_stop_listening(task);
    tutti_list_remove(&run->link);
    run_drop_child(run);
    if (run->staging && !run->placement) {
        (staging_is_idle ? staging_free : staging_abandon)(run->staging);
    }
    if (run->pinned) {
        (staging_is_idle ? staging_free : staging_abandon)(run->pinned);
    }
    run->staging = run->pinned = NULL;
}

static ucc_status_t step_end(tutti_task_t *task)
{
    const device_t *device = device_of(task);
    ucc_status_t status = run_await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    if (device->run.pinned) {
        staging_copy_on_host(&device->run.pinned->out);
    }
    if (device->principal) {
        request_of(task->request)->chosen = device->ran;
    }
    if (device->counted) {
        stats_count_ran(device->ran->provider, task->coll.kind);
    }
    run_end(task, true);
    return UCC_OK;
}

ucc_status_t run_child_has_ended(tutti_task_t *task)
{
    run_t *run = run_of(task);

    device_of(task)->ran = task_method(run->child);
    run->child_runs = false;
    run_stop_listening(task);
    ucc_status_t status = run->staging && !run->placement ? copy(task, &run->staging->out) : UCC_OK;
    return status == UCC_OK ? go_to(task, step_end) : status;
}
