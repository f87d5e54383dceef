/* The one setting that start-up needs before there is a context. The core defines this. */
#ifndef TUTTI_BOOTSTRAP_TIMEOUT_H
#define TUTTI_BOOTSTRAP_TIMEOUT_H

#include "ucc/api/ucc.h"

ucc_status_t context_config_connect_timeout(ucc_context_config_h config, double *seconds);

#endif
