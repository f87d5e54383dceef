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

static void divide(const hier_plan_t *plan, pipeline_lane_t *lane, const tutti_group_t *rail,
                   size_t bytes)
{
    size_t share = cut_part(bytes, rail->size, plan->coll->element_size);

    for (tutti_rank_t i = 0; i < rail->size; i++) {
        size_t offset = size_min(i * share, bytes);
        lane->blocks[i] = (tutti_block_t){offset, cut_clamp(bytes, offset, share)};
    }
}

/* On each rail up, a rank keeps one share of the sums; on the way down, it gets the rest back. */
static ucc_status_t rails_stage(const void *state, pipeline_lane_t *lane)
{
    const hier_plan_t *plan = state;
    tutti_group_t *const *rails = plan->hierarchy->rails;
    unsigned top = plan->hierarchy->n_rails - 1;
    unsigned index = lane->stage <= top ? lane->stage : 2 * top - lane->stage;
    fragment_t part = lane_fragment(plan, lane);
    tutti_block_t share = {0, part.bytes}, whole = share;

    for (unsigned i = 0; i <= index && i < top; i++) {
        whole = share;
        divide(plan, lane, rails[i], whole.bytes);
        share = lane->blocks[rails[i]->rank];
        share.offset += whole.offset;
    }
    tutti_coll_buffer_t own = side_at(&part.dst, share.offset);
    if (index == top) {
        return stage_run(lane, (stage_t){rails[top], TUTTI_COLL_ALLREDUCE, 0, true}, own, own,
                         share.bytes);
    }
    stage_t stage = {rails[index],
                     lane->stage < top ? TUTTI_COLL_REDUCE_SCATTERV : TUTTI_COLL_ALLGATHERV};
    return stage_run_blocks(lane, stage, own,
                            lane->stage == 0 ? part.src : side_at(&part.dst, whole.offset));
}

ucc_status_t plan_rails(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params)
{
    const hierarchy_t *hierarchy = plan->hierarchy;
    if (hierarchy->n_rails < 2) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    params->begin = rails_stage;
    params->n_stages = 2 * hierarchy->n_rails - 1;
    for (unsigned i = 0; i + 1 < hierarchy->n_rails; i++) {
        fragment_size *= hierarchy->rails[i]->size;
        params->n_blocks = size_max(params->n_blocks, hierarchy->rails[i]->size);
    }
    params->cut = cut_evenly(plan->coll->bytes, fragment_size, 1, plan->coll->element_size);
    return UCC_OK;
}
