#include "components/cl/hier/stages.h"

static tutti_coll_t stage_coll(const pipeline_lane_t *lane, const stage_t *stage, size_t bytes)
{
    const tutti_coll_t *parent = &lane->task->coll;
    tutti_coll_t coll = {.kind = stage->kind,
                         .rank = stage->group->rank,
                         .size = stage->group->size,
                         .root = stage->root,
                         .bytes = bytes,
                         .total_bytes = bytes,
                         .element_size = 1};
    if (tutti_coll_kind_in(stage->kind, TUTTI_COLLS_REDUCING)) {
        coll.element_size = parent->element_size;
        coll.reduction = parent->reduction;
        coll.reduction.divisor = stage->finishes ? parent->reduction.divisor : 1;
    }
    return coll;
}

ucc_status_t stage_run(pipeline_lane_t *lane, stage_t stage, tutti_coll_buffer_t src,
                       tutti_coll_buffer_t dst, size_t bytes)
{
    if (tutti_coll_kind_in(lane->task->coll.kind, TUTTI_COLLS_WITHOUT_DATA)) {
        stage.kind = stage.kind == TUTTI_COLL_REDUCE  ? TUTTI_COLL_FANIN
                     : stage.kind == TUTTI_COLL_BCAST ? TUTTI_COLL_FANOUT
                                                      : TUTTI_COLL_BARRIER;
    } else if (bytes == 0) {
        return UCC_OK;
    }
    tutti_coll_t coll = stage_coll(lane, &stage, bytes);
    if (bytes > 0) {
        coll.src = src;
        if (stage.kind != TUTTI_COLL_REDUCE || coll.rank == coll.root) {
            coll.dst = dst;
            coll.in_place = stage.kind != TUTTI_COLL_BCAST && src.base == dst.base;
        }
    }
    return pipeline_run(lane, stage.group, &coll);
}

ucc_status_t stage_run_blocks(pipeline_lane_t *lane, stage_t stage, tutti_coll_buffer_t own,
                              tutti_coll_buffer_t all)
{
    const tutti_block_t *blocks = lane->blocks;
    tutti_coll_t coll = stage_coll(lane, &stage, blocks[stage.group->rank].bytes);
    bool even = true;
    coll.total_bytes = 0;
    for (tutti_rank_t i = 0; i < coll.size; i++) {
        coll.total_bytes += blocks[i].bytes;
        even &= blocks[i].bytes == coll.bytes;
    }
    if (coll.total_bytes == 0) {
        return UCC_OK;
    }

    bool has_all = !tutti_coll_kind_in(coll.kind, TUTTI_COLLS_ROOTED) || coll.rank == coll.root;
    coll.in_place = has_all && tutti_memory_equal(own.memory, all.memory) &&
                    own.base == tutti_coll_address(&all, blocks[coll.rank].offset);
    if (even) { /* the plain form, which precedes its vector form, has more algorithms */
        coll.kind--;
        all = side_at(&all, blocks[0].offset);
    } else {
        coll.total_bytes =
            tutti_coll_kind_in(coll.kind, TUTTI_COLLS_PAIRWISE_SIZES) ? 0 : coll.total_bytes;
        all.blocks = blocks;
    }
    bool gathers = stage.kind == TUTTI_COLL_ALLGATHERV || stage.kind == TUTTI_COLL_GATHERV;
    *(gathers ? &coll.src : &coll.dst) = own;
    if (has_all) {
        *(gathers ? &coll.dst : &coll.src) = all;
    }
    return pipeline_run(lane, stage.group, &coll);
}
