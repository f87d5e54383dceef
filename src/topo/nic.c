#include "topo/nic.h"

#include "topo/gpu.h"
#include "topo/rails.h"
#include "utils/file.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#if HAVE_HWLOC
#include <hwloc.h>
#endif

#define GPU_MAX 256
#define PCI_VENDOR_NVIDIA 0x10de
#define PCI_BASE_CLASS_DISPLAY 0x03

/* A distance is one of these, times TIER_STEP, plus the switches between the two ends. */
typedef enum {
    TIER_SWITCH,
    TIER_HOST_BRIDGE,
    TIER_NUMA,
    TIER_PACKAGE,
    TIER_MACHINE,
    TIER_UNKNOWN
} tier_t;

#define TIER_STEP 256u

static const char *const tier_texts[] = {
    [TIER_SWITCH] = "on the same PCI switch", [TIER_HOST_BRIDGE] = "under the same host bridge",
    [TIER_NUMA] = "in the same NUMA domain",  [TIER_PACKAGE] = "in the same package",
    [TIER_MACHINE] = "across packages",       [TIER_UNKNOWN] = "by round-robin",
};

/* One rank, and the devices that are nearest to it. */
typedef struct {
    unsigned rank;
    uint32_t gpu;
    unsigned rank_on_gpu;
    unsigned distance, n_nearest;
    bool nearest[NIC_MAX];
    int chosen;
} user_t;

/* The devices to choose from. */
typedef struct {
    const nic_list_t *list;
    bool candidate[NIC_MAX];
    struct hwloc_topology *topology; /* NULL without PCI data */
    struct hwloc_obj *pci[NIC_MAX];
    struct hwloc_obj *gpus[GPU_MAX];
    unsigned n_gpus;
} machine_t;

static int nic_list_find(const nic_list_t *list, const char *name)
{
    for (unsigned i = 0; i < list->count; i++) {
        if (strcmp(list->nics[i].name, name) == 0) {
            return (int)i;
        }
    }
    return -1;
}

static unsigned interface_speed(const char *name)
{
    char path[NIC_NAME_BYTES + 32], text[32];
    snprintf(path, sizeof path, "/sys/class/net/%s/speed", name);
    long speed = file_read_text(path, text, sizeof text) ? strtol(text, NULL, 10) : 0;
    return speed > 0 ? (unsigned)speed : 0;
}

void nic_list_add(nic_list_t *list, const char *name, bool rdma)
{
    if (list->count < NIC_MAX && strlen(name) < NIC_NAME_BYTES && nic_list_find(list, name) < 0) {
        nic_t *nic = &list->nics[list->count++];
        const rail_t *rail = rdma ? rail_find(name) : NULL;
        *nic = (nic_t){.rdma = rdma,
                       .speed = rail ? rail->mbits : interface_speed(name),
                       .pci = rail ? rail->pci : NULL};
        snprintf(nic->name, sizeof nic->name, "%s", name);
    }
}

bool nic_is_named(const char *devices, const char *name)
{
    for (const char *item = devices; *item; item += strcspn(item, ",")) {
        item += strspn(item, ", \t");
        size_t length = strcspn(item, ",: \t");
        if (length == strlen(name) && strncmp(item, name, length) == 0) {
            return true;
        }
    }
    return false;
}

#if HAVE_HWLOC

static uint32_t pci_address(hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
    return gpu_address(pci->domain, pci->bus, pci->dev);
}

static bool is_host_bridge(hwloc_obj_t object)
{
    return object->type == HWLOC_OBJ_BRIDGE &&
           object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST;
}

/* The bridges from a device up to an ancestor, or UINT_MAX if it is not one. */
static unsigned bridges_up_to(hwloc_obj_t device, hwloc_obj_t ancestor)
{
    unsigned bridges = 0;
    for (hwloc_obj_t above = device->parent; above; above = above->parent, bridges++) {
        if (above == ancestor) {
            return bridges;
        }
    }
    return UINT_MAX;
}

static bool inside_one(hwloc_topology_t topology, hwloc_obj_type_t type, hwloc_const_cpuset_t a,
                       hwloc_const_cpuset_t b)
{
    for (hwloc_obj_t part = NULL; (part = hwloc_get_next_obj_by_type(topology, type, part));) {
        if (hwloc_bitmap_isincluded(a, part->cpuset) && hwloc_bitmap_isincluded(b, part->cpuset)) {
            return true;
        }
    }
    return false;
}

static unsigned distance_from_cpus(hwloc_topology_t topology, hwloc_const_cpuset_t cpus,
                                   hwloc_obj_t nic)
{
    hwloc_const_cpuset_t local = hwloc_get_non_io_ancestor_obj(topology, nic)->cpuset;
    if (!inside_one(topology, HWLOC_OBJ_PACKAGE, cpus, local)) {
        return TIER_MACHINE * TIER_STEP;
    }
    /* Where a package is one domain, the user knows it as a package. */
    bool divided = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) >
                   hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE);
    bool near = divided && inside_one(topology, HWLOC_OBJ_NUMANODE, cpus, local);
    return (near ? TIER_NUMA : TIER_PACKAGE) * TIER_STEP;
}

static unsigned distance_from_gpu(hwloc_topology_t topology, hwloc_obj_t gpu, hwloc_obj_t nic)
{
    for (hwloc_obj_t bridge = gpu->parent; bridge->type == HWLOC_OBJ_BRIDGE;
         bridge = bridge->parent) {
        unsigned down = bridges_up_to(nic, bridge);
        if (down != UINT_MAX) {
            return is_host_bridge(bridge)
                       ? TIER_HOST_BRIDGE * TIER_STEP
                       : (unsigned)size_min(bridges_up_to(gpu, bridge) + down, TIER_STEP - 1);
        }
    }
    return distance_from_cpus(topology, hwloc_get_non_io_ancestor_obj(topology, gpu)->cpuset, nic);
}

static void machine_load(machine_t *machine)
{
    machine->topology = place_load_topology(true);
    for (hwloc_obj_t device = NULL;
         machine->topology && (device = hwloc_get_next_pcidev(machine->topology, device));) {
        const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
        if (pci->vendor_id == PCI_VENDOR_NVIDIA && pci->class_id >> 8 == PCI_BASE_CLASS_DISPLAY &&
            machine->n_gpus < GPU_MAX) {
            machine->gpus[machine->n_gpus++] = device;
        }
    }
}

static void machine_unload(machine_t *machine)
{
    if (machine->topology) {
        hwloc_topology_destroy(machine->topology);
    }
}

#if HWLOC_API_VERSION >= 0x30000
#define osdev_is(device, kind) (((device)->attr->osdev.types & (kind)) != 0)
#else
#define osdev_is(device, kind) ((device)->attr->osdev.type == (kind))
#endif

static hwloc_obj_t machine_next_nic(const machine_t *machine, hwloc_obj_t device)
{
    while (machine->topology && (device = hwloc_get_next_osdev(machine->topology, device))) {
        if ((osdev_is(device, HWLOC_OBJ_OSDEV_NETWORK) ||
             osdev_is(device, HWLOC_OBJ_OSDEV_OPENFABRICS)) &&
            device->name && device->parent->type == HWLOC_OBJ_PCI_DEVICE) {
            return device;
        }
    }
    return NULL;
}

/* By address too, since hwloc has a name for a Slingshot device only from 2.14 on. */
static void machine_locate_nics(machine_t *machine)
{
    for (unsigned i = 0; machine->topology && i < machine->list->count; i++) {
        const char *address = machine->list->nics[i].pci;
        machine->pci[i] =
            address ? hwloc_get_pcidev_by_busidstring(machine->topology, address) : NULL;
    }
    for (hwloc_obj_t device = NULL; (device = machine_next_nic(machine, device));) {
        int index = nic_list_find(machine->list, device->name);
        if (index >= 0) {
            machine->pci[index] = device->parent;
        }
    }
}

/* Fills in the distance of every located device, and returns the GPU that it was measured from. */
static uint32_t machine_measure(const machine_t *machine, nic_select_t select,
                                const tutti_place_t *place, unsigned rank, unsigned *distances)
{
    hwloc_obj_t gpu = NULL;
    for (unsigned i = 0; i < machine->n_gpus && select != NIC_SELECT_CPU; i++) {
        gpu = pci_address(machine->gpus[i]) == place->gpu ? machine->gpus[i] : gpu;
    }
    if (!gpu && select == NIC_SELECT_GPU && machine->n_gpus > 0) {
        gpu = machine->gpus[rank % machine->n_gpus];
    }
    hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
    for (unsigned cpu = 0; cpus && cpu < TUTTI_PLACE_CPU_WORDS * 64; cpu++) {
        if (place->cpus[cpu / 64] >> cpu % 64 & 1) {
            hwloc_bitmap_set(cpus, cpu);
        }
    }
    for (unsigned i = 0; cpus && i < machine->list->count; i++) {
        if (machine->pci[i]) {
            distances[i] = gpu ? distance_from_gpu(machine->topology, gpu, machine->pci[i])
                               : distance_from_cpus(machine->topology, cpus, machine->pci[i]);
        }
    }
    hwloc_bitmap_free(cpus);
    return gpu ? pci_address(gpu) : GPU_NONE;
}

#else

static void machine_load(machine_t *machine)
{
}

static void machine_unload(machine_t *machine)
{
}

static void machine_locate_nics(machine_t *machine)
{
}

static uint32_t machine_measure(const machine_t *machine, nic_select_t select,
                                const tutti_place_t *place, unsigned rank, unsigned *distances)
{
    return GPU_NONE;
}

#endif

/* RDMA beats any speed. An interface without a PCI device (a bridge, a tunnel) is never chosen. */
static uint64_t nic_merit(const machine_t *machine, unsigned index)
{
    const nic_t *nic = &machine->list->nics[index];
    return nic->rdma || machine->pci[index] ? ((uint64_t)nic->rdma << 32) + nic->speed + 1 : 0;
}

static unsigned machine_find_candidates(machine_t *machine, const nic_list_t *list)
{
    machine->list = list;
    machine_locate_nics(machine);
    uint64_t best = 1;
    for (unsigned i = 0; i < list->count; i++) {
        best = nic_merit(machine, i) > best ? nic_merit(machine, i) : best;
    }
    unsigned n_candidates = 0;
    for (unsigned i = 0; i < list->count; i++) {
        machine->candidate[i] = nic_merit(machine, i) == best;
        n_candidates += machine->candidate[i];
    }
    return n_candidates;
}

static void user_init(const machine_t *machine, const nic_users_t *ranks, unsigned rank,
                      user_t *user)
{
    unsigned distances[NIC_MAX], count = machine->list->count;
    for (unsigned i = 0; i < count; i++) {
        distances[i] = TIER_UNKNOWN * TIER_STEP;
    }
    *user = (user_t){.rank = rank, .distance = UINT_MAX};
    user->gpu = machine_measure(machine, ranks->select, ranks->places[rank], rank, distances);
    for (unsigned i = 0; i < count; i++) {
        if (machine->candidate[i] && distances[i] < user->distance) {
            user->distance = distances[i];
        }
    }
    for (unsigned i = 0; i < count; i++) {
        user->nearest[i] = machine->candidate[i] && distances[i] == user->distance;
        user->n_nearest += user->nearest[i];
    }
}

/* Those with the least choice choose first, and every GPU's first rank before any second. */
static int user_compare(const void *first, const void *second)
{
    const user_t *a = first, *b = second;
    const uint32_t keys[][2] = {
        {a->n_nearest, b->n_nearest}, {a->rank_on_gpu, b->rank_on_gpu}, {a->gpu, b->gpu}};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        if (keys[i][0] != keys[i][1]) {
            return keys[i][0] < keys[i][1] ? -1 : 1;
        }
    }
    return 0;
}

/* Of its nearest devices, each takes the least used; of those, the least used by its own GPU. */
static void users_assign(user_t *users, unsigned n_users, unsigned n_nics)
{
    for (unsigned u = 0; u < n_users; u++) {
        uint64_t load[NIC_MAX] = {0};
        for (unsigned earlier = 0; earlier < u; earlier++) {
            load[users[earlier].chosen] += n_users + (users[earlier].gpu == users[u].gpu);
        }
        int best = -1;
        for (unsigned i = 0; i < n_nics; i++) {
            best = users[u].nearest[i] && (best < 0 || load[i] < load[best]) ? (int)i : best;
        }
        users[u].chosen = best;
    }
}

static void machine_choose(machine_t *machine, const nic_list_t *offered, const nic_users_t *ranks,
                           nic_choice_t *choice)
{
    *choice = (nic_choice_t){.index = -1, .reason = "no RDMA or PCI network device"};
    choice->n_candidates = machine_find_candidates(machine, offered);
    user_t *users = choice->n_candidates ? calloc(ranks->size, sizeof *users) : NULL;
    if (!users) {
        return;
    }
    for (unsigned rank = 0; rank < ranks->size; rank++) {
        user_init(machine, ranks, rank, &users[rank]);
        for (unsigned earlier = 0; earlier < rank; earlier++) {
            users[rank].rank_on_gpu += users[earlier].gpu == users[rank].gpu;
        }
    }
    qsort(users, ranks->size, sizeof *users, user_compare);
    users_assign(users, ranks->size, offered->count);

    for (const user_t *user = users; user < users + ranks->size; user++) {
        if (user->rank == ranks->rank) {
            choice->index = user->chosen;
            snprintf(choice->reason, sizeof choice->reason, "%s, %s (%u equally near%s)",
                     offered->nics[user->chosen].rdma ? "RDMA" : "no RDMA",
                     tier_texts[user->distance / TIER_STEP], user->n_nearest,
                     user->gpu == GPU_NONE ? " the process's CPUs" : "");
        }
    }
    free(users);
}

void nic_choose(const nic_list_t *offered, const nic_users_t *users, nic_choice_t *choice)
{
    if (users->select == NIC_SELECT_NONE) {
        *choice = (nic_choice_t){.index = -1, .reason = "UCC_NIC_SELECT=none"};
        return;
    }
    machine_t machine = {0};
    /* Reading the PCI tree is slow, and cannot matter with one device. */
    if (offered->count > 1) {
        machine_load(&machine);
    }
    machine_choose(&machine, offered, users, choice);
    machine_unload(&machine);
}

#if HAVE_HWLOC

static void report_gpus(machine_t *machine, nic_list_t *list, tutti_place_t *places, FILE *stream)
{
    bool is_here = hwloc_topology_is_thissystem(machine->topology);
    for (unsigned i = 0; is_here && i < rails_of_host()->count; i++) {
        nic_list_add(list, rails_of_host()->list[i].name, true);
    }
    for (hwloc_obj_t device = NULL; (device = machine_next_nic(machine, device));) {
        bool rdma = osdev_is(device, HWLOC_OBJ_OSDEV_OPENFABRICS);
        if (!is_here || !rdma) {
            nic_list_add(list, device->name, rdma);
        }
    }
    for (unsigned i = 0; i < list->count && !is_here; i++) {
        list->nics[i].speed = 0;
    }
    const tutti_place_t *by_rank[GPU_MAX];
    for (unsigned i = 0; i < machine->n_gpus; i++) {
        places[i].gpu = pci_address(machine->gpus[i]);
        by_rank[i] = &places[i];
    }
    for (unsigned i = 0; i < machine->n_gpus; i++) {
        const struct hwloc_pcidev_attr_s *pci = &machine->gpus[i]->attr->pcidev;
        nic_choice_t choice;
        machine_choose(machine, list, &(nic_users_t){NIC_SELECT_GPU, by_rank, i, machine->n_gpus},
                       &choice);
        fprintf(stream, "%04x:%02x:%02x.%x %s %s\n", pci->domain, pci->bus, pci->dev, pci->func,
                choice.index < 0 ? "none" : list->nics[choice.index].name, choice.reason);
    }
}

ucc_status_t nic_report(FILE *stream)
{
    tutti_place_t *places = calloc(GPU_MAX, sizeof *places);
    if (!places) {
        return UCC_ERR_NO_MEMORY;
    }
    machine_t machine = {0};
    nic_list_t list = {0};
    machine_load(&machine);
    if (machine.n_gpus > 0) {
        report_gpus(&machine, &list, places, stream);
    } else if (machine.topology) {
        fprintf(stream, "# no GPU here: each process takes the device nearest to its CPUs\n");
    }
    ucc_status_t status = machine.topology ? UCC_OK : UCC_ERR_NO_RESOURCE;
    machine_unload(&machine);
    free(places);
    return status;
}

#else

ucc_status_t nic_report(FILE *stream)
{
    fprintf(stream, "# built without hwloc: RDMA devices are dealt round-robin\n");
    return UCC_OK;
}

#endif
