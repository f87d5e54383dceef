#include "device/host.h"

#include "core/select.h"
#include "health/failure.h"

#define GENERAL_LABEL UINT64_C(0x67656e6572616c)

static ucc_status_t step_inner(tutti_task_t *task)
{
    ucc_status_t status = tutti_task_advance(run_of(task)->child);
    return status == UCC_OK ? run_child_has_ended(task) : status;
}

static ucc_status_t step_start_inner(tutti_task_t *task)
{
    run_t *run = run_of(task);
    ucc_status_t status =
        run->placement ? placement_at_gate(run->placement, task) : run_await_copies(task);

    if (status != UCC_OK) {
        return status;
    }
    run->step = step_inner;
    run->child_runs = true;
    status = tutti_task_start(
        run->child, run->offer ? tutti_hash_mix(task->operation, GENERAL_LABEL) : task->operation);
    return status == UCC_OK ? run_child_has_ended(task) : status;
}

/* With the general route if there is one in hand, and otherwise with the best for host memory. */
static ucc_status_t make_inner(tutti_task_t *task, const tutti_offer_t *offer)
{
    run_t *run = run_of(task);
    const tutti_group_t *group = run->offer ? device_of(task)->routes->group : task->group;

    if (!offer) {
        return tutti_services->task_create(task, group, run_coll(task), &run->child);
    }
    run->child = task_new(task, group, run_coll(task));
    ucc_status_t status = run->child ? select_try(run->child, offer) : UCC_ERR_NO_MEMORY;
    if (run->child && status != UCC_OK) {
        run->child->offer = NULL;
        run_drop_child(run);
    }
    return status;
}

static ucc_status_t step_stage_on_host(tutti_task_t *task)
{
    run_t *run = run_of(task);
    unsigned sides = (STAGE_SRC | STAGE_DST) & ~staging_host_sides(&task->coll);
    ucc_status_t status = run_stage(task, sides, true);

    if (status == UCC_OK && run->placement) {
        status = placement_close(run->placement, task, true);
    }
    if (status != UCC_OK) {
        return status;
    }
    tutti_list_remove(&run->link);
    status = run->offer ? make_inner(task, run->offer) : UCC_ERR_NOT_SUPPORTED;
    status = status == UCC_ERR_NOT_SUPPORTED ? make_inner(task, NULL) : status;
    if (status == UCC_ERR_NOT_SUPPORTED) {
        return task_fail(task, NULL, status,
                         "it has to go through the host, and no component takes it there; see "
                         "UCC_TLS and the TUNE settings");
    }
    return status == UCC_OK ? go_to(task, step_start_inner) : status;
}

bool host_takes_unstaged(tutti_task_t *task, const tutti_offer_t *offer)
{
    const device_t *device = device_of(task);
    const tutti_coll_buffer_t *sides[] = {&task->coll.src, &task->coll.dst};
    bool takes = offer && device->reducible && !device->run.placement && !task->coll.detours &&
                 !task_needs_wider_sums(task);

    for (unsigned i = 0; i < 2 && takes; i++) {
        takes = tutti_memory_is_host(sides[i]->memory)
                    ? tutti_side_extent(&task->coll, sides[i]).bytes == 0
                    : sides[i]->memory.device == device->run.home.device &&
                          offer->memory_types >> sides[i]->memory.type & 1;
    }
    return takes;
}

/* An offer cannot be prepared while its scratch on the device is being allocated. */
ucc_status_t host_step_offer(tutti_task_t *task)
{
    const device_t *device = device_of(task);
    const tutti_offer_t *offer = device->run.offer;

    /* Children on device memory would wait for ranks that run theirs in host memory. */
    if (!offer && device->host_choice && !device->host_choice->has_parts) {
        offer = device->host_choice;
    }
    ucc_status_t status =
        host_takes_unstaged(task, offer) ? make_inner(task, offer) : UCC_ERR_NOT_SUPPORTED;
    if (status == UCC_ERR_NOT_SUPPORTED) {
        return go_to(task, step_stage_on_host);
    }
    tutti_list_remove(&run_of(task)->link);
    return status == UCC_OK ? go_to(task, step_start_inner) : status;
}

ucc_status_t host_step(tutti_task_t *task)
{
    device_t *device = device_of(task);
    run_t *run = &device->run;

    run_stop_listening(task);
    run_set_on_device(task, false);
    ucc_status_t status = run_await_copies(task);
    status = status == UCC_OK ? run_use_device(task, device->home) : status;
    if (status != UCC_OK) {
        return status;
    }
    run_drop_staging(run);
    run->offer = NULL;
    if (run->call.stream.capture) {
        run->placement->refusal = "it has to go through the host";
        run_end(task, true);
        return UCC_OK;
    }
    return go_to(task, host_step_offer);
}
