/* UCC_STATS. */
#ifndef TUTTI_CORE_REPORT_STATS_H
#define TUTTI_CORE_REPORT_STATS_H

#include "core/component.h"

/* Arranges for the counts to be printed at exit. */
void stats_enable(rank_t rank);
/* A NULL component is the core. */
void stats_count_ran(const component_t *component, coll_kind_t kind);
void stats_count_refused(ucc_coll_type_t coll_type);

#endif
