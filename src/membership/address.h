/* A context's address: one record for each open transport that carries messages. */
#pragma once

#include "core/context.h"

#define ADDRESS_MAX_BYTES (TUTTI_CONTEXT_MAX_TLS * (TUTTI_TL_ADDRESS_MAX_BYTES + 16) + 8)

/* Followed by its bytes, padded to a multiple of 8. A zero code ends the address. */
typedef struct {
    uint32_t code, bytes;
} address_record_t;

/* How ranks, whose plug-ins may differ, name a component to each other. Never 0. */
static inline uint32_t component_code(const tutti_component_t *component)
{
    return (uint32_t)tutti_hash_text(0, component->name) | 1;
}

/* The caller frees the result. */
ucc_status_t address_pack(const context_t *context, void **address, size_t *bytes);

/*
 * Finds a component's part of an address that came from a peer, and may be anything.
 * UCC_ERR_NOT_FOUND if it has none, UCC_ERR_INVALID_PARAM if it is malformed.
 */
ucc_status_t address_find(const void *address, size_t bytes, uint32_t code, const void **part,
                          size_t *part_bytes);
