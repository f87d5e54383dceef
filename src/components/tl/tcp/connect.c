/*
 * Making connections. A rank that needs a peer dials its ports
 * one after another, without giving up on the earlier ones. The dialler says hello with its id and
 * the peer's secret, which only the job's address exchange gave out, and the peer answers in kind;
 * so each knows whom it has reached. Both may have dialled. The lower id picks the first connection
 * that is proven, and sends OPEN on it. Further rails need no such choice, as only their dialler
 * sends.
 */
#include "components/tl/tcp/tcp.h"
#include "net/sockets.h"
#include "utils/clock.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define MOST_UNPROVEN 128 /* beyond these the oldest is dropped; a rank would dial again */
#define NEXT_PORT_NS (250 * NS_PER_MS)
#define HELLO_NS (2 * NS_PER_SECOND) /* the port may be another program's, or the peer is busy */
#define REDIAL_NS (500 * NS_PER_MS)

/* A new connection has room for these, so they need no queue. */
static void greet(tcp_socket_t *socket, frame_kind_t kind)
{
    frame_t frame = {kind, .sequence = TCP_VERSION,
                     .value = tcp_context_of(socket->peer)->params.self->id};

    memcpy(frame.secret, socket->peer->ports.secret, sizeof frame.secret);
    if (send(socket->fd, &frame, sizeof frame, MSG_NOSIGNAL) != sizeof frame) {
        shutdown(socket->fd, SHUT_RDWR); /* which the next read reports */
    }
}

/* ---- Dialling ---- */

static void note_failure(tcp_peer_t *peer, int port, int error)
{
    peer->plan.errors[port] = (uint8_t)error;
    if (error == ECONNREFUSED && !peer->refused_since) {
        peer->refused_since = clock_now();
    }
    if (error == EMFILE || error == ENFILE) {
        tcp_fail_queued(peer, "there is no descriptor for a socket; raise the limit (ulimit -n)");
    }
    peer->next_dial = peer->n_dialled < peer->plan.count ? 0 : clock_now() + REDIAL_NS;
}

static bool is_dialled(const tcp_peer_t *peer, int port)
{
    tutti_list_for_each(link, &peer->sockets) {
        if (socket_at(link)->port == port) {
            return true;
        }
    }
    return false;
}

static void dial_next(tcp_peer_t *peer)
{
    peer->n_dialled %= peer->plan.count;
    int port = peer->plan.order[peer->n_dialled++];

    peer->next_dial = clock_now() + NEXT_PORT_NS;
    if (!is_dialled(peer, port) && !tcp_dial(peer, port)) {
        note_failure(peer, port, errno);
    }
}

void tcp_want_connection(tcp_peer_t *peer)
{
    if (!peer->main && !peer->ended_at && tutti_list_is_empty(&peer->dial_link)) {
        tutti_list_append(&tcp_context_of(peer)->dialling, &peer->dial_link);
        ports_plan(&tcp_context_of(peer)->own, &peer->ports, &peer->plan);
        dial_next(peer);
    }
}

void tcp_advance_dials(tcp_context_t *context)
{
    uint64_t now = clock_now();

    tutti_list_for_each(link, &context->dialling) {
        tcp_peer_t *peer = container_of(link, tcp_peer_t, dial_link);
        if (now >= peer->next_dial && !peer->ended_at) {
            dial_next(peer);
        }
    }
}

/* One that cannot be made is done without. */
void tcp_want_rails(tcp_peer_t *peer)
{
    for (; peer->rails; peer->rails &= peer->rails - 1) {
        tcp_socket_t *rail = tcp_dial(peer, __builtin_ctz(peer->rails));
        if (rail) {
            rail->for_rail = true;
        }
    }
}

/* ---- Greeting ---- */

static void accept_some(tcp_context_t *context, const tcp_socket_t *listener)
{
    tcp_socket_t *socket;

    for (unsigned i = 0; i < MOST_UNPROVEN / 4 && (socket = tcp_accept(context, listener)); i++) {
        if (context->n_unproven > MOST_UNPROVEN) {
            tcp_close(context, socket_at(context->unproven.next));
        }
        tcp_read(context, socket);
    }
    if (socket || (errno != EMFILE && errno != ENFILE)) {
        return;
    }
    if (context->n_unproven) {
        tcp_close(context, socket_at(context->unproven.next));
    } else if (!context->warned_of_descriptors) {
        context->warned_of_descriptors = true;
        log_error(
            "there is no descriptor to accept a connection with; raise the limit (ulimit -n)");
    }
}

void tcp_socket_ready(tcp_context_t *context, tcp_socket_t *socket)
{
    if (socket->state == SOCKET_LISTENING) {
        accept_some(context, socket);
        return;
    }
    int error = socket_error(socket->fd);
    if (error) {
        tcp_socket_ended(context, socket, error);
        return;
    }
    socket->state = SOCKET_UNPROVEN;
    socket->peer->next_dial = clock_now() + HELLO_NS;
    tcp_await_room(context, socket, false);
    if (!socket->for_knock) {
        greet(socket, socket->for_rail ? FRAME_RAIL_HELLO : FRAME_HELLO);
    }
}

static void make_main(tcp_context_t *context, tcp_socket_t *socket)
{
    tcp_peer_t *peer = socket->peer;
    char text[INET6_ADDRSTRLEN];

    peer->ip = tcp_remote_ip(socket);
    peer->rails = ports_choose_rails(&context->own, &peer->ports, &peer->ip,
                                     ((const tcp_config_t *)context->params.config)->rails - 1);
    peer->frame_bytes = peer->rails ? TCP_RAIL_FRAME_BYTES : TCP_FRAME_BYTES;
    log_debug("connected to peer %016llx at %s", (unsigned long long)peer->by_id.key,
              ip_text(&peer->ip, text));
    socket->state = SOCKET_MAIN;
    peer->main = socket;
    peer->refused_since = peer->silence.since = 0;
    tutti_list_remove(&peer->dial_link);
    tutti_list_for_each_safe(link, &peer->sockets) {
        if (socket_at(link)->state < SOCKET_MAIN) {
            tcp_close(context, socket_at(link));
        }
    }
    tcp_write(peer);
}

/* NULL unless the hello comes from a rank of the job, and from the one that was dialled. */
static tcp_peer_t *find_greeter(const tcp_context_t *context, const tcp_socket_t *socket,
                                const frame_t *hello)
{
    if (hello->kind > FRAME_RAIL_HELLO || hello->sequence != TCP_VERSION ||
        !ports_have_secret(&context->own.ports, hello->secret)) {
        return NULL;
    }
    if (socket->peer) {
        return socket->peer->by_id.key == hello->value ? socket->peer : NULL;
    }
    tutti_keyed_link_t *entry = table_find(&context->by_id, hello->value, NULL);
    return entry ? container_of(entry, tcp_peer_t, by_id) : NULL;
}

void tcp_take_greeting(tcp_context_t *context, tcp_socket_t *socket, const frame_t *frame)
{
    if (socket->state == SOCKET_SPARE && frame->kind == FRAME_OPEN) {
        make_main(context, socket);
        return;
    }
    tcp_peer_t *peer = socket->state == SOCKET_SPARE ? NULL : find_greeter(context, socket, frame);
    bool is_rail = socket->for_rail || frame->kind == FRAME_RAIL_HELLO;
    if (!peer || peer->ended_at || (peer->main && !is_rail)) {
        tcp_socket_ended(context, socket, EPROTO);
        return;
    }
    if (!socket->peer) {
        context->n_unproven--;
        socket->peer = peer;
        tutti_list_remove(&socket->link);
        tutti_list_append(&peer->sockets, &socket->link);
        greet(socket, FRAME_HELLO);
    }
    tcp_choose_congestion(context, socket);
    if (is_rail) {
        socket->state = socket->for_rail ? SOCKET_OWN_RAIL : SOCKET_PEERS_RAIL;
    } else if (context->params.self->id < peer->by_id.key) {
        greet(socket, FRAME_OPEN);
        make_main(context, socket);
    } else {
        socket->state = SOCKET_SPARE;
    }
}

/* ---- Ending ---- */

void tcp_socket_ended(tcp_context_t *context, tcp_socket_t *socket, int error)
{
    tcp_peer_t *peer = socket->peer;
    /* A peer's rail that has brought nothing may be one that it gave up making. */
    bool was_in_use = socket->state == SOCKET_MAIN || socket->state == SOCKET_OWN_RAIL ||
                      (socket->state == SOCKET_PEERS_RAIL && socket->in.frame.kind == FRAME_DATA);
    bool closed = error == 0 || error == ECONNRESET || error == EPIPE;

    tcp_close(context, socket);
    if (!peer || peer->ended_at) {
        return;
    }
    if (was_in_use) {
        peer->ended_at = clock_now();
        peer->ending = peer->ending ? peer->ending : (closed ? TUTTI_PEER_DEAD : TUTTI_PEER_BROKEN);
        peer->error = error ? error : ECONNRESET;
    } else if (!peer->main && !socket->for_rail) {
        peer->has_closed |= closed;
        if (socket->port >= 0) {
            note_failure(peer, socket->port, error ? error : ECONNRESET);
        }
    }
}
