/* Starts UCX with our defaults, wherever the user has set nothing. */
#pragma once

#include "net/net.h"

#include <ucp/api/ucp.h>

#define UCX_SETTING_BYTES 1024

typedef struct {
    ucp_context_h context;
    char devices[UCX_SETTING_BYTES]; /* a comma list, or "all" */
    bool rdma;
    bool copies_sends; /* and so may call one complete while its tail still waits in UCX */
    gpu_decision_t gpu;
    net_zero_copy_t zero_copy;
} ucx_t;

ucs_status_t ucx_open(const tutti_tl_params_t *params, ucx_t *ucx);
