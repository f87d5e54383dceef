/*
 * The ranks meet in a slot once, while they capture. A replay involves no host, and repeats the
 * same steps with the same values, so each flag is cleared again before any rank goes on:
 *
 *   every rank      sets `ready`
 *   each leader     waits for all to be ready, runs its kernels, and sets `finished`
 *   the first one   waits for the other leaders, clears those flags, and sets every `released`
 *   the others      wait for `released`, and clear it
 */
#include "components/tl/cuda/graph.h"

#include "components/tl/cuda/run.h"

#include <stdlib.h>

/* What a captured collective holds for as long as its graph lives. */
typedef struct {
    tutti_list_t link;
    tutti_mc_fence_t *end;
    uint32_t cell;
    unsigned n_mappings;
    tutti_mc_mapping_t *mappings[];
} captured_t;

void graph_give_back(cuda_team_t *team, uint32_t cell)
{
    if (cell != NO_CELL) {
        team->cells_in_use[cell] = false;
    }
}

static void collect(cuda_team_t *team, bool all)
{
    tutti_list_for_each_safe(link, &team->graphs) {
        captured_t *captured = container_of(link, captured_t, link);
        if (all || team->control.streams->peek(captured->end) != UCC_INPROGRESS) {
            team->control.streams->discard(captured->end);
            run_put_mappings(team, captured->mappings, captured->n_mappings);
            graph_give_back(team, captured->cell);
            tutti_list_remove(link);
            free(captured);
        }
    }
}

static uint32_t cell_take(cuda_team_t *team)
{
    if (!team->cells_in_use && !(team->cells_in_use = calloc(CONTROL_CELLS, sizeof(bool)))) {
        return NO_CELL;
    }
    bool *unused = memchr(team->cells_in_use, false, CONTROL_CELLS);
    if (!unused) {
        collect(team, false);
        unused = memchr(team->cells_in_use, false, CONTROL_CELLS);
    }
    if (!unused) {
        log_info("a team's graphs have %d collectives, which is all that fit", CONTROL_CELLS);
        return NO_CELL;
    }
    *unused = true;
    return (uint32_t)(unused - team->cells_in_use);
}

static cell_t *cell_of(const run_t *run, tutti_rank_t rank)
{
    return control_cell(&run->team->control, rank, member_of(run, rank)->cell);
}

static void await_flag(signals_t *signals, flag_t *flag)
{
    signals_add(signals, (tutti_mc_signal_t){&flag->set, 1, true, true});
}

static void add_release(signals_t *signals, const run_t *run, const plan_t *plan)
{
    for (tutti_rank_t i = 1; i < plan->n_leaders; i++) {
        flag_t *finished = &cell_of(run, plan->leaders[i])->finished;
        await_flag(signals, finished);
        signals_write(signals, &finished->set, 0);
    }
    for (tutti_rank_t rank = 0; rank < plan->coll->size; rank++) {
        if (rank != plan->coll->rank || plan->n_leaders > 1) {
            signals_write(signals, &cell_of(run, rank)->ready.set, 0);
        }
        if (rank != plan->coll->rank) {
            signals_write(signals, &cell_of(run, rank)->released.set, 1);
        }
    }
}

static ucc_status_t add_steps(tutti_task_t *task, plan_t *plan)
{
    const run_t *run = run_of(task);
    cell_t *own = cell_of(run, task->coll.rank);
    bool leads = plan->own_index < plan->n_leaders, is_first = plan->own_index == 0;
    signals_t signals;

    signals_begin(&signals, task->device);
    if (!is_first || plan->n_leaders > 1) {
        signals_write(&signals, &own->ready.set, 1);
    }
    for (tutti_rank_t rank = 0; leads && rank < task->coll.size; rank++) {
        if (rank != task->coll.rank) {
            await_flag(&signals, &cell_of(run, rank)->ready);
        }
    }
    if (leads) {
        signals_then_work(&signals, plan, &run->team->control.header->graph_veto);
    }
    if (is_first) {
        add_release(&signals, run, plan);
        return signals_flush(&signals);
    }
    if (leads) {
        signals_write(&signals, &own->finished.set, 1);
    }
    await_flag(&signals, &own->released);
    signals_write(&signals, &own->released.set, 0);
    return signals_flush(&signals);
}

static ucc_status_t capture(tutti_task_t *task, plan_t *plan)
{
    run_t *run = run_of(task);
    tutti_device_call_t *call = task->device;
    size_t mappings_bytes = run->n_mappings * sizeof(tutti_mc_mapping_t *);
    captured_t *captured = malloc(sizeof *captured + mappings_bytes);

    if (!captured) {
        return UCC_ERR_NO_MEMORY;
    }
    tutti_device_unlock(task);
    ucc_status_t status = add_steps(task, plan);
    status = status == UCC_OK ? call->streams->fence(call->stream, false, &captured->end) : status;
    tutti_device_lock(task);
    if (status != UCC_OK) {
        free(captured);
        return gpu_failure(task, status);
    }
    captured->cell = run->cell;
    captured->n_mappings = run->n_mappings;
    memcpy(captured->mappings, run->mappings, mappings_bytes);
    tutti_list_append(&run->team->graphs, &captured->link);
    run->cell = NO_CELL;
    run->n_mappings = 0;
    call->placed = true;
    return UCC_OK;
}

ucc_status_t graph_advance(tutti_task_t *task)
{
    run_t *run = run_of(task);
    bool all_have_cells = true;
    plan_t plan;

    if (!run->has_arrived) {
        run->cell = run->cell == NO_CELL ? cell_take(run->team) : run->cell;
        ucc_status_t status = run_arrive(task);
        if (status != UCC_OK) {
            return status;
        }
    }
    if (!all_arrived(task, atomic_load(&run->slot->state))) {
        return UCC_INPROGRESS;
    }
    plan_init(&plan, &task->coll, run->team, run->slot);
    for (tutti_rank_t rank = 0; rank < task->coll.size; rank++) {
        if (!plan.members[rank]->captured) {
            return tutti_services->task_fail(task, tutti_task_peer(task, rank),
                                             UCC_ERR_INVALID_PARAM,
                                             "only one of the two captures it into a CUDA graph");
        }
        all_have_cells &= plan.members[rank]->cell != NO_CELL;
    }
    if (!all_have_cells) {
        return TUTTI_DEVICE_PASS;
    }
    ucc_status_t status =
        plan.own_index < plan.n_leaders ? run_prepare_to_lead(task, &plan) : UCC_OK;
    return status == UCC_OK ? capture(task, &plan) : status;
}

bool graphs_watch(void *data, bool failed)
{
    cuda_team_t *team = data;
    const control_t *control = &team->control;

    collect(team, false);
    if (failed && !team->graphs_are_released) {
        team->graphs_are_released = true;
        atomic_store(&control->header->graph_veto, 1);
        cell_t *cells = control_cell(control, 0, 0);
        for (size_t i = 0; i < (size_t)control->size * CONTROL_CELLS; i++) {
            cells[i].ready.stuck = cells[i].finished.stuck = cells[i].released.stuck = 1;
        }
    }
    return !atomic_load(&control->header->graph_veto);
}

void graphs_close(cuda_team_t *team)
{
    collect(team, true);
    free(team->cells_in_use);
}
