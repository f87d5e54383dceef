/* cl/basic: each transport's own collectives, and every algorithm over its messages. */
#include "components/cl/basic/basic.h"
#include "schedule/bruckv.h"

#include <stdlib.h>

/* The owner of a transport's offers. */
typedef struct {
    const tutti_cl_transport_t *transport;
    const basic_config_t *config;
} route_t;

typedef struct {
    tutti_rank_t size;
    unsigned n_routes;
    route_t routes[];
} basic_team_t;

static const tutti_method_t bruckv_method = {
    "bruck", UCC_COLL_TYPE_ALLTOALLV,
    "forwards short blocks in log2(size) rounds, and sends the rest directly"};

static executor_params_t task_params(const tutti_task_t *task, const algorithm_t *algorithm)
{
    const route_t *route = task->offer->owner;
    const basic_config_t *config = route->config;
    return (executor_params_t){
        .algorithm = algorithm,
        .transport = route->transport,
        .width = basic_width(config, algorithm, &task->coll),
        .window = config->fragment_window,
        .fragment_size = config->fragment_size,
    };
}

/* Even where the network takes device memory, a small reduction would launch in every round. */
static bool prefers_staging(const tutti_task_t *task)
{
    const route_t *route = task->offer->owner;

    return route->transport->context->memory_types &&
           tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_REDUCING) &&
           task->coll.total_bytes <= route->config->host_reduce_size;
}

static ucc_status_t rounds_prepare(tutti_task_t *task)
{
    const algorithm_t *algorithm = task->offer->detail;
    if (unlikely(algorithm->reorders) && task->coll.reduction.generic) {
        return UCC_ERR_NOT_SUPPORTED; /* a user's operation need not commute */
    }
    if (unlikely(!tutti_memory_is_host(tutti_coll_work_memory(&task->coll))) &&
        prefers_staging(task)) {
        return UCC_ERR_NOT_SUPPORTED; /* the core asks again, with a copy in host memory */
    }
    executor_params_t params = task_params(task, algorithm);
    return executor_prepare(task, &params);
}

static const tutti_task_ops_t rounds_ops = {rounds_prepare,  executor_start,   executor_advance,
                                            executor_cancel, executor_release, executor_blockers};

static ucc_status_t bruckv_prepare(tutti_task_t *task)
{
    executor_params_t heads = task_params(task, algorithm_find(TUTTI_COLL_ALLTOALL, "bruck"));
    executor_params_t tails = task_params(task, algorithm_find(TUTTI_COLL_ALLTOALLV, "pairwise"));
    return bruckv_create(task, &heads, &tails);
}

static const tutti_task_ops_t bruckv_ops = {bruckv_prepare, bruckv_start,   bruckv_advance,
                                            bruckv_cancel,  bruckv_release, bruckv_blockers};

static ucc_status_t basic_team_create(const tutti_cl_params_t *params, void **result)
{
    basic_team_t *team = malloc(sizeof(*team) + params->n_transports * sizeof(route_t));
    if (!team) {
        return UCC_ERR_NO_MEMORY;
    }
    team->size = params->group->size;
    team->n_routes = params->n_transports;
    for (unsigned i = 0; i < team->n_routes; i++) {
        team->routes[i] = (route_t){&params->transports[i], params->config};
    }
    *result = team;
    return UCC_OK;
}

/* The defaults come first, since the earlier of two offers wins. */
static void offer_algorithms(route_t *route, tutti_rank_t size, tutti_coll_kind_t kind,
                             tutti_offers_t *offers)
{
    const tutti_component_t *provider = &route->transport->context->iface->component;
    tutti_offer_t offer = {.ops = &rounds_ops,
                           .provider = provider,
                           .owner = route,
                           .memory_types = 1U << UCC_MEMORY_TYPE_HOST |
                                           route->transport->context->memory_types};
    basic_default_t defaults[BASIC_MAX_DEFAULTS];
    unsigned n_defaults =
        basic_defaults(kind, size, provider->flags & TUTTI_COMPONENT_FLAG_NETWORK, defaults);
    const algorithm_t *offered[BASIC_MAX_DEFAULTS];
    for (unsigned i = 0; i < n_defaults; i++) {
        offer.detail = offered[i] = algorithm_find(kind, defaults[i].algorithm);
        offer.method = &offered[i]->method;
        offer.from = defaults[i].from;
        offer.to = defaults[i].to;
        offers->add(offers, &offer);
    }

    offer.from = offer.to = 0;
    for (const algorithm_t *const *row = algorithms; *row; row++) {
        bool wanted = tutti_coll_kind_in(kind, (*row)->method.kinds);
        for (unsigned i = 0; i < n_defaults; i++) {
            wanted &= offered[i] != *row;
        }
        if (wanted) {
            offer.detail = *row;
            offer.method = &(*row)->method;
            offers->add(offers, &offer);
        }
    }
    if (kind == TUTTI_COLL_ALLTOALLV) {
        offer.method = &bruckv_method;
        offer.ops = &bruckv_ops;
        offer.memory_types = 1U << UCC_MEMORY_TYPE_HOST;
        offers->add(offers, &offer);
    }
}

static void basic_offer(void *state, tutti_coll_kind_t kind, tutti_offers_t *offers)
{
    basic_team_t *team = state;
    for (route_t *route = team->routes; route < team->routes + team->n_routes; route++) {
        const tutti_cl_transport_t *transport = route->transport;
        if (transport->has_team && tutti_coll_kind_in(kind, TUTTI_COLLS_ALL)) {
            transport->context->iface->offer(transport->team, kind, offers);
        }
        if (transport->reaches_all) {
            offer_algorithms(route, team->size, kind, offers);
        }
    }
}

static const tutti_method_t *basic_method(unsigned index)
{
    unsigned n_rows = 0;
    while (algorithms[n_rows]) {
        n_rows++;
    }
    return index < n_rows ? &algorithms[index]->method : index == n_rows ? &bruckv_method : NULL;
}

static const tutti_cl_iface_t basic_iface = {
    .component = {.layer = TUTTI_LAYER_CL,
                  .name = "cl/basic",
                  .score = 10,
                  .flags = TUTTI_COMPONENT_FLAG_SCANS,
                  .config = {basic_config_fields, sizeof(basic_config_t)},
                  .method = basic_method},
    .team_create = basic_team_create,
    .team_destroy = free,
    .offer = basic_offer,
};

TUTTI_COMPONENT_EXPORT(basic_iface);
