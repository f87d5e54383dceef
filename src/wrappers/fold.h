/* A reduction from left to right over more sources than one call of a kernel takes. */
#pragma once

#include "plugin/datatype.h"

typedef struct {
    const tutti_reduction_t *reduction; /* of a floating-point type */
    tutti_reduce_kernel_t kernel;
    tutti_reduce_kernel_t float32_kernel; /* of the same operation, in which halves accumulate */
    char *sources;                        /* one after another; the first is overwritten */
    size_t n_sources, bytes, element_size;
} fold_t;

/* dst may be the first source. */
void fold_in_order(const fold_t *fold, char *dst);
