#include "components/tl/nccl/team.h"

#include <dlfcn.h>
#include <stdlib.h>

static const tutti_config_field_t nccl_fields[] = {
    {.name = "LIBRARY",
     .fallback = "libnccl.so.2",
     .doc =
         "The NCCL library, by name or path. One that is loaded already under that name is used.",
     .type = TUTTI_CONFIG_TEXT,
     .offset = offsetof(nccl_config_t, library)},
    {.name = "LOCAL",
     .fallback = "n",
     .doc = "Whether NCCL combines the buffers of uccx_allreduce_multi_init, where each is on "
            "another GPU.",
     .type = TUTTI_CONFIG_BOOL,
     .offset = offsetof(nccl_config_t, local)},
    {0},
};

nccl_api_t nccl;

static bool symbols_find(void *library, nccl_api_t *api)
{
    bool found = true;

#define FIND(name) found = found && (api->name = dlsym(library, "nccl" #name));
    NCCL_FUNCTIONS(FIND)
    return found;
}

/* NCCL leaves threads behind, so it is never closed. */
const char *library_open(const char *name)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const char *problem = NULL;
    nccl_api_t api;

    pthread_mutex_lock(&lock);
    if (!nccl.Recv) {
        void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
        if (library && symbols_find(library, &api)) {
            nccl = api;
        } else {
            problem = dlerror();
            problem = problem ? problem : "it lacks a function";
        }
    }
    pthread_mutex_unlock(&lock);
    return problem;
}

static ucc_status_t nccl_report(const void *config, FILE *stream)
{
    const char *problem = library_open(((const nccl_config_t *)config)->library);

    fprintf(stream, "built for NCCL %d.%d; %s\n", NCCL_MAJOR, NCCL_MINOR,
            problem ? problem : "the library loads");
    return problem ? UCC_ERR_NO_RESOURCE : UCC_OK;
}

static const tutti_method_t method = {
    "nccl", TUTTI_DEVICE_COLLS, "NCCL's own collective, or else its grouped sends and receives"};

static const tutti_method_t *nccl_method(unsigned index)
{
    return index == 0 ? &method : NULL;
}

static void nccl_lib_attr(tutti_component_lib_attr_t *attr)
{
    attr->coll_types = TUTTI_DEVICE_COLLS;
}

static ucc_status_t nccl_team_create(tutti_tl_context_t *context, const tutti_group_t *group,
                                     void **result)
{
    nccl_team_t *team = calloc(1, sizeof *team);

    if (!team) {
        return UCC_ERR_NO_MEMORY;
    }
    team->config = tutti_device_context_config(context);
    tutti_list_init(&team->queue);
    *result = team;
    return UCC_OK;
}

static void nccl_team_destroy(void *team)
{
    comm_close(team);
    local_close(team);
    free(team);
}

static const tutti_tl_iface_t nccl_iface;

static void nccl_offer(void *team, tutti_coll_kind_t kind, tutti_offers_t *offers)
{
    tutti_device_offer(&nccl_iface, &nccl_ops, team, kind, offers);
}

static const tutti_tl_iface_t nccl_iface = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/nccl",
                  .score = 20,
                  .flags = TUTTI_COMPONENT_FLAG_COLLECTIVES,
                  .config = {nccl_fields, sizeof(nccl_config_t)},
                  .method = nccl_method,
                  .lib_attr = nccl_lib_attr,
                  .report = nccl_report},
    .context_create = tutti_device_context_create,
    .context_destroy = tutti_device_context_destroy,
    .team_create = nccl_team_create,
    .team_destroy = nccl_team_destroy,
    .offer = nccl_offer,
};

TUTTI_COMPONENT_EXPORT(nccl_iface);
