#include "schedule/pipeline.h"
#include "plugin/hash.h"

static size_t lanes_bytes(const pipeline_t *pipeline)
{
    return pipeline->n_lanes *
           (sizeof(pipeline_lane_t) + pipeline->params.n_blocks * sizeof(tutti_block_t));
}

static size_t buffers_bytes(const pipeline_t *pipeline)
{
    return pipeline->n_lanes * pipeline->params.buffer_bytes;
}

ucc_status_t pipeline_prepare(tutti_task_t *task, const pipeline_params_t *params)
{
    pipeline_t *pipeline = (pipeline_t *)task->state;
    pipeline->params = *params;
    pipeline->params.buffer_bytes = size_round_up(params->buffer_bytes, 64);
    pipeline->n_lanes = size_min(params->window, params->cut.n_fragments);
    void *memory;
    ucc_status_t status =
        tutti_services->scratch_alloc(task->group->context, lanes_bytes(pipeline), &memory);
    if (status != UCC_OK) {
        return status;
    }
    pipeline_lane_t *lanes = pipeline->lanes = memory;
    for (unsigned i = 0; i < pipeline->n_lanes; i++) {
        lanes[i].task = task;
        lanes[i].busy = false;
        lanes[i].child = NULL;
        lanes[i].buffer = NULL;
        lanes[i].blocks = (tutti_block_t *)&lanes[pipeline->n_lanes] + (size_t)i * params->n_blocks;
        mover_init(&lanes[i].mover, tutti_coll_work_memory(&task->coll));
    }
    if (buffers_bytes(pipeline) == 0) {
        return UCC_OK;
    }
    status = mover_alloc(&lanes->mover, task, false, buffers_bytes(pipeline), &memory);
    if (status != UCC_OK) {
        pipeline_release(task);
        return status;
    }
    for (unsigned i = 0; i < pipeline->n_lanes; i++) {
        lanes[i].buffer = (char *)memory + i * pipeline->params.buffer_bytes;
    }
    return UCC_OK;
}

void pipeline_release(tutti_task_t *task)
{
    pipeline_t *pipeline = (pipeline_t *)task->state;
    pipeline_lane_t *lanes = pipeline->lanes;
    if (pipeline->n_lanes > 0 && lanes->buffer) {
        mover_free(&lanes->mover, task, false, buffers_bytes(pipeline), lanes->buffer);
    }
    tutti_services->scratch_free(task->group->context, pipeline->lanes, lanes_bytes(pipeline));
}

static ucc_status_t child_settle(pipeline_lane_t *lane, ucc_status_t status)
{
    if (status == UCC_OK) {
        tutti_services->task_destroy(lane->child);
        lane->child = NULL;
    }
    return status;
}

ucc_status_t pipeline_run(pipeline_lane_t *lane, const tutti_group_t *group,
                          const tutti_coll_t *coll)
{
    tutti_task_t *child;
    ucc_status_t status = tutti_services->task_create(lane->task, group, coll, &child);
    if (status != UCC_OK) {
        return status;
    }
    uint64_t stage = tutti_hash_mix(group->key, lane->fragment * TUTTI_COLL_KINDS + coll->kind);
    lane->child = child;
    return child_settle(lane,
                        tutti_task_start(child, tutti_hash_mix(lane->task->operation, stage)));
}

static ucc_status_t lane_wait(pipeline_lane_t *lane)
{
    tutti_task_t *child = lane->child;
    return child ? child_settle(lane, tutti_task_advance(child)) : mover_test(&lane->mover);
}

/* Fragments enter each stage in order, which transports that run on a GPU's stream are best at. */
static bool lane_would_overtake(const pipeline_t *pipeline, const pipeline_lane_t *lane)
{
    for (unsigned i = 0; i < pipeline->n_lanes; i++) {
        const pipeline_lane_t *other = &pipeline->lanes[i];
        if (other->busy && other->fragment < lane->fragment && other->stage <= lane->stage) {
            return true;
        }
    }
    return false;
}

/* Goes through stages and fragments until one has to wait. */
static ucc_status_t lane_advance(pipeline_t *pipeline, pipeline_lane_t *lane)
{
    const pipeline_params_t *params = &pipeline->params;
    ucc_status_t status = lane_wait(lane);
    while (status == UCC_OK) {
        if (lane->busy && lane->stage + 1 < params->n_stages) {
            if (lane_would_overtake(pipeline, lane)) {
                return UCC_INPROGRESS;
            }
            lane->stage++;
        } else {
            lane->busy = pipeline->next_fragment < params->cut.n_fragments;
            if (!lane->busy) {
                break;
            }
            lane->fragment = pipeline->next_fragment++;
            lane->offset = lane->fragment * params->cut.slice;
            lane->stage = 0;
        }
        status = params->begin(params->plan, lane);
        if (status == UCC_OK) {
            status = mover_test(&lane->mover);
        }
    }
    return status;
}

ucc_status_t pipeline_advance(tutti_task_t *task)
{
    pipeline_t *pipeline = (pipeline_t *)task->state;
    ucc_status_t result = UCC_OK;
    for (unsigned i = 0; i < pipeline->n_lanes; i++) {
        ucc_status_t status = lane_advance(pipeline, &pipeline->lanes[i]);
        if (status < 0) {
            return status;
        }
        result = status == UCC_OK ? result : status;
    }
    return result;
}

ucc_status_t pipeline_start(tutti_task_t *task)
{
    ((pipeline_t *)task->state)->next_fragment = 0;
    return pipeline_advance(task);
}

void pipeline_cancel(tutti_task_t *task)
{
    pipeline_t *pipeline = (pipeline_t *)task->state;
    for (unsigned i = 0; i < pipeline->n_lanes; i++) {
        pipeline_lane_t *lane = &pipeline->lanes[i];
        if (lane->child) {
            tutti_task_cancel(lane->child);
            child_settle(lane, UCC_OK);
        }
        mover_cancel(&lane->mover);
        pipeline->lanes->mover.lost |= lane->mover.lost; /* which has all the buffers */
        lane->busy = false;
    }
}

void pipeline_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    pipeline_t *pipeline = (pipeline_t *)task->state;
    for (unsigned i = 0; i < pipeline->n_lanes; i++) {
        if (pipeline->lanes[i].child) {
            tutti_task_blockers(pipeline->lanes[i].child, visitor, visit);
        }
    }
}
