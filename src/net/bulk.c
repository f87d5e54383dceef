#include "net/internal.h"
#include "utils/clock.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#define LINK_MOST_READS 4
#define GRACE_NS (250 * NS_PER_MS)
#define STALL_NS (10 * NS_PER_SECOND)
/* Closing can strand peers' reads, and so close their endpoints. The pause lets that die out. */
#define PAUSE_LEAST_NS (2 * NS_PER_SECOND)
#define PAUSE_MOST_NS (64 * NS_PER_SECOND)

static bool kernel_copies_on_fork;

static void fork_examine(void)
{
    enum { IBV_FORK_UNNEEDED = 2 };
    struct utsname system;
    /* Older kernels may have it backported, which libibverbs can tell. */
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*status)(void) = verbs ? dlsym(verbs, "ibv_is_fork_initialized") : NULL;
    kernel_copies_on_fork = (uname(&system) == 0 && strverscmp(system.release, "5.13") >= 0) ||
                            (status && status() == IBV_FORK_UNNEEDED);
    if (verbs) {
        dlclose(verbs);
    }
}

bool bulk_survives_fork(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fork_examine);
    return kernel_copies_on_fork;
}

/* After ibv_fork_init, which UCX calls, libibverbs hides registered pages even from such kernels.
 */
void bulk_keep_in_child(void *data, size_t bytes)
{
    size_t lead = (uintptr_t)data % getpagesize();
    if (bulk_survives_fork()) {
        madvise((char *)data - lead, lead + bytes, MADV_DOFORK);
    }
}

static COLD void bulk_pause(bulk_t *bulk, const char *what, const char *why)
{
    uint64_t now = clock_coarse();
    bool recent = now < bulk->resume_at + PAUSE_MOST_NS;
    bulk->pause = recent ? size_min(size_max(2 * bulk->pause, PAUSE_LEAST_NS), PAUSE_MOST_NS)
                         : PAUSE_LEAST_NS;
    bulk->resume_at = now + bulk->pause;
    log_info("large messages are copied for %u s: %s: %s", (unsigned)(bulk->pause / NS_PER_SECOND),
             what, why);
}

/* Opens the endpoint on first use. */
static bool bulk_is_ready(net_context_t *context, tutti_memory_t memory)
{
    bulk_t *bulk = &context->bulk;
    const bulk_wire_t *wire = context->setup.bulk;
    if (!(tutti_memory_is_host(memory) ? context->setup.zero_copy.host
                                       : context->setup.zero_copy.gpu) ||
        clock_coarse() < bulk->resume_at) {
        return false;
    }
    if (unlikely(!bulk->address)) {
        const char *error = wire->open(context, &bulk->address, &bulk->address_bytes);
        bulk->generation++;
        if (error) {
            bulk->address = NULL;
            wire->close(context);
            bulk_pause(bulk, "cannot open an endpoint for them", error);
        }
    }
    return bulk->address != NULL;
}

void bulk_release(bulk_region_t *region)
{
    net_link_t *link = region->link;
    link->context->setup.bulk->unmap(region);
    link->bulk.n_destinations -= !region->is_source;
    tutti_list_remove(&region->member);
    tutti_services->scratch_free(link->context->owner, region, sizeof *region);
}

static bulk_region_t *region_create(net_link_t *link, tutti_transfer_t *transfer, uint32_t sequence,
                                    bool is_source, offer_t offer)
{
    net_context_t *context = link->context;
    void *memory;
    if (tutti_services->scratch_alloc(context->owner, sizeof(bulk_region_t), &memory) != UCC_OK) {
        return NULL;
    }
    bulk_region_t *region = memory;
    *region = (bulk_region_t){.link = link,
                              .data = transfer->buffer,
                              .bytes = transfer->bytes,
                              .memory = transfer->memory,
                              .is_source = is_source,
                              .offer = offer,
                              .transfer = transfer,
                              .sequence = sequence};
    link->bulk.n_destinations += !is_source;
    tutti_list_append(is_source ? &context->bulk.sources : &context->bulk.destinations,
                      &region->member);
    const char *error = context->setup.bulk->map(region);
    if (error) {
        bulk_release(region);
        bulk_pause(&context->bulk, "cannot register a buffer", error);
        return NULL;
    }
    return region;
}

bulk_region_t *bulk_offer(net_link_t *link, tutti_transfer_t *transfer, uint32_t sequence)
{
    bulk_t *bulk = &link->context->bulk;
    if (!bulk_is_ready(link->context, transfer->memory)) {
        return NULL;
    }
    return region_create(link, transfer, sequence, true,
                         (offer_t){.number = ++bulk->last_offer,
                                   .generation = bulk->generation,
                                   .address = bulk->address,
                                   .address_bytes = bulk->address_bytes});
}

static void link_fail(net_link_t *link, const char *error)
{
    if (!link->bulk.failed) {
        log_info("cannot read from a peer's memory, so its messages are copied: %s", error);
    }
    link->bulk.failed = true;
}

void bulk_disconnect(net_link_t *link)
{
    if (link->bulk.connected) {
        link->context->setup.bulk->disconnect(link);
        link->bulk.connected = false;
    }
}

bulk_region_t *bulk_accept(net_link_t *link, tutti_transfer_t *transfer, uint32_t sequence,
                           const offer_t *offer)
{
    bulk_link_t *peer = &link->bulk;
    if (offer->number <= peer->withdrawn || link->health != TUTTI_PEER_ALIVE || link->broken ||
        !bulk_is_ready(link->context, transfer->memory)) {
        return NULL;
    }
    if (offer->generation > peer->generation && peer->n_destinations == 0) {
        bulk_disconnect(link);
        const char *error =
            link->context->setup.bulk->connect(link, offer->address, offer->address_bytes);
        peer->generation = offer->generation;
        peer->connected = !error;
        peer->failed = false;
        if (error) {
            link_fail(link, error);
        }
    }
    if (offer->generation != peer->generation || peer->failed) {
        return NULL;
    }
    peer->moved_at = peer->n_destinations ? peer->moved_at : clock_coarse();
    return region_create(link, transfer, sequence, false, *offer);
}

static void region_tell(const bulk_region_t *region, packet_kind_t kind)
{
    op_send_header(region->link, (packet_header_t){.kind = kind,
                                                   .value = region->offer.number,
                                                   .sequence = region->sequence});
}

void bulk_give_up(bulk_region_t *region)
{
    if (!region->deadline) {
        region->deadline = clock_coarse() + GRACE_NS;
        if (region->is_source) {
            region_tell(region, PACKET_WITHDRAW);
        }
    }
}

/* For a region that the network no longer uses. */
static void region_end(bulk_region_t *region)
{
    tutti_transfer_t *transfer = region->transfer;
    bool goes_on = !region->is_source && !region->stopping;
    bool read_all = region->issued == region->bytes && region->n_reads == 0 && !region->failed;
    if (region->is_source) {
        bulk_give_up(region);
    } else if (region->stopping) {
        region_tell(region, PACKET_RELEASE);
    }
    bulk_release(region);
    if (transfer) {
        transfer_region_ended(transfer, goes_on, read_all);
    }
}

void bulk_unmap_all(net_context_t *context)
{
    tutti_list_t *const lists[] = {&context->bulk.sources, &context->bulk.destinations};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        tutti_list_for_each(member, lists[i]) {
            context->setup.bulk->unmap(container_of(member, bulk_region_t, member));
        }
    }
}

COLD void bulk_close(net_context_t *context, const char *why)
{
    bulk_t *bulk = &context->bulk;
    if (!bulk->address) {
        return;
    }
    bulk->address = NULL;
    if (why) {
        bulk_pause(bulk, "their endpoint was closed", why);
    }
    context->setup.bulk->close(context);
    tutti_list_for_each(member, &context->links) {
        bulk_link_t *peer = &container_of(member, net_link_t, member)->bulk;
        *peer = (bulk_link_t){.n_destinations = peer->n_destinations, .withdrawn = peer->withdrawn};
    }
    /* Ending one may cancel others. */
    tutti_list_t *const lists[] = {&bulk->sources, &bulk->destinations};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        while (!tutti_list_is_empty(lists[i])) {
            region_end(container_of(lists[i]->next, bulk_region_t, member));
        }
    }
}

COLD void bulk_cancel(bulk_region_t *region)
{
    net_context_t *context = region->link->context;
    region->transfer = NULL;
    region->stopping = true;
    if (context->bulk.address && (region->is_source || region->n_reads > 0)) {
        bulk_close(context, "a transfer ended while its buffer was in use");
    } else {
        region_end(region);
    }
}

void bulk_read_done(bulk_read_t *read, const char *error)
{
    bulk_region_t *region = read->region;
    read->bytes = 0;
    region->n_reads--;
    region->link->bulk.n_reads--;
    region->link->bulk.moved_at = clock_coarse();
    region->failed |= error != NULL;
    if (error && region->link->context->bulk.address) {
        link_fail(region->link, error);
    }
}

static bool region_read_more(bulk_region_t *region)
{
    bulk_link_t *peer = &region->link->bulk;
    bool moved = false;
    for (bulk_read_t *read = region->reads; read < region->reads + BULK_REGION_READS; read++) {
        size_t bytes = size_min(region->bytes - region->issued, BULK_READ_BYTES);
        if (read->bytes || !bytes || peer->n_reads == LINK_MOST_READS || peer->failed) {
            continue;
        }
        *read = (bulk_read_t){.region = region, .offset = region->issued, .bytes = bytes};
        region->n_reads++;
        peer->n_reads++;
        if (!region->link->context->setup.bulk->read(read)) {
            read->bytes = 0;
            region->n_reads--;
            peer->n_reads--;
            break;
        }
        region->issued += bytes;
        moved = true;
    }
    return moved;
}

bool bulk_progress(net_context_t *context)
{
    tutti_list_t *destinations = &context->bulk.destinations;
    bool moved = context->setup.bulk->progress(context);
    uint64_t now = clock_coarse();
    tutti_list_for_each(member, destinations) {
        bulk_region_t *region = container_of(member, bulk_region_t, member);
        const bulk_link_t *peer = &region->link->bulk;
        if (peer->failed || now > peer->moved_at + STALL_NS) {
            bulk_give_up(region);
        }
        moved |= !region->deadline && region_read_more(region);
        /* Either of these may end other regions, so the rest wait for the next call. */
        if (region->n_reads == 0 && (region->deadline || region->issued == region->bytes)) {
            region_end(region);
            return true;
        }
        if (region->deadline && now > region->deadline) {
            bulk_close(context, "reads did not end in time");
            return true;
        }
    }
    return moved;
}

bool net_stop(tutti_tl_context_t *base, ucc_coll_req_h request)
{
    net_context_t *context = container_of(base, net_context_t, base);
    tutti_list_t *const lists[] = {&context->bulk.sources, &context->bulk.destinations};
    bool in_use = false, overdue = false;
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        tutti_list_for_each(member, lists[i]) {
            bulk_region_t *region = container_of(member, bulk_region_t, member);
            if (region->transfer->task->request == request) {
                region->stopping = in_use = true;
                bulk_give_up(region);
                overdue |= clock_coarse() > region->deadline;
            }
        }
    }
    if (overdue) {
        bulk_close(context, "a request failed, and its peer did not let go of a buffer in time");
    }
    ops_flush(context);
    return gpu_copies_stop(context, request) && (!in_use || overdue);
}
