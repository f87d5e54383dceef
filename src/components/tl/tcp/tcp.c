/* tl/tcp's context and peers: start, progress, sleep and leaving. */
#include "components/tl/tcp/tcp.h"

#include "net/devices.h"
#include "net/sockets.h"
#include "utils/clock.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define EVENTS_PER_POLL 32
#define POLLS_PER_SURVEY 32 /* of all sockets, while no more than one is expected to have news */
#define LEAVE_NS NS_PER_SECOND

static bool is_writing(const tcp_socket_t *socket)
{
    return socket->out.header_rest || socket->out.payload_rest;
}

/* Apart from its transfers. */
static bool has_output(const tcp_peer_t *peer)
{
    tutti_list_for_each(link, &peer->sockets) {
        if (is_writing(socket_at(link))) {
            return true;
        }
    }
    return peer->n_controls > 0;
}

/* ---- Progress ---- */

static void survey(tcp_context_t *context)
{
    struct epoll_event events[EVENTS_PER_POLL];
    int count = epoll_wait(context->epoll, events, EVENTS_PER_POLL, 0);

    for (int i = 0; i < count; i++) {
        tcp_socket_t *socket = events[i].data.ptr;
        if (socket->fd >= 0 && socket->state <= SOCKET_DIALLING) {
            tcp_socket_ready(context, socket);
        } else if (socket->fd >= 0) {
            tcp_await_room(context, socket, false);
            tcp_read(context, socket);
            if (socket->fd >= 0 && socket->peer && socket->peer->health == TUTTI_PEER_CUT) {
                tcp_write(socket->peer); /* the link has healed, and it is owed a GIVE_UP */
            }
        }
    }
    if (!tutti_list_is_empty(&context->dialling)) {
        tcp_advance_dials(context);
    }
    tcp_sweep_closed(context);
}

/* Reading the one socket that is waited for saves the system call that would ask about it. */
static bool tcp_progress(tutti_tl_context_t *base)
{
    tcp_context_t *context = (tcp_context_t *)base;
    bool surveys = ++context->polls % POLLS_PER_SURVEY == 0 || context->params.matcher->n_listeners;

    if (!tutti_list_is_empty(&context->active)) {
        tcp_peer_t *peer = container_of(context->active.next, tcp_peer_t, active_link);
        if (context->active.next == context->active.prev && peer->main &&
            peer->sockets.next == peer->sockets.prev) {
            tcp_read(context, peer->main);
        } else {
            surveys = true;
        }
    }
    if (surveys) {
        survey(context);
    }
    tutti_list_for_each_safe(link, &context->active) {
        tcp_peer_t *peer = container_of(link, tcp_peer_t, active_link);
        tcp_write(peer);
        if (peer->health != TUTTI_PEER_ALIVE ||
            !(peer->n_transfers || peer->base.n_posted || has_output(peer))) {
            tutti_list_remove(link);
        }
    }
    bool moved = context->moved;
    context->moved = false;
    return moved;
}

static bool tcp_notify(tutti_tl_endpoint_t *endpoint, const void *notice, size_t bytes)
{
    return tcp_post_control((tcp_peer_t *)endpoint, FRAME_NOTICE, notice, bytes);
}

static void tcp_poll_notices(tutti_tl_context_t *base)
{
    tcp_context_t *context = (tcp_context_t *)base;

    survey(context);
    while (!tutti_list_is_empty(&context->notices)) {
        tcp_held_t *notice = container_of(context->notices.next, tcp_held_t, link);
        tutti_services->notice_deliver(context->params.context, notice->payload,
                                       notice->frame.bytes);
        tcp_free_held(context, notice);
    }
}

static bool tcp_arm(tutti_tl_context_t *base, uint64_t *ticket)
{
    tcp_context_t *context = (tcp_context_t *)base;

    tutti_list_for_each(link, &context->active) {
        tutti_list_for_each(member, &container_of(link, tcp_peer_t, active_link)->sockets) {
            if (is_writing(socket_at(member))) {
                tcp_await_room(context, socket_at(member), true);
            }
        }
    }
    context->polls = POLLS_PER_SURVEY - 1;
    return tutti_list_is_empty(&context->notices);
}

static void tcp_wait(tutti_tl_context_t *base, uint64_t ticket, uint64_t nanoseconds)
{
    const tcp_context_t *context = (tcp_context_t *)base;
    descriptor_wait(context->epoll, context->wake_event, nanoseconds);
}

static void tcp_wake(tutti_tl_context_t *base)
{
    eventfd_write(((tcp_context_t *)base)->wake_event, 1);
}

/* ---- Peers ---- */

static ucc_status_t tcp_endpoint_create(tutti_tl_context_t *base, const tutti_peer_t *known,
                                        const void *packed, size_t bytes,
                                        tutti_tl_endpoint_t **endpoint)
{
    tcp_context_t *context = (tcp_context_t *)base;
    tcp_address_t address = {0};

    memcpy(&address, packed, bytes == sizeof address ? bytes : 0);
    if (!tcp_address_is_valid(&address)) {
        log_error("a rank on %s has a damaged address, or runs another version",
                  known->place.host_name);
        return UCC_ERR_INVALID_PARAM;
    }
    tcp_peer_t *peer = malloc(sizeof *peer);
    if (!peer) {
        return UCC_ERR_NO_MEMORY;
    }
    *peer = (tcp_peer_t){.credit = TCP_CREDIT_BYTES, .ports = address.ports};
    tutti_list_t *const lists[] = {&peer->active_link, &peer->dial_link, &peer->sockets,
                                   &peer->controls,    &peer->queue,     &peer->streams};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        tutti_list_init(lists[i]);
    }
    tutti_list_append(&context->peers, &peer->link);
    table_insert(&context->by_id, &peer->by_id, known->id);
    *endpoint = &peer->base;
    return UCC_OK;
}

static void close_all(tcp_context_t *context, tutti_list_t *sockets)
{
    while (!tutti_list_is_empty(sockets)) {
        tcp_close(context, socket_at(sockets->next));
    }
    tcp_sweep_closed(context);
}

static void free_all(tcp_context_t *context, tutti_list_t *held)
{
    while (!tutti_list_is_empty(held)) {
        tcp_free_held(context, container_of(held->next, tcp_held_t, link));
    }
}

static void peer_free(tcp_context_t *context, tcp_peer_t *peer)
{
    close_all(context, &peer->sockets);
    free_all(context, &peer->controls);
    table_remove(&context->by_id, &peer->by_id);
    tutti_list_remove(&peer->link);
    tutti_list_remove(&peer->active_link);
    tutti_list_remove(&peer->dial_link);
    free(peer);
}

/* A peer that is still there is told that this is no death, while the context ends. */
static void tcp_endpoint_destroy(tutti_tl_endpoint_t *endpoint)
{
    tcp_peer_t *peer = (tcp_peer_t *)endpoint;
    tcp_context_t *context = tcp_context_of(peer);

    context->params.matcher->forget(context->params.matcher, endpoint);
    endpoint->peer = NULL;
    if (endpoint->departed || peer->ended_at ||
        (tutti_list_is_empty(&peer->sockets) && !peer->n_controls) ||
        !tcp_post_control(peer, FRAME_BYE, "", 0)) {
        peer_free(context, peer);
    }
}

/* ---- The context ---- */

/* Once a socket is closed, any packet from the peer resets it, and loses what it still held. */
static bool is_settled(const tcp_peer_t *peer)
{
    int held = 0;

    if (peer->ended_at || peer->ending || peer->refused_since) {
        return true;
    }
    tutti_list_for_each(link, &peer->sockets) {
        if (socket_at(link)->state >= SOCKET_MAIN &&
            ioctl(socket_at(link)->fd, SIOCOUTQ, &held) == 0 &&
            held > (socket_at(link) == peer->main ? (int)sizeof(frame_t) : 0)) {
            return false;
        }
    }
    return !has_output(peer);
}

static void tcp_context_destroy(tutti_tl_context_t *base)
{
    tcp_context_t *context = (tcp_context_t *)base;
    uint64_t deadline = clock_now() + LEAVE_NS;

    while (!tutti_list_is_empty(&context->peers)) {
        tcp_peer_t *peer = container_of(context->peers.next, tcp_peer_t, link);
        context->polls = POLLS_PER_SURVEY - 1;
        bool moved = tcp_progress(base);
        if (is_settled(peer) || clock_now() > deadline) {
            peer_free(context, peer);
        } else if (!moved) {
            tcp_wait(base, 0, NS_PER_MS);
        }
    }
    ports_close(&context->own);
    close_all(context, &context->unproven);
    free_all(context, &context->notices);
    table_clear(&context->by_id);
    table_clear(&context->rendezvous);
    close(context->epoll);
    close(context->wake_event);
    free(context);
}

static bool open_ports(tcp_context_t *context, const tutti_tl_params_t *params)
{
    nic_list_t chosen = {0};
    nic_choice_t nearest = {-1};

    devices_add_chosen_interfaces(&chosen, params->net_devices);
    if (chosen.count > 1) {
        devices_choose(&chosen, params, ((const tcp_config_t *)params->config)->nic_select,
                       &nearest);
    }
    return ports_open(&context->own, &chosen,
                      nearest.index < 0 ? "" : chosen.nics[nearest.index].name, params->network) &&
           tcp_watch_listeners(context);
}

static ucc_status_t tcp_context_create(const tutti_tl_params_t *params, tutti_tl_context_t **made)
{
    tcp_context_t *context = calloc(1, sizeof *context);

    if (!context) {
        return UCC_ERR_NO_MEMORY;
    }
    tutti_list_t *const lists[] = {&context->peers,    &context->active, &context->dialling,
                                   &context->unproven, &context->closed, &context->notices};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        tutti_list_init(lists[i]);
    }
    table_init(&context->by_id);
    table_init(&context->rendezvous);
    context->params = *params;
    context->wake_event = -1;
    if ((context->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (context->wake_event = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0 ||
        !open_ports(context, params)) {
        log_info("cannot listen on devices '%s': %s", params->net_devices, strerror(errno));
        tcp_context_destroy(&context->base);
        return UCC_ERR_NO_RESOURCE;
    }
    if (!tcp_has_congestion(context)) {
        tcp_context_destroy(&context->base);
        return UCC_ERR_INVALID_PARAM;
    }
    *made = &context->base;
    return UCC_OK;
}

static ucc_status_t tcp_context_attr(tutti_tl_context_t *base, tutti_component_context_attr_t *attr)
{
    attr->address_bytes = sizeof(tcp_address_t);
    if (attr->mask & TUTTI_COMPONENT_ATTR_ADDRESS) {
        tcp_address_t address = {TCP_VERSION, ((tcp_context_t *)base)->own.ports};
        memcpy(attr->address, &address, sizeof address);
    }
    return UCC_OK;
}

static ucc_status_t tcp_report(const void *config, FILE *stream)
{
    nic_list_t chosen = {0};

    devices_add_chosen_interfaces(&chosen, NULL);
    for (unsigned i = 0; i < chosen.count; i++) {
        fprintf(stream, "interface '%s'", chosen.nics[i].name);
        fprintf(stream, chosen.nics[i].speed ? ", %u Mbit/s\n" : "\n", chosen.nics[i].speed);
    }
    fputs(chosen.count ? "" : "no interface is up\n", stream);
    return chosen.count ? UCC_OK : UCC_ERR_NO_RESOURCE;
}

static const tutti_config_field_t fields[] = {
    NIC_SELECT_FIELD(offsetof(tcp_config_t, nic_select)),
    {"RAILS", "4",
     "The most interfaces that a large message to one peer is spread over. Each takes a "
     "connection.",
     TUTTI_CONFIG_UINT, offsetof(tcp_config_t, rails), .least = 1, .most = PORTS_MAX},
    {"CONGESTION", "auto",
     "The kernel's congestion control, by name. auto keeps the system's, except that reno replaces "
     "bbr within a subnet.",
     TUTTI_CONFIG_TEXT, offsetof(tcp_config_t, congestion)},
    {0},
};

static const tutti_tl_iface_t tcp_iface = {
    .component = {.layer = TUTTI_LAYER_TL,
                  .name = "tl/tcp",
                  .score = 6,
                  .flags = TUTTI_COMPONENT_FLAG_NETWORK | TUTTI_COMPONENT_FLAG_MESSAGES,
                  .config = {fields, sizeof(tcp_config_t)},
                  .report = tcp_report},
    .context_create = tcp_context_create,
    .context_destroy = tcp_context_destroy,
    .context_attr = tcp_context_attr,
    .endpoint_create = tcp_endpoint_create,
    .endpoint_destroy = tcp_endpoint_destroy,
    .send = tcp_send,
    .recv = tcp_recv,
    .cancel = tcp_cancel,
    .progress = tcp_progress,
    .notify = tcp_notify,
    .poll_notices = tcp_poll_notices,
    .check = tcp_check,
    .arm = tcp_arm,
    .wait = tcp_wait,
    .wake = tcp_wake,
    .deliver = tcp_deliver,
    .discard = tcp_discard,
};

TUTTI_COMPONENT_EXPORT(tcp_iface);
