/* Copies and reductions on the host, which helper threads share if they are large. */
#pragma once

#include "plugin/component.h"
#include "utils/copy.h"

/* Less than this is not worth sharing, even with helpers that are awake. */
#define HELPED_LEAST_BYTES (512 * KIB)

void helped_copy_large(void *dst, const void *src, size_t bytes);
ucc_status_t helped_reduce_large(void *dst, const void *const *sources, unsigned n_sources,
                                 size_t count, unsigned divisor,
                                 const tutti_reduction_t *reduction);

static inline void helped_copy(void *dst, const void *src, size_t bytes)
{
    if (likely(bytes < HELPED_LEAST_BYTES)) {
        copy_data(dst, src, bytes);
    } else {
        helped_copy_large(dst, src, bytes);
    }
}

/* A user's operation need not be thread-safe. */
static inline bool helped_can_reduce(const tutti_reduction_t *reduction, size_t bytes)
{
    return unlikely(bytes >= HELPED_LEAST_BYTES) && !reduction->generic;
}

/* The kernel to call for a result of that size. Its bits are those of host_kernel. */
static inline tutti_reduce_kernel_t helped_kernel(const tutti_reduction_t *reduction, size_t bytes)
{
    return helped_can_reduce(reduction, bytes) ? helped_reduce_large : reduction->host_kernel;
}
