/*
 * Bruck's alltoall for blocks of any size. The head of each block travels in a packet of fixed
 * size, with the block's length. The rest follows directly, and only between the ranks concerned.
 */
#pragma once

#include "schedule/executor.h"

/* Prepares an alltoallv task in host memory for the operations below, which follow
 * tutti_task_ops_t. */
ucc_status_t bruckv_create(tutti_task_t *task, const executor_params_t *heads,
                           const executor_params_t *tails);
ucc_status_t bruckv_start(tutti_task_t *task);
ucc_status_t bruckv_advance(tutti_task_t *task);
void bruckv_cancel(tutti_task_t *task);
void bruckv_release(tutti_task_t *task);
void bruckv_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit);
