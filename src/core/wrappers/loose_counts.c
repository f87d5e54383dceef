/*
 * Transports take only a message of the expected length. So each sender first tells its receivers
 * how much it has, by a gather, scatter or alltoall of lengths. A receiver shortens its blocks to
 * those, and then the data moves as usual. A block that is too small stays a mismatch.
 */
#include "core/wrappers/loose_counts.h"

#include "core/request.h"
#include "core/wrappers/wrapper.h"

#define LENGTHS_LABEL UINT64_C(0x6c656e67746873)

typedef struct {
    wrapper_t wrapper;
    task_t *exchange, *transfer;
    block_t *blocks;           /* dst's, shortened; one allocation holds these and the lengths */
    uint64_t *sent, *received; /* by rank, or only [0] on a side of one block */
} loose_t;

static loose_t *loose_of(task_t *task)
{
    return (loose_t *)task->state;
}

static size_t arrays_bytes(const task_t *task)
{
    return task->coll.size * (sizeof(block_t) + 2 * sizeof(uint64_t));
}

static ucc_status_t prepare_transfer(task_t *task, size_t bytes)
{
    request_t *request = request_of(task->request);
    const offer_t *chosen = request->chosen;
    loose_t *loose = loose_of(task);
    coll_t coll = task->coll;
    task_t *transfer;

    coll.detours &= ~COLL_LOOSE_COUNTS;
    coll.bytes = bytes;
    coll.dst.blocks = coll.dst.blocks ? loose->blocks : NULL;
    if (loose->transfer) {
        task_destroy(loose->transfer);
        loose->transfer = NULL;
    }
    request->chosen = NULL; /* so that a second choice is made as the peers made their first */
    ucc_status_t status = task_create(task, task->group, &coll, &transfer);
    if (status != UCC_OK) {
        request->chosen = chosen;
        return status;
    }
    request->chosen = request->chosen ? request->chosen : transfer->offer;
    loose->transfer = transfer;
    return UCC_OK;
}

static ucc_status_t start_transfer(task_t *task)
{
    loose_t *loose = loose_of(task);
    const coll_t *coll = &task->coll;
    size_t bytes =
        coll->kind == COLL_SCATTERV ? size_min(coll->bytes, loose->received[0]) : coll->bytes;
    bool changed = bytes != loose->transfer->coll.bytes;

    for (rank_t rank = 0; coll->dst.blocks && rank < coll->size; rank++) {
        size_t length = size_min(coll->dst.blocks[rank].bytes, loose->received[rank]);
        changed |= length != loose->blocks[rank].bytes;
        loose->blocks[rank].bytes = length;
    }
    ucc_status_t status = changed ? prepare_transfer(task, bytes) : UCC_OK;
    return status == UCC_OK ? wrapper_start(task, loose->transfer, task->operation) : status;
}

static ucc_status_t loose_start(task_t *task)
{
    uint64_t operation = hash_mix(task->operation, LENGTHS_LABEL);
    ucc_status_t status = wrapper_start(task, loose_of(task)->exchange, operation);
    return status == UCC_OK ? start_transfer(task) : status;
}

static ucc_status_t loose_advance(task_t *task)
{
    bool exchanging = wrapper_of(task)->running == loose_of(task)->exchange;
    ucc_status_t status = wrapper_advance(task);
    return status == UCC_OK && exchanging ? start_transfer(task) : status;
}

static void loose_release(task_t *task)
{
    loose_t *loose = loose_of(task);

    if (loose->transfer) {
        task_destroy(loose->transfer);
    }
    if (loose->exchange) {
        task_destroy(loose->exchange);
    }
    scratch_put(&task->group->context->scratch, loose->blocks, arrays_bytes(task));
}

static ucc_status_t prepare_exchange(task_t *task)
{
    const coll_t *coll = &task->coll;
    loose_t *loose = loose_of(task);
    bool gathers = coll->kind == COLL_GATHERV, scatters = coll->kind == COLL_SCATTERV;
    bool is_root = coll->rank == coll->root;
    coll_t exchange = {
        .kind = gathers ? COLL_GATHER : (scatters ? COLL_SCATTER : COLL_ALLTOALL),
        .rank = coll->rank,
        .size = coll->size,
        .root = coll->root,
        .bytes = sizeof(uint64_t),
        .total_bytes = sizeof(uint64_t) * coll->size,
        .element_size = 1,
        .src.base = scatters && !is_root ? NULL : (char *)loose->sent,
        .dst.base = gathers && !is_root ? NULL : (char *)loose->received,
    };

    return task_create(task, task->group, &exchange, &loose->exchange);
}

ucc_status_t loose_counts_prepare(task_t *task)
{
    static const task_ops_t ops = {NULL,           loose_start,   loose_advance,
                                   wrapper_cancel, loose_release, wrapper_blockers};
    static const offer_t offer = {.ops = &ops};
    const coll_t *coll = &task->coll;
    loose_t *loose = loose_of(task);

    *loose = (loose_t){.blocks = scratch_get(&task->group->context->scratch, arrays_bytes(task))};
    if (!loose->blocks) {
        return UCC_ERR_NO_MEMORY;
    }
    loose->sent = (uint64_t *)(loose->blocks + coll->size);
    loose->received = loose->sent + coll->size;
    for (rank_t rank = 0; rank < coll->size; rank++) {
        loose->sent[rank] = coll_block(coll, &coll->src, rank).bytes;
        loose->blocks[rank] = coll_block(coll, &coll->dst, rank);
    }
    ucc_status_t status = prepare_exchange(task);
    if (status == UCC_OK) {
        status = prepare_transfer(task, coll->bytes);
    }
    if (status != UCC_OK) {
        loose_release(task);
        return status;
    }
    task->offer = &offer;
    return UCC_OK;
}
