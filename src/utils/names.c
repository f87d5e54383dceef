#include "plugin/coll.h"

const char *const tutti_coll_kind_names[TUTTI_COLL_ALL_KINDS] = {
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "barrier",
    "bcast",
    "fanin",
    "fanout",
    "gather",
    "gatherv",
    "reduce",
    "reduce_scatter",
    "reduce_scatterv",
    "scatter",
    "scatterv",
    "scan",
    "exscan",
    "send",
    "recv",
    "neighbor_exchange",
    "set-up",
};

const char *const tutti_memory_type_names[UCC_MEMORY_TYPE_LAST] = {
    "host", "cuda", "cuda_managed", "rocm", "rocm_managed",
};

#define TYPE(datatype, name, size) [TUTTI_DATATYPE_INDEX(datatype)] = {name, size}

const tutti_datatype_info_t tutti_datatype_info[TUTTI_DATATYPE_COUNT + 1] = {
    TYPE(UCC_DT_INT8, "int8", 1),
    TYPE(UCC_DT_INT16, "int16", 2),
    TYPE(UCC_DT_INT32, "int32", 4),
    TYPE(UCC_DT_INT64, "int64", 8),
    TYPE(UCC_DT_INT128, "int128", 16),
    TYPE(UCC_DT_UINT8, "uint8", 1),
    TYPE(UCC_DT_UINT16, "uint16", 2),
    TYPE(UCC_DT_UINT32, "uint32", 4),
    TYPE(UCC_DT_UINT64, "uint64", 8),
    TYPE(UCC_DT_UINT128, "uint128", 16),
    TYPE(UCC_DT_FLOAT16, "float16", 2),
    TYPE(UCC_DT_FLOAT32, "float32", 4),
    TYPE(UCC_DT_FLOAT64, "float64", 8),
    TYPE(UCC_DT_BFLOAT16, "bfloat16", 2),
    TYPE(UCC_DT_FLOAT128, "float128", sizeof(long double)),
    TYPE(UCC_DT_FLOAT32_COMPLEX, "float32_complex", 8),
    TYPE(UCC_DT_FLOAT64_COMPLEX, "float64_complex", 16),
    TYPE(UCC_DT_FLOAT128_COMPLEX, "float128_complex", 2 * sizeof(long double)),
    TYPE(UCCX_DT_INT32_INDEX, "int32_index", sizeof(uccx_int32_index_t)),
    TYPE(UCCX_DT_INT64_INDEX, "int64_index", sizeof(uccx_int64_index_t)),
    TYPE(UCCX_DT_FLOAT32_INDEX, "float32_index", sizeof(uccx_float32_index_t)),
    TYPE(UCCX_DT_FLOAT64_INDEX, "float64_index", sizeof(uccx_float64_index_t)),
    [TUTTI_DATATYPE_GENERIC] = {"generic", 0},
};

const char *const tutti_reduction_op_names[UCC_OP_LAST] = {
    [UCC_OP_SUM] = "sum",   [UCC_OP_PROD] = "prod",     [UCC_OP_MAX] = "max",
    [UCC_OP_MIN] = "min",   [UCC_OP_LAND] = "land",     [UCC_OP_LOR] = "lor",
    [UCC_OP_LXOR] = "lxor", [UCC_OP_BAND] = "band",     [UCC_OP_BOR] = "bor",
    [UCC_OP_BXOR] = "bxor", [UCC_OP_MAXLOC] = "maxloc", [UCC_OP_MINLOC] = "minloc",
    [UCC_OP_AVG] = "avg",
};
