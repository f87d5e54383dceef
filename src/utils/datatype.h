/* Element types and reductions. */
#ifndef TUTTI_UTILS_DATATYPE_H
#define TUTTI_UTILS_DATATYPE_H

#include "ucc/api/uccx.h"
#include "utils/compiler.h"

/* The position of a predefined type in tables: UCC's own, then the value-index pairs. */
#define DATATYPE_INDEX(datatype) ((unsigned)((datatype) >> UCC_DATATYPE_SHIFT))
#define DATATYPE_COUNT UCCX_DT_PREDEFINED_LAST
#define DATATYPE_GENERIC DATATYPE_COUNT /* the index that stands for any user-defined type */

typedef struct {
    const char *name;
    size_t size;
} datatype_info_t;

extern HIDDEN const datatype_info_t datatype_info[DATATYPE_COUNT + 1];
extern HIDDEN const char *const reduction_op_names[UCC_OP_LAST];

typedef struct reduction reduction_t;

/*
 * dst[i] = (sources[0][i] op sources[1][i] op ...) / divisor, from left to right, on host memory.
 * There are 1 to REDUCE_MAX_SOURCES sources, at any alignment. dst may be equal to any of them, and
 * overlaps none otherwise. The divisor is 1 except in the last step of an average.
 */
typedef ucc_status_t (*reduce_kernel_t)(void *dst, const void *const *sources, unsigned n_sources,
                                        size_t count, unsigned divisor,
                                        const reduction_t *reduction);

#define REDUCE_MAX_SOURCES 64

struct reduction {
    reduce_kernel_t host_kernel;
    const ucc_dt_generic_t *generic; /* NULL for a predefined type */
    unsigned divisor;                /* for the last step: the team size in an average, else 1 */
    uint8_t datatype;                /* an index into datatype_info */
    uint8_t op;                      /* a ucc_reduction_op_t; kernels treat UCC_OP_AVG as a sum */
};

static ALWAYS_INLINE bool datatype_is_predefined(ucc_datatype_t datatype)
{
    return !(datatype & UCC_DATATYPE_CLASS_MASK) && datatype < UCC_PREDEFINED_DT(DATATYPE_COUNT);
}

#endif
