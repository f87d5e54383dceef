/* UCC_COLL_TRACE. */
#ifndef TUTTI_CORE_REPORT_TRACE_H
#define TUTTI_CORE_REPORT_TRACE_H

#include "core/request.h"

typedef enum { TRACE_INIT, TRACE_POST, TRACE_FINALIZE } trace_event_t;

COLD void trace_request(const request_t *request, trace_event_t event);

#endif
