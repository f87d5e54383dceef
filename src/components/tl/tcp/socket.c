/* Sockets: none blocks, each is in the context's epoll set, and none reaches a child process. */
#include "components/tl/tcp/tcp.h"
#include "net/sockets.h"
#include "utils/ascii.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

static bool watch(tcp_context_t *context, tcp_socket_t *socket, int operation)
{
    struct epoll_event event = {EPOLLIN | (socket->awaits_room ? EPOLLOUT : 0), {.ptr = socket}};
    return epoll_ctl(context->epoll, operation, socket->fd, &event) == 0;
}

/* Closes the descriptor on failure. */
static tcp_socket_t *adopt(tcp_context_t *context, int fd, socket_state_t state, tutti_list_t *list)
{
    tcp_socket_t *socket = fd >= 0 ? malloc(sizeof *socket) : NULL;

    if (socket) {
        *socket = (tcp_socket_t){fd, state, .port = -1, .awaits_room = state == SOCKET_DIALLING,
                                 .in.header_rest = sizeof(frame_t)};
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    if (!socket || !watch(context, socket, EPOLL_CTL_ADD)) {
        socket_close(fd);
        free(socket);
        return NULL;
    }
    tutti_list_append(list, &socket->link);
    return socket;
}

bool tcp_watch_listeners(tcp_context_t *context)
{
    bool watched = true;

    for (unsigned i = 0; watched && i < context->own.ports.count; i++) {
        context->listeners[i] = (tcp_socket_t){context->own.listeners[i], SOCKET_LISTENING};
        watched = watch(context, &context->listeners[i], EPOLL_CTL_ADD);
    }
    return watched;
}

tcp_socket_t *tcp_accept(tcp_context_t *context, const tcp_socket_t *listener)
{
    tcp_socket_t *socket =
        adopt(context, socket_accept(listener->fd), SOCKET_UNPROVEN, &context->unproven);

    context->n_unproven += socket != NULL;
    return socket;
}

tcp_socket_t *tcp_dial(tcp_peer_t *peer, int port)
{
    const port_t *to = &peer->ports.list[port];
    tcp_socket_t *socket = adopt(tcp_context_of(peer), socket_dial(&to->address.ip, to->number),
                                 SOCKET_DIALLING, &peer->sockets);

    if (socket) {
        socket->peer = peer;
        socket->port = port;
    }
    return socket;
}

ip_t tcp_remote_ip(const tcp_socket_t *socket)
{
    socket_address_t address = {.v6 = {AF_INET6}};

    getpeername(socket->fd, &address.any, &(socklen_t){sizeof address});
    return ip_of(&address.any);
}

static bool set_congestion(int fd, const char *name)
{
    return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, strlen(name)) == 0;
}

bool tcp_has_congestion(const tcp_context_t *context)
{
    const char *name = ((const tcp_config_t *)context->params.config)->congestion;

    if (ascii_case_equal(name, "auto") || set_congestion(context->own.listeners[0], name)) {
        return true;
    }
    log_error("UCC_TL_TCP_CONGESTION: '%s' is not in net.ipv4.tcp_allowed_congestion_control",
              name);
    return false;
}

/*
 * BBR is made for long paths: it paces every connection by a timer, which on a fast local link
 * costs up to a third of the bandwidth. Reno is the one algorithm that every kernel allows every
 * user.
 */
void tcp_choose_congestion(const tcp_context_t *context, const tcp_socket_t *socket)
{
    const char *name = ((const tcp_config_t *)context->params.config)->congestion;

    if (ascii_case_equal(name, "auto")) {
        char current[16] = "";
        ip_t ip = tcp_remote_ip(socket);
        getsockopt(socket->fd, IPPROTO_TCP, TCP_CONGESTION, current,
                   &(socklen_t){sizeof current - 1});
        if (strncmp(current, "bbr", 3) != 0 || !ports_are_near(&context->own, &ip)) {
            return;
        }
        name = "reno";
    }
    set_congestion(socket->fd, name);
}

void tcp_await_room(tcp_context_t *context, tcp_socket_t *socket, bool awaits)
{
    if (socket->awaits_room != awaits) {
        socket->awaits_room = awaits;
        watch(context, socket, EPOLL_CTL_MOD);
    }
}

void tcp_close(tcp_context_t *context, tcp_socket_t *socket)
{
    /* A child that is about to exec may have the descriptor too, which keeps it in the set. */
    watch(context, socket, EPOLL_CTL_DEL);
    socket_close(socket->fd);
    socket->fd = -1;
    context->n_unproven -= !socket->peer && socket->state == SOCKET_UNPROVEN;
    if (socket->peer && socket->peer->main == socket) {
        socket->peer->main = NULL;
    }
    if (socket->in.held && socket->in.frame.kind == FRAME_MESSAGE) {
        socket->in.held->socket = NULL; /* the matcher has it, and it will never be whole */
    } else {
        tcp_free_held(context, socket->in.held);
    }
    tcp_free_held(context, socket->out.held);
    tutti_list_remove(&socket->link);
    tutti_list_append(&context->closed, &socket->link);
}

void tcp_sweep_closed(tcp_context_t *context)
{
    tutti_list_for_each_safe(link, &context->closed) {
        free(container_of(link, tcp_socket_t, link));
    }
    tutti_list_init(&context->closed);
}
