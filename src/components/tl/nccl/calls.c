/* Each collective in NCCL's terms. */
#include "components/tl/nccl/team.h"

typedef struct {
    ncclDataType_t type;
    size_t size; /* of that; 0 where NCCL has none */
    bool complex;
} element_t;

#define ELEMENT(datatype, ...) [TUTTI_DATATYPE_INDEX(UCC_DT_##datatype)] = {__VA_ARGS__}

static const element_t elements[TUTTI_DATATYPE_COUNT + 1] = {
    ELEMENT(INT8, ncclInt8, 1, false),
    ELEMENT(UINT8, ncclUint8, 1, false),
    ELEMENT(INT32, ncclInt32, 4, false),
    ELEMENT(UINT32, ncclUint32, 4, false),
    ELEMENT(INT64, ncclInt64, 8, false),
    ELEMENT(UINT64, ncclUint64, 8, false),
    ELEMENT(FLOAT16, ncclFloat16, 2, false),
    ELEMENT(BFLOAT16, ncclBfloat16, 2, false),
    ELEMENT(FLOAT32, ncclFloat32, 4, false),
    ELEMENT(FLOAT64, ncclFloat64, 8, false),
    ELEMENT(FLOAT32_COMPLEX, ncclFloat32, 4, true),
    ELEMENT(FLOAT64_COMPLEX, ncclFloat64, 8, true),
};

/* ncclNumOps where there is none. */
static ncclRedOp_t op_of(const tutti_reduction_t *reduction)
{
    ncclDataType_t type = elements[reduction->datatype].type;

    switch (reduction->op) {
    case UCC_OP_SUM:
        return ncclSum;
    case UCC_OP_AVG:
        /* ncclAvg scales float16 first, which keeps it in range. It lets a sum of integers wrap. */
        if (type == ncclFloat16) {
            return ncclAvg;
        }
        return type == ncclBfloat16 || type == ncclFloat32 || type == ncclFloat64 ? ncclSum
                                                                                  : ncclNumOps;
    case UCC_OP_PROD:
        return elements[reduction->datatype].complex ? ncclNumOps : ncclProd;
    case UCC_OP_MIN:
        return ncclMin;
    case UCC_OP_MAX:
        return ncclMax;
    default:
        return ncclNumOps;
    }
}

bool calls_can_reduce(const tutti_reduction_t *reduction)
{
    return elements[reduction->datatype].size && op_of(reduction) != ncclNumOps;
}

bool calls_leave_division(const tutti_coll_t *coll)
{
    return coll->reduction.op == UCC_OP_AVG && coll->reduction.divisor != 1 &&
           op_of(&coll->reduction) == ncclSum;
}

static ncclResult_t enqueue_reduction(const tutti_coll_t *coll, ncclComm_t comm,
                                      cudaStream_t stream)
{
    element_t element = elements[coll->reduction.datatype];
    ncclRedOp_t op = op_of(&coll->reduction);
    char *src = coll->src.base, *dst = coll->dst.base;
    size_t count = coll->bytes / element.size;
    ncclResult_t result = ncclSuccess;

    if (coll->kind == TUTTI_COLL_ALLREDUCE) {
        return nccl.AllReduce(src, dst, count, element.type, op, comm, stream);
    }
    if (coll->kind == TUTTI_COLL_REDUCE) {
        return nccl.Reduce(src, dst, count, element.type, op, (int)coll->root, comm, stream);
    }
    if (coll->kind == TUTTI_COLL_REDUCE_SCATTER) {
        return nccl.ReduceScatter(src, dst, count, element.type, op, comm, stream);
    }
    for (tutti_rank_t rank = 0; rank < coll->size && succeeded(result); rank++) {
        tutti_block_t block = tutti_coll_block(coll, &coll->src, rank);
        if (block.bytes) {
            result = nccl.Reduce(tutti_coll_address(&coll->src, block.offset),
                                 rank == coll->rank ? dst : NULL, block.bytes / element.size,
                                 element.type, op, (int)rank, comm, stream);
        }
    }
    return result;
}

tutti_block_t calls_block(const tutti_coll_t *coll, const tutti_coll_buffer_t *side,
                          tutti_rank_t peer)
{
    bool sends = side == &coll->src;
    tutti_rank_t from = sends ? coll->rank : peer, to = sends ? peer : coll->rank;
    tutti_rank_t count = tutti_side_count(coll, side);

    if (count == 0 || (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_TO_ROOT) && to != coll->root) ||
        (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_FROM_ROOT) && from != coll->root)) {
        return (tutti_block_t){0, 0};
    }
    return tutti_coll_block(coll, side, count > 1 ? peer : 0);
}

static ncclResult_t enqueue_messages(const tutti_coll_t *coll, ncclComm_t comm, cudaStream_t stream)
{
    ncclResult_t result = ncclSuccess;

    for (tutti_rank_t peer = 0; peer < coll->size && succeeded(result); peer++) {
        tutti_block_t out = calls_block(coll, &coll->src, peer),
                      in = calls_block(coll, &coll->dst, peer);
        char *src = tutti_coll_address(&coll->src, out.offset),
             *dst = tutti_coll_address(&coll->dst, in.offset);
        if (peer == coll->rank && src == dst) {
            continue;
        }
        if (out.bytes) {
            result = nccl.Send(src, out.bytes, ncclUint8, (int)peer, comm, stream);
        }
        if (in.bytes && succeeded(result)) {
            result = nccl.Recv(dst, in.bytes, ncclUint8, (int)peer, comm, stream);
        }
    }
    return result;
}

/* NCCL picks an algorithm by the size and the type; sends and receives need only their peers. */
uint64_t calls_pattern(const tutti_coll_t *coll)
{
    bool reduces = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING);
    bool is_native =
        reduces || coll->kind == TUTTI_COLL_BCAST || coll->kind == TUTTI_COLL_ALLGATHER;
    uint64_t pattern = tutti_hash_mix(coll->kind, coll->root);

    if (tutti_coll_kind_is_message(coll->kind)) {
        return pattern | 1;
    }
    if (is_native) {
        pattern = tutti_hash_mix(tutti_hash_mix(pattern, coll->bytes),
                                 coll->reduction.datatype * UCC_OP_LAST + coll->reduction.op);
    }
    for (tutti_rank_t peer = 0; (!is_native || coll->src.blocks) && peer < coll->size; peer++) {
        size_t out = calls_block(coll, &coll->src, peer).bytes;
        size_t in = calls_block(coll, &coll->dst, peer).bytes;
        pattern = tutti_hash_mix(pattern, reduces ? out : (size_t)(out > 0) * 2 + (in > 0));
    }
    return pattern | 1;
}

ncclResult_t calls_enqueue(const tutti_coll_t *coll, ncclComm_t comm, cudaStream_t stream)
{
    ncclResult_t result = nccl.GroupStart();

    if (result != ncclSuccess) {
        return result;
    }
    if (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING)) {
        result = enqueue_reduction(coll, comm, stream);
    } else if (coll->kind == TUTTI_COLL_BCAST) {
        result = nccl.Broadcast(coll->src.base, coll->dst.base, coll->bytes, ncclUint8,
                                (int)coll->root, comm, stream);
    } else if (coll->kind == TUTTI_COLL_ALLGATHER) {
        result =
            nccl.AllGather(coll->src.base, coll->dst.base, coll->bytes, ncclUint8, comm, stream);
    } else if (coll->kind == TUTTI_COLL_SEND) {
        result = nccl.Send(coll->src.base, coll->bytes, ncclUint8, !coll->rank, comm, stream);
    } else if (coll->kind == TUTTI_COLL_RECV) {
        result = nccl.Recv(coll->dst.base, coll->bytes, ncclUint8, !coll->rank, comm, stream);
    } else {
        result = enqueue_messages(coll, comm, stream);
    }
    return group_end(result);
}
