/* The wire over UCX: packets are active messages, and pieces are tagged messages. */
#include "components/tl/ucp/wire.h"
#include "utils/clock.h"

#include <stdlib.h>
#include <string.h>

#define PACKET_HANDLER 0
#define FENCE_HANDLER 1
#define CLOSE_NS NS_PER_SECOND

static void on_link_error(void *link, ucp_ep_h endpoint, ucs_status_t status)
{
    net_link_break(link, ucs_status_string(status));
}

const char *worker_connect(worker_t *worker, const void *address, size_t bytes,
                           ucp_err_handler_t on_error, void **handle)
{
    /* UCX takes no length, so whatever it makes of the address, it finds zeros after it. */
    void *padded = calloc(1, bytes + TUTTI_TL_ADDRESS_MAX_BYTES);
    if (!padded) {
        return "out of memory";
    }
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = memcpy(padded, address, bytes),
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = on_error};
    ucp_ep_h endpoint = NULL;
    ucs_status_t status = ucp_ep_create(worker->handle, &params, &endpoint);
    free(padded);
    *handle = endpoint;
    return error_text(status);
}

static const char *wire_connect(net_link_t *link)
{
    return worker_connect(&wire_of(link->context)->packets, link->address.wire,
                          link->address.wire_bytes, (ucp_err_handler_t){on_link_error, link},
                          &link->handle.pointer);
}

static void wire_disconnect(net_link_t *link)
{
    worker_disconnect(&wire_of(link->context)->packets, link->handle.pointer);
}

static void on_sent(void *request, ucs_status_t status, void *op)
{
    ucp_request_free(request);
    net_op_done(op, error_text(status));
}

static void on_packet_fetched(void *request, ucs_status_t status, size_t bytes, void *op)
{
    on_sent(request, status, op);
}

static void on_piece_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                              void *data)
{
    net_op_t *op = data;
    op->bytes = status == UCS_OK ? info->length : 0;
    on_sent(request, status, op);
}

static ucp_request_param_t request_params(net_op_t *op)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .cb.send = on_sent,
                                 .user_data = op,
                                 .memory_type = memory_type_of(op->memory)};
}

static void request_follow(net_op_t *op, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        net_op_done(op, error_text(UCS_PTR_STATUS(request)));
    }
}

static ucs_status_ptr_t send_start(net_op_t *op, const ucp_request_param_t *params)
{
    ucp_ep_h endpoint = op->link->handle.pointer;
    return op->action == NET_SEND_PACKET
               ? ucp_am_send_nbx(endpoint, PACKET_HANDLER, NULL, 0, op->data, op->bytes, params)
               : ucp_tag_send_nbx(endpoint, op->data, op->bytes, op->tag, params);
}

/* UCX takes the next message for a socket only when the kernel has all of the last one. */
static void on_copied(void *request, ucs_status_t status, void *data)
{
    net_op_t *op = data;
    ucp_request_param_t params = request_params(op);
    if (request) {
        ucp_request_free(request);
    }
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    if (status != UCS_OK || op->context->closing) {
        net_op_done(op, error_text(status));
    } else {
        request_follow(op, ucp_am_send_nbx(op->link->handle.pointer, FENCE_HANDLER, NULL, 0, NULL,
                                           0, &params));
    }
}

static ucs_status_t on_fence(void *data, const void *header, size_t header_bytes, void *fence,
                             size_t bytes, const ucp_am_recv_param_t *info)
{
    return UCS_OK;
}

static bool wire_post(net_op_t *op)
{
    ucp_request_param_t params = request_params(op);
    if (net_op_is_send(op) && wire_of(op->context)->ucx.copies_sends) {
        params.cb.send = on_copied;
        ucs_status_ptr_t request = send_start(op, &params);
        if (!UCS_PTR_IS_PTR(request)) {
            on_copied(NULL, UCS_PTR_STATUS(request), op);
        }
    } else if (net_op_is_send(op)) {
        request_follow(op, send_start(op, &params));
    } else {
        params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        params.cb.recv = on_piece_received;
        void *request = ucp_tag_recv_nbx(wire_of(op->context)->packets.handle, op->data, op->bytes,
                                         op->tag, UINT64_MAX, &params);
        op->wire_state[0] = request;
        request_follow(op, request);
    }
    return true;
}

static void wire_cancel(net_op_t *op)
{
    ucp_request_cancel(wire_of(op->context)->packets.handle, op->wire_state[0]);
}

static ucs_status_t on_packet(void *data, const void *header, size_t header_bytes, void *packet,
                              size_t bytes, const ucp_am_recv_param_t *info)
{
    ucp_wire_t *wire = data;
    if (likely(!(info->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))) {
        net_receive(&wire->net, packet, bytes);
        return UCS_OK;
    }
    /* A refusal fails the sender's request, and so its link. */
    net_op_t *op =
        wire->net.closing || bytes > sizeof(packet_header_t) + wire->net.config->packet_bytes
            ? NULL
            : net_op_for_packet(&wire->net);
    if (!op) {
        return UCS_ERR_NO_MEMORY;
    }
    op->bytes = bytes;
    ucp_request_param_t params = request_params(op);
    params.cb.recv_am = on_packet_fetched;
    request_follow(op,
                   ucp_am_recv_data_nbx(wire->packets.handle, packet, op->data, bytes, &params));
    return UCS_INPROGRESS;
}

static bool wire_progress(net_context_t *context)
{
    return ucp_worker_progress(wire_of(context)->packets.handle) != 0;
}

static bool wire_arm(net_context_t *context)
{
    return ucp_worker_arm(wire_of(context)->packets.handle) == UCS_OK;
}

static const net_wire_t ucp_wire = {.connect = wire_connect,
                                    .disconnect = wire_disconnect,
                                    .post = wire_post,
                                    .cancel = wire_cancel,
                                    .progress = wire_progress,
                                    .arm = wire_arm};

ucs_status_t worker_open(worker_t *worker, ucp_context_h context)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t status = ucp_worker_create(context, &params, &worker->handle);
    return status == UCS_OK
               ? ucp_worker_get_address(worker->handle, &worker->address, &worker->address_bytes)
               : status;
}

static ucs_status_t packets_open(ucp_wire_t *wire, bool may_sleep, net_setup_t *setup)
{
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = PACKET_HANDLER,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_packet,
        .arg = wire};
    ucs_status_t status = worker_open(&wire->packets, wire->ucx.context);
    *setup = (net_setup_t){.wire = &ucp_wire,
                           .address = wire->packets.address,
                           .address_bytes = wire->packets.address_bytes,
                           .packet_bytes = wire->net.config->packet_bytes,
                           .wake_fd = -1,
                           .interfaces = wire->ucx.devices,
                           .gpu = wire->ucx.gpu,
                           .pins = wire->ucx.rdma,
                           .bulk = &ucp_bulk_wire,
                           .zero_copy = wire->ucx.zero_copy};
    if (status == UCS_OK) {
        status = ucp_worker_set_am_recv_handler(wire->packets.handle, &handler);
    }
    handler.id = FENCE_HANDLER;
    handler.cb = on_fence;
    if (status == UCS_OK) {
        status = ucp_worker_set_am_recv_handler(wire->packets.handle, &handler);
    }
    if (status == UCS_OK && may_sleep) {
        status = ucp_worker_get_efd(wire->packets.handle, &setup->wake_fd);
    }
    return status;
}

static void on_closed(void *request, ucs_status_t status, void *data)
{
    worker_t *worker = data;
    ucp_request_free(request);
    worker->n_closing--;
}

/* Pieces of cancelled transfers, about which UCX would warn. */
static void worker_discard_unexpected(ucp_wire_t *wire)
{
    ucp_tag_recv_info_t info;
    for (ucp_tag_message_h message;
         (message = ucp_tag_probe_nb(wire->packets.handle, 0, 0, 1, &info));) {
        void *request =
            ucp_tag_msg_recv_nbx(wire->packets.handle, NULL, 0, message, &(ucp_request_param_t){0});
        if (UCS_PTR_IS_PTR(request)) {
            ucp_request_free(request);
        }
    }
}

void worker_disconnect(worker_t *worker, ucp_ep_h endpoint)
{
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS |
                                                  UCP_OP_ATTR_FIELD_CALLBACK |
                                                  UCP_OP_ATTR_FIELD_USER_DATA,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE,
                                  .cb.send = on_closed,
                                  .user_data = worker};
    void *request = endpoint ? ucp_ep_close_nbx(endpoint, &params) : NULL;
    worker->n_closing += UCS_PTR_IS_PTR(request);
}

void worker_drain(worker_t *worker)
{
    for (uint64_t deadline = clock_now() + CLOSE_NS; worker->n_closing && clock_now() < deadline;) {
        ucp_worker_progress(worker->handle);
    }
}

void worker_close(worker_t *worker)
{
    if (worker->address) {
        ucp_worker_release_address(worker->handle, worker->address);
    }
    if (worker->handle) {
        ucp_worker_destroy(worker->handle);
    }
    *worker = (worker_t){0};
}

static void packets_close(ucp_wire_t *wire)
{
    worker_discard_unexpected(wire);
    tutti_list_for_each(member, &wire->net.links) {
        worker_disconnect(&wire->packets, container_of(member, net_link_t, member)->handle.pointer);
    }
    worker_drain(&wire->packets);
    worker_close(&wire->packets);
}

static void tl_ucp_context_destroy(tutti_tl_context_t *context)
{
    ucp_wire_t *wire = container_of(context, ucp_wire_t, net.base);
    net_context_leave(&wire->net);
    if (wire->packets.handle) {
        packets_close(wire);
    }
    if (wire->ucx.context) {
        ucp_cleanup(wire->ucx.context);
    }
    net_context_cleanup(&wire->net);
    free(wire);
}

static ucc_status_t wire_start(net_context_t *context, const tutti_tl_params_t *params)
{
    ucp_wire_t *wire = wire_of(context);
    net_setup_t setup;
    ucs_status_t status = ucx_open(params, &wire->ucx);
    if (params->fabric_only && !wire->ucx.rdma) {
        log_info("UCX drives no RDMA device among '%s'", wire->ucx.devices);
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (status == UCS_OK && net_gpu_accept(wire->ucx.gpu) != UCC_OK) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (status != UCS_OK || (status = packets_open(wire, params->may_sleep, &setup)) != UCS_OK) {
        log_info("UCX does not start on devices '%s': %s", wire->ucx.devices, error_text(status));
        return UCC_ERR_NO_RESOURCE;
    }
    log_info("UCX %s on devices '%s'", ucp_get_version_string(), wire->ucx.devices);
    return net_context_start(&wire->net, &setup);
}

static ucc_status_t tl_ucp_context_create(const tutti_tl_params_t *params,
                                          tutti_tl_context_t **context)
{
    return net_context_create(params, sizeof(ucp_wire_t), wire_start, tl_ucp_context_destroy,
                              context);
}

static ucc_status_t tl_ucp_report(const void *config, FILE *stream)
{
    tutti_peer_t self = {0};
    place_detect(&self.place);
    ucx_t ucx = {0};
    ucs_status_t status = ucx_open(&(tutti_tl_params_t){.config = config, .self = &self}, &ucx);
    if (status != UCS_OK) {
        fprintf(stream, "UCX %s does not start on devices '%s': %s\n", ucp_get_version_string(),
                ucx.devices, error_text(status));
        return UCC_ERR_NO_RESOURCE;
    }
    fprintf(stream, "UCX %s, %s, on devices '%s'\n", ucp_get_version_string(),
            ucx.rdma ? "RDMA" : "TCP", ucx.devices);
    net_zero_copy_report(ucx.zero_copy, stream);
    net_gpu_report("GPU-direct", ucx.gpu, stream);
    ucp_cleanup(ucx.context);
    return ucx.gpu.unmet ? UCC_ERR_NOT_SUPPORTED : UCC_OK;
}

static const tutti_tl_iface_t tl_ucp = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/ucp",
                  .score = 10,
                  .flags = TUTTI_COMPONENT_FLAG_NETWORK | TUTTI_COMPONENT_FLAG_MESSAGES,
                  .config = {net_config_fields, sizeof(net_config_t)},
                  .report = tl_ucp_report},
    .context_create = tl_ucp_context_create,
    .context_destroy = tl_ucp_context_destroy,
    NET_IFACE_ENTRIES,
};

TUTTI_COMPONENT_EXPORT(tl_ucp);
