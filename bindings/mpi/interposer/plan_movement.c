/* The collectives over a whole communicator that only move data. */
#include "plan.h"

ucc_status_t plan_side(operation_t *op, side_t *side, const buffer_t *buffer, int n_blocks,
                       bool is_vector)
{
    MPI_Count count;

    if (is_vector) {
        TRY(side_of_blocks(side, buffer, n_blocks, op->comm->self));
    } else if (buffer->count < 0 || __builtin_mul_overflow(buffer->count, n_blocks, &count)) {
        return UCC_ERR_INVALID_PARAM;
    } else {
        TRY(side_of_one_block(side, buffer->base, count, buffer->type, op->comm->self));
    }
    return side_allocate(side);
}

/* A side with a block for each rank, or with this rank's alone. */
static ucc_status_t read_side(operation_t *op, const call_t *call, bool sends, bool is_whole)
{
    side_t *side = sends ? &op->send : &op->recv;
    bool is_vector = is_whole && call->is_vector;

    TRY(plan_side(op, side, sends ? &call->send : &call->recv, is_whole ? op->comm->size : 1,
                  is_vector));
    if (is_vector) {
        *(sends ? &op->args.src.info_v : &op->args.dst.info_v) =
            blocks_at(side->data, side->bytes, side->offsets);
    } else {
        *(sends ? &op->args.src.info : &op->args.dst.info) = bytes_at(side->data, side->total);
    }
    return UCC_OK;
}

static ucc_status_t plan_bcast(operation_t *op, const call_t *call)
{
    side_t *side = op->comm->rank == call->root ? &op->send : &op->recv;

    TRY(plan_side(op, side, &call->send, 1, false));
    op->args.src.info = bytes_at(side->data, side->total);
    return UCC_OK;
}

/* Gathers and alltoalls. In place, all of a packed copy is filled first. */
static ucc_status_t plan_towards_whole(operation_t *op, const call_t *call)
{
    TRY(read_side(op, call, false, true));
    if (call->send.base != MPI_IN_PLACE) {
        return read_side(op, call, true, call->kind == KIND_ALLTOALL);
    }
    op->args.flags |= UCC_COLL_ARGS_FLAG_IN_PLACE;
    op->packs_recv = true;
    return UCC_OK;
}

static ucc_status_t plan_scatter_at_root(operation_t *op, const call_t *call)
{
    TRY(read_side(op, call, true, true));
    if (call->recv.base != MPI_IN_PLACE) {
        return read_side(op, call, false, false);
    }
    op->args.flags |= UCC_COLL_ARGS_FLAG_IN_PLACE;
    return UCC_OK;
}

/* MPI forbids receive counts that exceed what is sent, but in these calls they are common. */
static bool may_have_roomy_counts(const call_t *call)
{
    if (call->kind == KIND_ALLTOALL) {
        return call->is_vector && !call->recv.is_typed_by_block && call->send.base != MPI_IN_PLACE;
    }
    return call->is_vector && call->kind != KIND_ALLGATHER;
}

ucc_status_t plan_movement(operation_t *op, const call_t *call)
{
    static const ucc_coll_type_t types[][2] = {
        [KIND_BARRIER] = {UCC_COLL_TYPE_BARRIER},
        [KIND_BCAST] = {UCC_COLL_TYPE_BCAST},
        [KIND_GATHER] = {UCC_COLL_TYPE_GATHER, UCC_COLL_TYPE_GATHERV},
        [KIND_SCATTER] = {UCC_COLL_TYPE_SCATTER, UCC_COLL_TYPE_SCATTERV},
        [KIND_ALLGATHER] = {UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_ALLGATHERV},
        [KIND_ALLTOALL] = {UCC_COLL_TYPE_ALLTOALL, UCC_COLL_TYPE_ALLTOALLV},
    };
    bool is_root = op->comm->rank == call->root;

    op->args.coll_type = types[call->kind][call->is_vector];
    if (may_have_roomy_counts(call)) {
        op->args.flags |= UCCX_COLL_ARGS_FLAG_ROOMY_COUNTS;
        op->packs_recv = true;
    }
    switch (call->kind) {
    case KIND_BARRIER:
        return UCC_OK;
    case KIND_BCAST:
        return plan_bcast(op, call);
    case KIND_GATHER:
        return is_root ? plan_towards_whole(op, call) : read_side(op, call, true, false);
    case KIND_SCATTER:
        return is_root ? plan_scatter_at_root(op, call) : read_side(op, call, false, false);
    default:
        return plan_towards_whole(op, call);
    }
}
