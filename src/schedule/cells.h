/*
 * Bruck's alltoall for blocks of any size. The head of each block travels in a cell of fixed size,
 * with the block's length. The rest follows directly, and only between the ranks concerned.
 */
#ifndef TUTTI_SCHEDULE_CELLS_H
#define TUTTI_SCHEDULE_CELLS_H

#include "schedule/executor.h"

/* Prepares an alltoallv task for the operations below, which follow task_ops_t. */
ucc_status_t cells_create(task_t *task, const executor_params_t *heads,
                          const executor_params_t *tails);
ucc_status_t cells_start(task_t *task);
ucc_status_t cells_advance(task_t *task);
void cells_cancel(task_t *task);
void cells_release(task_t *task);
void cells_blockers(task_t *task, blocker_visitor_t visitor, void *visit);

#endif
