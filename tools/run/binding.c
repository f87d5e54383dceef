#include "binding.h"

#include <sched.h>
#include <stdlib.h>

#if HAVE_HWLOC
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#endif

struct binding {
    unsigned ranks;
    cpu_set_t cpus[];
};

static bool assign_cores(binding_t *binding, const cpu_set_t *allowed)
{
    unsigned assigned = 0;
#if HAVE_HWLOC
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0) {
        return false;
    }
    bool is_real = hwloc_topology_load(topology) == 0 && hwloc_topology_is_thissystem(topology);
    hwloc_obj_t core = NULL;
    while (is_real && assigned < binding->ranks &&
           (core = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_CORE, core))) {
        cpu_set_t *cpus = &binding->cpus[assigned];
        hwloc_cpuset_to_glibc_sched_affinity(topology, core->cpuset, cpus, sizeof *cpus);
        CPU_AND(cpus, cpus, allowed);
        assigned += CPU_COUNT(cpus) > 0;
    }
    hwloc_topology_destroy(topology);
#endif
    return assigned == binding->ranks;
}

static void assign_threads(binding_t *binding, const cpu_set_t *allowed)
{
    for (unsigned cpu = 0, rank = 0; rank < binding->ranks; cpu++) {
        if (CPU_ISSET(cpu, allowed)) {
            CPU_ZERO(&binding->cpus[rank]);
            CPU_SET(cpu, &binding->cpus[rank]);
            rank++;
        }
    }
}

binding_t *binding_plan(unsigned ranks)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
        ranks > (unsigned)CPU_COUNT(&allowed)) {
        return NULL;
    }
    binding_t *binding = malloc(sizeof *binding + ranks * sizeof allowed);
    if (binding) {
        binding->ranks = ranks;
        if (!assign_cores(binding, &allowed)) {
            assign_threads(binding, &allowed);
        }
    }
    return binding;
}

bool binding_apply(const binding_t *binding, unsigned rank)
{
    return sched_setaffinity(0, sizeof binding->cpus[rank], &binding->cpus[rank]) == 0;
}

void binding_free(binding_t *binding)
{
    free(binding);
}
