/* UCC_STATS. */
#pragma once

#include "settings/plugins.h"

/* Arranges for the counts to be printed at exit. */
void stats_enable(tutti_rank_t rank);
/* A NULL component is the core. */
void stats_count_ran(const tutti_component_t *component, tutti_coll_kind_t kind);
void stats_count_refused(ucc_coll_type_t coll_type);
void stats_count_bytes(const tutti_component_t *component, size_t copied, size_t zero_copy);
