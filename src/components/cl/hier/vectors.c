/* The collectives with one vector, and those without data. */
#include "components/cl/hier/stages.h"

typedef struct {
    tutti_coll_buffer_t src, dst;
    size_t bytes;
} fragment_t;

static fragment_t lane_fragment(const hier_plan_t *plan, const pipeline_lane_t *lane)
{
    const tutti_coll_t *coll = plan->coll;
    return (fragment_t){side_at(&coll->src, lane->offset), side_at(&coll->dst, lane->offset),
                        cut_clamp(coll->bytes, lane->offset, plan->slice)};
}

/* Up to the leaders, across the top, and down again. */
static ucc_status_t leaders_stage(const void *state, pipeline_lane_t *lane)
{
    const hier_plan_t *plan = state;
    unsigned n_levels = plan->hierarchy->n_levels;
    bool up = lane->stage < n_levels;
    const level_t *level =
        &plan->hierarchy->levels[up ? lane->stage : 2 * n_levels - 1 - lane->stage];
    if (level->top && !up) {
        return UCC_OK;
    }
    fragment_t part = lane_fragment(plan, lane);
    stage_t stage = {level->group,
                     level->top ? TUTTI_COLL_ALLREDUCE
                     : up       ? TUTTI_COLL_REDUCE
                                : TUTTI_COLL_BCAST,
                     0, level->top};
    return stage_run(lane, stage, lane->stage == 0 ? part.src : part.dst, part.dst, part.bytes);
}

ucc_status_t plan_leaders(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params)
{
    params->begin = leaders_stage;
    params->n_stages = 2 * plan->hierarchy->n_levels;
    params->cut = cut_evenly(plan->coll->bytes, fragment_size, 1, plan->coll->element_size);
    return UCC_OK;
}

static ucc_status_t from_root_stage(const void *state, pipeline_lane_t *lane)
{
    const hier_plan_t *plan = state;
    unsigned index = plan->route[plan->hierarchy->n_levels - 1 - lane->stage];
    fragment_t part = lane_fragment(plan, lane);
    stage_t stage = {plan->hierarchy->levels[index].group, TUTTI_COLL_BCAST, plan->roots[index],
                     false};
    return stage_run(lane, stage, part.dst, part.dst, part.bytes);
}

static ucc_status_t to_root_stage(const void *state, pipeline_lane_t *lane)
{
    const hier_plan_t *plan = state;
    const tutti_coll_t *coll = plan->coll;
    unsigned index = plan->route[lane->stage];
    const level_t *level = &plan->hierarchy->levels[index];
    tutti_rank_t root = plan->roots[index];
    /* The root's last level is the first that it does not lead, or else the top. */
    bool finishes =
        level->starts[root] == plan->hierarchy->positions[coll->root] && (root > 0 || level->top);
    fragment_t part = lane_fragment(plan, lane);
    tutti_coll_buffer_t sum = coll->rank == coll->root ? part.dst : lane_buffer(lane);
    return stage_run(lane, (stage_t){level->group, TUTTI_COLL_REDUCE, root, finishes},
                     lane->stage == 0 ? part.src : sum, sum, part.bytes);
}

/*
 * The levels form a tree, whichever rank is taken as its root. A rank other than that is the root
 * of all its levels but one, which leads on to the real root; so no root pays an extra hop.
 */
ucc_status_t plan_rooted(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params)
{
    const tutti_coll_t *coll = plan->coll;
    const hierarchy_t *hierarchy = plan->hierarchy;
    if (coll->reduction.generic && coll->root != 0) {
        return UCC_ERR_NOT_SUPPORTED; /* the root's own domain would come last, out of rank order */
    }
    unsigned n_rooted = 0;
    for (unsigned i = 0; i < hierarchy->n_levels; i++) {
        const level_t *level = &hierarchy->levels[i];
        plan->roots[i] = level_member_towards(level, hierarchy->positions[coll->root]);
        plan->route[plan->roots[i] == level->group->rank ? n_rooted++ : hierarchy->n_levels - 1] =
            i;
    }
    params->begin =
        tutti_coll_kind_in(coll->kind, TUTTI_COLLS_TO_ROOT) ? to_root_stage : from_root_stage;
    params->n_stages = hierarchy->n_levels;
    params->cut = cut_evenly(coll->bytes, fragment_size, 1, coll->element_size);
    if (coll->kind == TUTTI_COLL_REDUCE && coll->rank != coll->root && n_rooted > 0) {
        params->buffer_bytes = params->cut.slice;
    }
    return UCC_OK;
}

/* Each rank of a node reduces one share, and takes it across on a rail of its own. */
static ucc_status_t rails_stage(const void *state, pipeline_lane_t *lane)
{
    const hier_plan_t *plan = state;
    const tutti_group_t *node = plan->hierarchy->node;
    fragment_t part = lane_fragment(plan, lane);
    if (lane->stage == 0) {
        size_t share = cut_part(part.bytes, node->size, plan->coll->element_size);
        for (tutti_rank_t i = 0; i < node->size; i++) {
            size_t offset = size_min(i * share, part.bytes);
            lane->blocks[i] = (tutti_block_t){offset, cut_clamp(part.bytes, offset, share)};
        }
    }
    tutti_block_t block = lane->blocks[node->rank];
    tutti_coll_buffer_t own = side_at(&part.dst, block.offset);
    if (lane->stage == 0) {
        return stage_run_blocks(lane, (stage_t){node, TUTTI_COLL_REDUCE_SCATTERV, 0, false}, own,
                                part.src);
    }
    if (lane->stage == 1) {
        return stage_run(lane, (stage_t){plan->hierarchy->rail, TUTTI_COLL_ALLREDUCE, 0, true}, own,
                         own, block.bytes);
    }
    return stage_run_blocks(lane, (stage_t){node, TUTTI_COLL_ALLGATHERV, 0, false}, own, part.dst);
}

ucc_status_t plan_rails(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params)
{
    const tutti_group_t *node = plan->hierarchy->node;
    if (!node) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    params->begin = rails_stage;
    params->n_stages = 3;
    params->cut =
        cut_evenly(plan->coll->bytes, fragment_size * node->size, 1, plan->coll->element_size);
    params->n_blocks = node->size;
    return UCC_OK;
}
