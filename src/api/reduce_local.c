/* uccx_reduce_local: the reduction kernels, with no team. */
#include "core/generic.h"
#include "core/memory.h"
#include "core/overlap.h"

#define REFUSE(status, why) log_failure(status, "uccx_reduce_local: " why)

static ucc_status_t find_reduction(ucc_datatype_t datatype, ucc_reduction_op_t op,
                                   tutti_reduction_t *reduction, size_t *size)
{
    bool predefined = tutti_datatype_is_predefined(datatype);
    unsigned index = TUTTI_DATATYPE_INDEX(datatype);

    if (datatype_size(datatype, size) != UCC_OK || (predefined && (unsigned)op >= UCC_OP_LAST)) {
        return REFUSE(UCC_ERR_INVALID_PARAM,
                      "op is no reduction, or datatype no contiguous datatype");
    }
    *reduction = predefined ? (tutti_reduction_t){memory_registry.host_kernels[index][op], NULL, 1,
                                                  index, op}
                            : (tutti_reduction_t){generic_kernel(datatype), generic_of(datatype), 1,
                                                  TUTTI_DATATYPE_GENERIC, UCC_OP_SUM};
    return reduction->host_kernel
               ? UCC_OK
               : REFUSE(UCC_ERR_NOT_SUPPORTED, "op has no meaning for the datatype");
}

ucc_status_t uccx_reduce_local(const ucc_coll_buffer_info_t *dst, const void *const *sources,
                               uint32_t n_sources, ucc_reduction_op_t op)
{
    tutti_reduction_t reduction;
    size_t element_size = 0;
    tutti_mc_fence_t *fence = NULL;

    if (!memory_component(UCC_MEMORY_TYPE_HOST)) {
        return REFUSE(UCC_ERR_NO_RESOURCE, "no library is live; call ucc_init first");
    }
    if (!dst || !sources || n_sources == 0 || n_sources > TUTTI_REDUCE_MAX_SOURCES) {
        return REFUSE(UCC_ERR_INVALID_PARAM, "it needs dst, and 1 to 64 sources");
    }
    ucc_status_t status = find_reduction(dst->datatype, op, &reduction, &element_size);
    if (status != UCC_OK || dst->count == 0) {
        return status;
    }
    bool detects = dst->mem_type != UCC_MEMORY_TYPE_HOST;
    tutti_memory_t memory = detects ? memory_detect(dst->buffer) : TUTTI_MEMORY_HOST;
    for (uint32_t i = 0; i < n_sources; i++) {
        tutti_memory_t own = detects ? memory_detect(sources[i]) : TUTTI_MEMORY_HOST;
        if (!dst->buffer || !sources[i] ||
            tutti_memory_is_host(own) != tutti_memory_is_host(memory) ||
            own.device != memory.device) {
            return REFUSE(UCC_ERR_INVALID_PARAM,
                          "a buffer is NULL, or not in the same memory as dst");
        }
        if (overlap_is_partial(dst->buffer, sources[i], dst->count * element_size)) {
            return REFUSE(UCC_ERR_INVALID_PARAM, "dst overlaps a source without being that source");
        }
    }
    const tutti_mc_iface_t *mc = memory_component(memory.type);
    if (!mc->can_reduce(&reduction)) {
        return REFUSE(UCC_ERR_NOT_SUPPORTED, "a GPU cannot reduce this datatype");
    }
    unsigned divisor = reduction.op == UCC_OP_AVG ? n_sources : 1;
    status = mc->reduce(&(tutti_mc_reduce_t){dst->buffer, sources, n_sources, dst->count, divisor,
                                             &reduction, memory},
                        &fence);
    return status == UCC_OK ? mc->test(fence, true) : status;
}
