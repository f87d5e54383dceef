#include "core/address.h"

#include <stdlib.h>
#include <string.h>

static ucc_status_t append_record(const open_component_t *open, char **address, size_t *used)
{
    component_context_attr_t attr = {.mask = COMPONENT_ATTR_ADDRESS_BYTES};
    ucc_status_t status = component_get_context_attr(open->component, open->tl, &attr);

    if (status != UCC_OK) {
        return status;
    }
    if (attr.address_bytes > TL_ADDRESS_MAX_BYTES) {
        log_error("%s has an address of %zu bytes; the limit is %zu", open->component->name,
                  attr.address_bytes, TL_ADDRESS_MAX_BYTES);
        return UCC_ERR_NO_RESOURCE;
    }
    address_record_t record = {component_code(open->component), (uint32_t)attr.address_bytes};
    size_t added = sizeof record + size_round_up(record.bytes, 8);
    char *longer = realloc(*address, *used + added + sizeof record);
    if (!longer) {
        return UCC_ERR_NO_MEMORY;
    }
    *address = longer;
    memset(longer + *used, 0, added + sizeof record);
    memcpy(longer + *used, &record, sizeof record);
    attr.mask |= COMPONENT_ATTR_ADDRESS;
    attr.address = longer + *used + sizeof record;
    *used += added;
    return component_get_context_attr(open->component, open->tl, &attr);
}

ucc_status_t address_pack(const context_t *context, void **address, size_t *bytes)
{
    const size_t end_bytes = sizeof(address_record_t);
    char *packed = calloc(1, end_bytes);
    ucc_status_t status = packed ? UCC_OK : UCC_ERR_NO_MEMORY;
    size_t used = 0;

    for (unsigned i = 0; i < context->n_tls && status == UCC_OK; i++) {
        if (context->tls[i].component->flags & COMPONENT_FLAG_MESSAGES) {
            status = append_record(&context->tls[i], &packed, &used);
        }
    }
    if (status != UCC_OK) {
        free(packed);
        return status;
    }
    *address = packed;
    *bytes = used + end_bytes;
    return UCC_OK;
}
