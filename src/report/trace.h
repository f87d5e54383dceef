/* UCC_COLL_TRACE. */
#pragma once

#include "core/request.h"

typedef enum { TRACE_INIT, TRACE_POST, TRACE_FINALIZE } trace_event_t;

COLD void trace_request(const request_t *request, trace_event_t event);
