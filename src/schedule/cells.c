#include "schedule/cells.h"
#include "schedule/mover.h"

#define HEAD_BYTES 120
#define TAILS_FIRST_SLOT (1U << 31)

typedef struct {
    uint64_t block_bytes;
    char head[HEAD_BYTES];
} cell_t;

typedef struct {
    enum { CELLS_PACKING, CELLS_HEADS, CELLS_UNPACKING, CELLS_TAILS } state;
    mover_t mover;
    tutti_coll_t heads_coll, tails_coll;
    executor_t heads, tails;
    cell_t cells[]; /* one for each rank; then the blocks of the tails' src, and of their dst */
} cells_t;

static cells_t *task_cells(const tutti_task_t *task)
{
    return *(cells_t *const *)task->state;
}

static size_t cells_bytes(tutti_rank_t size)
{
    return sizeof(cells_t) + size * (sizeof(cell_t) + 2 * sizeof(tutti_block_t));
}

static void keep_tails(tutti_coll_buffer_t *side, tutti_rank_t size, tutti_block_t *tails)
{
    for (tutti_rank_t i = 0; i < size; i++) {
        size_t head = size_min(side->blocks[i].bytes, HEAD_BYTES);
        tails[i] = (tutti_block_t){side->blocks[i].offset + head, side->blocks[i].bytes - head};
    }
    side->blocks = tails;
}

ucc_status_t cells_create(tutti_task_t *task, const executor_params_t *heads,
                          const executor_params_t *tails)
{
    const tutti_coll_t *coll = &task->coll;
    void *buffer;
    ucc_status_t status =
        tutti_services->scratch_alloc(task->group->context, cells_bytes(coll->size), &buffer);
    if (status != UCC_OK) {
        return status;
    }
    cells_t *cells = buffer;
    mover_init(&cells->mover, tutti_coll_work_memory(coll));

    tutti_coll_buffer_t side = {.base = (char *)cells->cells, .memory = TUTTI_MEMORY_HOST};
    cells->heads_coll = (tutti_coll_t){.kind = TUTTI_COLL_ALLTOALL,
                                       .in_place = true,
                                       .rank = coll->rank,
                                       .size = coll->size,
                                       .bytes = sizeof(cell_t),
                                       .element_size = 1,
                                       .src = side,
                                       .dst = side};
    status = executor_prepare(&cells->heads, task, &cells->heads_coll, heads);
    if (status != UCC_OK) {
        goto free_cells;
    }

    tutti_block_t *blocks = (tutti_block_t *)&cells->cells[coll->size];
    cells->tails_coll = *coll;
    keep_tails(&cells->tails_coll.src, coll->size, blocks);
    keep_tails(&cells->tails_coll.dst, coll->size, blocks + coll->size);
    executor_params_t params = *tails;
    params.first_slot = TAILS_FIRST_SLOT;
    params.skips_empty = true;
    status = executor_prepare(&cells->tails, task, &cells->tails_coll, &params);
    if (status != UCC_OK) {
        goto release_heads;
    }
    *(cells_t **)task->state = cells;
    return UCC_OK;

release_heads:
    executor_release(&cells->heads);
free_cells:
    tutti_services->scratch_free(task->group->context, cells, cells_bytes(coll->size));
    return status;
}

void cells_release(tutti_task_t *task)
{
    cells_t *cells = task_cells(task);
    executor_release(&cells->tails);
    executor_release(&cells->heads);
    tutti_services->scratch_free(task->group->context, cells, cells_bytes(task->coll.size));
}

static ucc_status_t cells_unpack(tutti_task_t *task)
{
    cells_t *cells = task_cells(task);
    const tutti_coll_buffer_t *dst = &task->coll.dst;
    ucc_status_t status = UCC_OK;
    for (tutti_rank_t i = 0; i < task->coll.size && status == UCC_OK; i++) {
        tutti_block_t block = dst->blocks[i];
        const cell_t *cell = &cells->cells[i];
        if (cell->block_bytes != block.bytes) {
            return tutti_services->task_wrong_length(task, tutti_task_peer(task, i),
                                                     cell->block_bytes, block.bytes);
        }
        status = mover_copy(&cells->mover, tutti_coll_address(dst, block.offset), dst->memory,
                            cell->head, TUTTI_MEMORY_HOST, size_min(block.bytes, HEAD_BYTES));
    }
    return status;
}

ucc_status_t cells_start(tutti_task_t *task)
{
    cells_t *cells = task_cells(task);
    const tutti_coll_t *coll = &task->coll;
    cells->state = CELLS_PACKING;
    ucc_status_t status = UCC_OK;
    for (tutti_rank_t i = 0; i < coll->size && status == UCC_OK; i++) {
        tutti_block_t block = coll->src.blocks[i];
        cell_t *cell = &cells->cells[i];
        *cell = (cell_t){.block_bytes = block.bytes};
        status = mover_copy(&cells->mover, cell->head, TUTTI_MEMORY_HOST,
                            tutti_coll_address(&coll->src, block.offset), coll->src.memory,
                            size_min(block.bytes, HEAD_BYTES));
    }
    return status == UCC_OK ? cells_advance(task) : status;
}

ucc_status_t cells_advance(tutti_task_t *task)
{
    cells_t *cells = task_cells(task);
    ucc_status_t status = mover_test(&cells->mover);
    if (status != UCC_OK) {
        return status;
    }
    switch (cells->state) {
    case CELLS_PACKING:
        cells->state = CELLS_HEADS;
        status = executor_start(&cells->heads);
        break;
    case CELLS_HEADS:
        status = executor_advance(&cells->heads);
        break;
    case CELLS_UNPACKING:
        cells->state = CELLS_TAILS;
        return executor_start(&cells->tails);
    case CELLS_TAILS:
        return executor_advance(&cells->tails);
    }
    if (status == UCC_OK) {
        cells->state = CELLS_UNPACKING;
        status = cells_unpack(task);
    }
    return status == UCC_OK ? cells_advance(task) : status;
}

void cells_cancel(tutti_task_t *task)
{
    cells_t *cells = task_cells(task);
    executor_cancel(&cells->heads);
    executor_cancel(&cells->tails);
    mover_drain(&cells->mover, true);
}

void cells_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    cells_t *cells = task_cells(task);
    executor_blockers(&cells->heads, visitor, visit);
    executor_blockers(&cells->tails, visitor, visit);
}
