/* A network context and its links: start, progress, notices, sleep and leaving. */
#include "net/internal.h"
#include "net/sockets.h"
#include "utils/clock.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define LINK_MOST_NOTICES 16
#define SWEEP_NS NS_PER_SECOND
#define POLLING_LEAST_IDLE_POLLS 8 /* in a sweep; making a connection takes a few */
#define LEAVE_NS NS_PER_SECOND
#define NAP_NS NS_PER_MS
#define TICKET_NAP 1

static net_context_t *context_of(tutti_tl_context_t *base)
{
    return container_of(base, net_context_t, base);
}

static COLD net_link_t *link_create(net_context_t *context, uint64_t id)
{
    net_link_t *link = calloc(1, sizeof *link);
    if (!link) {
        return NULL;
    }
    tutti_list_t *const lists[] = {&link->queued,    &link->streams, &link->waiting,
                                   &link->streaming, &link->early,   &link->watched};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        tutti_list_init(lists[i]);
    }
    link->context = context;
    link->base.context = &context->base;
    link->credit = LINK_CREDIT_BYTES;
    table_insert(&context->links_by_id, &link->id, id);
    tutti_list_append(&context->links, &link->member);
    return link;
}

/* A peer's first packet may arrive before its address does. */
static net_link_t *link_get(net_context_t *context, uint64_t id)
{
    tutti_keyed_link_t *known = table_find(&context->links_by_id, id, NULL);
    return known ? container_of(known, net_link_t, id) : link_create(context, id);
}

static void arrivals_destroy(net_context_t *context, tutti_list_t *arrivals)
{
    tutti_list_for_each_safe(member, arrivals) {
        arrival_destroy(context, container_of(member, arrival_t, member));
    }
}

void link_destroy(net_link_t *link)
{
    link_unwatch(link);
    link->context->matcher->forget(link->context->matcher, &link->base);
    arrivals_destroy(link->context, &link->early);
    free((void *)link->address.wire);
    free(link);
}

void net_link_break(net_link_t *link, const char *reason)
{
    if (!link->broken) {
        log_debug("the connection to peer %016llx broke: %s", (unsigned long long)link->id.key,
                  reason);
        link->broken = reason;
    }
}

ucc_status_t net_endpoint_create(tutti_tl_context_t *base, const tutti_peer_t *peer,
                                 const void *packed, size_t bytes, tutti_tl_endpoint_t **endpoint)
{
    net_address_t address;
    if (!net_address_parse(packed, bytes, &address)) {
        log_error("a rank on %s has a damaged address, or runs another version",
                  peer->place.host_name);
        return UCC_ERR_INVALID_PARAM;
    }
    net_link_t *link = link_get(context_of(base), peer->id);
    void *wire = link ? malloc(address.wire_bytes) : NULL;
    if (!wire) {
        return UCC_ERR_NO_MEMORY;
    }
    address.wire = memcpy(wire, address.wire, address.wire_bytes);
    free((void *)link->address.wire);
    link->address = address;
    *endpoint = &link->base;
    return UCC_OK;
}

static bool link_has_endpoint(const net_link_t *link)
{
    return link->address.packet_bytes > 0;
}

bool link_send(net_link_t *link, packet_kind_t kind, const void *payload, size_t bytes)
{
    net_op_t *op = link_has_endpoint(link) ? op_get_packet(link, bytes) : NULL;
    if (!op) {
        return false;
    }
    memcpy(op_payload(op), payload, bytes);
    link->n_notices += kind == PACKET_NOTICE;
    op_send_packet(op, (packet_header_t){.kind = kind});
    ops_flush(link->context);
    return true;
}

bool net_notify(tutti_tl_endpoint_t *endpoint, const void *notice, size_t bytes)
{
    net_link_t *link = container_of(endpoint, net_link_t, base);
    return link->n_notices < LINK_MOST_NOTICES && link_send(link, PACKET_NOTICE, notice, bytes);
}

void net_poll_notices(tutti_tl_context_t *base)
{
    net_context_t *context = context_of(base);
    while (!tutti_list_is_empty(&context->notices)) {
        arrival_t *arrival = container_of(context->notices.next, arrival_t, member);
        tutti_list_remove(&arrival->member);
        tutti_services->notice_deliver(context->owner, arrival->payload, arrival->packet.bytes);
        arrival_destroy(context, arrival);
    }
}

void net_receive(net_context_t *context, const void *data, size_t bytes)
{
    packet_t packet;
    if (unlikely(context->closing)) {
        return;
    }
    bool is_valid =
        packet_parse(data, bytes, &packet) && packet.bytes <= context->setup.packet_bytes;
    net_link_t *link = is_valid ? link_get(context, packet.header.sender) : NULL;
    if (unlikely(!link)) {
        log_error("dropped a packet of %zu bytes: it is malformed, or memory is short", bytes);
        return;
    }
    if (unlikely(!link->spoke)) {
        link->spoke = true;
        net_link_meet(link);
    }
    /* A link on which we cannot answer must not count as alive because the peer sends notices. */
    link->heard |=
        !link->broken || (packet.header.kind != PACKET_NOTICE && packet.header.kind != PACKET_PING);
    link->credit = size_min(link->credit + packet.header.credit, LINK_CREDIT_BYTES);
    arrival_t *notice;
    switch (packet.header.kind) {
    case PACKET_NOTICE:
        if ((notice = arrival_create(link, &packet))) {
            tutti_list_append(&context->notices, &notice->member);
        }
        break;
    case PACKET_PING:
        link_send(link, PACKET_PONG, "", 0);
        break;
    case PACKET_PONG:
        break;
    case PACKET_BYE:
        link->left = true;
        /* A reply that the peer does not wait for would be left in its network library. */
        if (!link->said_bye && !context->setup.synchronous) {
            link_send(link, PACKET_BYE_SEEN, "", 0);
        }
        break;
    case PACKET_BYE_SEEN:
        link->saw_bye = true;
        break;
    default:
        transfers_receive(link, &packet);
    }
}

static COLD void context_sweep(net_context_t *context, uint64_t now)
{
    context->swept_at = now;
    context->listener.polling = context->idle_polls >= POLLING_LEAST_IDLE_POLLS;
    context->idle_polls = 0;
    if (context->lost_peer) {
        receives_renew(context);
    }
    keepalive_sweep(&context->listener);
    if (context->n_departed > 0) {
        release_departed(context);
    }
    links_sweep_watched(context, now);
}

static bool context_move(net_context_t *context)
{
    context->busy = true;
    bool moved = context->setup.wire->progress(context);
    moved |= bulk_is_busy(&context->bulk) && bulk_progress(context);
    context->busy = false;
    moved |= ops_flush(context);

    /* One packet for each link, so that it is sent from the cache and receiving keeps pace. */
    tutti_list_for_each_safe(member, &context->streaming) {
        if (transfers_stream(container_of(member, net_link_t, streaming))) {
            ops_flush(context);
            moved = true;
        }
    }
    return moved;
}

bool net_progress(tutti_tl_context_t *base)
{
    net_context_t *context = context_of(base);
    if (unlikely(context->busy)) {
        return false;
    }
    bool moved = context_move(context);
    context->idle_polls += !moved;
    uint64_t now = clock_coarse();
    if (unlikely(now - context->swept_at > SWEEP_NS)) {
        context_sweep(context, now);
    }
    return moved;
}

bool net_arm(tutti_tl_context_t *base, uint64_t *ticket)
{
    net_context_t *context = context_of(base);
    int fd = context->setup.wake_fd;
    /* Nothing announces room for a refused send, a copy's end, or the bulk endpoint's work. */
    bool naps = fd < 0 || !tutti_list_is_empty(&context->backlog) || bulk_is_busy(&context->bulk);
    *ticket = naps ? TICKET_NAP : 0;
    return tutti_list_is_empty(&context->notices) && (fd < 0 || context->setup.wire->arm(context));
}

void net_wait(tutti_tl_context_t *base, uint64_t ticket, uint64_t nanoseconds)
{
    net_context_t *context = context_of(base);
    descriptor_wait(context->setup.wake_fd, context->wake_event,
                    ticket & TICKET_NAP ? size_min(nanoseconds, NAP_NS) : nanoseconds);
}

void net_wake(tutti_tl_context_t *base)
{
    eventfd_write(context_of(base)->wake_event, 1);
}

ucc_status_t net_context_attr(tutti_tl_context_t *base, tutti_component_context_attr_t *attr)
{
    const net_context_t *context = context_of(base);
    net_address_t address = {context->listener.own.ports, context->setup.packet_bytes,
                             context->setup.address_bytes, context->setup.address};
    if (attr->mask & (TUTTI_COMPONENT_ATTR_ADDRESS | TUTTI_COMPONENT_ATTR_ADDRESS_BYTES)) {
        attr->address_bytes = net_address_size(&address);
    }
    if (attr->mask & TUTTI_COMPONENT_ATTR_ADDRESS) {
        net_address_pack(&address, attr->address);
    }
    return UCC_OK;
}

void net_context_init(net_context_t *context, const tutti_tl_params_t *params)
{
    context->owner = params->context;
    context->config = params->config;
    context->matcher = params->matcher;
    table_init(&context->rendezvous);
    table_init(&context->links_by_id);
    context->id = context->listener.id = params->self->id;
    context->listener.link_timeout = params->link_timeout;
    context->network = params->network;
    context->wake_event = -1;
    tutti_list_t *const lists[] = {&context->backlog, &context->streaming, &context->watched,
                                   &context->notices, &context->ops,       &context->links};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        tutti_list_init(lists[i]);
    }
    tutti_list_init(&context->bulk.sources);
    tutti_list_init(&context->bulk.destinations);
    for (net_pool_t pool = 0; pool < NET_POOLS; pool++) {
        tutti_list_init(&context->pools[pool]);
    }
}

/* On an RDMA device there may be no address, and then any interface will do. */
static bool context_listen(net_context_t *context)
{
    nic_list_t chosen = {0};

    devices_add_named_interfaces(&chosen, context->setup.interfaces);
    if (chosen.count == 0) {
        devices_add_chosen_interfaces(&chosen, NULL);
    }
    return ports_open(&context->listener.own, &chosen, "", context->network);
}

ucc_status_t net_context_start(net_context_t *context, const net_setup_t *setup)
{
    context->setup = *setup;
    context->base.memory_types = setup->gpu.direct ? 1u << UCC_MEMORY_TYPE_CUDA : 0;
    if ((context->wake_event = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0 ||
        (context->config->keepalive && !context_listen(context))) {
        log_info("cannot open the keepalive's port: %s", strerror(errno));
        return UCC_ERR_NO_RESOURCE;
    }
    if (!receives_post(context)) {
        return UCC_ERR_NO_MEMORY;
    }
    ops_flush(context);
    return UCC_OK;
}

ucc_status_t net_context_create(const tutti_tl_params_t *params, size_t bytes,
                                ucc_status_t (*start)(net_context_t *, const tutti_tl_params_t *),
                                void (*destroy)(tutti_tl_context_t *), tutti_tl_context_t **made)
{
    net_context_t *context = calloc(1, bytes);
    if (!context) {
        return UCC_ERR_NO_MEMORY;
    }
    net_context_init(context, params);
    ucc_status_t status = start(context, params);
    if (status != UCC_OK) {
        destroy(&context->base);
        return status;
    }
    *made = &context->base;
    return UCC_OK;
}

static bool link_is_open(const net_link_t *link)
{
    return link->met && link_has_endpoint(link) && !link->broken &&
           link->health == TUTTI_PEER_ALIVE;
}

/* A link that is closed while packets are on their way may lose them. */
static bool link_is_settled(const net_link_t *link)
{
    bool peer_knows = link->left || link->saw_bye || link->context->setup.synchronous;
    return !link_is_open(link) || (link->n_ops == 0 && peer_knows);
}

void net_context_leave(net_context_t *context)
{
    uint64_t deadline = clock_now() + LEAVE_NS;
    context->n_departed = 0; /* the links are walked below, and must stay */
    while (!tutti_list_is_empty(&context->links) && net_progress(&context->base) &&
           clock_now() < deadline) {
        /* Learn who has left already. */
    }
    tutti_list_for_each(member, &context->links) {
        net_link_t *link = container_of(member, net_link_t, member);
        if (link_is_open(link) && !link->left) {
            link->said_bye = link_send(link, PACKET_BYE, "", 0);
        }
    }
    tutti_list_for_each(member, &context->links) {
        while (!link_is_settled(container_of(member, net_link_t, member)) &&
               clock_now() < deadline) {
            if (!net_progress(&context->base)) {
                sched_yield();
            }
        }
    }
    bulk_close(context, NULL);
    context->closing = true;
}

void net_context_cleanup(net_context_t *context)
{
    tutti_list_for_each_safe(member, &context->ops) {
        net_op_t *op = container_of(member, net_op_t, member);
        (op->copy.bytes ? net_op_abandon : op_destroy)(op);
    }
    tutti_list_for_each_safe(member, &context->links) {
        link_destroy(container_of(member, net_link_t, member));
    }
    arrivals_destroy(context, &context->notices);
    table_clear(&context->rendezvous);
    table_clear(&context->links_by_id);
    keepalive_unlisten(&context->listener);
    if (context->wake_event >= 0) {
        close(context->wake_event);
    }
}
