/* Sends and receives in device memory. */
#pragma once

#include "device/placement.h"

/* Under the lock: takes the place of select_prepare() for such a task. */
ucc_status_t device_message_prepare(tutti_task_t *task);

/* The rest is without the lock, for uccx_message_post_after and uccx_message_wait_on. */
bool device_message_is(const request_t *request);
ucc_status_t device_message_post_after(request_t *request, tutti_mc_stream_t stream);
ucc_status_t device_message_wait_on(request_t *request, tutti_mc_stream_t stream, double seconds);
