/*
 * The reducing collectives. Tutti reduces where it has the operation, or can call back for it in
 * any order; the rest are folded here. The choice rests on the datatype, the operation, the count
 * and the form, which are equal on all ranks.
 */
#include "fold.h"
#include "plan.h"
#include "predefined.h"
#include "world.h"

#include <stdlib.h>

static MPI_Count block_count(const call_t *call, int rank)
{
    return call->is_vector ? integer_at(call->recv.counts, rank) : call->recv.count;
}

static bool gets_result(const operation_t *op, const call_t *call)
{
    return call->kind == KIND_REDUCE ? op->comm->rank == call->root
                                     : call->kind != KIND_EXSCAN || op->comm->rank > 0;
}

/* In place, the sides overlap, which Tutti allows. The receive side gets no memory yet. */
static ucc_status_t read_sides(operation_t *op, const call_t *call)
{
    const communicator_t *comm = op->comm;
    MPI_Count total = 0;

    if ((call->is_vector && !call->recv.counts.values) ||
        (call->send.base == MPI_IN_PLACE && call->kind == KIND_REDUCE && !gets_result(op, call))) {
        return UCC_ERR_INVALID_PARAM;
    }
    for (int i = 0; i < (call->kind == KIND_REDUCE_SCATTER ? comm->size : 1); i++) {
        if (block_count(call, i) < 0 ||
            __builtin_add_overflow(total, block_count(call, i), &total)) {
            return UCC_ERR_INVALID_PARAM;
        }
    }
    TRY(side_of_one_block(&op->send,
                          call->send.base == MPI_IN_PLACE ? call->recv.base : call->send.base,
                          total, call->recv.type, comm->self));
    TRY(side_allocate(&op->send));
    return side_of_one_block(&op->recv, call->recv.base,
                             gets_result(op, call) ? block_count(call, comm->rank) : 0,
                             call->recv.type, comm->self);
}

static ucc_status_t reduce_in_tutti(operation_t *op, const call_t *call, ucc_datatype_t datatype,
                                    ucc_reduction_op_t reduction)
{
    ucc_coll_args_t *args = &op->args;

    TRY(side_allocate(&op->recv));
    args->op = reduction;
    args->coll_type = call->kind == KIND_REDUCE      ? UCC_COLL_TYPE_REDUCE
                      : call->kind == KIND_ALLREDUCE ? UCC_COLL_TYPE_ALLREDUCE
                                                     : UCC_COLL_TYPE_REDUCE_SCATTER;
    args->src.info = (ucc_coll_buffer_info_t){op->send.data, op->send.blocks->count, datatype,
                                              UCC_MEMORY_TYPE_UNKNOWN};
    args->dst.info = (ucc_coll_buffer_info_t){op->recv.data, op->recv.blocks->count, datatype,
                                              UCC_MEMORY_TYPE_UNKNOWN};
    if (!call->is_vector) {
        return UCC_OK;
    }
    if (!(op->arrays = calloc(op->comm->size, sizeof *op->arrays))) {
        return UCC_ERR_NO_MEMORY;
    }
    for (int i = 0; i < op->comm->size; i++) {
        op->arrays[i] = block_count(call, i);
    }
    args->coll_type = UCC_COLL_TYPE_REDUCE_SCATTERV;
    args->dst.info_v = (ucc_coll_buffer_info_v_t){op->recv.data, op->arrays, NULL, datatype,
                                                  UCC_MEMORY_TYPE_UNKNOWN};
    return UCC_OK;
}

static ucc_status_t reduce_by_callback(operation_t *op, const call_t *call,
                                       reduce_callback_t callback)
{
    ucc_generic_dt_ops_t ops = {
        .mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS,
        .flags = UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
        .contig_size = op->fold.layout.size,
        .reduce = {callback, op},
    };

    TRY(ucc_dt_create_generic(&ops, NULL, &op->generic_datatype));
    return reduce_in_tutti(op, call, op->generic_datatype, UCC_OP_SUM);
}

/* Tutti calls back from under its lock, on whichever thread makes progress. */
static bool may_call_user_from_tutti(const operation_t *op, MPI_Op user_op)
{
    int commutes = 0;

    return op->form == FORM_BLOCKING && world.has_one_thread &&
           op->comm->origin != ORIGIN_SESSION && op->fold.layout.size > 0 &&
           PMPI_Op_commutative(user_op, &commutes) == MPI_SUCCESS && commutes;
}

/* Such as REAL*16, or MPI_CHAR, whose sign is the MPI's choice. These go as user operations do. */
static bool only_mpi_can_reduce(const layout_t *layout, const predefined_t *type)
{
    return type ? type->handle == MPI_CHAR
                : !datatype_is_derived(layout->type) &&
                      !predefined_pair_kernel(layout->type, UCC_OP_MAXLOC, layout->size);
}

ucc_status_t plan_reduction(operation_t *op, const call_t *call)
{
    ucc_reduction_op_t reduction = predefined_op(call->op);
    reduce_callback_t callback = NULL;
    ucc_datatype_t datatype = 0;

    if (!call->op || call->op == MPI_OP_NULL || call->op == MPI_REPLACE || call->op == MPI_NO_OP ||
        !layout_read(call->recv.type, op->comm->self, &op->fold.layout)) {
        return UCC_ERR_INVALID_PARAM;
    }
    const predefined_t *type = predefined_find(layout_arithmetic_type(&op->fold.layout));
    op->fold.op = call->op;
    if (reduction == UCC_OP_LAST || only_mpi_can_reduce(&op->fold.layout, type)) {
        reduction = UCC_OP_LAST;
        callback = may_call_user_from_tutti(op, call->op) ? fold_callback : NULL;
    } else if (!(callback =
                     predefined_pair_kernel(call->recv.type, reduction, op->fold.layout.size))) {
        if (!type || (reduction = predefined_reduction(type, reduction)) == UCC_OP_LAST) {
            return UCC_ERR_NOT_SUPPORTED;
        }
        datatype = type->datatype;
    }
    TRY(read_sides(op, call));
    if (!callback && reduction == UCC_OP_LAST) {
        return fold_plan(op, call);
    }
    return callback ? reduce_by_callback(op, call, callback)
                    : reduce_in_tutti(op, call, datatype, reduction);
}
