/* The process's memory components, open while any library is. */
#pragma once

#include "settings/settings.h"

typedef struct {
    const tutti_mc_iface_t *by_type[UCC_MEMORY_TYPE_LAST];
    const tutti_mc_iface_t *detectors[UCC_MEMORY_TYPE_LAST]; /* ends with NULL */
    tutti_reduce_kernel_t host_kernels[TUTTI_DATATYPE_COUNT][UCC_OP_LAST];
} memory_registry_t;

extern TUTTI_HIDDEN memory_registry_t memory_registry;

ucc_status_t memory_open(const settings_t *settings);
void memory_close(void);

static inline const tutti_mc_iface_t *memory_component(ucc_memory_type_t type)
{
    return (unsigned)type < UCC_MEMORY_TYPE_LAST ? memory_registry.by_type[type] : NULL;
}

static inline tutti_memory_t memory_detect(const void *address)
{
    for (const tutti_mc_iface_t *const *mc = memory_registry.detectors; *mc && address; mc++) {
        tutti_memory_t memory;
        if ((*mc)->detect(address, &memory)) {
            return memory;
        }
    }
    return TUTTI_MEMORY_HOST;
}
