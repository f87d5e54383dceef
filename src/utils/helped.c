#include "utils/helped.h"

typedef struct {
    char *dst;
    const void *const *sources;
    unsigned n_sources, divisor;
    const tutti_reduction_t *reduction;
} operands_t;

static void copy_slice(void *argument, size_t offset, size_t bytes)
{
    const operands_t *operands = argument;

    copy_data(operands->dst + offset, (const char *)operands->sources[0] + offset, bytes);
}

void helped_copy_large(void *dst, const void *src, size_t bytes)
{
    tutti_services->share_work(copy_slice, &(operands_t){dst, &src}, bytes);
}

/* The kernels of predefined types cannot fail, and their elements' sizes are powers of two. */
static void reduce_slice(void *argument, size_t offset, size_t bytes)
{
    const operands_t *operands = argument;
    const tutti_reduction_t *reduction = operands->reduction;
    const void *sources[TUTTI_REDUCE_MAX_SOURCES];

    for (unsigned i = 0; i < operands->n_sources; i++) {
        sources[i] = (const char *)operands->sources[i] + offset;
    }
    reduction->host_kernel(operands->dst + offset, sources, operands->n_sources,
                           bytes / tutti_datatype_info[reduction->datatype].size, operands->divisor,
                           reduction);
}

ucc_status_t helped_reduce_large(void *dst, const void *const *sources, unsigned n_sources,
                                 size_t count, unsigned divisor, const tutti_reduction_t *reduction)
{
    tutti_services->share_work(reduce_slice,
                               &(operands_t){dst, sources, n_sources, divisor, reduction},
                               count * tutti_datatype_info[reduction->datatype].size);
    return UCC_OK;
}
