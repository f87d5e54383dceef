/*
 * Collectives with a buffer that is not in host memory. One takes the first of its group's routes
 * that accepts it, and otherwise the host's protocol, on a staged copy if need be.
 */
#pragma once

#include "device/placement.h"

/* Takes the place of select_prepare() for such a task, a request's own or a child. */
ucc_status_t device_prepare(tutti_task_t *task);

/*
 * Prepares a child task of a message. With `routes`, all their ranks are known to run it on device
 * memory. With a placement, it goes on that stream.
 */
ucc_status_t device_prepare_part(tutti_task_t *task, routes_t *routes, placement_t *placement);
/* The offer that moved the data, once the task has ended. */
const tutti_offer_t *device_ran(tutti_task_t *task);
