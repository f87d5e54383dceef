/* The wire over UCX: packets are active messages, and pieces are tagged messages. */
#include "components/tl/ucp/setup.h"
#include "utils/clock.h"

#include <stdlib.h>
#include <string.h>

#define PACKET_HANDLER 0
#define CLOSE_NS NS_PER_SECOND

typedef struct {
    net_context_t net;
    ucx_t ucx;
    ucp_worker_h worker;
    ucp_address_t *address;
    unsigned n_closing;
} ucp_wire_t;

static ucp_wire_t *wire_of(net_context_t *context)
{
    return container_of(context, ucp_wire_t, net);
}

static const char *error_text(ucs_status_t status)
{
    return status == UCS_OK ? NULL : ucs_status_string(status);
}

static void on_link_error(void *link, ucp_ep_h endpoint, ucs_status_t status)
{
    net_link_break(link, ucs_status_string(status));
}

static const char *wire_connect(net_link_t *link)
{
    /* UCX takes no length, so whatever it makes of the address, it finds zeros after it. */
    void *address = calloc(1, link->address.wire_bytes + TUTTI_TL_ADDRESS_MAX_BYTES);
    if (!address) {
        return "out of memory";
    }
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = memcpy(address, link->address.wire, link->address.wire_bytes),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_link_error, link}};
    ucp_ep_h endpoint = NULL;
    ucs_status_t status = ucp_ep_create(wire_of(link->context)->worker, &params, &endpoint);
    free(address);
    link->handle.pointer = endpoint;
    return error_text(status);
}

static void wire_disconnect(net_link_t *link)
{
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void *request = ucp_ep_close_nbx(link->handle.pointer, &params);
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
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
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .cb.send = on_sent,
        .user_data = op,
        .memory_type =
            tutti_memory_is_host(op->memory) ? UCS_MEMORY_TYPE_HOST : UCS_MEMORY_TYPE_CUDA};
}

static void request_follow(net_op_t *op, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        net_op_done(op, error_text(UCS_PTR_STATUS(request)));
    }
}

static bool wire_post(net_op_t *op)
{
    ucp_ep_h endpoint = op->link->handle.pointer;
    ucp_request_param_t params = request_params(op);
    if (op->action == NET_SEND_PACKET) {
        request_follow(
            op, ucp_am_send_nbx(endpoint, PACKET_HANDLER, NULL, 0, op->data, op->bytes, &params));
    } else if (op->action == NET_SEND_PIECE) {
        request_follow(op, ucp_tag_send_nbx(endpoint, op->data, op->bytes, op->tag, &params));
    } else {
        params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        params.cb.recv = on_piece_received;
        void *request = ucp_tag_recv_nbx(wire_of(op->context)->worker, op->data, op->bytes, op->tag,
                                         UINT64_MAX, &params);
        op->wire_state[0] = request;
        request_follow(op, request);
    }
    return true;
}

static void wire_cancel(net_op_t *op)
{
    ucp_request_cancel(wire_of(op->context)->worker, op->wire_state[0]);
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
    request_follow(op, ucp_am_recv_data_nbx(wire->worker, packet, op->data, bytes, &params));
    return UCS_INPROGRESS;
}

static bool wire_progress(net_context_t *context)
{
    return ucp_worker_progress(wire_of(context)->worker) != 0;
}

static bool wire_arm(net_context_t *context)
{
    return ucp_worker_arm(wire_of(context)->worker) == UCS_OK;
}

static const net_wire_t ucp_wire = {.connect = wire_connect,
                                    .disconnect = wire_disconnect,
                                    .post = wire_post,
                                    .cancel = wire_cancel,
                                    .progress = wire_progress,
                                    .arm = wire_arm};

static ucs_status_t worker_open(ucp_wire_t *wire, bool may_sleep, net_setup_t *setup)
{
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = PACKET_HANDLER,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = on_packet,
        .arg = wire};
    *setup = (net_setup_t){.wire = &ucp_wire,
                           .packet_bytes = wire->net.config->packet_bytes,
                           .wake_fd = -1,
                           .interfaces = wire->ucx.devices,
                           .gpu = wire->ucx.gpu};
    ucs_status_t status = ucp_worker_create(wire->ucx.context, &params, &wire->worker);
    if (status == UCS_OK) {
        status = ucp_worker_set_am_recv_handler(wire->worker, &handler);
    }
    if (status == UCS_OK && may_sleep) {
        status = ucp_worker_get_efd(wire->worker, &setup->wake_fd);
    }
    if (status == UCS_OK) {
        status = ucp_worker_get_address(wire->worker, &wire->address, &setup->address_bytes);
        setup->address = wire->address;
    }
    return status;
}

static void on_closed(void *request, ucs_status_t status, void *data)
{
    ucp_wire_t *wire = data;
    ucp_request_free(request);
    wire->n_closing--;
}

/* Pieces of cancelled transfers, about which UCX would warn. */
static void worker_discard_unexpected(ucp_wire_t *wire)
{
    ucp_tag_recv_info_t info;
    for (ucp_tag_message_h message; (message = ucp_tag_probe_nb(wire->worker, 0, 0, 1, &info));) {
        void *request =
            ucp_tag_msg_recv_nbx(wire->worker, NULL, 0, message, &(ucp_request_param_t){0});
        if (UCS_PTR_IS_PTR(request)) {
            ucp_request_free(request);
        }
    }
}

static void worker_close(ucp_wire_t *wire)
{
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS |
                                                  UCP_OP_ATTR_FIELD_CALLBACK |
                                                  UCP_OP_ATTR_FIELD_USER_DATA,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE,
                                  .cb.send = on_closed,
                                  .user_data = wire};
    worker_discard_unexpected(wire);
    tutti_list_for_each(member, &wire->net.links) {
        const net_link_t *link = container_of(member, net_link_t, member);
        void *request = link->connected ? ucp_ep_close_nbx(link->handle.pointer, &params) : NULL;
        wire->n_closing += UCS_PTR_IS_PTR(request);
    }
    for (uint64_t deadline = clock_now() + CLOSE_NS; wire->n_closing && clock_now() < deadline;) {
        ucp_worker_progress(wire->worker);
    }
    if (wire->address) {
        ucp_worker_release_address(wire->worker, wire->address);
    }
    ucp_worker_destroy(wire->worker);
}

static void tl_ucp_context_destroy(tutti_tl_context_t *context)
{
    ucp_wire_t *wire = container_of(context, ucp_wire_t, net.base);
    net_context_leave(&wire->net);
    if (wire->worker) {
        worker_close(wire);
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
    if (status == UCS_OK && params->fabric_only && !ucx_drives_rdma(&wire->ucx)) {
        log_info("UCX drives no RDMA device among '%s'", wire->ucx.devices);
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (status == UCS_OK && net_gpu_accept(wire->ucx.gpu) != UCC_OK) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (status != UCS_OK || (status = worker_open(wire, params->may_sleep, &setup)) != UCS_OK) {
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
