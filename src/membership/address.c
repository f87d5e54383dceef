#include "membership/address.h"

#include <stdlib.h>
#include <string.h>

static ucc_status_t write_record(const open_component_t *open, char *packed, size_t *used)
{
    tutti_component_context_attr_t attr = {.mask = TUTTI_COMPONENT_ATTR_ADDRESS_BYTES};
    ucc_status_t status = component_get_context_attr(open->component, open->tl, &attr);

    if (status != UCC_OK) {
        return status;
    }
    if (attr.address_bytes > TUTTI_TL_ADDRESS_MAX_BYTES) {
        log_error("%s has an address of %zu bytes; the limit is %zu", open->component->name,
                  attr.address_bytes, TUTTI_TL_ADDRESS_MAX_BYTES);
        return UCC_ERR_NO_RESOURCE;
    }
    address_record_t record = {component_code(open->component), (uint32_t)attr.address_bytes};
    if (packed) {
        memcpy(packed + *used, &record, sizeof record);
        attr.mask |= TUTTI_COMPONENT_ATTR_ADDRESS;
        attr.address = packed + *used + sizeof record;
        status = component_get_context_attr(open->component, open->tl, &attr);
    }
    *used += sizeof record + size_round_up(record.bytes, 8);
    return status;
}

/* Into zeroed memory; with NULL it only counts the bytes. */
static ucc_status_t write_records(const context_t *context, char *packed, size_t *bytes)
{
    ucc_status_t status = UCC_OK;

    *bytes = 0;
    for (unsigned i = 0; i < context->n_tls && status == UCC_OK; i++) {
        if (context->tls[i].component->flags & TUTTI_COMPONENT_FLAG_MESSAGES) {
            status = write_record(&context->tls[i], packed, bytes);
        }
    }
    *bytes += sizeof(address_record_t);
    return status;
}

ucc_status_t address_pack(const context_t *context, void **address, size_t *bytes)
{
    size_t used;
    ucc_status_t status = write_records(context, NULL, &used);

    if (status != UCC_OK) {
        return status;
    }
    char *packed = calloc(1, used);
    status = packed ? write_records(context, packed, &used) : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK) {
        free(packed);
        return status;
    }
    *address = packed;
    *bytes = used;
    return UCC_OK;
}
