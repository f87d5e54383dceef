/* Sockets: none blocks, each is in the context's epoll set, and none reaches a child process. */
#include "components/tl/tcp/tcp.h"
#include "net/sockets.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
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
