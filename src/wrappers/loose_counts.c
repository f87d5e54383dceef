/*
 * Transports take only a message of the expected length. So each sender first tells its receivers
 * how much it has, by a gather, scatter or alltoall of lengths. A receiver shortens its blocks to
 * those, and then the data moves as usual. A block that is too small stays a mismatch.
 */
#include "wrappers/wrapper.h"

/* The scratch holds dst's blocks, shortened, and then the lengths that are sent and received. */
static uint64_t *lengths_of(tutti_task_t *task, bool received)
{
    return (uint64_t *)((tutti_block_t *)wrapper_of(task)->scratch + task->coll.size) +
           (received ? task->coll.size : 0);
}

static ucc_status_t prepare_transfer(tutti_task_t *task, size_t bytes)
{
    request_t *request = request_of(task->request);
    wrapper_t *wrapper = wrapper_of(task);
    const tutti_offer_t *chosen = request->chosen;
    tutti_coll_t coll = task->coll;

    coll.detours &= ~TUTTI_COLL_LOOSE_COUNTS;
    coll.bytes = bytes;
    coll.dst.blocks = coll.dst.blocks ? wrapper->scratch : NULL;
    request->chosen = NULL; /* so that a second choice is made as the peers made their first */
    ucc_status_t status = wrapper_make(task, &coll, &wrapper->inner);
    if (!request->chosen) {
        request->chosen = status == UCC_OK ? task_method(wrapper->inner) : chosen;
    }
    return status;
}

static ucc_status_t shorten_blocks(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    const uint64_t *received = lengths_of(task, true);
    tutti_block_t *blocks = wrapper_of(task)->scratch;
    size_t bytes =
        coll->kind == TUTTI_COLL_SCATTERV ? size_min(coll->bytes, received[0]) : coll->bytes;
    bool changed = bytes != wrapper_of(task)->inner->coll.bytes;

    for (tutti_rank_t rank = 0; coll->dst.blocks && rank < coll->size; rank++) {
        size_t length = size_min(coll->dst.blocks[rank].bytes, received[rank]);
        changed |= length != blocks[rank].bytes;
        blocks[rank].bytes = length;
    }
    return changed ? prepare_transfer(task, bytes) : UCC_OK;
}

ucc_status_t loose_counts_prepare(tutti_task_t *task)
{
    static const wrapper_steps_t steps = {UINT64_C(0x6c656e67746873), shorten_blocks};
    const tutti_coll_t *coll = &task->coll;
    bool gathers = coll->kind == TUTTI_COLL_GATHERV, scatters = coll->kind == TUTTI_COLL_SCATTERV;
    bool is_root = coll->rank == coll->root;
    tutti_coll_t exchange = wrapper_exchange(
        task, gathers ? TUTTI_COLL_GATHER : (scatters ? TUTTI_COLL_SCATTER : TUTTI_COLL_ALLTOALL),
        sizeof(uint64_t));

    if (wrapper_begin(task, &steps, coll->size * (sizeof(tutti_block_t) + 2 * sizeof(uint64_t))) !=
        UCC_OK) {
        return UCC_ERR_NO_MEMORY;
    }
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        lengths_of(task, false)[rank] = tutti_coll_block(coll, &coll->src, rank).bytes;
        ((tutti_block_t *)wrapper_of(task)->scratch)[rank] =
            tutti_coll_block(coll, &coll->dst, rank);
    }
    exchange.src.base = scatters && !is_root ? NULL : (char *)lengths_of(task, false);
    exchange.dst.base = gathers && !is_root ? NULL : (char *)lengths_of(task, true);
    ucc_status_t status = wrapper_make(task, &exchange, &wrapper_of(task)->prelude);
    return wrapper_end(task, status == UCC_OK ? prepare_transfer(task, coll->bytes) : status);
}
