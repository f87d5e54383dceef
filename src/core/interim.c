/* Lets the library link until the rest of the core defines these. */
#include "core/device.h"
#include "core/generic.h"
#include "core/mem_map.h"

#define WEAK __attribute__((weak))
WEAK ucc_status_t device_prepare(task_t *t)
{
    return UCC_ERR_NOT_SUPPORTED;
}
WEAK ucc_status_t generic_element_size(ucc_datatype_t d, size_t *s)
{
    return UCC_ERR_INVALID_PARAM;
}
WEAK reduce_kernel_t generic_kernel(ucc_datatype_t d)
{
    return NULL;
}
WEAK ucc_status_t generic_build_packed(request_t *r, ucc_coll_args_t *a, void *d)
{
    return UCC_ERR_NOT_IMPLEMENTED;
}
WEAK ucc_status_t segments_create(context_t *c, const ucc_mem_map_params_t *p)
{
    return UCC_OK;
}
WEAK void segments_destroy(context_t *c)
{
}
WEAK ucc_status_t mem_map_build(request_t *r, ucc_coll_args_t *a, void *d)
{
    return request_build(r, a);
}
