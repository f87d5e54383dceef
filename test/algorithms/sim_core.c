/* Just enough of the core to load the two layers, make groups and select from their offers. */
#include "algorithms/sim.h"
#include "algorithms/walk.h"
#include "utils/config_value.h"

#include <dlfcn.h>

enum { BASIC, HIER, LAYERS, MAX_OFFERS = 12 };

typedef struct {
    tutti_offers_t sink;
    unsigned count;
    tutti_offer_t list[MAX_OFFERS];
} offer_list_t;

typedef struct {
    tutti_group_t group;
    tutti_peer_t *peers[SIM_MAX_RANKS];
    void *teams[LAYERS];
    uintptr_t last_sum; /* where the latest allreduce of a stage began */
} sim_group_t;

typedef struct {
    tutti_task_t task;
    tutti_offer_t offer;
} sim_task_t;

sim_t sim;

static struct {
    const char *name, *file;
    const tutti_cl_iface_t *iface;
    uint64_t config[64];
} layers[LAYERS] = {{.name = "cl/basic", .file = "lib/tutti/libtutti_cl_basic.so"},
                    {.name = "cl/hier", .file = "lib/tutti/libtutti_cl_hier.so"}};

static tutti_tl_context_t context = {.iface = &sim_transport};
static const tutti_cl_transport_t transport = {.context = &context, .reaches_all = true};
static tutti_peer_t peers[SIM_MAX_RANKS];
static tutti_tl_endpoint_t endpoints[SIM_MAX_RANKS];
static sim_group_t *world[SIM_MAX_RANKS];

ucc_status_t sim_alloc(size_t bytes, void **buffer)
{
    if (sim.fail_allocation > 0 && --sim.fail_allocation == 0) {
        return UCC_ERR_NO_MEMORY;
    }
    CHECK(bytes > 0 && posix_memalign(buffer, 64, bytes) == 0);
    memset(*buffer, TEST_POISON, bytes);
    sim.live_bytes += bytes;
    sim.peak_bytes = size_max(sim.peak_bytes, sim.live_bytes);
    return UCC_OK;
}

void sim_free(void *buffer, size_t bytes)
{
    explicit_bzero(buffer, bytes);
    sim.live_bytes -= bytes;
    free(buffer);
}

static ucc_status_t scratch_alloc(ucc_context_h unused, size_t bytes, void **buffer)
{
    return sim_alloc(bytes, buffer);
}

static void scratch_free(ucc_context_h unused, void *buffer, size_t bytes)
{
    sim_free(buffer, bytes);
}

static void layer_join(sim_group_t *group, unsigned layer)
{
    tutti_cl_params_t params = {&group->group, layers[layer].config, &transport, 1};
    ucc_status_t status = layers[layer].iface->team_create(&params, &group->teams[layer]);
    CHECK(status == UCC_OK || status == UCC_ERR_NOT_SUPPORTED);
}

static ucc_status_t group_create(const tutti_group_t *parent, const tutti_rank_t *ranks,
                                 tutti_rank_t size, uint64_t label, tutti_group_t **result)
{
    sim_group_t *made = walk_alloc(1, sizeof(*made));
    tutti_group_t *group = *result = &made->group;
    *group = (tutti_group_t){.rank = size,
                             .size = size,
                             .peers = made->peers,
                             .key = tutti_hash_mix(parent->key, label)};
    uint64_t hosts = 0;
    for (tutti_rank_t i = 0; i < size; i++) {
        made->peers[i] = parent->peers[ranks[i]];
        group->rank = ranks[i] == parent->rank ? i : group->rank;
        hosts |= (uint64_t)1 << made->peers[i]->place.host;
    }
    CHECK(group->rank < size);
    group->n_hosts = __builtin_popcountll(hosts);
    layer_join(made, BASIC);
    return UCC_OK;
}

static void group_destroy(tutti_group_t *group)
{
    for (unsigned layer = LAYERS; layer-- > 0;) {
        void *team = ((sim_group_t *)group)->teams[layer];
        if (team) {
            layers[layer].iface->team_destroy(team);
        }
    }
    free(group);
}

static void offer_add(tutti_offers_t *sink, const tutti_offer_t *offer)
{
    offer_list_t *offers = (offer_list_t *)sink;
    CHECK(offers->count < MAX_OFFERS);
    offers->list[offers->count++] = *offer;
}

/* Without a name, by the defaults; there must be one that takes the call. */
static ucc_status_t select_task(const tutti_group_t *group, unsigned layer, const char *name,
                                const tutti_coll_t *coll, tutti_task_t **result)
{
    offer_list_t offers = {.sink = {offer_add}};
    void *team = ((const sim_group_t *)group)->teams[layer];
    if (team) {
        layers[layer].iface->offer(team, coll->kind, &offers.sink);
    }
    sim_task_t *made = walk_alloc(1, sizeof(*made));
    ucc_status_t status = UCC_ERR_NOT_SUPPORTED;
    for (unsigned i = 0; i < offers.count && status == UCC_ERR_NOT_SUPPORTED; i++) {
        const tutti_offer_t *offer = &offers.list[i];
        if (name ? strcmp(offer->method->name, name) == 0
                 : offer->from <= coll->total_bytes && coll->total_bytes < offer->to) {
            made->offer = *offer;
            made->task =
                (tutti_task_t){.coll = *coll, .offer = &made->offer, .group = group, .stride = 1};
            memset(made->task.state, TEST_POISON, sizeof(made->task.state));
            do {
                status = offer->ops->prepare(&made->task);
            } while (status == UCC_INPROGRESS);
        }
    }
    CHECK(name || status != UCC_ERR_NOT_SUPPORTED);
    if (status == UCC_OK) {
        *result = &made->task;
    } else {
        free(made);
    }
    return status;
}

static ucc_status_t child_create(const tutti_task_t *parent, const tutti_group_t *group,
                                 const tutti_coll_t *coll, tutti_task_t **task)
{
    if (coll->kind == TUTTI_COLL_ALLREDUCE) {
        sim.n_overtakes += (uintptr_t)coll->dst.base < ((sim_group_t *)group)->last_sum;
        ((sim_group_t *)group)->last_sum = (uintptr_t)coll->dst.base;
    }
    return select_task(group, BASIC, NULL, coll, task);
}

void sim_task_destroy(tutti_task_t *task)
{
    task->offer->ops->release(task);
    free(task);
}

static ucc_status_t task_fail(const tutti_task_t *task, const tutti_peer_t *peer,
                              ucc_status_t status, const char *format, ...)
{
    return status;
}

static ucc_status_t task_wrong_length(const tutti_task_t *task, const tutti_peer_t *peer,
                                      size_t sent, size_t expected)
{
    return UCC_ERR_INVALID_PARAM;
}

static const tutti_mc_iface_t *mc_find(ucc_memory_type_t type)
{
    return &sim_device;
}

static void work_alone(tutti_slice_work_t work, void *argument, size_t bytes)
{
    work(argument, 0, bytes);
}

static const tutti_services_t sim_services = {
    .abi = TUTTI_COMPONENT_ABI,
    .group_create = group_create,
    .group_destroy = group_destroy,
    .task_create = child_create,
    .task_destroy = sim_task_destroy,
    .task_fail = task_fail,
    .task_wrong_length = task_wrong_length,
    .scratch_alloc = scratch_alloc,
    .scratch_free = scratch_free,
    .mc_find = mc_find,
    .share_work = work_alone,
};

static unsigned layer_load(const char *name)
{
    unsigned layer = strcmp(name, layers[HIER].name) == 0 ? HIER : BASIC;
    if (layers[layer].iface) {
        return layer;
    }
    void *handle = dlopen(test_build_path(layers[layer].file), RTLD_NOW);
    CHECKF(handle, "%s", dlerror());
    const tutti_component_entry_t *entry = dlsym(handle, "tutti_component");
    *entry->services = &sim_services;
    layers[layer].iface = (const tutti_cl_iface_t *)entry->component;
    CHECK(entry->component->config.size <= sizeof(layers[layer].config));
    for (const tutti_config_field_t *field = entry->component->config.fields; field->name;
         field++) {
        config_value_t value;
        problem_t problem;
        CHECK_OK(config_value_parse(field, field->fallback, &value, &problem));
        config_value_store(field, value, layers[layer].config);
    }
    return layer;
}

const tutti_component_t *sim_layer(const char *name)
{
    return &layers[layer_load(name)].iface->component;
}

void sim_set(const char *layer, const char *name, size_t value)
{
    const tutti_config_field_t *field = sim_layer(layer)->config.fields;
    while (strcmp(field->name, name) != 0) {
        field++;
    }
    config_value_t stored = field->type == TUTTI_CONFIG_SIZE ? (config_value_t){.size = value}
                                                             : (config_value_t){.number = value};
    config_value_store(field, stored, layers[layer_load(layer)].config);
}

void sim_team_create(tutti_rank_t size, const tutti_place_t *places)
{
    layer_load("cl/basic");
    layer_load("cl/hier");
    tutti_peer_t *all[SIM_MAX_RANKS];
    tutti_rank_t ranks[SIM_MAX_RANKS];
    for (tutti_rank_t rank = 0; rank < size; rank++) {
        peers[rank] = (tutti_peer_t){
            {&endpoints[rank]}, rank + 1, places ? places[rank] : (tutti_place_t){0}};
        endpoints[rank] = (tutti_tl_endpoint_t){&context, &peers[rank]};
        all[rank] = &peers[rank];
        ranks[rank] = rank;
    }
    for (tutti_rank_t rank = 0; rank < size; rank++) {
        group_create(&(tutti_group_t){.rank = rank, .peers = all}, ranks, size, 0,
                     (tutti_group_t **)&world[rank]);
        layer_join(world[rank], HIER);
    }
}

void sim_team_destroy(void)
{
    for (tutti_rank_t rank = 0; rank < SIM_MAX_RANKS && world[rank]; rank++) {
        group_destroy(&world[rank]->group);
        world[rank] = NULL;
    }
}

ucc_status_t sim_task_create(const char *layer, const char *algorithm, const tutti_coll_t *coll,
                             tutti_task_t **task)
{
    context.memory_types = sim.takes_device ? 1U << SIM_DEVICE.type : 0;
    return select_task(&world[coll->rank]->group, layer_load(layer), algorithm, coll, task);
}
