/* Finds where this process runs. */
#pragma once

#include "plugin/place.h"
#include "utils/common.h"

void place_detect(tutti_place_t *place);
/* Its `machine` alone; 0 if that is unknown. */
uint64_t place_machine(void);

/* Counts processes and the CPUs that any of them may use. Starts as all zero. */
typedef struct {
    unsigned processes;
    uint64_t cpus[TUTTI_PLACE_CPU_WORDS];
} place_census_t;

void place_census_add(place_census_t *census, const tutti_place_t *place);
bool place_census_is_crowded(const place_census_t *census);

#ifdef HAVE_HWLOC
struct hwloc_topology;

/* Loads this machine's topology, or the one that hwloc's variables describe. NULL on failure. */
struct hwloc_topology *place_load_topology(bool with_devices);
#endif
