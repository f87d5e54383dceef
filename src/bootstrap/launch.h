/* Finds out how the job was started. */
#ifndef TUTTI_BOOTSTRAP_LAUNCH_H
#define TUTTI_BOOTSTRAP_LAUNCH_H

#include "bootstrap/channel.h"

ucc_status_t launch_open_channel(const uccx_params_t *params, channel_t **channel);

#endif
