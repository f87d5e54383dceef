#include "utils/coll.h"

const char *const coll_kind_names[COLL_ALL_KINDS] = {
    "allgather", "allgatherv", "allreduce",      "alltoall",        "alltoallv",
    "barrier",   "bcast",      "fanin",          "fanout",          "gather",
    "gatherv",   "reduce",     "reduce_scatter", "reduce_scatterv", "scatter",
    "scatterv",  "send",       "recv",           "set-up",
};

const char *const memory_type_names[UCC_MEMORY_TYPE_LAST] = {
    "host", "cuda", "cuda_managed", "rocm", "rocm_managed",
};
