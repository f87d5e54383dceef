/* Finds out how the job was started. */
#pragma once

#include "bootstrap/channel.h"

ucc_status_t launch_open_channel(const uccx_params_t *params, channel_t **channel);
