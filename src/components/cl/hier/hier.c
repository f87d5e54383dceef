/* cl/hier: collectives in stages, so that data crosses each slow link only once. */
#include "components/cl/hier/stages.h"

#include <stdlib.h>

typedef struct {
    unsigned flat_size;
    size_t fragment_size;
    unsigned fragment_window;
} hier_config_t;

typedef struct {
    const tutti_group_t *group;
    const hier_config_t *config;
    hierarchy_t *hierarchy; /* made on first use, so that an idle team stays small */
} hier_team_t;

typedef struct {
    pipeline_t pipeline;
    hier_plan_t plan;
} hier_state_t;

_Static_assert(sizeof(hier_state_t) <= TUTTI_TASK_STATE_BYTES, "the pipeline lives in the task");

typedef struct {
    tutti_method_t method;
    planner_t planner;
    size_t from; /* the default from this size on */
} hier_method_t;

static const hier_method_t methods[] = {
    {{"split_rail", UCC_COLL_TYPE_ALLREDUCE,
      "each rank of a domain takes one share across; needs equal domains"},
     plan_rails,
     256 * KIB},
    {{"rab", UCC_COLL_TYPE_ALLREDUCE, "reduce to the leaders, allreduce among them, bcast"},
     plan_leaders,
     0},
    {{"2step", UCC_COLL_TYPE_BARRIER, "fanin to the leaders, barrier among them, fanout"},
     plan_leaders,
     0},
    {{"2step",
      UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT,
      "within each node, and among the leaders"},
     plan_rooted,
     0},
    {{"gab", UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
      "gather to the leaders, allgather among them, bcast"},
     plan_blocks,
     0},
    {{"rrs", UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV,
      "reduce to the leaders, reduce-scatter among them, scatter"},
     plan_blocks,
     0},
};

/* A stage on one host costs little to begin, and each level waits for a whole fragment. */
static size_t fragment_size(const hier_team_t *team)
{
    if (team->config->fragment_size != TUTTI_CONFIG_SIZE_AUTO) {
        return team->config->fragment_size;
    }
    return team->group->n_hosts > 1 || team->group->crowded ? MIB : 128 * KIB;
}

static ucc_status_t hier_prepare(tutti_task_t *task)
{
    hier_team_t *team = task->offer->owner;
    const hier_config_t *config = team->config;
    if (task->coll.size != team->group->size || task->stride != 1) {
        return UCC_ERR_NOT_SUPPORTED; /* an active set */
    }
    if (unlikely(!team->hierarchy)) {
        ucc_status_t status = hierarchy_create(team->group, config->flat_size, &team->hierarchy);
        if (status != UCC_OK) {
            return status;
        }
    }
    if (task->coll.reduction.generic && !team->hierarchy->in_rank_order) {
        return UCC_ERR_NOT_SUPPORTED; /* a user's operation need not commute */
    }

    const hier_method_t *method = task->offer->detail;
    hier_plan_t *plan = &((hier_state_t *)task->state)->plan;
    *plan = (hier_plan_t){.coll = &task->coll, .hierarchy = team->hierarchy};
    pipeline_params_t params = {.plan = plan, .window = config->fragment_window};
    ucc_status_t status = method->planner(plan, fragment_size(team), &params);
    plan->slice = params.cut.slice;
    return status == UCC_OK ? pipeline_prepare(task, &params) : status;
}

static const tutti_task_ops_t hier_ops = {hier_prepare,    pipeline_start,   pipeline_advance,
                                          pipeline_cancel, pipeline_release, pipeline_blockers};

static ucc_status_t hier_team_create(const tutti_cl_params_t *params, void **result)
{
    const hier_config_t *config = params->config;
    if (!hierarchy_exists(params->group, config->flat_size)) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    hier_team_t *team = malloc(sizeof(*team));
    if (!team) {
        return UCC_ERR_NO_MEMORY;
    }
    *team = (hier_team_t){params->group, config, NULL};
    *result = team;
    return UCC_OK;
}

static void hier_team_destroy(void *state)
{
    hier_team_t *team = state;
    hierarchy_destroy(team->hierarchy);
    free(team);
}

/* If so, a flat ring crosses each link once too, and needs no packing. */
static bool hosts_are_runs(const tutti_group_t *group)
{
    tutti_rank_t n_runs = 1;
    for (tutti_rank_t rank = 1; rank < group->size; rank++) {
        n_runs += group->peers[rank]->place.host != group->peers[rank - 1]->place.host;
    }
    return n_runs == group->n_hosts;
}

static const tutti_cl_iface_t hier_iface;

static void hier_offer(void *state, tutti_coll_kind_t kind, tutti_offers_t *offers)
{
    hier_team_t *team = state;
    const tutti_group_t *group = team->group;
    for (const hier_method_t *row = methods; row < methods + ARRAY_LENGTH(methods); row++) {
        if (!tutti_coll_kind_in(kind, row->method.kinds)) {
            continue;
        }
        tutti_offer_t offer = {&row->method, &hier_ops, &hier_iface.component,
                               team,         row,       ~0U,
                               row->from,    SIZE_MAX,  true};
        if (row->planner == plan_blocks && group->size > 4 && hosts_are_runs(group)) {
            offer.to = 8 * KIB * group->size;
        }
        /* Runs only shorten a chain of steps: with much data, their leaders do all the work. */
        if (row->planner != plan_rails && kind != TUTTI_COLL_BCAST &&
            !hierarchy_follows_machine(group)) {
            offer.to = 16 * KIB;
        }
        offers->add(offers, &offer);
    }
}

static const tutti_method_t *hier_method(unsigned index)
{
    return index < ARRAY_LENGTH(methods) ? &methods[index].method : NULL;
}

static const tutti_config_field_t hier_fields[] = {
    {"FLAT_SIZE", "8",
     "A host with more ranks than this gets levels for its sockets, NUMA domains and last-level "
     "caches. A level has at most twice as many members, or eight times if ranks outnumber CPUs.",
     TUTTI_CONFIG_UINT, offsetof(hier_config_t, flat_size), TUTTI_CONFIG_SHARED, NULL, 1, 1 << 20},
    {"STAGE_SIZE", "auto",
     "The bytes that pass through the stages as one fragment. With auto it is 1M, or 128K on one "
     "host with a CPU for each rank.",
     TUTTI_CONFIG_SIZE, offsetof(hier_config_t, fragment_size), TUTTI_CONFIG_SHARED, NULL, 64,
     1024 * MIB},
    {"STAGE_WINDOW", "4", "How many fragments are in the stages at once.", TUTTI_CONFIG_UINT,
     offsetof(hier_config_t, fragment_window), TUTTI_CONFIG_SHARED, NULL, 1, 64},
    {0},
};

static const tutti_cl_iface_t hier_iface = {
    .component = {.layer = TUTTI_LAYER_CL,
                  .name = "cl/hier",
                  .score = 50,
                  .config = {hier_fields, sizeof(hier_config_t)},
                  .method = hier_method},
    .team_create = hier_team_create,
    .team_destroy = hier_team_destroy,
    .offer = hier_offer,
};

TUTTI_COMPONENT_EXPORT(hier_iface);
