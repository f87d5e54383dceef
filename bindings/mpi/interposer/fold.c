#include "fold.h"

#include "plan.h"

#include <limits.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* Bytes of operands on one rank: from where a blocking call is sliced, and the most otherwise. */
#define SLICED_FROM (32 << 10)
#define MOST_GATHERED (64 << 20)

/* Elements that are not dense are unpacked for the operation, about this many bytes at a time. */
#define UNPACKED_BYTES (256 << 10)

static MPI_Count smaller(MPI_Count a, MPI_Count b)
{
    return a < b ? a : b;
}

static ucc_status_t reduce_local(const fold_t *fold, const char *left, char *right, int count)
{
    return PMPI_Reduce_local(left, right, count, fold->layout.type, fold->op) == MPI_SUCCESS
               ? UCC_OK
               : UCC_ERR_NO_MESSAGE;
}

/* C code assigns whole structs, so the room covers the elements' padding too. */
static ucc_status_t combine_unpacked(const operation_t *op, const char *left, char *right,
                                     int count)
{
    const layout_t *layout = &op->fold.layout;
    const MPI_Count alignment = alignof(max_align_t);
    MPI_Count stride = llabs(layout->extent), margin = smaller(stride, UNPACKED_BYTES) + alignment;
    MPI_Count lowest = layout->true_lb - (layout->extent < 0 ? (count - 1) * stride : 0) - margin;
    MPI_Count room = (count - 1) * stride + layout->true_extent + 2 * (margin + alignment);

    room -= room % alignment;
    char *memory = calloc(2, room);
    if (!memory) {
        return UCC_ERR_NO_MEMORY;
    }
    char *first = address_at(memory, -(lowest & -alignment)), *second = address_at(first, room);
    layout_unpack(layout, first, count, left, op->comm->self);
    layout_unpack(layout, second, count, right, op->comm->self);
    ucc_status_t status = reduce_local(&op->fold, first, second, count);
    layout_pack(layout, second, count, right, op->comm->self);
    free(memory);
    return status;
}

/* right = left op right, on packed elements. */
static ucc_status_t combine(const operation_t *op, const char *left, char *right, MPI_Count count)
{
    const layout_t *layout = &op->fold.layout;
    bool is_dense = layout->is_solid && layout->extent == layout->size;
    MPI_Count step = is_dense ? INT_MAX : 1 + UNPACKED_BYTES / (1 + llabs(layout->extent));

    for (MPI_Count done = 0; layout->size > 0 && done < count; done += step) {
        MPI_Count at = done * layout->size, shift = at - layout->true_lb;
        int some = smaller(step, count - done);
        TRY(is_dense
                ? reduce_local(&op->fold, address_at(left, shift), address_at(right, shift), some)
                : combine_unpacked(op, left + at, right + at, some));
    }
    return UCC_OK;
}

ucc_status_t fold_callback(const ucc_reduce_cb_params_t *params)
{
    const operation_t *op = params->cb_ctx;

    if (params->dst != params->src1) {
        memcpy(params->dst, params->src1, params->count * op->fold.layout.size);
    }
    return combine(op, params->src2, params->dst, params->count);
}

/* How many ranks' operands make the result of `rank`. */
static int operands_for(const operation_t *op, int rank)
{
    switch (op->kind) {
    case KIND_SCAN:
        return rank + 1;
    case KIND_EXSCAN:
        return rank;
    case KIND_REDUCE:
        return (uint64_t)rank == op->args.root ? op->comm->size : 0;
    default:
        return op->comm->size;
    }
}

/* The arrays of an alltoallv between the ranks' slices and this rank's operands. */
typedef struct {
    uint64_t *slice_bytes, *slice_offsets, *operand_bytes, *operand_offsets;
} routing_t;

static routing_t routing_of(const operation_t *op)
{
    size_t size = op->comm->size;
    return (routing_t){op->arrays, op->arrays + size, op->arrays + 2 * size, op->arrays + 3 * size};
}

static MPI_Count slice_count(const operation_t *op, const call_t *call, int rank)
{
    MPI_Count total = op->send.blocks->count;

    return call->is_vector ? integer_at(call->recv.counts, rank)
                           : total / op->comm->size + (rank < total % op->comm->size);
}

static ucc_status_t plan_slices(operation_t *op, const call_t *call)
{
    if (!(op->arrays = calloc(op->comm->size, 4 * sizeof *op->arrays))) {
        return UCC_ERR_NO_MEMORY;
    }
    routing_t routing = routing_of(op);
    uint64_t offset = 0;

    for (int rank = 0; rank < op->comm->size; offset += routing.slice_bytes[rank++]) {
        routing.slice_bytes[rank] = slice_count(op, call, rank) * op->fold.layout.size;
        routing.slice_offsets[rank] = offset;
        routing.operand_bytes[rank] = op->fold.count * op->fold.layout.size;
        routing.operand_offsets[rank] = rank * routing.operand_bytes[rank];
    }
    op->args.coll_type = UCC_COLL_TYPE_ALLTOALLV;
    op->args.src.info_v = blocks_at(op->send.data, routing.slice_bytes, routing.slice_offsets);
    op->args.dst.info_v =
        blocks_at(op->fold.operands, routing.operand_bytes, routing.operand_offsets);
    return UCC_OK;
}

ucc_status_t fold_plan(operation_t *op, const call_t *call)
{
    const int rank = op->comm->rank, size = op->comm->size;
    bool scatters = op->kind == KIND_REDUCE_SCATTER;
    fold_t *fold = &op->fold;

    if (!scatters && op->form != FORM_BLOCKING && op->send.total > MOST_GATHERED / (size_t)size) {
        return UCC_ERR_NO_RESOURCE;
    }
    fold->is_used = true;
    fold->is_sliced =
        !scatters && op->form == FORM_BLOCKING && op->send.total >= SLICED_FROM / (size_t)size;
    fold->count =
        scatters || fold->is_sliced ? slice_count(op, call, rank) : op->send.blocks->count;
    fold->n_combined = fold->is_sliced ? size : operands_for(op, rank);
    size_t bytes = fold->count * fold->layout.size;
    size_t n_operands = op->kind == KIND_REDUCE ? fold->n_combined : size;
    if (n_operands && bytes && !(fold->operands = reallocarray(NULL, n_operands, bytes))) {
        return UCC_ERR_NO_MEMORY;
    }
    if (fold->is_sliced) {
        TRY(side_allocate(&op->recv));
    } else if (fold->n_combined) {
        side_borrow(&op->recv, address_at(fold->operands, (fold->n_combined - 1) * bytes));
    }
    if (scatters || fold->is_sliced) {
        return plan_slices(op, call);
    }
    op->args.coll_type = op->kind == KIND_REDUCE ? UCC_COLL_TYPE_GATHER : UCC_COLL_TYPE_ALLGATHER;
    op->args.src.info = bytes_at(op->send.data, bytes);
    op->args.dst.info = bytes_at(fold->operands, n_operands * bytes);
    return UCC_OK;
}

static void plan_return_of_slices(operation_t *op, size_t bytes)
{
    routing_t routing = routing_of(op);

    for (int rank = 0; rank < op->comm->size; rank++) {
        int n_operands = operands_for(op, rank);
        routing.operand_bytes[rank] = n_operands ? bytes : 0;
        routing.operand_offsets[rank] = n_operands ? (n_operands - 1) * bytes : 0;
        routing.slice_bytes[rank] *= operands_for(op, op->comm->rank) > 0;
    }
    op->args.src.info_v =
        blocks_at(op->fold.operands, routing.operand_bytes, routing.operand_offsets);
    op->args.dst.info_v = blocks_at(op->recv.data, routing.slice_bytes, routing.slice_offsets);
}

ucc_status_t fold_operands(operation_t *op)
{
    const fold_t *fold = &op->fold;
    size_t bytes = fold->count * fold->layout.size;

    for (int i = 1; bytes && i < fold->n_combined; i++) {
        TRY(combine(op, fold->operands + (i - 1) * bytes, fold->operands + i * bytes, fold->count));
    }
    if (fold->is_sliced) {
        plan_return_of_slices(op, bytes);
    }
    return UCC_OK;
}
