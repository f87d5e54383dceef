#include "topo/place.h"

#include "plugin/hash.h"
#include "topo/gpu.h"
#include "utils/file.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#ifdef HAVE_HWLOC
#include <hwloc.h>
#endif

#define PLACE_CPUS (64 * TUTTI_PLACE_CPU_WORDS)

uint64_t place_machine(void)
{
    char boot_id[40];
    bool known = file_read_text("/proc/sys/kernel/random/boot_id", boot_id, sizeof boot_id);
    return known ? tutti_hash_text(0, boot_id) : 0;
}

static uint64_t identify_host(const tutti_place_t *place)
{
    struct stat ipc = {0}, shm = {0};

    stat("/proc/self/ns/ipc", &ipc);
    stat("/dev/shm", &shm);
    uint64_t host = tutti_hash_text(place->machine, place->host_name);
    return tutti_hash_mix(tutti_hash_mix(tutti_hash_mix(host, ipc.st_ino), shm.st_dev), geteuid());
}

static void read_affinity(tutti_place_t *place)
{
    cpu_set_t allowed[8];
    bool known = sched_getaffinity(0, sizeof allowed, allowed) == 0;

    for (unsigned cpu = 0; cpu < 8 * sizeof allowed; cpu++) {
        if (!known || CPU_ISSET_S(cpu, sizeof allowed, allowed)) {
            place->cpus[cpu % PLACE_CPUS / 64] |= UINT64_C(1) << cpu % 64;
        }
    }
}

#ifdef HAVE_HWLOC

struct hwloc_topology *place_load_topology(bool with_devices)
{
    hwloc_topology_t topology;

    if (hwloc_topology_init(&topology) != 0) {
        return NULL;
    }
    hwloc_topology_set_io_types_filter(topology, with_devices ? HWLOC_TYPE_FILTER_KEEP_IMPORTANT
                                                              : HWLOC_TYPE_FILTER_KEEP_NONE);
    /*
     * These would start GPU drivers, dial X displays, and load vendors' names, which libpciaccess
     * leaks. The PCI tree that Linux gives has all that we need.
     */
    const char *const unwanted[] = {"cuda", "gl", "levelzero", "nvml", "opencl", "pci", "rsmi"};
    for (size_t i = 0; with_devices && i < ARRAY_LENGTH(unwanted); i++) {
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    }
    /* All ranks must number the domains alike, whatever their own cgroups allow. */
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    if (hwloc_topology_load(topology) != 0) {
        hwloc_topology_destroy(topology);
        return NULL;
    }
    return topology;
}

static int32_t enclosing(hwloc_topology_t topology, hwloc_obj_type_t type,
                         hwloc_const_cpuset_t cpus)
{
    for (hwloc_obj_t object = NULL;
         (object = hwloc_get_next_obj_by_type(topology, type, object));) {
        if (hwloc_bitmap_isincluded(cpus, object->cpuset)) {
            return (int32_t)object->logical_index;
        }
    }
    return TUTTI_PLACE_UNBOUND;
}

static void read_cache_size(hwloc_topology_t topology, hwloc_obj_type_t type, uint32_t *kib)
{
    hwloc_obj_t cache = hwloc_get_obj_by_type(topology, type, 0);

    if (cache && cache->attr->cache.size) {
        *kib = (uint32_t)(cache->attr->cache.size / KIB);
    }
}

/* A machine that is only described to hwloc has no real binding, so a variable stands for it. */
static void find_binding(hwloc_topology_t topology, hwloc_cpuset_t cpus, tutti_place_t *place)
{
    const char *list = hwloc_topology_is_thissystem(topology) ? NULL : getenv("UCC_SYNTHETIC_CPUS");

    if ((list ? hwloc_bitmap_list_sscanf(cpus, list)
              : hwloc_get_cpubind(topology, cpus, HWLOC_CPUBIND_THREAD)) != 0) {
        hwloc_bitmap_fill(cpus);
    } else if (list) {
        memset(place->cpus, 0, sizeof place->cpus);
        for (unsigned cpu = 0; cpu < PLACE_CPUS; cpu++) {
            place->cpus[cpu / 64] |= (uint64_t)hwloc_bitmap_isset(cpus, cpu) << cpu % 64;
        }
    }
}

static void read_topology(tutti_place_t *place)
{
    hwloc_topology_t topology = place_load_topology(false);
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();

    if (topology && cpus) {
        find_binding(topology, cpus, place);
        place->socket = enclosing(topology, HWLOC_OBJ_PACKAGE, cpus);
        place->numa = enclosing(topology, HWLOC_OBJ_NUMANODE, cpus);
        place->l3 = enclosing(topology, HWLOC_OBJ_L3CACHE, cpus);
        read_cache_size(topology, HWLOC_OBJ_L2CACHE, &place->l2_kib);
        read_cache_size(topology, HWLOC_OBJ_L3CACHE, &place->l3_kib);
    }
    hwloc_bitmap_free(cpus);
    if (topology) {
        hwloc_topology_destroy(topology);
    }
}

#endif

void place_detect(tutti_place_t *place)
{
    struct utsname system = {.nodename = "unknown"};

    *place = (tutti_place_t){.pid = getpid(),
                             .socket = TUTTI_PLACE_UNBOUND,
                             .numa = TUTTI_PLACE_UNBOUND,
                             .l3 = TUTTI_PLACE_UNBOUND,
                             .l2_kib = 1024, /* typical, for a machine that does not say */
                             .l3_kib = 32 * 1024};
    uname(&system);
    snprintf(place->host_name, sizeof place->host_name, "%.63s", system.nodename);
    place->machine = place_machine();
    place->host = identify_host(place);
    place->gpu = gpu_current_address();
    read_affinity(place);
#ifdef HAVE_HWLOC
    read_topology(place);
#endif
}

void place_census_add(place_census_t *census, const tutti_place_t *place)
{
    census->processes++;
    for (unsigned i = 0; i < TUTTI_PLACE_CPU_WORDS; i++) {
        census->cpus[i] |= place->cpus[i];
    }
}

bool place_census_is_crowded(const place_census_t *census)
{
    unsigned cpus = 0;

    for (unsigned i = 0; i < TUTTI_PLACE_CPU_WORDS; i++) {
        cpus += (unsigned)__builtin_popcountll(census->cpus[i]);
    }
    return census->processes > cpus;
}
