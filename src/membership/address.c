#include "membership/address.h"

#include <stdlib.h>
#include <string.h>

/* The record goes in front of the zero one that ends the address. */
static ucc_status_t append_record(tutti_tl_context_t *tl, char **packed, size_t *used)
{
    const tutti_component_t *component = &tl->iface->component;
    tutti_component_context_attr_t attr = {.mask = TUTTI_COMPONENT_ATTR_ADDRESS_BYTES};
    ucc_status_t status = component_get_context_attr(component, tl, &attr);

    if (status != UCC_OK) {
        return status;
    }
    if (attr.address_bytes > TUTTI_TL_ADDRESS_MAX_BYTES) {
        log_error("%s has an address of %zu bytes; the limit is %zu", component->name,
                  attr.address_bytes, TUTTI_TL_ADDRESS_MAX_BYTES);
        return UCC_ERR_NO_RESOURCE;
    }
    address_record_t record = {component_code(component), (uint32_t)attr.address_bytes};
    size_t added = sizeof record + size_round_up(record.bytes, 8);
    char *longer = realloc(*packed, *used + added);
    if (!longer) {
        return UCC_ERR_NO_MEMORY;
    }
    *packed = longer;
    memcpy(longer + *used - sizeof record, &record, sizeof record);
    attr.mask |= TUTTI_COMPONENT_ATTR_ADDRESS;
    attr.address = memset(longer + *used, 0, added);
    *used += added;
    return component_get_context_attr(component, tl, &attr);
}

ucc_status_t address_pack(const context_t *context, void **address, size_t *bytes)
{
    size_t used = sizeof(address_record_t);
    char *packed = calloc(1, used);
    ucc_status_t status = packed ? UCC_OK : UCC_ERR_NO_MEMORY;

    for (unsigned i = 0; i < context->n_pollers && status == UCC_OK; i++) {
        status = append_record(context->pollers[i], &packed, &used);
    }
    if (status != UCC_OK) {
        free(packed);
        return status;
    }
    *address = packed;
    *bytes = used;
    return UCC_OK;
}
