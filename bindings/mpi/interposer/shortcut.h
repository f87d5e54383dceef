/*
 * The short way of a blocking collective with equal blocks of predefined datatypes, while nothing
 * is outstanding. It takes no lock and allocates nothing, and gives Tutti the same call as serve()
 * would, so each rank may take either way. Inlined, it reduces to the lines for one kind.
 */
#pragma once

#include "predefined.h"
#include "progress.h"
#include "serve.h"
#include "stats.h"

/* These end a call that was refused, or did not succeed within its post. */
int shortcut_refused(communicator_t *comm, ucc_status_t status);
int shortcut_wait(communicator_t *comm, ucc_coll_req_h request);

static ALWAYS_INLINE bool shortcut_buffer(ucc_coll_buffer_info_t *info, const void *base,
                                          MPI_Count count, int n_blocks, ucc_datatype_t datatype)
{
    *info = (ucc_coll_buffer_info_t){(void *)base, (uint64_t)count * n_blocks, datatype,
                                     UCC_MEMORY_TYPE_UNKNOWN};
    return base && base != MPI_IN_PLACE && (uint64_t)count <= UINT32_MAX;
}

static ALWAYS_INLINE bool shortcut_bytes(ucc_coll_buffer_info_t *info, const buffer_t *buffer,
                                         int n_blocks)
{
    size_t size = predefined_size(predefined_slot(buffer->type));
    bool is_usable = shortcut_buffer(info, buffer->base, buffer->count, n_blocks, UCC_DT_UINT8);

    info->count *= size;
    return is_usable && size > 0;
}

static ALWAYS_INLINE bool shortcut_in_place(ucc_coll_args_t *args, const buffer_t *buffer)
{
    args->flags |= buffer->base == MPI_IN_PLACE ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0;
    return buffer->base == MPI_IN_PLACE;
}

static ALWAYS_INLINE bool shortcut_reduction(ucc_coll_args_t *args, const call_t *call,
                                             int n_blocks, bool gets_result)
{
    const predefined_t *type = predefined_slot(call->recv.type);
    const void *source = call->send.base;

    if (!predefined_size(type) ||
        (args->op = predefined_reduction(type, predefined_op(call->op))) == UCC_OP_LAST) {
        return false;
    }
    if (source == MPI_IN_PLACE && gets_result) {
        source = call->recv.base;
    }
    return shortcut_buffer(&args->src.info, source, call->recv.count, n_blocks, type->datatype) &&
           (!gets_result ||
            shortcut_buffer(&args->dst.info, call->recv.base, call->recv.count, 1, type->datatype));
}

static ALWAYS_INLINE bool shortcut_describe(ucc_coll_args_t *args, const call_t *call,
                                            const communicator_t *comm)
{
    ucc_coll_buffer_info_t *src = &args->src.info, *dst = &args->dst.info;
    bool is_root = call->root == comm->rank;

    switch (call->kind) {
    case KIND_BARRIER:
        args->coll_type = UCC_COLL_TYPE_BARRIER;
        return true;
    case KIND_BCAST:
        args->coll_type = UCC_COLL_TYPE_BCAST;
        return shortcut_bytes(src, &call->send, 1);
    case KIND_GATHER:
        args->coll_type = UCC_COLL_TYPE_GATHER;
        return (!is_root || shortcut_bytes(dst, &call->recv, comm->size)) &&
               ((is_root && shortcut_in_place(args, &call->send)) ||
                shortcut_bytes(src, &call->send, 1));
    case KIND_SCATTER:
        args->coll_type = UCC_COLL_TYPE_SCATTER;
        return (!is_root || shortcut_bytes(src, &call->send, comm->size)) &&
               ((is_root && shortcut_in_place(args, &call->recv)) ||
                shortcut_bytes(dst, &call->recv, 1));
    case KIND_ALLGATHER:
        args->coll_type = UCC_COLL_TYPE_ALLGATHER;
        return shortcut_bytes(dst, &call->recv, comm->size) &&
               (shortcut_in_place(args, &call->send) || shortcut_bytes(src, &call->send, 1));
    case KIND_ALLTOALL:
        args->coll_type = UCC_COLL_TYPE_ALLTOALL;
        return shortcut_bytes(dst, &call->recv, comm->size) &&
               (shortcut_in_place(args, &call->send) ||
                shortcut_bytes(src, &call->send, comm->size));
    case KIND_REDUCE:
        args->coll_type = UCC_COLL_TYPE_REDUCE;
        return shortcut_reduction(args, call, 1, is_root);
    case KIND_ALLREDUCE:
        args->coll_type = UCC_COLL_TYPE_ALLREDUCE;
        return shortcut_reduction(args, call, 1, true);
    case KIND_REDUCE_SCATTER:
        args->coll_type = UCC_COLL_TYPE_REDUCE_SCATTER;
        return shortcut_reduction(args, call, comm->size, true);
    case KIND_SCAN:
    case KIND_EXSCAN:
        return shortcut_reduction(args, call, 1, true);
    default:
        return false;
    }
}

/* Returns an MPI error code; or LEFT_TO_MPI, which here means that serve() has to decide. */
static ALWAYS_INLINE int shortcut(entry_point_t entry, const call_t call)
{
    communicator_t *comm = communicator_cached(call.comm);
    ucc_team_h team = comm ? atomic_load_explicit(&comm->ready_team, memory_order_acquire) : NULL;
    ucc_coll_req_h request;
    ucc_coll_args_t args; /* Tutti reads only the fields that the collective needs */

    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY;
    args.root = call.root;
    if (unlikely(call.is_vector || !team || !nothing_is_outstanding() ||
                 (call.root != 0 && (unsigned)call.root >= (unsigned)comm->size) ||
                 !shortcut_describe(&args, &call, comm))) {
        return LEFT_TO_MPI;
    }
    stats_count(entry, REASON_NONE);
    ucc_status_t status = call.kind == KIND_SCAN     ? uccx_scan_init(&args, &request, team)
                          : call.kind == KIND_EXSCAN ? uccx_exscan_init(&args, &request, team)
                                                     : ucc_collective_init(&args, &request, team);
    if (unlikely(status != UCC_OK)) {
        return shortcut_refused(comm, status);
    }
    ucc_collective_post(
        request); /* its only refusal here, a failed team, is the request's status */
    if (ucc_collective_test(request) != UCC_OK) {
        return shortcut_wait(comm, request);
    }
    ucc_collective_finalize(request);
    return MPI_SUCCESS;
}
