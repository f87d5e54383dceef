/*
 * What has become of a peer that is waited for. Its kernel answers even while it is stopped, so
 * silence means a cut link. It has died if its kernel closes a connection without a BYE, and its
 * port then takes no new one: a peer that has given up on us closes it too, and so may a firewall.
 */
#include "components/tl/tcp/tcp.h"
#include "net/sockets.h"
#include "utils/clock.h"

#include <string.h>

/* Before there is a main connection, one answer is enough; afterwards every rail counts. */
static bool is_silent(tcp_peer_t *peer)
{
    bool some_answer = false, some_do_not = false;

    tutti_list_for_each(link, &peer->sockets) {
        tcp_socket_t *socket = socket_at(link);
        if (socket->state < (peer->main ? SOCKET_MAIN : SOCKET_UNPROVEN)) {
            continue;
        }
        if (!socket->keeps_alive) {
            socket->keeps_alive = true;
            socket_keep_alive(socket->fd, tcp_context_of(peer)->params.link_timeout);
        }
        *(socket_is_unanswered(socket->fd) ? &some_do_not : &some_answer) = true;
    }
    return peer->main ? some_do_not : !some_answer;
}

static void knock(tcp_peer_t *peer)
{
    int port = 0;

    for (unsigned i = 0; i < peer->ports.count; i++) {
        port = IN6_ARE_ADDR_EQUAL(&peer->ports.list[i].address.ip, &peer->ip) ? (int)i : port;
    }
    tcp_socket_t *socket = tcp_dial(peer, port);
    if (socket) {
        socket->for_knock = true;
    }
    peer->is_knocked = true;
    peer->ended_at = clock_now();
}

/* Other rails may still hold data. A container's address goes with it, so a knock may go unheard.
 */
static tutti_peer_health_t examine_ended(tcp_peer_t *peer)
{
    if (peer->ending == TUTTI_PEER_DEAD && !peer->is_knocked) {
        knock(peer);
    }
    tutti_list_for_each(link, &peer->sockets) {
        if (clock_now() < peer->ended_at + PORTS_DOUBT_NS) {
            return TUTTI_PEER_ALIVE;
        }
        if (socket_at(link)->for_knock && socket_at(link)->state == SOCKET_UNPROVEN) {
            return TUTTI_PEER_BROKEN;
        }
    }
    return peer->ending;
}

static tutti_peer_health_t examine(tcp_peer_t *peer, uint64_t now)
{
    silence_check(&peer->silence, now);
    tcp_want_connection(peer);
    if (!is_silent(peer)) {
        peer->silence.since = peer->refused_since = 0;
        peer->has_closed = false;
        return TUTTI_PEER_ALIVE;
    }
    tutti_peer_health_t health = silence_judge(&peer->silence, peer->refused_since,
                                               tcp_context_of(peer)->params.link_timeout);
    return health == TUTTI_PEER_REFUSING && peer->has_closed ? TUTTI_PEER_DEAD : health;
}

tutti_peer_health_t tcp_check(tutti_tl_endpoint_t *endpoint)
{
    tcp_peer_t *peer = (tcp_peer_t *)endpoint;
    const char *host = endpoint->peer->place.host_name;
    char text[INET6_ADDRSTRLEN];

    if (peer->health != TUTTI_PEER_ALIVE) {
        return peer->health;
    }
    peer->health = peer->ended_at ? examine_ended(peer) : examine(peer, clock_now());
    if (peer->health == TUTTI_PEER_ALIVE) {
        return TUTTI_PEER_ALIVE;
    }
    if (peer->health == TUTTI_PEER_BROKEN) {
        log_warn("the connection to a rank on %s at %s has broken: %s", host,
                 ip_text(&peer->ip, text), strerror(peer->error));
    } else if (peer->health >= TUTTI_PEER_CUT && !peer->main) {
        ports_report_failure(&peer->ports, &peer->plan, host, "");
    }
    peer->ended_at = clock_now();
    if (peer->health == TUTTI_PEER_CUT && peer->main) {
        /* A reset, from here or from the kernel's probes, could pass for this rank's death. */
        setsockopt(peer->main->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){0}, sizeof(int));
        tcp_post_control(peer, FRAME_GIVE_UP, "", 0);
    }
    return peer->health;
}
