/* A context has one domain, with an endpoint for packets and one for zero-copy reads. */
#pragma once

#include "components/tl/ofi/provider.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#define NAME_MOST_BYTES 256

/* Fixed in size, since libfabric reads a name without being told its length. */
typedef struct {
    char provider[32];
    uint32_t format;
    char name[NAME_MOST_BYTES + 1];
} ofi_address_t;

typedef struct {
    struct fid_ep *handle;
    struct fid_av *vector;
    struct fid_cq *queue;
    ofi_address_t address;
    size_t address_bytes;
} endpoint_t;

typedef struct {
    net_context_t net;
    provider_t provider;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_eq *events;
    endpoint_t packets, bulk;
    uint64_t last_key;
    unsigned idle_polls;
    bool owes_cancels;
} ofi_wire_t;

extern TUTTI_HIDDEN const bulk_wire_t ofi_bulk_wire;

static inline ofi_wire_t *wire_of(net_context_t *context)
{
    return container_of(context, ofi_wire_t, net);
}

#define close_object(object) ((object) ? fi_close(&(object)->fid) : 0)

bool cache_misses_unmapping(ofi_wire_t *wire);

bool domain_open(ofi_wire_t *wire);
void domain_close(ofi_wire_t *wire);

/* With `wake_fd`, sets that if the provider has a descriptor to wait on. */
bool endpoint_open(ofi_wire_t *wire, endpoint_t *endpoint, int *wake_fd);
/* `deregister` closes the endpoint's regions. False if the provider may still use their memory. */
bool endpoint_close(ofi_wire_t *wire, endpoint_t *endpoint, void (*deregister)(net_context_t *));
/* Returns the reason if it cannot. */
const char *endpoint_connect(endpoint_t *endpoint, const void *address, size_t bytes,
                             uint64_t *handle);
/* Passes finished operations to `done`, with NULL or the error. True if there were any. */
bool endpoint_poll(endpoint_t *endpoint, void (*done)(void *operation, size_t bytes, const char *));

/* Leaves *region alone where the provider needs none for this access. Returns libfabric's code. */
int region_open(ofi_wire_t *wire, const endpoint_t *endpoint, struct iovec span,
                tutti_memory_t memory, uint64_t access, void **region);

static inline void *region_descriptor(void *region)
{
    return region ? fi_mr_desc(region) : NULL;
}

static inline void region_close(void **region)
{
    close_object((struct fid_mr *)*region);
    *region = NULL;
}
