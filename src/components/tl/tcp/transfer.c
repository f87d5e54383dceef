/* Turning transfers into frames, and frames into transfers. */
#include "components/tl/tcp/tcp.h"
#include "utils/clock.h"
#include "utils/copy.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define MOST_CONTROLS 16
#define READS_PER_TURN 4
#define JOINED_BYTES 2048 /* copying this much behind the header costs less than a second iovec */

typedef struct {
    size_t begun, done; /* bytes that have been given a frame, and that have passed */
    uint32_t sequence;
    enum { ROLE_POSTED, ROLE_RECEIVE, ROLE_SEND } role;
    bool in_rendezvous; /* and so in the context's table */
} __attribute__((may_alias)) state_t;

_Static_assert(sizeof(state_t) <= sizeof((tutti_transfer_t){0}.state),
               "a transfer holds its state");

static state_t *state_of(tutti_transfer_t *transfer)
{
    return (state_t *)transfer->state;
}

static tcp_peer_t *peer_of(const tutti_transfer_t *transfer)
{
    return (tcp_peer_t *)transfer->endpoint;
}

static tutti_transfer_t *first_of(const tutti_list_t *list)
{
    return container_of(list->next, tutti_transfer_t, link);
}

/* ---- Transfers ---- */

static uint64_t rendezvous_key(const tcp_peer_t *peer, uint32_t sequence, bool sends)
{
    return tutti_hash_mix(peer->by_id.key, (uint64_t)sequence << 1 | sends);
}

static void rendezvous_begin(tutti_transfer_t *transfer, uint32_t sequence)
{
    state_t *state = state_of(transfer);

    state->sequence = sequence;
    state->in_rendezvous = true;
    table_insert(&tcp_context_of(peer_of(transfer))->rendezvous, &transfer->entry,
                 rendezvous_key(peer_of(transfer), sequence, state->role == ROLE_SEND));
}

static tutti_transfer_t *rendezvous_find(const tcp_peer_t *peer, uint32_t sequence, bool sends)
{
    tutti_keyed_link_t *entry =
        table_find(&tcp_context_of(peer)->rendezvous, rendezvous_key(peer, sequence, sends), NULL);
    return entry ? container_of(entry, tutti_transfer_t, entry) : NULL;
}

static void rendezvous_end(tutti_transfer_t *transfer)
{
    if (state_of(transfer)->in_rendezvous) {
        state_of(transfer)->in_rendezvous = false;
        table_remove(&tcp_context_of(peer_of(transfer))->rendezvous, &transfer->entry);
    }
}

static void transfer_end(tutti_transfer_t *transfer)
{
    rendezvous_end(transfer);
    tutti_list_remove(&transfer->link);
    peer_of(transfer)->n_transfers--;
}

static void transfer_count(tutti_transfer_t *transfer, size_t bytes)
{
    if ((state_of(transfer)->done += bytes) == transfer->bytes) {
        transfer_end(transfer);
        transfer->status = UCC_OK;
        tutti_services->task_wake(transfer->task);
    }
}

static tcp_held_t *hold(tcp_context_t *context, const frame_t *frame)
{
    void *memory;

    if (tutti_services->scratch_alloc(context->params.context, sizeof(tcp_held_t) + frame->bytes,
                                      &memory) != UCC_OK) {
        return NULL;
    }
    tcp_held_t *held = memory;
    held->frame = *frame;
    held->socket = NULL;
    held->arrived = 0;
    tutti_list_init(&held->link);
    return held;
}

void tcp_free_held(tcp_context_t *context, tcp_held_t *held)
{
    if (held) {
        tutti_list_remove(&held->link);
        tutti_services->scratch_free(context->params.context, held,
                                     sizeof *held + held->frame.bytes);
    }
}

/* The peer is owed the rest of a frame that has begun, so that goes on from a copy. */
static void detach_send(tcp_context_t *context, tcp_socket_t *socket)
{
    tcp_flow_t *out = &socket->out;

    out->transfer = NULL;
    if ((out->held = hold(context, &(frame_t){.bytes = (uint32_t)out->payload_rest}))) {
        out->payload =
            out->payload_rest ? memcpy(out->held->payload, out->payload, out->payload_rest) : NULL;
    } else {
        tcp_socket_ended(context, socket, ENOMEM);
    }
}

void tcp_cancel(tutti_transfer_t *transfer)
{
    tcp_context_t *context = tcp_context_of(peer_of(transfer));

    if (state_of(transfer)->role == ROLE_POSTED) {
        context->params.matcher->withdraw(context->params.matcher, transfer);
        return;
    }
    transfer_end(transfer);
    tutti_list_for_each_safe(link, &peer_of(transfer)->sockets) {
        tcp_socket_t *socket = container_of(link, tcp_socket_t, link);
        if (socket->in.transfer == transfer) {
            socket->in.transfer = NULL;
            socket->in.payload = NULL;
        } else if (socket->out.transfer == transfer) {
            detach_send(context, socket);
        }
    }
}

void tcp_fail_queued(tcp_peer_t *peer, const char *why)
{
    while (!tutti_list_is_empty(&peer->queue)) {
        tutti_transfer_t *transfer = first_of(&peer->queue);
        tcp_cancel(transfer);
        transfer->status = tutti_services->task_fail(transfer->task, peer->base.peer,
                                                     UCC_ERR_NO_RESOURCE, "%s", why);
    }
}

/* ---- Writing ---- */

static void frame_message(tcp_peer_t *peer, tutti_transfer_t *send, tcp_flow_t *out)
{
    frame_t *frame = &out->frame;

    *frame = (frame_t){FRAME_MESSAGE,
                       (uint32_t)size_min(send->bytes, peer->frame_bytes),
                       .sequence = peer->next_sequence++,
                       .slot = send->slot,
                       .team_mark = send->task->group->team_mark,
                       .value = send->bytes,
                       .operation = send->task->operation,
                       .signature = send->task->signature};
    frame->bytes = frame_cost(frame) <= peer->credit ? frame->bytes : 0;
    peer->credit -= frame_cost(frame);
    if (frame->bytes < send->bytes) {
        rendezvous_begin(send, frame->sequence);
    }
    state_of(send)->begun = frame->bytes;
    out->payload = send->buffer;
    out->transfer = send;
}

static void frame_data(tutti_transfer_t *send, tcp_flow_t *out)
{
    state_t *state = state_of(send);
    size_t bytes = size_min(send->bytes - state->begun, peer_of(send)->frame_bytes);

    out->frame =
        (frame_t){FRAME_DATA, (uint32_t)bytes, .sequence = state->sequence, .value = state->begun};
    out->payload = (char *)send->buffer + state->begun;
    out->transfer = send;
    if ((state->begun += bytes) == send->bytes) {
        tutti_list_remove(&send->link);
    }
}

/* False if there is nothing for this socket to send. */
static bool begin_frame(tcp_socket_t *socket)
{
    tcp_peer_t *peer = socket->peer;
    tcp_flow_t *out = &socket->out;
    bool is_main = socket == peer->main;

    if (is_main && !tutti_list_is_empty(&peer->queue)) {
        tutti_transfer_t *transfer = first_of(&peer->queue);
        tutti_list_remove(&transfer->link);
        if (state_of(transfer)->role == ROLE_SEND) {
            frame_message(peer, transfer, out);
        } else {
            out->frame = (frame_t){FRAME_CTS, .sequence = state_of(transfer)->sequence};
        }
    } else if (is_main && peer->n_controls) {
        out->held = container_of(peer->controls.next, tcp_held_t, link);
        tutti_list_remove(&out->held->link);
        peer->n_controls--;
        out->frame = out->held->frame;
        out->payload = out->held->payload;
    } else if (!tutti_list_is_empty(&peer->streams)) {
        frame_data(first_of(&peer->streams), out);
    } else {
        return false;
    }
    out->frame.credit = peer->credit_owed;
    peer->credit_owed = 0;
    out->header_rest = sizeof(frame_t);
    out->payload_rest = out->frame.bytes;
    return true;
}

static ssize_t send_parts(int fd, const tcp_flow_t *out)
{
    struct iovec parts[] = {{(char *)(&out->frame + 1) - out->header_rest, out->header_rest},
                            {out->payload, out->payload_rest}};
    char joined[sizeof(frame_t) + JOINED_BYTES];

    if (out->header_rest != sizeof(frame_t) || out->payload_rest > JOINED_BYTES) {
        return sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    }
    memcpy(joined, &out->frame, sizeof(frame_t));
    memcpy(joined + sizeof(frame_t), out->payload_rest ? out->payload : "", out->payload_rest);
    return send(fd, joined, sizeof(frame_t) + out->payload_rest, MSG_NOSIGNAL);
}

/* Returns whether the frame has gone. An error is left for the read, which first takes what came.
 */
static bool write_frame(tcp_context_t *context, tcp_socket_t *socket)
{
    tcp_flow_t *out = &socket->out;
    ssize_t sent = send_parts(socket->fd, out);

    if (sent <= 0) {
        return false;
    }
    size_t of_header = size_min(sent, out->header_rest), of_payload = sent - of_header;
    context->moved = true;
    out->header_rest -= of_header;
    if (out->header_rest || of_payload < out->payload_rest) {
        out->payload = of_payload ? out->payload + of_payload : out->payload;
        out->payload_rest -= of_payload;
        return false;
    }
    if (out->transfer) {
        transfer_count(out->transfer, out->frame.bytes);
    }
    tcp_free_held(context, out->held);
    *out = (tcp_flow_t){.frame = out->frame};
    return true;
}

/* Sockets take turns at data, or the first would carry all of it for as long as it has room. */
void tcp_write(tcp_peer_t *peer)
{
    tutti_list_t *carrier = NULL;

    tutti_list_for_each(link, &peer->sockets) {
        tcp_socket_t *socket = container_of(link, tcp_socket_t, link);
        const tcp_flow_t *out = &socket->out;
        while ((socket->state == SOCKET_MAIN || socket->state == SOCKET_OWN_RAIL) &&
               (out->header_rest || out->payload_rest || begin_frame(socket)) &&
               write_frame(tcp_context_of(peer), socket)) {
            if (out->frame.kind == FRAME_DATA) {
                carrier = link;
                break;
            }
        }
    }
    if (carrier) {
        tutti_list_remove(carrier);
        tutti_list_append(&peer->sockets, carrier);
    }
}

static void write_or_connect(tcp_peer_t *peer)
{
    tcp_activate(peer);
    if (likely(peer->main)) {
        tcp_write(peer);
    } else {
        tcp_want_connection(peer);
    }
}

void tcp_send(tutti_transfer_t *transfer)
{
    tcp_peer_t *peer = peer_of(transfer);

    *state_of(transfer) = (state_t){.role = ROLE_SEND};
    transfer->status = UCC_INPROGRESS;
    peer->n_transfers++;
    tutti_list_append(&peer->queue, &transfer->link);
    write_or_connect(peer);
}

bool tcp_post_control(tcp_peer_t *peer, frame_kind_t kind, const void *payload, size_t bytes)
{
    tcp_held_t *held = peer->n_controls < MOST_CONTROLS || kind != FRAME_NOTICE
                           ? hold(tcp_context_of(peer), &(frame_t){kind, (uint32_t)bytes})
                           : NULL;
    if (held) {
        memcpy(held->payload, payload, bytes);
        tutti_list_append(&peer->controls, &held->link);
        peer->n_controls++;
        write_or_connect(peer);
    }
    return held != NULL;
}

/* ---- Reading ---- */

void tcp_recv(tutti_transfer_t *transfer)
{
    tutti_matcher_t *matcher = tcp_context_of(peer_of(transfer))->params.matcher;

    state_of(transfer)->role = ROLE_POSTED;
    tutti_list_init(&transfer->link);
    tcp_activate(peer_of(transfer));
    matcher->receive(matcher, transfer);
}

static void receive_begin(tutti_transfer_t *transfer, const frame_t *frame)
{
    tcp_peer_t *peer = peer_of(transfer);

    *state_of(transfer) = (state_t){.begun = frame->bytes, .role = ROLE_RECEIVE};
    peer->n_transfers++;
    tcp_activate(peer);
    if (frame->bytes < frame->value) {
        rendezvous_begin(transfer, frame->sequence);
        tutti_list_append(&peer->queue, &transfer->link);
    }
}

void tcp_discard(tutti_unexpected_t *message)
{
    tcp_held_t *held = (tcp_held_t *)message;
    tcp_peer_t *peer = (tcp_peer_t *)message->envelope.endpoint;

    if (held->socket) {
        held->socket->in.held = NULL;
        held->socket->in.payload = NULL;
    }
    peer->credit_owed += frame_cost(&held->frame);
    tcp_free_held(tcp_context_of(peer), held);
}

void tcp_deliver(tutti_transfer_t *transfer, tutti_unexpected_t *message)
{
    tcp_held_t *held = (tcp_held_t *)message;
    tcp_socket_t *socket = held->socket;
    size_t arrived = held->arrived;
    bool is_whole = !socket && arrived == held->frame.bytes;

    receive_begin(transfer, &held->frame);
    if (arrived) {
        copy_data(transfer->buffer, held->payload, arrived);
    }
    tcp_discard(message);
    if (socket) {
        socket->in.transfer = transfer;
        socket->in.payload = (char *)transfer->buffer + arrived;
    } else if (is_whole) {
        transfer_count(transfer, arrived);
    }
    tcp_write(peer_of(transfer));
}

/* These set where the payload goes, and return 0 or an errno that ends the connection. */
static int take_message(tcp_context_t *context, tcp_socket_t *socket)
{
    tutti_matcher_t *matcher = context->params.matcher;
    tcp_flow_t *in = &socket->in;
    const frame_t *frame = &in->frame;
    tutti_envelope_t envelope = {&socket->peer->base, frame->operation, frame->signature,
                                 frame->slot,         frame->team_mark, frame->value};

    if ((in->transfer = matcher->arrive(matcher, &envelope))) {
        receive_begin(in->transfer, frame);
        socket->peer->credit_owed += frame_cost(frame);
        in->payload = in->transfer->buffer;
        return 0;
    }
    if (!(in->held = hold(context, frame))) {
        return ENOMEM;
    }
    in->held->base.envelope = envelope;
    in->held->socket = socket;
    in->payload = in->held->payload;
    matcher->keep(matcher, &in->held->base);
    return 0;
}

/* A frame for a transfer that is not there is one that was cancelled. */
static int take_data(tcp_socket_t *socket)
{
    tcp_flow_t *in = &socket->in;
    tutti_transfer_t *receive = rendezvous_find(socket->peer, in->frame.sequence, false);

    if (receive && (in->frame.bytes == 0 || in->frame.value + in->frame.bytes > receive->bytes ||
                    (state_of(receive)->begun += in->frame.bytes) > receive->bytes)) {
        return EPROTO;
    }
    in->transfer = receive;
    in->payload = receive ? (char *)receive->buffer + in->frame.value : NULL;
    return 0;
}

static void take_cts(tcp_peer_t *peer, uint32_t sequence)
{
    tutti_transfer_t *send = rendezvous_find(peer, sequence, true);

    if (send) {
        rendezvous_end(send);
        tutti_list_append(&peer->streams, &send->link);
    }
    if (send && peer->rails && peer->main && send->bytes > TCP_RAIL_FRAME_BYTES) {
        tcp_want_rails(peer);
    }
}

static int take_header(tcp_context_t *context, tcp_socket_t *socket)
{
    tcp_flow_t *in = &socket->in;
    tcp_peer_t *peer = socket->peer;

    peer->credit = size_min((size_t)peer->credit + in->frame.credit, TCP_CREDIT_BYTES);
    in->payload_rest = in->frame.bytes;
    switch (in->frame.kind) {
    case FRAME_MESSAGE:
        return peer->base.peer ? take_message(context, socket) : 0;
    case FRAME_DATA:
        return take_data(socket);
    case FRAME_CTS:
        take_cts(peer, in->frame.sequence);
        return 0;
    case FRAME_NOTICE:
        in->held = hold(context, &in->frame);
        in->payload = in->held ? in->held->payload : NULL;
        return 0;
    case FRAME_GIVE_UP:
        peer->ending = TUTTI_PEER_BROKEN;
        peer->error = ECONNABORTED;
        peer->ended_at = clock_now();
        return 0;
    case FRAME_BYE:
        peer->ending = peer->ending ? peer->ending : TUTTI_PEER_LEFT;
        return 0;
    default:
        return EPROTO;
    }
}

/* This many bytes of the payload are in place. */
static void take_payload(tcp_context_t *context, tcp_flow_t *in, size_t bytes)
{
    in->payload = in->payload ? in->payload + bytes : NULL;
    if (in->held) {
        in->held->arrived += bytes;
    }
    if ((in->payload_rest -= bytes) > 0) {
        return;
    }
    if (in->transfer) {
        transfer_count(in->transfer, in->frame.bytes);
    } else if (in->held && in->frame.kind == FRAME_NOTICE) {
        tutti_list_append(&context->notices, &in->held->link);
    } else if (in->held) {
        in->held->socket = NULL;
    }
    *in = (tcp_flow_t){.frame = in->frame, .header_rest = sizeof(frame_t)};
}

static void take_staged(tcp_context_t *context, tcp_socket_t *socket, size_t rest)
{
    tcp_flow_t *in = &socket->in;

    for (const char *next = context->staging; rest > 0 && socket->fd >= 0;) {
        size_t bytes = size_min(rest, in->header_rest ? in->header_rest : in->payload_rest);
        char *to = in->header_rest ? (char *)(&in->frame + 1) - in->header_rest : in->payload;
        int error;
        if (to) {
            copy_data(to, next, bytes);
        }
        next += bytes;
        rest -= bytes;
        if (!in->header_rest) {
            take_payload(context, in, bytes);
        } else if ((in->header_rest -= bytes) > 0) {
            return;
        } else if (socket->state < SOCKET_MAIN) {
            in->header_rest = sizeof(frame_t);
            tcp_take_greeting(context, socket, &in->frame);
        } else if ((error = frame_is_valid(&in->frame) ? take_header(context, socket) : EPROTO)) {
            tcp_socket_ended(context, socket, error);
        } else if (in->frame.bytes == 0) {
            take_payload(context, in, 0);
        }
    }
}

void tcp_read(tcp_context_t *context, tcp_socket_t *socket)
{
    tcp_flow_t *in = &socket->in;

    for (unsigned i = 0; i < READS_PER_TURN && socket->fd >= 0; i++) {
        size_t direct = in->payload ? in->payload_rest : 0;
        /* Behind a large frame another is likely, whose payload should not be staged. */
        size_t staged = direct && in->frame.bytes >= TCP_RAIL_FRAME_BYTES ? sizeof(frame_t)
                                                                          : sizeof context->staging;
        struct iovec parts[] = {{in->payload, direct}, {context->staging, staged}};
        ssize_t got =
            direct ? recvmsg(socket->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0)
                   : recv(socket->fd, context->staging, staged, 0);
        if (got <= 0) {
            if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
                tcp_socket_ended(context, socket, got ? errno : 0);
            }
            return;
        }
        context->moved = true;
        if (direct) {
            take_payload(context, in, size_min(got, direct));
        }
        take_staged(context, socket, got - size_min(got, direct));
        if ((size_t)got < direct + staged) {
            return;
        }
    }
}
