/*
 * tl/unix: a whole transport over Unix datagram sockets, which are reliable and keep their order.
 * A message travels in pieces, one message after another. The receiver puts it together, and the
 * core's matcher finds its receive. It is built outside the library: see
 * docs/adding-a-transport.md.
 */
#include "plugin/tl.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define PIECE_MAX_BYTES 32768
#define NOTICES 16

typedef struct {
    size_t piece_size;
} unix_config_t;

static const tutti_config_field_t unix_fields[] = {
    {"PIECE_SIZE", "16K", "The most that one datagram carries.", TUTTI_CONFIG_SIZE,
     offsetof(unix_config_t, piece_size), .least = 1, .most = PIECE_MAX_BYTES},
    {0},
};

typedef struct {
    uint64_t sender, receiver; /* random ids, which no stranger knows */
    uint64_t operation, signature, total, offset;
    uint32_t slot, team_mark, is_notice;
} header_t;

typedef struct {
    tutti_unexpected_t base;
    size_t arrived;
    char data[];
} message_t;

typedef struct {
    tutti_tl_context_t base;
    tutti_tl_params_t params;
    int socket;
    tutti_list_t endpoints;
    unsigned n_notices;
    struct {
        size_t bytes;
        char data[TUTTI_NOTICE_MAX_BYTES];
    } notices[NOTICES];
} unix_context_t;

typedef struct {
    tutti_tl_endpoint_t base;
    tutti_list_t link, sends;
    message_t *incoming;
    struct sockaddr_un address;
    socklen_t address_bytes;
} unix_endpoint_t;

enum { SENT }; /* in a transfer's state: the bytes that have gone */

static unix_context_t *context_of(const tutti_tl_endpoint_t *endpoint)
{
    return (unix_context_t *)endpoint->context;
}

static ucc_status_t unix_context_create(const tutti_tl_params_t *params,
                                        tutti_tl_context_t **result)
{
    struct sockaddr any = {.sa_family = AF_UNIX}; /* the kernel picks a name, and no file is made */
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    unix_context_t *context = NULL;

    if (fd < 0 || bind(fd, &any, sizeof any.sa_family) || !(context = malloc(sizeof *context))) {
        tutti_log_at(TUTTI_LOG_LEVEL_INFO, "cannot make a socket: %s", strerror(errno));
        close(fd);
        return UCC_ERR_NO_RESOURCE;
    }
    *context = (unix_context_t){.params = *params, .socket = fd};
    tutti_list_init(&context->endpoints);
    *result = &context->base;
    return UCC_OK;
}

static void unix_context_destroy(tutti_tl_context_t *context)
{
    close(((unix_context_t *)context)->socket);
    free(context);
}

static ucc_status_t unix_context_attr(tutti_tl_context_t *context,
                                      tutti_component_context_attr_t *attr)
{
    struct sockaddr_un own;
    socklen_t length = sizeof own;

    if (getsockname(((unix_context_t *)context)->socket, (struct sockaddr *)&own, &length)) {
        return UCC_ERR_NO_RESOURCE;
    }
    if (attr->mask & TUTTI_COMPONENT_ATTR_ADDRESS) {
        memcpy(attr->address, &own, length);
    }
    attr->address_bytes = length;
    return UCC_OK;
}

static ucc_status_t unix_endpoint_create(tutti_tl_context_t *context, const tutti_peer_t *peer,
                                         const void *address, size_t bytes,
                                         tutti_tl_endpoint_t **result)
{
    unix_endpoint_t *endpoint =
        bytes <= sizeof endpoint->address ? calloc(1, sizeof *endpoint) : NULL;

    if (!endpoint) {
        return UCC_ERR_NO_RESOURCE;
    }
    memcpy(&endpoint->address, address, endpoint->address_bytes = bytes);
    tutti_list_init(&endpoint->sends);
    tutti_list_append(&((unix_context_t *)context)->endpoints, &endpoint->link);
    *result = &endpoint->base;
    return UCC_OK;
}

static void unix_endpoint_destroy(tutti_tl_endpoint_t *base)
{
    tutti_matcher_t *matcher = context_of(base)->params.matcher;

    matcher->forget(matcher, base);
    tutti_list_remove(&((unix_endpoint_t *)base)->link);
    free(((unix_endpoint_t *)base)->incoming);
    free(base);
}

static void finish(tutti_transfer_t *transfer, ucc_status_t status)
{
    tutti_list_remove(&transfer->link);
    transfer->status = status;
    tutti_services->task_wake(transfer->task);
}

/* ---- Sending ---- */

/* Returns 0 or an errno. */
static int send_datagram(tutti_tl_endpoint_t *base, header_t header, const void *data, size_t bytes)
{
    unix_endpoint_t *to = (unix_endpoint_t *)base;
    struct iovec parts[] = {{&header, sizeof header}, {(void *)data, bytes}};

    header.sender = context_of(base)->params.self->id;
    header.receiver = base->peer->id;
    struct msghdr datagram = {&to->address, to->address_bytes, parts, 2};
    return sendmsg(context_of(base)->socket, &datagram, MSG_NOSIGNAL) < 0 ? errno : 0;
}

/* False if the peer has no room, or is gone, which check will report. */
static bool send_piece(tutti_transfer_t *send)
{
    const unix_config_t *config = context_of(send->endpoint)->params.config;
    size_t sent = send->state[SENT], rest = send->bytes - sent;
    size_t bytes = rest < config->piece_size ? rest : config->piece_size;
    header_t header = {.operation = send->task->operation,
                       .signature = send->task->signature,
                       .total = send->bytes,
                       .offset = sent,
                       .slot = send->slot,
                       .team_mark = send->task->group->team_mark};
    int error =
        send_datagram(send->endpoint, header, bytes ? (char *)send->buffer + sent : "", bytes);

    if (error == EAGAIN || error == ECONNREFUSED) {
        return false;
    }
    if (error) {
        finish(send, tutti_services->task_fail(send->task, send->endpoint->peer, UCC_ERR_IO_ERROR,
                                               "cannot send: %s", strerror(error)));
    } else if ((send->state[SENT] += bytes) == send->bytes) {
        finish(send, UCC_OK);
    }
    return true;
}

static void unix_send(tutti_transfer_t *send)
{
    send->status = UCC_INPROGRESS;
    send->state[SENT] = 0;
    tutti_list_append(&((unix_endpoint_t *)send->endpoint)->sends, &send->link);
}

static bool unix_notify(tutti_tl_endpoint_t *endpoint, const void *notice, size_t bytes)
{
    return send_datagram(endpoint, (header_t){.is_notice = true}, notice, bytes) != EAGAIN;
}

/* A socket's name goes with its process. The core ignores the empty notice. */
static tutti_peer_health_t unix_check(tutti_tl_endpoint_t *endpoint)
{
    int error = send_datagram(endpoint, (header_t){.is_notice = true}, "", 0);
    return error == ECONNREFUSED ? TUTTI_PEER_DEAD : TUTTI_PEER_ALIVE;
}

/* ---- Receiving ---- */

static void unix_recv(tutti_transfer_t *receive)
{
    tutti_matcher_t *matcher = context_of(receive->endpoint)->params.matcher;

    tutti_list_init(&receive->link);
    matcher->receive(matcher, receive);
}

static void unix_discard(tutti_unexpected_t *message)
{
    free(message);
}

static void unix_deliver(tutti_transfer_t *receive, tutti_unexpected_t *message)
{
    if (receive->bytes) {
        memcpy(receive->buffer, ((message_t *)message)->data, receive->bytes);
    }
    free(message);
    finish(receive, UCC_OK);
}

/* A send is in its endpoint's list, and a receive is with the matcher. */
static void unix_cancel(tutti_transfer_t *transfer)
{
    tutti_matcher_t *matcher = context_of(transfer->endpoint)->params.matcher;

    if (tutti_list_is_empty(&transfer->link)) {
        matcher->withdraw(matcher, transfer);
    }
    tutti_list_remove(&transfer->link);
}

static void take_piece(unix_endpoint_t *from, const header_t *header, const char *data,
                       size_t bytes)
{
    tutti_matcher_t *matcher = context_of(&from->base)->params.matcher;

    if (header->offset == 0) { /* any message in hand was cancelled */
        free(from->incoming);
        from->incoming =
            header->total <= PTRDIFF_MAX ? calloc(1, sizeof(message_t) + header->total) : NULL;
        if (!from->incoming) {
            tutti_log_at(TUTTI_LOG_LEVEL_ERROR, "no memory for a message, which is lost");
            return;
        }
        from->incoming->base.envelope =
            (tutti_envelope_t){&from->base,  header->operation, header->signature,
                               header->slot, header->team_mark, header->total};
    }
    message_t *message = from->incoming;
    if (!message || bytes > message->base.envelope.bytes - message->arrived) {
        return;
    }
    memcpy(message->data + message->arrived, data, bytes);
    if ((message->arrived += bytes) == message->base.envelope.bytes) {
        tutti_transfer_t *receive = matcher->arrive(matcher, &message->base.envelope);
        from->incoming = NULL;
        if (receive) {
            unix_deliver(receive, &message->base);
        } else {
            matcher->keep(matcher, &message->base);
        }
    }
}

/* False if there was none. A notice that finds no room is dropped; the core repeats them. */
static bool read_datagram(unix_context_t *context)
{
    struct {
        header_t header;
        char data[PIECE_MAX_BYTES];
    } datagram;
    ssize_t length = recv(context->socket, &datagram, sizeof datagram, 0);
    size_t bytes = length - sizeof(header_t);

    if (length < (ssize_t)sizeof(header_t) ||
        datagram.header.receiver != context->params.self->id) {
        return length >= 0;
    }
    if (datagram.header.is_notice) {
        if (context->n_notices < NOTICES && bytes <= TUTTI_NOTICE_MAX_BYTES) {
            context->notices[context->n_notices].bytes = bytes;
            memcpy(context->notices[context->n_notices++].data, datagram.data, bytes);
        }
        return true;
    }
    tutti_list_for_each(link, &context->endpoints) {
        unix_endpoint_t *endpoint = TUTTI_CONTAINER_OF(link, unix_endpoint_t, link);
        if (endpoint->base.peer->id == datagram.header.sender) {
            take_piece(endpoint, &datagram.header, datagram.data, bytes);
        }
    }
    return true;
}

static bool unix_progress(tutti_tl_context_t *base)
{
    unix_context_t *context = (unix_context_t *)base;
    bool moved = false;

    tutti_list_for_each(link, &context->endpoints) {
        tutti_list_t *sends = &TUTTI_CONTAINER_OF(link, unix_endpoint_t, link)->sends;
        while (!tutti_list_is_empty(sends) &&
               send_piece(TUTTI_CONTAINER_OF(sends->next, tutti_transfer_t, link))) {
            moved = true;
        }
    }
    while (read_datagram(context)) {
        moved = true;
    }
    return moved;
}

static void unix_poll_notices(tutti_tl_context_t *base)
{
    unix_context_t *context = (unix_context_t *)base;

    for (unsigned i = 0; i < context->n_notices; i++) {
        tutti_services->notice_deliver(context->params.context, context->notices[i].data,
                                       context->notices[i].bytes);
    }
    context->n_notices = 0;
}

static const tutti_tl_iface_t unix_iface = {
    .component = {TUTTI_LAYER_TL, "tl/unix", .score = 1,
                  .flags = TUTTI_COMPONENT_FLAG_MESSAGES | TUTTI_COMPONENT_FLAG_OPT_IN,
                  .config = {unix_fields, sizeof(unix_config_t)}},
    .context_create = unix_context_create,
    .context_attr = unix_context_attr,
    .context_destroy = unix_context_destroy,
    .endpoint_create = unix_endpoint_create,
    .endpoint_destroy = unix_endpoint_destroy,
    .send = unix_send,
    .recv = unix_recv,
    .deliver = unix_deliver,
    .discard = unix_discard,
    .cancel = unix_cancel,
    .progress = unix_progress,
    .notify = unix_notify,
    .poll_notices = unix_poll_notices,
    .check = unix_check,
};

TUTTI_COMPONENT_EXPORT(unix_iface);
