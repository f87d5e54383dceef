/* Zero-copy over libfabric, by fi_read. */
#include "components/tl/ofi/wire.h"

#include <rdma/fi_rma.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(sizeof(struct fi_context2) <= sizeof((bulk_read_t){0}.wire_state), "it fits");

/*
 * The cache that watches by hooking the C library misses some of what malloc unmaps, and reads then
 * move the wrong pages. Whoever starts libfabric first chooses the cache, so try it: pages replaced
 * behind the hooks must get a new key.
 */
bool cache_misses_unmapping(ofi_wire_t *wire)
{
    const int protection = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    struct iovec page = {mmap(NULL, getpagesize(), protection, flags, -1, 0), getpagesize()};
    void *before = NULL, *after = NULL;
    if (page.iov_base == MAP_FAILED) {
        return true;
    }
    region_open(wire, &wire->packets, page, TUTTI_MEMORY_HOST, FI_REMOTE_READ, &before);
    syscall(SYS_mmap, page.iov_base, page.iov_len, protection, flags | MAP_FIXED, -1, 0L);
    region_open(wire, &wire->packets, page, TUTTI_MEMORY_HOST, FI_REMOTE_READ, &after);
    bool misses = !before || !after || fi_mr_key(before) == fi_mr_key(after);
    region_close(&before);
    region_close(&after);
    munmap(page.iov_base, page.iov_len);
    return misses;
}

static const char *reader_open(net_context_t *context, const void **address, size_t *bytes)
{
    ofi_wire_t *wire = wire_of(context);
    bool opened = endpoint_open(wire, &wire->bulk, NULL);
    *address = &wire->bulk.address;
    *bytes = wire->bulk.address_bytes;
    return opened ? NULL : "libfabric refuses";
}

static void reader_close(net_context_t *context)
{
    endpoint_close(wire_of(context), &wire_of(context)->bulk, bulk_unmap_all);
}

static const char *reader_connect(net_link_t *link, const void *address, size_t bytes)
{
    return endpoint_connect(&wire_of(link->context)->bulk, address, bytes,
                            &link->bulk.handle.number);
}

static void reader_disconnect(net_link_t *link)
{
    fi_av_remove(wire_of(link->context)->bulk.vector, &(fi_addr_t){link->bulk.handle.number}, 1, 0);
}

static const char *region_map(bulk_region_t *region)
{
    ofi_wire_t *wire = wire_of(region->link->context);
    offer_t *offer = &region->offer;
    int result =
        region_open(wire, &wire->bulk, (struct iovec){region->data, region->bytes}, region->memory,
                    region->is_source ? FI_REMOTE_READ : FI_READ, &region->registration);
    if (result != 0) {
        return fi_strerror(-result);
    }
    if (wire->provider.rdma && tutti_memory_is_host(region->memory)) {
        bulk_keep_in_child(region->data, region->bytes);
    }
    if (!region->is_source) {
        memcpy(&region->key_number, offer->key, size_min(offer->key_bytes, sizeof(uint64_t)));
        return NULL;
    }
    bool by_address = wire->provider.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    region->key_number = fi_mr_key(region->registration);
    offer->key = &region->key_number;
    offer->key_bytes = sizeof region->key_number;
    offer->source = by_address ? (uintptr_t)region->data : 0;
    return region->key_number == FI_KEY_NOTAVAIL ? "its key has more than 64 bits" : NULL;
}

static void region_unmap(bulk_region_t *region)
{
    region_close(&region->registration);
}

static bool reader_read(bulk_read_t *read)
{
    const bulk_region_t *region = read->region;
    ssize_t result = fi_read(
        wire_of(region->link->context)->bulk.handle, region->data + read->offset, read->bytes,
        region_descriptor(region->registration), region->link->bulk.handle.number,
        region->offer.source + read->offset, region->key_number, read);
    if (result != 0 && result != -FI_EAGAIN) {
        bulk_read_done(read, fi_strerror(-result));
    }
    return result != -FI_EAGAIN;
}

static void on_read(void *read, size_t bytes, const char *error)
{
    bulk_read_done(read, error);
}

static bool reader_progress(net_context_t *context)
{
    return endpoint_poll(&wire_of(context)->bulk, on_read);
}

const bulk_wire_t ofi_bulk_wire = {.open = reader_open,
                                   .close = reader_close,
                                   .connect = reader_connect,
                                   .disconnect = reader_disconnect,
                                   .map = region_map,
                                   .unmap = region_unmap,
                                   .read = reader_read,
                                   .progress = reader_progress};
