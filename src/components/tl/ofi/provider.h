/* Chooses a libfabric provider and device, and decides on GPU-direct, by fi_getinfo alone. */
#pragma once

#include "net/net.h"

#include <rdma/fabric.h>

#define OFI_HEADERS_HAVE(major, minor)                                                             \
    (FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(major, minor))

typedef struct {
    struct fi_info *info; /* for fi_freeinfo */
    const char *device;   /* in info */
    bool rdma;
    gpu_decision_t gpu;
    net_zero_copy_t zero_copy;
} provider_t;

/* Returns the reason if there is none. */
const char *provider_choose(const tutti_tl_params_t *params, provider_t *provider);
