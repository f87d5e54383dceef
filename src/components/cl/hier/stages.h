/* Each hierarchical collective is a list of stages, most of them collectives on a subgroup. */
#pragma once

#include "components/cl/hier/hierarchy.h"
#include "schedule/pipeline.h"

typedef struct {
    const tutti_coll_t *coll;
    const hierarchy_t *hierarchy;
    size_t slice;
    /* Rooted kinds: the levels in the order that leads to the root, and the root of each. */
    uint8_t route[HIERARCHY_MAX_LEVELS];
    tutti_rank_t roots[HIERARCHY_MAX_LEVELS];
    /* Kinds with blocks: the caller's buffer is laid out by position already. */
    bool unpacked;
} hier_plan_t;

/* Fills in the plan, and all of params but the window. May decline the call. */
typedef ucc_status_t (*planner_t)(hier_plan_t *plan, size_t fragment_size,
                                  pipeline_params_t *params);

ucc_status_t plan_leaders(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params);
ucc_status_t plan_rooted(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params);
ucc_status_t plan_rails(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params);
ucc_status_t plan_blocks(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params);

/* A place in a buffer. */
static inline tutti_coll_buffer_t side_at(const tutti_coll_buffer_t *side, size_t offset)
{
    return (tutti_coll_buffer_t){tutti_coll_address(side, offset), NULL, side->memory};
}

static inline tutti_coll_buffer_t lane_buffer(const pipeline_lane_t *lane)
{
    return (tutti_coll_buffer_t){lane->buffer, NULL, lane->mover.memory};
}

typedef struct {
    const tutti_group_t *group;
    tutti_coll_kind_t kind;
    tutti_rank_t root;
    bool finishes; /* the last reduction, which divides an average */
} stage_t;

/* A collective on one vector; the parent's having no data makes it one without. */
ucc_status_t stage_run(pipeline_lane_t *lane, stage_t stage, tutti_coll_buffer_t src,
                       tutti_coll_buffer_t dst, size_t bytes);
/* A vector form, between the own block and all, which lie packed as lane->blocks says. */
ucc_status_t stage_run_blocks(pipeline_lane_t *lane, stage_t stage, tutti_coll_buffer_t own,
                              tutti_coll_buffer_t all);
