#include "schedule/bruckv.h"

#include <string.h>

#define HEAD_BYTES 120
#define TAILS_FIRST_SLOT (1U << 31)

typedef struct {
    uint64_t block_bytes;
    char head[HEAD_BYTES];
} packet_t;

typedef struct {
    bool has_heads;            /* they have been exchanged */
    tutti_task_t heads, tails; /* copies of the task, each with its own collective */
    packet_t packets[]; /* one for each rank; then the blocks of the tails' src, and of their dst */
} bruckv_t;

static bruckv_t *task_bruckv(const tutti_task_t *task)
{
    return *(bruckv_t *const *)task->state;
}

static size_t bruckv_bytes(tutti_rank_t size)
{
    return sizeof(bruckv_t) + size * (sizeof(packet_t) + 2 * sizeof(tutti_block_t));
}

static void keep_tails(tutti_coll_buffer_t *side, tutti_rank_t size, tutti_block_t *tails)
{
    for (tutti_rank_t i = 0; i < size; i++) {
        size_t head = size_min(side->blocks[i].bytes, HEAD_BYTES);
        tails[i] = (tutti_block_t){side->blocks[i].offset + head, side->blocks[i].bytes - head};
    }
    side->blocks = tails;
}

ucc_status_t bruckv_create(tutti_task_t *task, const executor_params_t *heads,
                           const executor_params_t *tails)
{
    const tutti_coll_t *coll = &task->coll;
    void *buffer;
    ucc_status_t status =
        tutti_services->scratch_alloc(task->group->context, bruckv_bytes(coll->size), &buffer);
    if (status != UCC_OK) {
        return status;
    }
    bruckv_t *bruckv = buffer;

    tutti_coll_buffer_t side = {.base = (char *)bruckv->packets, .memory = TUTTI_MEMORY_HOST};
    bruckv->heads = bruckv->tails = *task;
    bruckv->heads.coll = (tutti_coll_t){.kind = TUTTI_COLL_ALLTOALL,
                                        .in_place = true,
                                        .rank = coll->rank,
                                        .size = coll->size,
                                        .bytes = sizeof(packet_t),
                                        .element_size = 1,
                                        .src = side,
                                        .dst = side};
    tutti_block_t *blocks = (tutti_block_t *)&bruckv->packets[coll->size];
    keep_tails(&bruckv->tails.coll.src, coll->size, blocks);
    keep_tails(&bruckv->tails.coll.dst, coll->size, blocks + coll->size);
    executor_params_t params = *tails;
    params.first_slot = TAILS_FIRST_SLOT;
    params.skips_empty = true;

    status = executor_prepare(&bruckv->heads, heads);
    if (status == UCC_OK && (status = executor_prepare(&bruckv->tails, &params)) != UCC_OK) {
        executor_release(&bruckv->heads);
    }
    if (status != UCC_OK) {
        tutti_services->scratch_free(task->group->context, bruckv, bruckv_bytes(coll->size));
        return status;
    }
    *(bruckv_t **)task->state = bruckv;
    return UCC_OK;
}

void bruckv_release(tutti_task_t *task)
{
    bruckv_t *bruckv = task_bruckv(task);
    executor_release(&bruckv->tails);
    executor_release(&bruckv->heads);
    tutti_services->scratch_free(task->group->context, bruckv, bruckv_bytes(task->coll.size));
}

static ucc_status_t heads_returned(tutti_task_t *task, ucc_status_t status)
{
    bruckv_t *bruckv = task_bruckv(task);
    const tutti_coll_buffer_t *dst = &task->coll.dst;
    if (status != UCC_OK) {
        return status;
    }
    for (tutti_rank_t i = 0; i < task->coll.size; i++) {
        tutti_block_t block = dst->blocks[i];
        const packet_t *packet = &bruckv->packets[i];
        if (packet->block_bytes != block.bytes) {
            return tutti_services->task_wrong_length(task, tutti_task_peer(task, i),
                                                     packet->block_bytes, block.bytes);
        }
        if (block.bytes) {
            memcpy(tutti_coll_address(dst, block.offset), packet->head,
                   size_min(block.bytes, HEAD_BYTES));
        }
    }
    bruckv->has_heads = true;
    return executor_start(&bruckv->tails);
}

ucc_status_t bruckv_start(tutti_task_t *task)
{
    bruckv_t *bruckv = task_bruckv(task);
    const tutti_coll_t *coll = &task->coll;
    bruckv->has_heads = false;
    bruckv->heads.operation = bruckv->tails.operation = task->operation;
    for (tutti_rank_t i = 0; i < coll->size; i++) {
        tutti_block_t block = coll->src.blocks[i];
        bruckv->packets[i] = (packet_t){.block_bytes = block.bytes};
        if (block.bytes) {
            memcpy(bruckv->packets[i].head, tutti_coll_address(&coll->src, block.offset),
                   size_min(block.bytes, HEAD_BYTES));
        }
    }
    return heads_returned(task, executor_start(&bruckv->heads));
}

ucc_status_t bruckv_advance(tutti_task_t *task)
{
    bruckv_t *bruckv = task_bruckv(task);
    return bruckv->has_heads ? executor_advance(&bruckv->tails)
                             : heads_returned(task, executor_advance(&bruckv->heads));
}

void bruckv_cancel(tutti_task_t *task)
{
    bruckv_t *bruckv = task_bruckv(task);
    executor_cancel(&bruckv->heads);
    executor_cancel(&bruckv->tails);
}

void bruckv_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    bruckv_t *bruckv = task_bruckv(task);
    executor_blockers(&bruckv->heads, visitor, visit);
    executor_blockers(&bruckv->tails, visitor, visit);
}
