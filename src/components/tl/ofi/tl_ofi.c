/* The wire over a libfabric reliable-datagram endpoint. Packets have tag 0, and pieces others. */
#include "components/tl/ofi/provider.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PACKET_TAG 0
#define N_RECEIVES 32
#define COMPLETION_BATCH 16
#define NAME_MOST_BYTES 256

_Static_assert(sizeof(struct fi_context2) <= sizeof((net_op_t){0}.wire_state), "an op holds it");

/* Fixed in size, since libfabric reads a name without being told its length. */
typedef struct {
    char provider[32];
    uint32_t format;
    char name[NAME_MOST_BYTES + 1];
} ofi_address_t;

typedef struct {
    net_context_t net;
    provider_t provider;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *vector;
    struct fid_cq *queue;
    struct fid_ep *endpoint;
    ofi_address_t address;
    uint64_t last_key;
} ofi_wire_t;

static ofi_wire_t *wire_of(net_context_t *context)
{
    return container_of(context, ofi_wire_t, net);
}

static const char *wire_connect(net_link_t *link)
{
    ofi_wire_t *wire = wire_of(link->context);
    ofi_address_t peer = {0};
    memcpy(&peer, link->address.wire, size_min(link->address.wire_bytes, sizeof peer));
    peer.name[NAME_MOST_BYTES] = '\0';
    if (memcmp(&peer, &wire->address, offsetof(ofi_address_t, name)) != 0) {
        return "it uses another libfabric provider or address format";
    }
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    int inserted = fi_av_insert(wire->vector, peer.name, 1, &index, 0, NULL);
    link->handle.number = index;
    return inserted == 1 ? NULL : "libfabric refuses its address";
}

static void wire_disconnect(net_link_t *link)
{
    fi_av_remove(wire_of(link->context)->vector, &(fi_addr_t){link->handle.number}, 1, 0);
}

static bool wire_post(net_op_t *op)
{
    ofi_wire_t *wire = wire_of(op->context);
    bool is_packet = op->action == NET_SEND_PACKET || op->action == NET_RECV_PACKET;
    bool sends = net_op_is_send(op);
    void *descriptor = op->registration ? fi_mr_desc(op->registration) : NULL;
    struct fi_msg_tagged message = {.msg_iov = &(struct iovec){op->data, op->bytes},
                                    .desc = &descriptor,
                                    .iov_count = 1,
                                    .addr = sends ? op->link->handle.number : FI_ADDR_UNSPEC,
                                    .tag = is_packet ? PACKET_TAG : op->tag,
                                    .context = op};
    /* A weaker completion would leave the data with a provider that only we can drive. */
    ssize_t result =
        sends ? fi_tsendmsg(wire->endpoint, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE)
              : fi_trecvmsg(wire->endpoint, &message, FI_COMPLETION);
    if (result != 0 && result != -FI_EAGAIN) {
        net_op_done(op, fi_strerror(-result));
    }
    return result != -FI_EAGAIN;
}

static void wire_cancel(net_op_t *op)
{
    fi_cancel(&wire_of(op->context)->endpoint->fid, op);
}

static bool wire_progress(net_context_t *context)
{
    ofi_wire_t *wire = wire_of(context);
    struct fi_cq_msg_entry entries[COMPLETION_BATCH];
    ssize_t count = fi_cq_read(wire->queue, entries, COMPLETION_BATCH);
    for (ssize_t i = 0; i < count; i++) {
        net_op_t *op = entries[i].op_context;
        if (!net_op_is_send(op)) {
            op->bytes = size_min(entries[i].len, op->capacity);
        }
        net_op_done(op, NULL);
    }
    struct fi_cq_err_entry error = {0};
    if (count == -FI_EAVAIL && fi_cq_readerr(wire->queue, &error, 0) == 1) {
        if (error.op_context) {
            net_op_done(error.op_context, fi_strerror(abs(error.err)));
        }
        return true;
    }
    return count > 0;
}

static bool wire_arm(net_context_t *context)
{
    ofi_wire_t *wire = wire_of(context);
    return fi_trywait(wire->fabric, &(struct fid *){&wire->queue->fid}, 1) == FI_SUCCESS;
}

/* -FI_ENOSYS where there is no dma-buf to be had. */
static int region_open_dmabuf(ofi_wire_t *wire, const net_op_t *op, struct fi_mr_attr attr,
                              struct fid_mr **region)
{
    int result = -FI_ENOSYS;
#if OFI_HEADERS_HAVE(1, 20)
    size_t page = sysconf(_SC_PAGESIZE), offset = (uintptr_t)op->data % page;
    struct fi_mr_dmabuf dmabuf = {
        .offset = offset, .len = op->capacity, .base_addr = (char *)op->data - offset};
    if (!wire->provider.gpu.dmabuf ||
        wire->provider.info->fabric_attr->api_version < FI_VERSION(1, 20)) {
        return result;
    }
    dmabuf.fd = gpu_export_dmabuf(op->memory.device, dmabuf.base_addr,
                                  size_round_up(offset + op->capacity, page));
    if (dmabuf.fd >= 0) {
        attr.dmabuf = &dmabuf;
        result = fi_mr_regattr(wire->domain, &attr, FI_MR_DMABUF, region);
        close(dmabuf.fd);
    }
#endif
    return result;
}

static bool wire_register(net_op_t *op)
{
    ofi_wire_t *wire = wire_of(op->context);
    int mode = wire->provider.info->domain_attr->mr_mode;
    bool on_gpu = !tutti_memory_is_host(op->memory);
    if (!on_gpu && !(mode & FI_MR_LOCAL)) {
        return true;
    }
    struct fi_mr_attr attr = {.mr_iov = &(struct iovec){op->data, op->capacity},
                              .iov_count = 1,
                              .access = FI_SEND | FI_RECV,
                              .requested_key = ++wire->last_key,
                              .iface = on_gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM,
                              .device.cuda = op->memory.device};
    struct fid_mr *region = NULL;
    int result = on_gpu ? region_open_dmabuf(wire, op, attr, &region) : -FI_ENOSYS;
    if (result != 0) {
        result = fi_mr_regattr(wire->domain, &attr, 0, &region);
    }
    if (result == 0 && (mode & FI_MR_ENDPOINT) &&
        ((result = fi_mr_bind(region, &wire->endpoint->fid, 0)) != 0 ||
         (result = fi_mr_enable(region)) != 0)) {
        fi_close(&region->fid);
    }
    if (result != 0) {
        log_error("cannot register %zu bytes: %s%s", op->capacity, fi_strerror(-result),
                  on_gpu ? "; UCC_GPU_DIRECT=n stages GPU memory instead" : "");
        return false;
    }
    op->registration = region;
    return true;
}

#define close_object(object) ((object) ? fi_close(&(object)->fid) : 0)

static void wire_deregister(net_op_t *op)
{
    close_object((struct fid_mr *)op->registration);
}

/* The provider's tags are as wide as its format, from the lowest bit. */
static uint64_t wire_new_tag(net_context_t *context)
{
    uint64_t format = wire_of(context)->provider.info->ep_attr->mem_tag_format;
    bool fits = wire_of(context)->provider.info->ep_attr->max_msg_size >= NET_PIECE_BYTES;
    return fits && context->last_tag < format ? ++context->last_tag : 0;
}

static bool step_failed(const char *call, int result)
{
    if (result != 0) {
        log_info("%s failed: %s", call, fi_strerror(-result));
    }
    return result != 0;
}

#define FAILS(call, ...) step_failed(#call, call(__VA_ARGS__))

/* A provider that has no descriptor to wait on is polled between naps. */
static bool queue_open(ofi_wire_t *wire, bool may_sleep, int *wake_fd)
{
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    if (may_sleep && fi_cq_open(wire->domain, &attr, &wire->queue, NULL) == 0) {
        if (fi_control(&wire->queue->fid, FI_GETWAIT, wake_fd) != 0) {
            *wake_fd = -1;
        }
        return true;
    }
    attr.wait_obj = FI_WAIT_NONE;
    return !FAILS(fi_cq_open, wire->domain, &attr, &wire->queue, NULL);
}

/* A provider that copies with CUDA calls of its own can deadlock against the application's. */
static bool endpoint_confirm_gpu(ofi_wire_t *wire)
{
    bool agreed = true;
#if OFI_HEADERS_HAVE(1, 18)
    agreed = !wire->provider.gpu.direct ||
             wire->provider.info->fabric_attr->api_version < FI_VERSION(1, 18) ||
             fi_setopt(&wire->endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED,
                       &(bool){false}, sizeof(bool)) == 0;
#endif
    const char *error = gpu_direct_confirm(wire->provider.gpu.direct, agreed);
    if (error) {
        log_error("%s", error);
    }
    return !error;
}

static bool endpoint_open(ofi_wire_t *wire, bool may_sleep, net_setup_t *setup)
{
    struct fi_info *info = wire->provider.info;
    size_t name_bytes = NAME_MOST_BYTES;
    if (FAILS(fi_fabric, info->fabric_attr, &wire->fabric, NULL) ||
        FAILS(fi_domain, wire->fabric, info, &wire->domain, NULL) ||
        FAILS(fi_av_open, wire->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &wire->vector,
              NULL) ||
        !queue_open(wire, may_sleep, &setup->wake_fd) ||
        FAILS(fi_endpoint, wire->domain, info, &wire->endpoint, NULL) ||
        !endpoint_confirm_gpu(wire) || FAILS(fi_ep_bind, wire->endpoint, &wire->vector->fid, 0) ||
        FAILS(fi_ep_bind, wire->endpoint, &wire->queue->fid, FI_TRANSMIT | FI_RECV) ||
        FAILS(fi_enable, wire->endpoint) ||
        FAILS(fi_getname, &wire->endpoint->fid, wire->address.name, &name_bytes)) {
        return false;
    }
    snprintf(wire->address.provider, sizeof wire->address.provider, "%s",
             info->fabric_attr->prov_name);
    wire->address.format = info->addr_format;
    setup->address = &wire->address;
    setup->address_bytes = offsetof(ofi_address_t, name) + name_bytes;
    return true;
}

static const net_wire_t ofi_wire = {.connect = wire_connect,
                                    .disconnect = wire_disconnect,
                                    .post = wire_post,
                                    .cancel = wire_cancel,
                                    .progress = wire_progress,
                                    .arm = wire_arm,
                                    .register_buffer = wire_register,
                                    .deregister_buffer = wire_deregister,
                                    .new_tag = wire_new_tag};

static void tl_ofi_context_destroy(tutti_tl_context_t *context)
{
    ofi_wire_t *wire = container_of(context, ofi_wire_t, net.base);
    net_context_leave(&wire->net);
    close_object(wire->endpoint);
    net_context_cleanup(&wire->net);
    close_object(wire->queue);
    close_object(wire->vector);
    close_object(wire->domain);
    close_object(wire->fabric);
    fi_freeinfo(wire->provider.info);
    free(wire);
}

static ucc_status_t wire_start(net_context_t *context, const tutti_tl_params_t *params)
{
    ofi_wire_t *wire = wire_of(context);
    const char *lack = provider_choose(params, &wire->provider);
    if (lack) {
        log_info("%s", lack);
        return UCC_ERR_NO_RESOURCE;
    }
    const struct fi_info *info = wire->provider.info;
    log_info("provider %s on device '%s'", info->fabric_attr->prov_name, wire->provider.device);
    net_setup_t setup = {.wire = &ofi_wire,
                         .packet_bytes =
                             size_min(wire->net.config->packet_bytes,
                                      info->ep_attr->max_msg_size - sizeof(packet_header_t)),
                         .n_receives = size_min(N_RECEIVES, size_div_up(info->rx_attr->size, 2)),
                         .wake_fd = -1,
                         .interfaces = wire->provider.device,
                         .gpu = wire->provider.gpu};
    if (net_gpu_accept(setup.gpu) != UCC_OK || !endpoint_open(wire, params->may_sleep, &setup)) {
        return UCC_ERR_NO_RESOURCE;
    }
    return net_context_start(&wire->net, &setup);
}

static ucc_status_t tl_ofi_context_create(const tutti_tl_params_t *params,
                                          tutti_tl_context_t **context)
{
    return net_context_create(params, sizeof(ofi_wire_t), wire_start, tl_ofi_context_destroy,
                              context);
}

static ucc_status_t tl_ofi_report(const void *config, FILE *stream)
{
    tutti_peer_t self = {0};
    place_detect(&self.place);
    provider_t provider;
    const char *lack =
        provider_choose(&(tutti_tl_params_t){.config = config, .self = &self}, &provider);
    fprintf(stream, "libfabric %u.%u, ", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    if (lack) {
        fprintf(stream, "but %s\n", lack);
        return UCC_ERR_NO_RESOURCE;
    }
    fprintf(stream, "provider %s on device '%s'\n", provider.info->fabric_attr->prov_name,
            provider.device);
    net_gpu_report("GPU-direct", provider.gpu, stream);
    fi_freeinfo(provider.info);
    return provider.gpu.unmet ? UCC_ERR_NOT_SUPPORTED : UCC_OK;
}

static const tutti_tl_iface_t tl_ofi = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/ofi",
                  .score = 8,
                  .flags = TUTTI_COMPONENT_FLAG_NETWORK | TUTTI_COMPONENT_FLAG_MESSAGES,
                  .config = {net_config_fields, sizeof(net_config_t)},
                  .report = tl_ofi_report},
    .context_create = tl_ofi_context_create,
    .context_destroy = tl_ofi_context_destroy,
    NET_IFACE_ENTRIES,
};

TUTTI_COMPONENT_EXPORT(tl_ofi);
