/* Collectives with a buffer that is not in host memory. */
#ifndef TUTTI_CORE_DEVICE_H
#define TUTTI_CORE_DEVICE_H

#include "core/request.h"

/* Takes the place of select_prepare() for such a task, a request's own or a child. */
ucc_status_t device_prepare(task_t *task);

#endif
