/* User-defined datatypes. */
#pragma once

#include "core/context.h"

struct ucc_dt_generic {
    ucc_generic_dt_ops_t ops; /* with its flags valid */
    void *context;
    ucc_dt_generic_t
        *named; /* what callbacks are told: itself, or the type that it is packed for */
};

static inline const ucc_dt_generic_t *generic_of(ucc_datatype_t datatype)
{
    uintptr_t address = datatype & ~(uint64_t)UCC_DATATYPE_CLASS_MASK;
    return (const ucc_dt_generic_t *)address; // NOLINT(performance-no-int-to-ptr)
}

/* UCC_OK, ARGS_NEED_PACKING, or UCC_ERR_INVALID_PARAM if it is no live datatype. */
ucc_status_t datatype_size(ucc_datatype_t datatype, size_t *size);
/* NULL if the datatype has no reduction. */
tutti_reduce_kernel_t generic_kernel(ucc_datatype_t datatype);
/* A contiguous datatype for the packed elements of another, with the same reduction. */
ucc_status_t generic_create_packed(const ucc_dt_generic_t *type, size_t element_size,
                                   ucc_datatype_t *datatype);
