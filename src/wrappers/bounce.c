/*
 * Algorithms write dst while they, or their peers, still read src. Where the two overlap, one side
 * is replaced by a bounce buffer: src is copied into it at every post, or dst out of it at the end.
 */
#include "utils/helped.h"
#include "wrappers/wrapper.h"

/* The smaller side, unless it is dst that the algorithms cannot take as it is. */
static bool replaces_dst(const tutti_coll_t *coll)
{
    return coll->detours & TUTTI_COLL_SPACED_DST ||
           tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS & ~TUTTI_COLLS_DST_BLOCKS);
}

/* The scratch holds the places of the side's blocks, and then their data, packed in rank order. */
static size_t places_bytes(const tutti_task_t *task)
{
    return size_round_up(task->coll.size * sizeof(tutti_block_t), 64);
}

static ucc_status_t copy_blocks(tutti_task_t *task)
{
    bool out = replaces_dst(&task->coll);
    const tutti_coll_buffer_t *side = out ? &task->coll.dst : &task->coll.src;
    tutti_block_t *places = wrapper_of(task)->scratch;

    for (tutti_rank_t i = 0; i < (side->blocks ? task->coll.size : 1); i++) {
        char *real = tutti_coll_address(side, side->blocks ? side->blocks[i].offset : 0);
        char *copy = (char *)places + places_bytes(task) + places[i].offset;
        if (places[i].bytes) {
            helped_copy(out ? real : copy, out ? copy : real, places[i].bytes);
        }
    }
    return UCC_OK;
}

ucc_status_t bounce_prepare(tutti_task_t *task)
{
    static const wrapper_steps_t for_src = {.before = copy_blocks},
                                 for_dst = {.after = copy_blocks};
    tutti_coll_t coll = task->coll;
    tutti_coll_buffer_t *side = replaces_dst(&coll) ? &coll.dst : &coll.src;
    size_t bytes =
        side->blocks ? 0 : (coll.kind == TUTTI_COLL_ALLTOALL ? coll.total_bytes : coll.bytes);
    size_t offset = 0;

    for (tutti_rank_t i = 0; side->blocks && i < coll.size; i++) {
        bytes += side->blocks[i].bytes;
    }
    if (wrapper_begin(task, replaces_dst(&coll) ? &for_dst : &for_src,
                      places_bytes(task) + bytes) != UCC_OK) {
        return UCC_ERR_NO_MEMORY;
    }
    tutti_block_t *places = wrapper_of(task)->scratch;
    side->base = (char *)places + places_bytes(task);
    places[0] = (tutti_block_t){0, bytes};
    for (tutti_rank_t i = 0; side->blocks && i < coll.size; offset += side->blocks[i++].bytes) {
        places[i] = (tutti_block_t){offset, side->blocks[i].bytes};
    }
    if (coll.detours & TUTTI_COLL_SHORT_SRC) {
        places[0].bytes = coll.short_src_bytes;
        memset(side->base, 0, bytes);
    }
    side->blocks = coll.kind == TUTTI_COLL_ALLTOALLV ? places : NULL;
    coll.detours = 0;
    coll.in_place = false;
    return wrapper_end(task, wrapper_make(task, &coll, &wrapper_of(task)->inner));
}
