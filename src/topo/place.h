/* Where this process runs: its host, its caches and its NUMA domain. */
#ifndef TUTTI_TOPO_PLACE_H
#define TUTTI_TOPO_PLACE_H

#include "utils/compiler.h"

#define PLACE_UNBOUND (-1)
#define PLACE_CPU_WORDS 16

/* Ranks exchange this as it is. */
typedef struct {
    uint64_t host;    /* equal only where host name, user and shared-memory namespace all agree */
    uint64_t machine; /* equal where the kernel is, so for all containers of one machine */
    char host_name[64];
    int32_t pid;
    int32_t numa; /* the domain that holds all allowed CPUs, or PLACE_UNBOUND */
    int32_t l3;   /* likewise the last-level cache */
    uint32_t l2_kib, l3_kib;
    uint32_t gpu; /* the current one when the context was made, as in topo/gpu.h */
    uint64_t cpus[PLACE_CPU_WORDS]; /* the allowed CPUs, as a bit set */
} place_t;

void place_detect(place_t *place);
/* Its `machine` alone; 0 if that is unknown. */
uint64_t place_machine(void);

/* Counts processes and the CPUs that any of them may use. Starts as all zero. */
typedef struct {
    unsigned processes;
    uint64_t cpus[PLACE_CPU_WORDS];
} place_census_t;

void place_census_add(place_census_t *census, const place_t *place);
bool place_census_is_crowded(const place_census_t *census);

#ifdef HAVE_HWLOC
struct hwloc_topology;

/* Loads this machine's topology, or the one that hwloc's variables describe. NULL on failure. */
struct hwloc_topology *place_load_topology(bool with_devices);
#endif

#endif
