/* mc/cpu: host memory. All its work is done when a call returns. */
#include "components/mc/cpu/kernels.h"
#include "plugin/mc.h"
#include "utils/helped.h"

#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

typedef enum { VECTORS_PORTABLE, VECTORS_NEON, VECTORS_AVX2, VECTORS_AVX512 } vectors_t;

static const char *const vectors_names[] = {"portable", "neon", "avx2", "avx512", NULL};

typedef struct {
    unsigned vectors;
} cpu_config_t;

static const tutti_config_field_t cpu_fields[] = {
    {.name = "VECTORS",
     .fallback = "avx512",
     .doc = "The widest instruction set that reductions may use. Results do not depend on it.",
     .type = TUTTI_CONFIG_CHOICE,
     .offset = offsetof(cpu_config_t, vectors),
     .flags = TUTTI_CONFIG_HIDDEN,
     .choices = vectors_names},
    {0},
};

static vectors_t vectors_choose(const cpu_config_t *config, const vector_table_t **table)
{
#ifdef __x86_64__
    if (config->vectors >= VECTORS_AVX512 && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        *table = &vectors_avx512;
        return VECTORS_AVX512;
    }
    unsigned eax, ebx, ecx, edx;
    if (config->vectors >= VECTORS_AVX2 && __builtin_cpu_supports("avx2") &&
        __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C)) {
        *table = &vectors_avx2;
        return VECTORS_AVX2;
    }
#elif defined(__aarch64__)
    if (config->vectors >= VECTORS_NEON) {
        *table = &vectors_neon;
        return VECTORS_NEON;
    }
#endif
    *table = &vectors_portable;
    return VECTORS_PORTABLE;
}

static ucc_status_t cpu_open(const void *config)
{
    vectors_t chosen = vectors_choose(config, &vectors_in_use);
    log_debug("reductions use %s kernels", vectors_names[chosen]);
    return UCC_OK;
}

static ucc_status_t cpu_report(const void *config, FILE *stream)
{
    const vector_table_t *table;
    fprintf(stream, "reductions use %s kernels\n", vectors_names[vectors_choose(config, &table)]);
    return UCC_OK;
}

static ucc_status_t cpu_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer)
{
    return posix_memalign(buffer, 64, size_max(bytes, 1)) == 0 ? UCC_OK : UCC_ERR_NO_MEMORY;
}

static void cpu_free(tutti_memory_t memory, bool staging, size_t bytes, void *buffer)
{
    free(buffer);
}

static ucc_status_t cpu_copy(tutti_memory_t memory, void *dst, const void *src, size_t bytes,
                             tutti_mc_fence_t **fence)
{
    if (bytes > 0 && dst != src) {
        helped_copy(dst, src, bytes);
    }
    *fence = NULL;
    return UCC_OK;
}

static ucc_status_t cpu_reduce(const tutti_mc_reduce_t *work, tutti_mc_fence_t **fence)
{
    const tutti_reduction_t *reduction = work->reduction;
    size_t bytes = work->count * tutti_datatype_info[reduction->datatype].size;

    *fence = NULL;
    return helped_kernel(reduction, bytes)(work->dst, work->sources, work->n_sources, work->count,
                                           work->divisor, reduction);
}

static ucc_status_t cpu_test(tutti_mc_fence_t *fence, bool block)
{
    return UCC_OK;
}

static bool cpu_can_reduce(const tutti_reduction_t *reduction)
{
    return reduction->host_kernel != NULL;
}

static const tutti_mc_iface_t cpu_iface = {
    .component = {.layer = TUTTI_LAYER_MC,
                  .name = "mc/cpu",
                  .config = {cpu_fields, sizeof(cpu_config_t)},
                  .report = cpu_report},
    .memory_types = 1u << UCC_MEMORY_TYPE_HOST,
    .open = cpu_open,
    .alloc = cpu_alloc,
    .free = cpu_free,
    .copy = cpu_copy,
    .reduce = cpu_reduce,
    .test = cpu_test,
    .can_reduce = cpu_can_reduce,
    .host_kernel = kernel_find,
};

TUTTI_COMPONENT_EXPORT(cpu_iface);
