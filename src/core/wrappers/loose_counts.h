/* Vector collectives in which a receiver's counts are only upper bounds. */
#ifndef TUTTI_CORE_WRAPPERS_LOOSE_COUNTS_H
#define TUTTI_CORE_WRAPPERS_LOOSE_COUNTS_H

#include "components/task.h"

/* For COLL_LOOSE_COUNTS, which all ranks have or none. */
ucc_status_t loose_counts_prepare(task_t *task);

#endif
