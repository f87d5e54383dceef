/* libfabric's objects: the domain, endpoints and memory regions. */
#include "components/tl/ofi/wire.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COMPLETION_BATCH 16

static bool step_failed(const char *call, int result)
{
    if (result != 0) {
        log_info("%s failed: %s", call, fi_strerror(-result));
    }
    return result != 0;
}

#define FAILS(call, ...) step_failed(#call, call(__VA_ARGS__))

bool domain_open(ofi_wire_t *wire)
{
    struct fi_info *info = wire->provider.info;
    if (FAILS(fi_fabric, info->fabric_attr, &wire->fabric, NULL) ||
        FAILS(fi_domain, wire->fabric, info, &wire->domain, NULL)) {
        return false;
    }
    /* Without a queue for its internal errors, efa aborts the process. Others may have none. */
    if (fi_eq_open(wire->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_NONE}, &wire->events,
                   NULL) != 0) {
        wire->events = NULL;
    }
    return true;
}

void domain_close(ofi_wire_t *wire)
{
    close_object(wire->events);
    close_object(wire->domain);
    close_object(wire->fabric);
}

/* A provider that has no descriptor to wait on is polled between naps. */
static bool queue_open(ofi_wire_t *wire, endpoint_t *endpoint, int *wake_fd)
{
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    if (wake_fd && fi_cq_open(wire->domain, &attr, &endpoint->queue, NULL) == 0) {
        if (fi_control(&endpoint->queue->fid, FI_GETWAIT, wake_fd) != 0) {
            *wake_fd = -1;
        }
        return true;
    }
    attr.wait_obj = FI_WAIT_NONE;
    return !FAILS(fi_cq_open, wire->domain, &attr, &endpoint->queue, NULL);
}

/* A provider that copies with CUDA calls of its own can deadlock against the application's. */
static void endpoint_forbid_cuda(ofi_wire_t *wire, endpoint_t *endpoint)
{
#if OFI_HEADERS_HAVE(1, 18)
    provider_t *provider = &wire->provider;
    if (provider->gpu.direct && provider->info->fabric_attr->api_version >= FI_VERSION(1, 18)) {
        bool agreed = fi_setopt(&endpoint->handle->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED,
                                &(bool){false}, sizeof(bool)) == 0;
        provider->gpu = gpu_direct_confirm(wire->net.config->gpu_direct, provider->gpu, agreed);
    }
#endif
}

bool endpoint_open(ofi_wire_t *wire, endpoint_t *endpoint, int *wake_fd)
{
    struct fi_info *info = wire->provider.info;
    size_t name_bytes = NAME_MOST_BYTES;
    if (FAILS(fi_av_open, wire->domain, &(struct fi_av_attr){.type = FI_AV_TABLE},
              &endpoint->vector, NULL) ||
        !queue_open(wire, endpoint, wake_fd) ||
        FAILS(fi_endpoint, wire->domain, info, &endpoint->handle, NULL)) {
        return false;
    }
    endpoint_forbid_cuda(wire, endpoint);
    if (wire->events) {
        fi_ep_bind(endpoint->handle, &wire->events->fid, 0);
    }
    if (FAILS(fi_ep_bind, endpoint->handle, &endpoint->vector->fid, 0) ||
        FAILS(fi_ep_bind, endpoint->handle, &endpoint->queue->fid, FI_TRANSMIT | FI_RECV) ||
        FAILS(fi_enable, endpoint->handle) ||
        FAILS(fi_getname, &endpoint->handle->fid, endpoint->address.name, &name_bytes)) {
        return false;
    }
    snprintf(endpoint->address.provider, sizeof endpoint->address.provider, "%s",
             info->fabric_attr->prov_name);
    endpoint->address.format = info->addr_format;
    endpoint->address_bytes = offsetof(ofi_address_t, name) + name_bytes;
    return true;
}

/* Most providers want a region to outlive its operations; cxi wants it closed before its endpoint.
 */
bool endpoint_close(ofi_wire_t *wire, endpoint_t *endpoint, void (*deregister)(net_context_t *))
{
    int result = close_object(endpoint->handle);
    deregister(&wire->net);
    if (result == -FI_EBUSY) {
        result = close_object(endpoint->handle);
    }
    if (result != 0) {
        log_error("cannot close an endpoint: %s", fi_strerror(-result));
    } else {
        close_object(endpoint->queue);
        close_object(endpoint->vector);
    }
    *endpoint = (endpoint_t){0};
    return result == 0;
}

const char *endpoint_connect(endpoint_t *endpoint, const void *address, size_t bytes,
                             uint64_t *handle)
{
    ofi_address_t peer = {0};
    memcpy(&peer, address, size_min(bytes, sizeof peer));
    peer.name[NAME_MOST_BYTES] = '\0';
    if (memcmp(&peer, &endpoint->address, offsetof(ofi_address_t, name)) != 0) {
        return "it uses another libfabric provider or address format";
    }
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    int inserted = fi_av_insert(endpoint->vector, peer.name, 1, &index, 0, NULL);
    *handle = index;
    return inserted == 1 ? NULL : "libfabric refuses its address";
}

bool endpoint_poll(endpoint_t *endpoint, void (*done)(void *operation, size_t bytes, const char *))
{
    struct fi_cq_msg_entry entries[COMPLETION_BATCH];
    ssize_t count = fi_cq_read(endpoint->queue, entries, COMPLETION_BATCH);
    for (ssize_t i = 0; i < count; i++) {
        done(entries[i].op_context, entries[i].len, NULL);
    }
    if (likely(count != -FI_EAVAIL)) {
        return count > 0;
    }
    struct fi_cq_err_entry error = {0};
    bool found = fi_cq_readerr(endpoint->queue, &error, 0) == 1;
    if (found && error.op_context) {
        done(error.op_context, 0, fi_strerror(abs(error.err)));
    }
    return found;
}

/* -FI_ENOSYS where there is no dma-buf to be had. */
static int region_open_dmabuf(ofi_wire_t *wire, struct fi_mr_attr attr, struct fid_mr **region)
{
    int result = -FI_ENOSYS;
#if OFI_HEADERS_HAVE(1, 20)
    struct iovec span = *attr.mr_iov;
    size_t page = sysconf(_SC_PAGESIZE), offset = (uintptr_t)span.iov_base % page;
    struct fi_mr_dmabuf dmabuf = {
        .offset = offset, .len = span.iov_len, .base_addr = (char *)span.iov_base - offset};
    if (!wire->provider.gpu.dmabuf ||
        wire->provider.info->fabric_attr->api_version < FI_VERSION(1, 20)) {
        return result;
    }
    dmabuf.fd = gpu_export_dmabuf(attr.device.cuda, dmabuf.base_addr,
                                  size_round_up(offset + span.iov_len, page));
    if (dmabuf.fd >= 0) {
        attr.dmabuf = &dmabuf;
        result = fi_mr_regattr(wire->domain, &attr, FI_MR_DMABUF, region);
        close(dmabuf.fd);
    }
#endif
    return result;
}

int region_open(ofi_wire_t *wire, const endpoint_t *endpoint, struct iovec span,
                tutti_memory_t memory, uint64_t access, void **region)
{
    const struct fi_domain_attr *domain = wire->provider.info->domain_attr;
    bool on_gpu = !tutti_memory_is_host(memory);
    if (!on_gpu && !(domain->mr_mode & FI_MR_LOCAL) && !(access & FI_REMOTE_READ)) {
        return 0;
    }
    /* Where the keys are ours to choose, they are hard to guess. */
    unsigned key_bits = 8 * size_min(size_max(domain->mr_key_size, 1), sizeof(uint64_t));
    struct fi_mr_attr attr = {.mr_iov = &span,
                              .iov_count = 1,
                              .access = access,
                              .requested_key =
                                  tutti_hash_mix(wire->net.id, ++wire->last_key) >> (64 - key_bits),
                              .iface = on_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM,
                              .device.cuda = memory.device};
    struct fid_mr *opened = NULL;
    int result = on_gpu ? region_open_dmabuf(wire, attr, &opened) : -FI_ENOSYS;
    if (result != 0) {
        result = fi_mr_regattr(wire->domain, &attr, 0, &opened);
    }
    if (result == 0 && (domain->mr_mode & FI_MR_ENDPOINT) &&
        ((result = fi_mr_bind(opened, &endpoint->handle->fid, 0)) != 0 ||
         (result = fi_mr_enable(opened)) != 0)) {
        fi_close(&opened->fid);
    }
    *region = result == 0 ? opened : NULL;
    return result;
}
