/* Element types and reductions. */
#pragma once

#include "base.h"

#include <ucc/api/uccx.h>

/* The position of a predefined type in tables: UCC's own, then the value-index pairs. */
#define TUTTI_DATATYPE_INDEX(datatype) ((unsigned)((datatype) >> UCC_DATATYPE_SHIFT))
#define TUTTI_DATATYPE_COUNT UCCX_DT_PREDEFINED_LAST
#define TUTTI_DATATYPE_GENERIC                                                                     \
    TUTTI_DATATYPE_COUNT /* the index that stands for any user-defined type */

typedef struct {
    const char *name;
    size_t size;
} tutti_datatype_info_t;

extern TUTTI_HIDDEN const tutti_datatype_info_t tutti_datatype_info[TUTTI_DATATYPE_COUNT + 1];
extern TUTTI_HIDDEN const char *const tutti_reduction_op_names[UCC_OP_LAST];

typedef struct tutti_reduction tutti_reduction_t;

/*
 * dst[i] = (sources[0][i] op sources[1][i] op ...) / divisor, from left to right, on host memory.
 * There are 1 to TUTTI_REDUCE_MAX_SOURCES sources, at any alignment. dst may be equal to any of
 * them, and overlaps none otherwise. The divisor is 1 except in the last step of an average.
 */
typedef ucc_status_t (*tutti_reduce_kernel_t)(void *dst, const void *const *sources,
                                              unsigned n_sources, size_t count, unsigned divisor,
                                              const tutti_reduction_t *reduction);

#define TUTTI_REDUCE_MAX_SOURCES 64

struct tutti_reduction {
    tutti_reduce_kernel_t host_kernel;
    const ucc_dt_generic_t *generic; /* NULL for a predefined type */
    unsigned divisor;                /* for the last step: the team size in an average, else 1 */
    uint8_t datatype;                /* an index into tutti_datatype_info */
    uint8_t op;                      /* a ucc_reduction_op_t; kernels treat UCC_OP_AVG as a sum */
};

static inline bool tutti_datatype_is_predefined(ucc_datatype_t datatype)
{
    return !(datatype & UCC_DATATYPE_CLASS_MASK) &&
           datatype < UCC_PREDEFINED_DT(TUTTI_DATATYPE_COUNT);
}
