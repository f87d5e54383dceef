#include "components/tl/cuda/graph.h"

#include <stdlib.h>

static const tutti_config_field_t cuda_fields[] = {
    {.name = "CACHE_SIZE",
     .fallback = "16G",
     .doc = "The most bytes of other ranks' memory that a process keeps mapped while it is idle.",
     .type = TUTTI_CONFIG_SIZE,
     .offset = offsetof(cuda_config_t, cache_size)},
    {.name = "LEADER_WAIT",
     .fallback = "0.2ms",
     .doc = "How long a triggered post may wait for the other ranks, so that the same process "
            "launches every kernel and a shared GPU need not switch.",
     .type = TUTTI_CONFIG_SECONDS,
     .offset = offsetof(cuda_config_t, leader_wait)},
    {.name = "PATIENCE",
     .fallback = "1s",
     .doc = "Has no effect.",
     .type = TUTTI_CONFIG_SECONDS,
     .offset = offsetof(cuda_config_t, unused),
     .flags = TUTTI_CONFIG_HIDDEN},
    {0},
};

static const tutti_method_t direct = {"direct", TUTTI_DEVICE_COLLS,
                                      "one rank for each GPU reads and writes all ranks' buffers"};

static const tutti_method_t *cuda_method(unsigned index)
{
    return index == 0 ? &direct : NULL;
}

static void cuda_lib_attr(tutti_component_lib_attr_t *attr)
{
    attr->coll_types = TUTTI_DEVICE_COLLS;
    attr->max_team_size = CONTROL_MAX_RANKS;
}

static ucc_status_t cuda_team_create(tutti_tl_context_t *context, const tutti_group_t *group,
                                     void **result)
{
    if (group->n_hosts != 1 || group->size > CONTROL_MAX_RANKS) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    cuda_team_t *team = calloc(1, sizeof *team);
    if (!team) {
        return UCC_ERR_NO_MEMORY;
    }
    team->config = tutti_device_context_config(context);
    team->led_last = group->rank == 0;
    tutti_list_init(&team->graphs);
    *result = team;
    return UCC_OK;
}

static void cuda_team_destroy(void *data)
{
    cuda_team_t *team = data;

    graphs_close(team);
    probe_free(team);
    control_detach(&team->control);
    free(team);
}

static const tutti_tl_iface_t cuda_iface;

static void cuda_offer(void *team, tutti_coll_kind_t kind, tutti_offers_t *offers)
{
    tutti_device_offer(&cuda_iface, &cuda_ops, team, kind, offers);
}

static const tutti_tl_iface_t cuda_iface = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/cuda",
                  .score = 45,
                  .flags = TUTTI_COMPONENT_FLAG_COLLECTIVES,
                  .config = {cuda_fields, sizeof(cuda_config_t)},
                  .method = cuda_method,
                  .lib_attr = cuda_lib_attr},
    .context_create = tutti_device_context_create,
    .context_destroy = tutti_device_context_destroy,
    .team_create = cuda_team_create,
    .team_destroy = cuda_team_destroy,
    .offer = cuda_offer,
};

TUTTI_COMPONENT_EXPORT(cuda_iface);
