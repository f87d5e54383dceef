/* The steps of a task on device memory that runs an offer which takes host memory. */
#pragma once

#include "device/run.h"

bool host_takes_unstaged(tutti_task_t *task, const tutti_offer_t *offer);
/*
 * Runs the route in hand, or else the host's choice: on a staged copy, unless it takes the buffers
 * as they are.
 */
ucc_status_t host_step_offer(tutti_task_t *task);
/* Leaves any route for the protocol that ranks in host memory run. */
ucc_status_t host_step(tutti_task_t *task);
