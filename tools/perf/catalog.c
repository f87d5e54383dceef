#include "catalog.h"

#include <string.h>

enum {
    ALL_TO_ALL = OPERATION_SPLITS | OPERATION_COLLECTS,
    GATHER = OPERATION_COLLECTS | OPERATION_TO_ROOT,
    SCATTER = OPERATION_SPLITS | OPERATION_FROM_ROOT,
    REDUCE_SCATTER = OPERATION_REDUCES | OPERATION_SPLITS,
};

const operation_t operations[] = {
    {"allgather", UCC_COLL_TYPE_ALLGATHER, OPERATION_COLLECTS},
    {"allgatherv", UCC_COLL_TYPE_ALLGATHERV, OPERATION_COLLECTS | OPERATION_DST_VECTOR},
    {"allreduce", UCC_COLL_TYPE_ALLREDUCE, OPERATION_REDUCES},
    {"alltoall", UCC_COLL_TYPE_ALLTOALL, ALL_TO_ALL},
    {"alltoallv", UCC_COLL_TYPE_ALLTOALLV,
     ALL_TO_ALL | OPERATION_SRC_VECTOR | OPERATION_DST_VECTOR},
    {"barrier", UCC_COLL_TYPE_BARRIER, OPERATION_NO_DATA},
    {"bcast", UCC_COLL_TYPE_BCAST, OPERATION_FROM_ROOT},
    {"fanin", UCC_COLL_TYPE_FANIN, OPERATION_NO_DATA | OPERATION_TO_ROOT},
    {"fanout", UCC_COLL_TYPE_FANOUT, OPERATION_NO_DATA | OPERATION_FROM_ROOT},
    {"gather", UCC_COLL_TYPE_GATHER, GATHER},
    {"gatherv", UCC_COLL_TYPE_GATHERV, GATHER | OPERATION_DST_VECTOR},
    {"reduce", UCC_COLL_TYPE_REDUCE, OPERATION_REDUCES | OPERATION_TO_ROOT},
    {"reduce_scatter", UCC_COLL_TYPE_REDUCE_SCATTER, REDUCE_SCATTER},
    {"reduce_scatterv", UCC_COLL_TYPE_REDUCE_SCATTERV, REDUCE_SCATTER | OPERATION_DST_VECTOR},
    {"scatter", UCC_COLL_TYPE_SCATTER, SCATTER},
    {"scatterv", UCC_COLL_TYPE_SCATTERV, SCATTER | OPERATION_SRC_VECTOR},
    {"exchange", 0, OPERATION_EXCHANGE},
    {"memcpy", 0, OPERATION_LOCAL},
    {"reducedt", 0, OPERATION_LOCAL | OPERATION_REDUCES},
    {"reducedt_strided", 0, OPERATION_LOCAL | OPERATION_REDUCES | OPERATION_STRIDED},
    {0},
};

const datatype_t datatypes[] = {
    {"int8", UCC_DT_INT8, 1, NUMBER_SIGNED, 7},
    {"int16", UCC_DT_INT16, 2, NUMBER_SIGNED, 15},
    {"int32", UCC_DT_INT32, 4, NUMBER_SIGNED, 31},
    {"int64", UCC_DT_INT64, 8, NUMBER_SIGNED, 48},
    {"int128", UCC_DT_INT128, 16, NUMBER_SIGNED, 48},
    {"uint8", UCC_DT_UINT8, 1, NUMBER_UNSIGNED, 8},
    {"uint16", UCC_DT_UINT16, 2, NUMBER_UNSIGNED, 16},
    {"uint32", UCC_DT_UINT32, 4, NUMBER_UNSIGNED, 32},
    {"uint64", UCC_DT_UINT64, 8, NUMBER_UNSIGNED, 48},
    {"uint128", UCC_DT_UINT128, 16, NUMBER_UNSIGNED, 48},
    {"float16", UCC_DT_FLOAT16, 2, NUMBER_REAL, 11},
    {"bfloat16", UCC_DT_BFLOAT16, 2, NUMBER_REAL, 8},
    {"float32", UCC_DT_FLOAT32, 4, NUMBER_REAL, 24},
    {"float64", UCC_DT_FLOAT64, 8, NUMBER_REAL, 48},
    {"float128", UCC_DT_FLOAT128, sizeof(long double), NUMBER_REAL, 48},
    {"float32_complex", UCC_DT_FLOAT32_COMPLEX, 8, NUMBER_COMPLEX, 24},
    {"float64_complex", UCC_DT_FLOAT64_COMPLEX, 16, NUMBER_COMPLEX, 48},
    {"float128_complex", UCC_DT_FLOAT128_COMPLEX, 2 * sizeof(long double), NUMBER_COMPLEX, 48},
    {0},
};

size_t choose(const char *what, const char *name, const void *table, size_t row_size)
{
    char list[512] = "";

    for (size_t i = 0;; i++) {
        const char *known;
        memcpy(&known, (const char *)table + i * row_size, sizeof known);
        if (!known) {
            refuse("%s takes one of %s; not '%.64s'", what, list, name);
        }
        if (strcasecmp(name, known) == 0) {
            return i;
        }
        size_t length = strlen(list);
        snprintf(list + length, sizeof list - length, "%s%s", i ? ", " : "", known);
    }
}

const operation_t *operation_named(const char *name)
{
    return &operations[choose("-c", name, operations, sizeof *operations)];
}

const datatype_t *datatype_named(const char *name)
{
    return &datatypes[choose("-d", name, datatypes, sizeof *datatypes)];
}

bool datatype_has_op(const datatype_t *datatype, ucc_reduction_op_t op)
{
    return datatype->kind != NUMBER_COMPLEX || (op != UCC_OP_MIN && op != UCC_OP_MAX);
}
