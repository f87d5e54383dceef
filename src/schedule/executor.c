#include "schedule/lane.h"

/* One allocation holds the lanes, and behind them each one's messages, steps and host scratch. */
static ucc_status_t lanes_create(executor_t *run)
{
    unsigned width = run->shape.width, n_lanes = run->n_lanes;
    size_t lanes_bytes = size_round_up(n_lanes * sizeof(lane_t), 64);
    size_t messages_bytes = ROUND_MAX_MESSAGES(width) * sizeof(message_t);
    size_t lists_bytes =
        size_round_up(messages_bytes + ROUND_MAX_STEPS(width) * sizeof(step_t), 64);
    size_t scratch_bytes = size_round_up(run->shape.n_scratch * run->cut.pitch, 64);
    bool on_host = tutti_memory_is_host(run->memory);
    size_t stride = lists_bytes + (on_host ? scratch_bytes : 0);

    run->lanes_bytes = lanes_bytes + n_lanes * stride;
    void *buffer;
    ucc_status_t status =
        tutti_services->scratch_alloc(run->task->group->context, run->lanes_bytes, &buffer);
    if (status != UCC_OK) {
        return status;
    }
    run->lanes = buffer;
    for (unsigned i = 0; i < n_lanes; i++) {
        lane_t *lane = &run->lanes[i];
        char *lists = (char *)buffer + lanes_bytes + i * stride;
        lane->run = run;
        lane->state = LANE_IDLE;
        lane->n_messages = lane->n_complete = 0;
        lane->messages = (message_t *)lists;
        lane->steps.list = (step_t *)(lists + messages_bytes);
        lane->scratch = lists + lists_bytes;
        mover_init(&lane->mover, run->memory);
    }
    if (on_host || scratch_bytes == 0) {
        return UCC_OK;
    }

    run->device_scratch_bytes = n_lanes * scratch_bytes;
    status = mover_alloc(&run->lanes->mover, run->task, false, run->device_scratch_bytes, &buffer);
    for (unsigned i = 0; i < n_lanes && status == UCC_OK; i++) {
        run->device_scratch = buffer;
        run->lanes[i].scratch = (char *)buffer + i * scratch_bytes;
    }
    return status;
}

ucc_status_t executor_prepare(tutti_task_t *task, const executor_params_t *params)
{
    executor_t *run = (executor_t *)task->state;
    const tutti_coll_t *coll = &task->coll;
    run->task = task;
    run->params = *params;
    run->sides[BUFFER_SRC] = coll->src;
    run->sides[BUFFER_DST] = coll->dst;
    run->memory = tutti_coll_work_memory(coll);
    run->lanes = NULL;
    run->device_scratch = NULL;

    shape_t *shape = &run->shape;
    shape->kind = coll->kind;
    shape->rank = coll->rank;
    shape->size = coll->size;
    shape->root = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_ROOTED) ? coll->root : 0;
    shape->width = params->width;
    shape->in_place = coll->in_place;
    algorithm_plan(params->algorithm, shape);
    run->cut = cut_collective(coll, params->algorithm, shape, params->fragment_size);
    run->n_lanes = size_min(cut_window(params->algorithm, params->window), run->cut.n_fragments);

    ucc_status_t status = lanes_create(run);
    if (status != UCC_OK) {
        executor_release(task);
    }
    return status;
}

void executor_release(tutti_task_t *task)
{
    executor_t *run = (executor_t *)task->state;
    if (unlikely(run->device_scratch)) {
        mover_free(&run->lanes->mover, run->task, false, run->device_scratch_bytes,
                   run->device_scratch);
    }
    if (run->lanes) {
        tutti_services->scratch_free(run->task->group->context, run->lanes, run->lanes_bytes);
    }
}

/* Fragments start in order, so the oldest unfinished one is running on every rank that needs it. */
static ucc_status_t lanes_advance(executor_t *run)
{
    ucc_status_t result = UCC_OK;
    for (lane_t *lane = run->lanes; lane < run->lanes + run->n_lanes; lane++) {
        ucc_status_t status = lane->state == LANE_IDLE ? UCC_OK : lane_advance(lane, &run->shape);
        while (status == UCC_OK && run->next_fragment < run->cut.n_fragments) {
            lane_begin(lane, run->next_fragment++);
            status = lane_advance(lane, &run->shape);
        }
        if (unlikely(status < 0)) {
            return status;
        }
        result = status == UCC_OK ? result : status;
    }
    return result;
}

ucc_status_t executor_start(tutti_task_t *task)
{
    executor_t *run = (executor_t *)task->state;
    run->next_fragment = 0;
    return lanes_advance(run);
}

ucc_status_t executor_advance(tutti_task_t *task)
{
    return lanes_advance((executor_t *)task->state);
}

void executor_cancel(tutti_task_t *task)
{
    executor_t *run = (executor_t *)task->state;
    for (unsigned i = 0; i < run->n_lanes; i++) {
        lane_cancel(&run->lanes[i]);
        run->lanes->mover.lost |= run->lanes[i].mover.lost; /* which has all the scratch */
    }
}

void executor_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const executor_t *run = (const executor_t *)task->state;
    for (const lane_t *lane = run->lanes; lane < run->lanes + run->n_lanes; lane++) {
        for (unsigned i = lane->n_complete; i < lane->n_messages; i++) {
            const tutti_transfer_t *transfer = &lane->messages[i].transfer;
            if (transfer->status == UCC_INPROGRESS) {
                visitor(visit, transfer->endpoint->peer);
            }
        }
    }
}
