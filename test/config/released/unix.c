/*
 * tl/unix: a whole transport over Unix datagram sockets, which are reliable and keep their order.
 * It is built outside the library: see docs/adding-a-transport.md.
 */
#include "components/tl/tl.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#define PIECE_MAX_BYTES (32 * KIB)
#define NOTICE_TAG 0

typedef struct {
    size_t piece_size;
} unix_config_t;

static const config_field_t unix_fields[] = {
    {"PIECE_SIZE", "16K", "The most that one datagram carries.", CONFIG_SIZE,
     offsetof(unix_config_t, piece_size), .least = 1, .most = PIECE_MAX_BYTES},
    {0},
};

typedef struct {
    uint64_t receiver; /* its random id, which no stranger knows */
    uint64_t tag;
    uint64_t total; /* the bytes of the whole message */
} header_t;

/* A datagram that has arrived. */
typedef struct {
    list_t link;
    header_t header;
    size_t bytes;
    char data[];
} piece_t;

typedef struct {
    tl_context_t base;
    ucc_context_h owner;
    const unix_config_t *config;
    uint64_t id, pass;
    int socket;
    list_t sends, receives; /* of transfers, in posting order */
    list_t pieces, notices; /* in order of arrival */
    piece_t *spare;
} unix_context_t;

typedef struct {
    tl_endpoint_t base;
    struct sockaddr_un address;
    socklen_t address_bytes;
    uint64_t full_in_pass;
} unix_endpoint_t;

enum { DONE }; /* in transfer_t.state: the bytes sent or received so far */

static unix_context_t *context_of(tl_context_t *base)
{
    return container_of(base, unix_context_t, base);
}

static unix_endpoint_t *endpoint_of(tl_endpoint_t *base)
{
    return container_of(base, unix_endpoint_t, base);
}

static ucc_status_t unix_context_create(const tl_params_t *params, tl_context_t **result)
{
    unix_context_t *context = calloc(1, sizeof(*context));
    if (!context) {
        return UCC_ERR_NO_MEMORY;
    }
    struct sockaddr any = {.sa_family = AF_UNIX}; /* the kernel picks a name, and no file is made */
    context->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (context->socket < 0 || bind(context->socket, &any, sizeof(any.sa_family)) != 0) {
        log_info("cannot make a socket: %s", strerror(errno));
        close(context->socket);
        free(context);
        return UCC_ERR_NO_RESOURCE;
    }
    context->owner = params->context;
    context->config = params->config;
    context->id = params->self->id;
    list_init(&context->sends);
    list_init(&context->receives);
    list_init(&context->pieces);
    list_init(&context->notices);
    *result = &context->base;
    return UCC_OK;
}

static void free_pieces(list_t *pieces)
{
    list_for_each_safe(link, pieces) {
        free(container_of(link, piece_t, link));
    }
}

static void unix_context_destroy(tl_context_t *base)
{
    unix_context_t *context = context_of(base);
    free_pieces(&context->pieces);
    free_pieces(&context->notices);
    free(context->spare);
    close(context->socket);
    free(context);
}

static ucc_status_t unix_context_attr(tl_context_t *base, component_context_attr_t *attr)
{
    struct sockaddr_un address;
    socklen_t bytes = sizeof(address);
    if (getsockname(context_of(base)->socket, (struct sockaddr *)&address, &bytes) != 0) {
        return UCC_ERR_NO_RESOURCE;
    }
    attr->address_bytes = bytes;
    if (attr->mask & COMPONENT_ATTR_ADDRESS) {
        memcpy(attr->address, &address, bytes);
    }
    return UCC_OK;
}

static ucc_status_t unix_endpoint_create(tl_context_t *base, const peer_t *peer,
                                         const void *address, size_t address_bytes,
                                         tl_endpoint_t **result)
{
    if (address_bytes > sizeof(struct sockaddr_un)) {
        return UCC_ERR_INVALID_PARAM;
    }
    unix_endpoint_t *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint) {
        return UCC_ERR_NO_MEMORY;
    }
    memcpy(&endpoint->address, address, address_bytes);
    endpoint->address_bytes = address_bytes;
    *result = &endpoint->base;
    return UCC_OK;
}

static void unix_endpoint_destroy(tl_endpoint_t *endpoint)
{
    free(endpoint_of(endpoint));
}

/* Returns 0 or an errno. */
static int send_piece(tl_endpoint_t *base, uint64_t tag, size_t total, const void *data,
                      size_t bytes)
{
    unix_endpoint_t *endpoint = endpoint_of(base);
    header_t header = {base->peer->id, tag, total};
    struct iovec parts[] = {{&header, sizeof(header)}, {(void *)data, bytes}};
    struct msghdr message = {.msg_name = &endpoint->address,
                             .msg_namelen = endpoint->address_bytes,
                             .msg_iov = parts,
                             .msg_iovlen = 2};
    return sendmsg(context_of(base->context)->socket, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

static void finish(transfer_t *transfer, ucc_status_t status)
{
    list_remove(&transfer->link);
    transfer->status = status;
}

/* Once a peer's queue is full, later sends to it wait too, and so keep their order. */
static bool advance_send(unix_context_t *context, transfer_t *send)
{
    unix_endpoint_t *endpoint = endpoint_of(send->endpoint);
    bool moved = false;
    while (send->status == UCC_INPROGRESS && endpoint->full_in_pass != context->pass) {
        size_t done = send->state[DONE],
               bytes = size_min(send->bytes - done, context->config->piece_size);
        int error = send_piece(send->endpoint, transfer_tag(send, context->id), send->bytes,
                               bytes ? (char *)send->buffer + done : NULL, bytes);
        if (error == EAGAIN || error == ECONNREFUSED) { /* check reports a peer that is gone */
            endpoint->full_in_pass = context->pass;
            break;
        }
        moved = true;
        send->state[DONE] += bytes;
        if (error) {
            finish(send, services->task_fail(send->task, send->endpoint->peer, UCC_ERR_IO_ERROR,
                                             "cannot send: %s", strerror(error)));
        } else if (send->state[DONE] == send->bytes) {
            finish(send, UCC_OK);
        }
    }
    return moved;
}

static void read_socket(unix_context_t *context)
{
    while (context->spare || (context->spare = malloc(sizeof(piece_t) + PIECE_MAX_BYTES))) {
        piece_t *piece = context->spare;
        struct iovec parts[] = {{&piece->header, sizeof(header_t)}, {piece->data, PIECE_MAX_BYTES}};
        ssize_t bytes = readv(context->socket, parts, 2);
        if (bytes < 0) {
            return;
        }
        if ((size_t)bytes >= sizeof(header_t) && piece->header.receiver == context->id) {
            piece->bytes = bytes - sizeof(header_t);
            list_append(piece->header.tag == NOTICE_TAG ? &context->notices : &context->pieces,
                        &piece->link);
            context->spare = NULL;
        }
    }
}

/* Gives a piece to the oldest receive that matches, if there is one yet. */
static bool deliver(unix_context_t *context, const piece_t *piece)
{
    list_for_each(link, &context->receives) {
        transfer_t *receive = container_of(link, transfer_t, link);
        const peer_t *sender = receive->endpoint->peer;
        if (piece->header.tag != transfer_tag(receive, sender->id)) {
            continue;
        }
        if (piece->header.total != receive->bytes ||
            piece->bytes > receive->bytes - receive->state[DONE]) {
            finish(receive, services->task_wrong_length(receive->task, sender, piece->header.total,
                                                        receive->bytes));
            return true;
        }
        if (piece->bytes > 0) {
            memcpy((char *)receive->buffer + receive->state[DONE], piece->data, piece->bytes);
        }
        receive->state[DONE] += piece->bytes;
        if (receive->state[DONE] == receive->bytes) {
            finish(receive, UCC_OK);
        }
        return true;
    }
    return false;
}

static bool unix_progress(tl_context_t *base)
{
    unix_context_t *context = context_of(base);
    bool moved = false;
    context->pass++;
    list_for_each_safe(link, &context->sends) {
        moved |= advance_send(context, container_of(link, transfer_t, link));
    }
    read_socket(context);
    list_for_each_safe(link, &context->pieces) {
        piece_t *piece = container_of(link, piece_t, link);
        if (deliver(context, piece)) {
            list_remove(link);
            free(piece);
            moved = true;
        }
    }
    return moved;
}

static void post(list_t *queue, transfer_t *transfer)
{
    transfer->status = UCC_INPROGRESS;
    transfer->state[DONE] = 0;
    list_append(queue, &transfer->link);
}

static void unix_send(transfer_t *transfer)
{
    post(&context_of(transfer->endpoint->context)->sends, transfer);
}

static void unix_recv(transfer_t *transfer)
{
    post(&context_of(transfer->endpoint->context)->receives, transfer);
}

static void unix_cancel(transfer_t *transfer)
{
    list_remove(&transfer->link);
}

static bool unix_notify(tl_endpoint_t *endpoint, const void *notice, size_t bytes)
{
    return send_piece(endpoint, NOTICE_TAG, bytes, notice, bytes) != EAGAIN;
}

static void unix_poll_notices(tl_context_t *base)
{
    unix_context_t *context = context_of(base);
    read_socket(context);
    list_for_each_safe(link, &context->notices) {
        piece_t *piece = container_of(link, piece_t, link);
        list_remove(link);
        services->notice_deliver(context->owner, piece->data, piece->bytes);
        free(piece);
    }
}

/* A socket's name goes with its process. The receiver drops the empty datagram. */
static peer_health_t unix_check(tl_endpoint_t *base)
{
    unix_endpoint_t *endpoint = endpoint_of(base);
    ssize_t sent = sendto(context_of(base->context)->socket, "", 0, MSG_NOSIGNAL,
                          (struct sockaddr *)&endpoint->address, endpoint->address_bytes);
    return sent < 0 && errno == ECONNREFUSED ? PEER_DEAD : PEER_ALIVE;
}

static const tl_iface_t unix_iface = {
    .component = {.layer = LAYER_TL,
                  .name = "tl/unix",
                  .score = 1,
                  .flags = COMPONENT_FLAG_MESSAGES | COMPONENT_FLAG_OPT_IN,
                  .config = {unix_fields, sizeof(unix_config_t)}},
    .context_create = unix_context_create,
    .context_destroy = unix_context_destroy,
    .context_attr = unix_context_attr,
    .endpoint_create = unix_endpoint_create,
    .endpoint_destroy = unix_endpoint_destroy,
    .send = unix_send,
    .recv = unix_recv,
    .cancel = unix_cancel,
    .progress = unix_progress,
    .notify = unix_notify,
    .poll_notices = unix_poll_notices,
    .check = unix_check,
};

COMPONENT_EXPORT(unix_iface);
