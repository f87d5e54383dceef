/*
 * Allgather(v) and reduce_scatter(v). A fragment is a slice of every rank's block, packed by
 * position, so that each domain's share is one piece however the ranks were dealt.
 */
#include "components/cl/hier/stages.h"

static bool is_allgather(const tutti_coll_t *coll)
{
    return !tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING);
}

/* The caller's side with a block for each rank. */
static const tutti_coll_buffer_t *all_side(const tutti_coll_t *coll)
{
    return is_allgather(coll) ? &coll->dst : &coll->src;
}

/* What this fragment holds of the block at a position, in the caller's buffer. */
static tutti_block_t slice_at(const hier_plan_t *plan, const pipeline_lane_t *lane,
                              tutti_rank_t position)
{
    tutti_block_t block =
        tutti_coll_block(plan->coll, all_side(plan->coll), plan->hierarchy->order[position]);
    return (tutti_block_t){block.offset + lane->offset,
                           cut_clamp(block.bytes, lane->offset, plan->slice)};
}

static size_t packed_bytes(const hier_plan_t *plan, const pipeline_lane_t *lane, tutti_rank_t from,
                           tutti_rank_t to)
{
    if (!all_side(plan->coll)->blocks) {
        return (to - from) * slice_at(plan, lane, 0).bytes;
    }
    size_t bytes = 0;
    for (tutti_rank_t position = from; position < to; position++) {
        bytes += slice_at(plan, lane, position).bytes;
    }
    return bytes;
}

/* Copies between the caller's blocks and the lane's buffer. */
static ucc_status_t repack(const hier_plan_t *plan, pipeline_lane_t *lane)
{
    const tutti_coll_t *coll = plan->coll;
    const tutti_coll_buffer_t *side = all_side(coll);
    char *packed = lane->buffer;
    ucc_status_t status = UCC_OK;
    for (tutti_rank_t position = 0; position < coll->size && !plan->unpacked && status == UCC_OK;
         position++) {
        tutti_block_t slice = slice_at(plan, lane, position);
        char *address = tutti_coll_address(side, slice.offset);
        if (!is_allgather(coll)) {
            status = mover_copy(&lane->mover, packed, address, slice.bytes);
        } else if (!coll->in_place || plan->hierarchy->order[position] != coll->rank) {
            status = mover_copy(&lane->mover, address, packed, slice.bytes);
        }
        packed += slice.bytes;
    }
    return status;
}

/* Moves each member's share to or from the level's leader, or at the top among all members. */
static ucc_status_t share(const hier_plan_t *plan, pipeline_lane_t *lane, unsigned index,
                          tutti_coll_kind_t kind, tutti_coll_buffer_t all)
{
    const tutti_coll_t *coll = plan->coll;
    const level_t *level = &plan->hierarchy->levels[index];
    size_t offset = packed_bytes(plan, lane, 0, level->starts[0]);
    for (tutti_rank_t i = 0; i < level->group->size; i++) {
        lane->blocks[i] = (tutti_block_t){
            offset, packed_bytes(plan, lane, level->starts[i], level->starts[i + 1])};
        offset += lane->blocks[i].bytes;
    }
    /* At its lowest level a rank speaks only for itself. */
    tutti_coll_buffer_t own =
        index == 0 ? side_at(is_allgather(coll) ? &coll->src : &coll->dst, lane->offset)
                   : side_at(&all, lane->blocks[level->group->rank].offset);
    return stage_run_blocks(lane, (stage_t){level->group, kind, 0, level->top}, own, all);
}

static ucc_status_t allgather_stage(const void *state, pipeline_lane_t *lane)
{
    const hier_plan_t *plan = state;
    const level_t *levels = plan->hierarchy->levels;
    unsigned n_levels = plan->hierarchy->n_levels, stage = lane->stage;
    tutti_coll_buffer_t all = plan->unpacked ? side_at(&plan->coll->dst, 0) : lane_buffer(lane);
    if (stage < n_levels) {
        return share(plan, lane, stage,
                     levels[stage].top ? TUTTI_COLL_ALLGATHERV : TUTTI_COLL_GATHERV, all);
    }
    if (stage == 2 * n_levels) {
        return repack(plan, lane);
    }
    const level_t *level = &levels[2 * n_levels - 1 - stage];
    return stage_run(lane, (stage_t){level->group, TUTTI_COLL_BCAST, 0, false}, all, all,
                     level->top ? 0 : packed_bytes(plan, lane, 0, plan->coll->size));
}

static ucc_status_t reduce_scatter_stage(const void *state, pipeline_lane_t *lane)
{
    const hier_plan_t *plan = state;
    const level_t *levels = plan->hierarchy->levels;
    unsigned n_levels = plan->hierarchy->n_levels, stage = lane->stage;
    if (stage == 0) {
        return repack(plan, lane);
    }
    unsigned index = stage <= n_levels ? stage - 1 : 2 * n_levels - stage;
    tutti_coll_buffer_t sums = lane_buffer(lane);
    tutti_coll_buffer_t input = index == 0 && plan->unpacked ? side_at(&plan->coll->src, 0) : sums;
    if (stage <= n_levels) {
        return stage_run(lane, (stage_t){levels[index].group, TUTTI_COLL_REDUCE, 0, false}, input,
                         sums,
                         levels[index].top ? 0 : packed_bytes(plan, lane, 0, plan->coll->size));
    }
    return levels[index].top ? share(plan, lane, index, TUTTI_COLL_REDUCE_SCATTERV, input)
                             : share(plan, lane, index, TUTTI_COLL_SCATTERV, sums);
}

ucc_status_t plan_blocks(hier_plan_t *plan, size_t fragment_size, pipeline_params_t *params)
{
    const tutti_coll_t *coll = plan->coll;
    const hierarchy_t *hierarchy = plan->hierarchy;
    params->begin = is_allgather(coll) ? allgather_stage : reduce_scatter_stage;
    params->n_stages = 2 * hierarchy->n_levels + 1;
    params->cut = cut_evenly(cut_longest_block(coll), size_div_up(fragment_size, coll->size), 1,
                             coll->element_size);
    for (unsigned i = 0; i < hierarchy->n_levels; i++) {
        params->n_blocks = size_max(params->n_blocks, hierarchy->levels[i].group->size);
    }

    plan->unpacked = hierarchy->in_rank_order && params->cut.n_fragments == 1;
    const tutti_block_t *blocks = all_side(coll)->blocks;
    size_t bytes = blocks ? 0 : coll->size * params->cut.slice;
    for (tutti_rank_t rank = 0; blocks && rank < coll->size; rank++) {
        plan->unpacked &= blocks[rank].offset == bytes;
        bytes += size_min(blocks[rank].bytes, params->cut.slice);
    }
    params->buffer_bytes = plan->unpacked && is_allgather(coll) ? 0 : bytes;
    return UCC_OK;
}
