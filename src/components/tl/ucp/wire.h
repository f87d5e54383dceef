/* Between the packets' worker and the bulk one. */
#pragma once

#include "components/tl/ucp/setup.h"

typedef struct {
    ucp_worker_h handle;
    ucp_address_t *address;
    size_t address_bytes;
    unsigned n_closing;
} worker_t;

typedef struct {
    net_context_t net;
    ucx_t ucx;
    worker_t packets, bulk;
} ucp_wire_t;

extern TUTTI_HIDDEN const bulk_wire_t ucp_bulk_wire;

static inline ucp_wire_t *wire_of(net_context_t *context)
{
    return container_of(context, ucp_wire_t, net);
}

static inline const char *error_text(ucs_status_t status)
{
    return status == UCS_OK ? NULL : ucs_status_string(status);
}

static inline ucs_memory_type_t memory_type_of(tutti_memory_t memory)
{
    return tutti_memory_is_host(memory) ? UCS_MEMORY_TYPE_HOST : UCS_MEMORY_TYPE_CUDA;
}

ucs_status_t worker_open(worker_t *worker, ucp_context_h context);
const char *worker_connect(worker_t *worker, const void *address, size_t bytes,
                           ucp_err_handler_t on_error, void **handle);
/* Fails the endpoint's requests, by the time that worker_drain returns. It may be NULL. */
void worker_disconnect(worker_t *worker, ucp_ep_h endpoint);
void worker_drain(worker_t *worker);
void worker_close(worker_t *worker);
