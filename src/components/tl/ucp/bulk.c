/*
 * Zero-copy over UCX, by ucp_get. The bulk endpoint is a worker of its own, since only destroying a
 * worker ends what peers read through it: UCX's cache keeps a key valid after ucp_mem_unmap.
 */
#include "components/tl/ucp/wire.h"

#include <string.h>

static const char *reader_open(net_context_t *context, const void **address, size_t *bytes)
{
    ucp_wire_t *wire = wire_of(context);
    ucs_status_t status = worker_open(&wire->bulk, wire->ucx.context);
    *address = wire->bulk.address;
    *bytes = wire->bulk.address_bytes;
    return error_text(status);
}

static void reader_disconnect(net_link_t *link)
{
    worker_disconnect(&wire_of(link->context)->bulk, link->bulk.handle.pointer);
    link->bulk.handle.pointer = NULL;
}

static void reader_close(net_context_t *context)
{
    worker_t *worker = &wire_of(context)->bulk;
    tutti_list_for_each(member, &context->links) {
        reader_disconnect(container_of(member, net_link_t, member));
    }
    worker_drain(worker);
    bulk_unmap_all(context);
    worker_close(worker);
}

static void on_error(void *unused, ucp_ep_h endpoint, ucs_status_t status)
{
    /* Its reads fail, which says enough. */
}

static const char *reader_connect(net_link_t *link, const void *address, size_t bytes)
{
    return worker_connect(&wire_of(link->context)->bulk, address, bytes,
                          (ucp_err_handler_t){on_error, NULL}, &link->bulk.handle.pointer);
}

static ucs_status_t key_pack(bulk_region_t *region, ucp_context_h context)
{
    size_t bytes = 0;
    ucs_status_t status = ucp_rkey_pack(context, region->registration, &region->key, &bytes);
    region->offer.key = region->key;
    region->offer.key_bytes = bytes;
    region->offer.source = (uintptr_t)region->data;
    return bytes <= OFFER_KEY_MOST_BYTES ? status : UCS_ERR_BUFFER_TOO_SMALL;
}

static ucs_status_t key_unpack(bulk_region_t *region)
{
    char padded[2 * OFFER_KEY_MOST_BYTES] = ""; /* UCX takes no length */
    ucp_rkey_h key = NULL;
    memcpy(padded, region->offer.key, region->offer.key_bytes);
    ucs_status_t status = ucp_ep_rkey_unpack(region->link->bulk.handle.pointer, padded, &key);
    region->key = status == UCS_OK ? key : NULL;
    return status;
}

static const char *region_map(bulk_region_t *region)
{
    const ucx_t *ucx = &wire_of(region->link->context)->ucx;
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .address = region->data,
                                   .length = region->bytes,
                                   .memory_type = memory_type_of(region->memory)};
    ucp_mem_h registration;
    ucs_status_t status = ucp_mem_map(ucx->context, &params, &registration);
    if (status != UCS_OK) {
        return error_text(status);
    }
    region->registration = registration;
    /* The cache may have merged it with its neighbours. */
    ucp_mem_attr_t whole = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    if (ucx->rdma && tutti_memory_is_host(region->memory) &&
        ucp_mem_query(registration, &whole) == UCS_OK) {
        bulk_keep_in_child(whole.address, whole.length);
    }
    return error_text(region->is_source ? key_pack(region, ucx->context) : key_unpack(region));
}

static void region_unmap(bulk_region_t *region)
{
    if (region->key && region->is_source) {
        ucp_rkey_buffer_release(region->key);
    } else if (region->key) {
        ucp_rkey_destroy(region->key);
    }
    if (region->registration) {
        ucp_mem_unmap(wire_of(region->link->context)->ucx.context, region->registration);
    }
    region->key = region->registration = NULL;
}

static void on_read(void *request, ucs_status_t status, void *read)
{
    ucp_request_free(request);
    bulk_read_done(read, error_text(status));
}

static bool reader_read(bulk_read_t *read)
{
    const bulk_region_t *region = read->region;
    ucp_request_param_t params = {.op_attr_mask =
                                      UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                      UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH,
                                  .cb.send = on_read,
                                  .user_data = read,
                                  .memory_type = memory_type_of(region->memory),
                                  .memh = region->registration};
    void *request =
        ucp_get_nbx(region->link->bulk.handle.pointer, region->data + read->offset, read->bytes,
                    region->offer.source + read->offset, region->key, &params);
    if (!UCS_PTR_IS_PTR(request)) {
        bulk_read_done(read, error_text(UCS_PTR_STATUS(request)));
    }
    return true;
}

static bool reader_progress(net_context_t *context)
{
    return ucp_worker_progress(wire_of(context)->bulk.handle) != 0;
}

const bulk_wire_t ucp_bulk_wire = {.open = reader_open,
                                   .close = reader_close,
                                   .connect = reader_connect,
                                   .disconnect = reader_disconnect,
                                   .map = region_map,
                                   .unmap = region_unmap,
                                   .read = reader_read,
                                   .progress = reader_progress};
