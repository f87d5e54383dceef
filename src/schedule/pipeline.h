/* Runs stages x fragments: each fragment passes all stages in order, a window of them at a time. */
#pragma once

#include "schedule/cut.h"
#include "schedule/mover.h"

typedef struct {
    const tutti_task_t *task;
    bool busy;
    size_t fragment;
    size_t offset; /* of the fragment, in the vector or in each block */
    unsigned stage;
    tutti_task_t *child;   /* the stage's collective, while it runs */
    mover_t mover;         /* for a stage that copies */
    char *buffer;          /* in the mover's memory */
    tutti_block_t *blocks; /* for the child's arguments */
} pipeline_lane_t;

/* Begins lane->stage, by pipeline_run, by copies, or by doing nothing. */
typedef ucc_status_t (*stage_function_t)(const void *plan, pipeline_lane_t *lane);

typedef struct {
    stage_function_t begin;
    const void *plan;
    unsigned n_stages;
    unsigned window;
    cut_t cut;
    size_t buffer_bytes;   /* for each lane */
    tutti_rank_t n_blocks; /* likewise */
} pipeline_params_t;

typedef struct {
    pipeline_params_t params;
    pipeline_lane_t *lanes;
    unsigned n_lanes;
    size_t next_fragment;
} pipeline_t;

/* The entries of a tutti_task_ops_t, for a task whose state begins with a pipeline_t. */
ucc_status_t pipeline_prepare(tutti_task_t *task, const pipeline_params_t *params);
ucc_status_t pipeline_start(tutti_task_t *task);
ucc_status_t pipeline_advance(tutti_task_t *task);
void pipeline_cancel(tutti_task_t *task);
void pipeline_release(tutti_task_t *task);
void pipeline_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit);

/* Starts a collective as the lane's stage. A fragment may run one of each kind on a group. */
ucc_status_t pipeline_run(pipeline_lane_t *lane, const tutti_group_t *group,
                          const tutti_coll_t *coll);
