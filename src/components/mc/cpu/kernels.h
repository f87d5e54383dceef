/*
 * Host reductions. Their bits do not depend on the instruction set, the floating-point mode, the
 * alignment or the place in the buffer: every NaN result is the default quiet NaN, a NaN wins any
 * minimum or maximum, and -0 is less than +0.
 */
#pragma once

#include "plugin/datatype.h"
#include "utils/common.h"

/* Reduces as many elements as fill whole vectors, and returns how many that is. */
typedef size_t (*vector_kernel_t)(char *dst, const void *const *sources, unsigned n_sources,
                                  size_t count, unsigned divisor);

typedef struct {
    vector_kernel_t kernels[TUTTI_DATATYPE_COUNT][UCC_OP_LAST];
} vector_table_t;

extern TUTTI_HIDDEN const vector_table_t vectors_avx512, vectors_avx2, vectors_neon,
    vectors_portable;
extern TUTTI_HIDDEN const vector_table_t *vectors_in_use;

/* NULL where the pair has no meaning. */
tutti_reduce_kernel_t kernel_find(unsigned datatype, ucc_reduction_op_t op);

#define KERNEL_ENTRY(datatype, op, kernel)                                                         \
    [TUTTI_DATATYPE_INDEX(UCC_DT_##datatype)][UCC_OP_##op] = kernel
