/* Averages whose partial sums would overflow the datatype as they travel between ranks. */
#ifndef TUTTI_CORE_WRAPPERS_AVERAGE_H
#define TUTTI_CORE_WRAPPERS_AVERAGE_H

#include "components/task.h"

/* From facts that are equal on all ranks. */
bool average_is_widened(const coll_t *coll);
/* For such a task, on host memory. */
ucc_status_t average_prepare(task_t *task);
/* The offer that moves a prepared task's data, whether or not it is such an average. */
const offer_t *average_inner_offer(const task_t *task);

#endif
