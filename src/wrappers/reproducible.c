/*
 * UCC_REPRODUCIBLE. Algorithms group the terms of a sum by size, position and placement, so here no
 * partial sum travels. Each rank collects one slice of every rank's input, reduces it in rank
 * order, and passes the result on. A short vector is not sliced, which saves the second exchange.
 */
#include "utils/helped.h"
#include "wrappers/fold.h"
#include "wrappers/wrapper.h"

#define UNSLICED_BYTES (64 * KIB) /* of all ranks' inputs together */

/* The scratch holds the slices' places in the vector, their places as they arrive, and the data. */
static tutti_block_t *slices_of(tutti_task_t *task)
{
    return wrapper_of(task)->scratch;
}

static tutti_block_t *arrivals_of(tutti_task_t *task)
{
    return slices_of(task) + task->coll.size;
}

static char *inputs_of(tutti_task_t *task)
{
    return (char *)(arrivals_of(task) + task->coll.size);
}

static bool scatters(const tutti_coll_t *coll)
{
    return tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS);
}

static bool is_sliced(const tutti_coll_t *coll)
{
    return scatters(coll) || size_min(coll->bytes, UNSLICED_BYTES) * coll->size > UNSLICED_BYTES;
}

/* The part of the vector that this rank reduces. */
static tutti_block_t slice(const tutti_coll_t *coll, tutti_rank_t rank)
{
    if (scatters(coll)) {
        return tutti_coll_block(coll, &coll->src, rank);
    }
    if (!is_sliced(coll)) {
        return (tutti_block_t){0, tutti_coll_gets_result(coll) ? coll->bytes : 0};
    }
    size_t most = size_div_up(coll->bytes / coll->element_size, coll->size) * coll->element_size;
    size_t offset = size_min(rank * most, coll->bytes);
    return (tutti_block_t){offset, size_min(most, coll->bytes - offset)};
}

static char *result_of(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;

    return tutti_coll_gets_result(coll)
               ? tutti_coll_address(&coll->dst, scatters(coll) ? 0 : slice(coll, coll->rank).offset)
               : inputs_of(task);
}

static ucc_status_t reduce_slice(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    unsigned op = coll->reduction.op == UCC_OP_AVG ? UCC_OP_SUM : coll->reduction.op;
    size_t bytes = slice(coll, coll->rank).bytes;
    fold_t fold = {&coll->reduction,
                   helped_kernel(&coll->reduction, bytes),
                   memory_registry.host_kernels[TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT32)][op],
                   inputs_of(task),
                   coll->size,
                   bytes,
                   coll->element_size};

    fold_in_order(&fold, result_of(task));
    return UCC_OK;
}

static tutti_coll_t collecting(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    tutti_coll_kind_t whole =
        coll->kind == TUTTI_COLL_REDUCE ? TUTTI_COLL_GATHER : TUTTI_COLL_ALLGATHER;

    if (!is_sliced(coll)) {
        tutti_coll_t gather = wrapper_exchange(task, whole, coll->bytes);
        gather.src.base = coll->src.base;
        gather.dst.base = tutti_coll_gets_result(coll) ? inputs_of(task) : NULL;
        return gather;
    }
    tutti_coll_t exchange = wrapper_exchange(task, TUTTI_COLL_ALLTOALLV, 0);
    exchange.src = (tutti_coll_buffer_t){coll->src.base, slices_of(task)};
    exchange.dst = (tutti_coll_buffer_t){inputs_of(task), arrivals_of(task)};
    return exchange;
}

static tutti_coll_t passing_on(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    bool to_root = coll->kind == TUTTI_COLL_REDUCE;

    if (scatters(coll) || !is_sliced(coll)) {
        return wrapper_exchange(task, TUTTI_COLL_ALLGATHER, 0);
    }
    tutti_coll_t gather = wrapper_exchange(
        task, to_root ? TUTTI_COLL_GATHERV : TUTTI_COLL_ALLGATHERV, slice(coll, coll->rank).bytes);
    gather.total_bytes = to_root ? 0 : coll->bytes;
    gather.src.base = result_of(task);
    gather.in_place = tutti_coll_gets_result(coll);
    if (gather.in_place) {
        gather.dst = (tutti_coll_buffer_t){coll->dst.base, slices_of(task)};
    }
    return gather;
}

ucc_status_t reproducible_prepare(tutti_task_t *task)
{
    static const wrapper_steps_t steps = {UINT64_C(0x736c69636573), reduce_slice};
    const tutti_coll_t *coll = &task->coll;
    size_t own = slice(coll, coll->rank).bytes, bytes;

    if (__builtin_mul_overflow(own + 2 * sizeof(tutti_block_t), coll->size, &bytes) ||
        bytes > PTRDIFF_MAX || wrapper_begin(task, &steps, bytes) != UCC_OK) {
        return UCC_ERR_NO_MEMORY;
    }
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        slices_of(task)[rank] = slice(coll, rank);
        arrivals_of(task)[rank] = (tutti_block_t){rank * own, own};
    }
    tutti_coll_t first = collecting(task), second = passing_on(task);
    ucc_status_t status = wrapper_make(task, &first, &wrapper_of(task)->prelude);
    status = status == UCC_OK ? wrapper_make(task, &second, &wrapper_of(task)->inner) : status;
    return wrapper_end(task, status);
}
