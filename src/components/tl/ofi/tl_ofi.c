/* The wire over a libfabric reliable-datagram endpoint. Packets have tag 0, and pieces others. */
#include "components/tl/ofi/wire.h"
#include "utils/clock.h"

#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LINGER_NS (50 * NS_PER_MS)
#define PACKET_TAG 0
#define N_RECEIVES 32
#define IDLE_POLLS_PER_EVENT 1024

_Static_assert(sizeof(struct fi_context2) <= sizeof((net_op_t){0}.wire_state), "an op holds it");

static const char *wire_connect(net_link_t *link)
{
    return endpoint_connect(&wire_of(link->context)->packets, link->address.wire,
                            link->address.wire_bytes, &link->handle.number);
}

static void wire_disconnect(net_link_t *link)
{
    fi_av_remove(wire_of(link->context)->packets.vector, &(fi_addr_t){link->handle.number}, 1, 0);
}

static bool wire_post(net_op_t *op)
{
    ofi_wire_t *wire = wire_of(op->context);
    bool is_packet = op->action == NET_SEND_PACKET || op->action == NET_RECV_PACKET;
    bool sends = net_op_is_send(op);
    void *descriptor = region_descriptor(op->registration);
    struct fi_msg_tagged message = {.msg_iov = &(struct iovec){op->data, op->bytes},
                                    .desc = &descriptor,
                                    .iov_count = 1,
                                    .addr = sends ? op->link->handle.number : FI_ADDR_UNSPEC,
                                    .tag = is_packet ? PACKET_TAG : op->tag,
                                    .context = op};
    /* A weaker completion would leave the data with a provider that only we can drive. */
    ssize_t result =
        sends ? fi_tsendmsg(wire->packets.handle, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE)
              : fi_trecvmsg(wire->packets.handle, &message, FI_COMPLETION);
    if (result != 0 && result != -FI_EAGAIN) {
        net_op_done(op, fi_strerror(-result));
    }
    return result != -FI_EAGAIN;
}

static void wire_cancel(net_op_t *op)
{
    ofi_wire_t *wire = wire_of(op->context);
    wire->owes_cancels |= fi_cancel(&wire->packets.handle->fid, op) == -FI_EAGAIN;
}

static COLD void cancels_repeat(ofi_wire_t *wire)
{
    wire->owes_cancels = false;
    tutti_list_for_each(member, &wire->net.ops) {
        net_op_t *op = container_of(member, net_op_t, member);
        if (op->posted && op->action == NET_RECV_PIECE && !op->transfer) {
            wire_cancel(op);
        }
    }
}

/* An error that belongs to no operation may have lost any packet. */
static COLD void events_poll(ofi_wire_t *wire)
{
    struct fi_eq_err_entry error = {0};
    if (!wire->events || fi_eq_readerr(wire->events, &error, 0) <= 0) {
        return;
    }
    log_error("the provider reports an internal error: %s", fi_strerror(abs(error.err)));
    tutti_list_for_each(member, &wire->net.links) {
        net_link_t *link = container_of(member, net_link_t, member);
        if (link->met) {
            net_link_break(link, "the provider reported an internal error");
        }
    }
}

static void on_done(void *operation, size_t bytes, const char *error)
{
    net_op_t *op = operation;
    if (!net_op_is_send(op)) {
        op->bytes = size_min(bytes, op->capacity);
    }
    net_op_done(op, error);
}

static bool wire_progress(net_context_t *context)
{
    ofi_wire_t *wire = wire_of(context);
    bool moved = endpoint_poll(&wire->packets, on_done);
    if (unlikely(wire->owes_cancels)) {
        cancels_repeat(wire);
    }
    if (!moved && ++wire->idle_polls % IDLE_POLLS_PER_EVENT == 0) {
        events_poll(wire);
    }
    return moved;
}

static bool wire_arm(net_context_t *context)
{
    ofi_wire_t *wire = wire_of(context);
    return fi_trywait(wire->fabric, &(struct fid *){&wire->packets.queue->fid}, 1) == FI_SUCCESS;
}

static bool wire_register(net_op_t *op)
{
    ofi_wire_t *wire = wire_of(op->context);
    int result = region_open(wire, &wire->packets, (struct iovec){op->data, op->capacity},
                             op->memory, FI_SEND | FI_RECV, &op->registration);
    if (result != 0) {
        log_error("cannot register %zu bytes: %s; %s", op->capacity, fi_strerror(-result),
                  tutti_memory_is_host(op->memory) ? "see ulimit -l"
                                                   : "UCC_GPU_DIRECT=n stages GPU memory instead");
    }
    return result == 0;
}

static void wire_deregister(net_op_t *op)
{
    region_close(&op->registration);
}

static void wire_deregister_all(net_context_t *context)
{
    tutti_list_for_each(member, &context->ops) {
        wire_deregister(container_of(member, net_op_t, member));
    }
}

/* The provider's tags are as wide as its format, from the lowest bit. */
static uint64_t wire_new_tag(net_context_t *context)
{
    uint64_t format = wire_of(context)->provider.info->ep_attr->mem_tag_format;
    bool fits = wire_of(context)->provider.info->ep_attr->max_msg_size >= NET_PIECE_BYTES;
    return fits && context->last_tag < format ? ++context->last_tag : 0;
}

static const net_wire_t ofi_wire = {.connect = wire_connect,
                                    .disconnect = wire_disconnect,
                                    .post = wire_post,
                                    .cancel = wire_cancel,
                                    .progress = wire_progress,
                                    .arm = wire_arm,
                                    .register_buffer = wire_register,
                                    .deregister_buffer = wire_deregister,
                                    .new_tag = wire_new_tag,
                                    .keeps_no_link = true};

/*
 * Over verbs, rxm 1.17 crashes on a message that arrives unread while its endpoint closes. A peer's
 * rxm may answer even the last goodbye, with credits of its own, so keep reading for a while.
 */
static void linger(ofi_wire_t *wire)
{
    if (wire->packets.handle && !tutti_list_is_empty(&wire->net.links) &&
        strncmp(wire->packets.address.provider, "verbs", 5) == 0) {
        for (uint64_t end = clock_now() + LINGER_NS; clock_now() < end;) {
            usleep(1000);
            net_progress(&wire->net.base);
        }
    }
}

static void tl_ofi_context_destroy(tutti_tl_context_t *context)
{
    ofi_wire_t *wire = container_of(context, ofi_wire_t, net.base);
    net_context_leave(&wire->net);
    linger(wire);
    if (!endpoint_close(wire, &wire->packets, wire_deregister_all)) {
        tutti_list_for_each_safe(member, &wire->net.ops) {
            net_op_abandon(container_of(member, net_op_t, member));
        }
    }
    net_context_cleanup(&wire->net);
    domain_close(wire);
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
                         .pins = wire->provider.rdma,
                         .bulk = &ofi_bulk_wire,
                         .zero_copy = wire->provider.zero_copy};
    if (!domain_open(wire) ||
        !endpoint_open(wire, &wire->packets, params->may_sleep ? &setup.wake_fd : NULL) ||
        net_gpu_accept(wire->provider.gpu) != UCC_OK) {
        return UCC_ERR_NO_RESOURCE;
    }
    if (setup.zero_copy.host && wire->provider.rdma && cache_misses_unmapping(wire)) {
        log_info("host memory is copied, since libfabric's registration cache is not safe; "
                 "set FI_MR_CACHE_MONITOR=userfaultfd");
        setup.zero_copy.host = false;
    }
    setup.address = &wire->packets.address;
    setup.address_bytes = wire->packets.address_bytes;
    setup.gpu = wire->provider.gpu;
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
    net_zero_copy_report(provider.zero_copy, stream);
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
