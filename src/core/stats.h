/* UCC_STATS and UCC_COLL_TRACE. */
#ifndef TUTTI_CORE_STATS_H
#define TUTTI_CORE_STATS_H

#include "core/request.h"

/* Arranges for the counts to be printed at exit. */
void stats_enable(rank_t rank);
/* A NULL component is the core. */
void stats_count_ran(const component_t *component, coll_kind_t kind);
void stats_count_refused(ucc_coll_type_t coll_type);

typedef enum { TRACE_INIT, TRACE_POST, TRACE_FINALIZE } trace_event_t;

COLD void trace_request(const request_t *request, trace_event_t event);

#endif
