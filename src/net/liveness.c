/* What has become of a peer, by what it sends and by its keepalive. */
#include "net/internal.h"
#include "utils/clock.h"

#define PING_AFTER_NS NS_PER_SECOND
#define UNWATCH_NS (10 * NS_PER_SECOND)
#define FAILURE_GRACE_NS (200 * NS_PER_MS) /* for what a peer sent before it went */
#define MOST_HELD 64

void link_unwatch(net_link_t *link)
{
    keepalive_drop(&link->keepalive);
    tutti_list_remove(&link->watched);
    link->context->n_held -= link->held;
    link->held = false;
}

keepalive_state_t link_probe(net_link_t *link, bool waiting)
{
    if (tutti_list_is_empty(&link->watched)) {
        tutti_list_append(&link->context->watched, &link->watched);
    }
    return keepalive_probe(&link->keepalive, &link->context->listener, &link->address.keepalive,
                           link->id.key, waiting);
}

/* Only a connection from before a death can prove it. */
COLD void net_link_meet(net_link_t *link)
{
    link->context->n_met += !link->met;
    link->met = true;
    receives_post(link->context);
    if (!link->held && link->context->n_held < MOST_HELD) {
        link->held = true;
        link->context->n_held++;
        link_probe(link, false);
    }
}

void links_sweep_watched(net_context_t *context, uint64_t now)
{
    tutti_list_for_each_safe(member, &context->watched) {
        net_link_t *link = container_of(member, net_link_t, watched);
        if (!link->held && now > link->silence.checked_at + UNWATCH_NS) {
            link_unwatch(link);
        } else if (keepalive_is_dialling(&link->keepalive)) {
            link_probe(link, false);
        }
    }
}

/* Each answer stands for a second or more in which the peer polled, and no pong came. */
static bool link_drops_pings(const net_link_t *link)
{
    return link->pinged && link->keepalive.n_answers > link->context->listener.link_timeout;
}

/* The keepalive may take another path than the wire, as it does beside RDMA. */
static tutti_peer_health_t link_ping(net_link_t *link, uint64_t now)
{
    const net_context_t *context = link->context;
    link->quiet_since = link->quiet_since ? link->quiet_since : now;
    if (now < link->quiet_since + PING_AFTER_NS || context->setup.synchronous) {
        return TUTTI_PEER_ALIVE;
    }
    if (!link->pinged) {
        link->pinged = link_send(link, PACKET_PING, "", 0);
        link->keepalive.n_answers = 0;
    }
    keepalive_ask(&link->keepalive, &link->address.keepalive);
    return link_drops_pings(link) ? TUTTI_PEER_CUT : TUTTI_PEER_ALIVE;
}

static tutti_peer_health_t link_examine(net_link_t *link, uint64_t now)
{
    if (link->left) {
        return TUTTI_PEER_LEFT;
    }
    keepalive_state_t state = link_probe(link, true);
    if (state == KEEPALIVE_DEAD) {
        return TUTTI_PEER_DEAD;
    }
    if (state == KEEPALIVE_ANSWERED || state == KEEPALIVE_UNKNOWN) {
        link->silence.since = 0;
        return link->broken                  ? TUTTI_PEER_BROKEN
               : state == KEEPALIVE_ANSWERED ? link_ping(link, now)
                                             : TUTTI_PEER_ALIVE;
    }
    bool refused = state == KEEPALIVE_REFUSED;
    /* Its port refused while its data came, so there is a firewall, and no sign of trouble. */
    bool shielded = link->held && link->spoke && !link->broken;
    tutti_peer_health_t health =
        silence_judge(&link->silence, refused && !shielded ? silence_start(&link->silence) : 0,
                      link->context->listener.link_timeout);
    return refused && health == TUTTI_PEER_CUT ? TUTTI_PEER_REFUSING : health;
}

static void link_explain(const net_link_t *link)
{
    const char *host = link->base.peer->place.host_name;

    if (link->health == TUTTI_PEER_BROKEN) {
        log_warn("the connection to a rank on %s has broken on devices '%s': %s. Check that path, "
                 "or name other devices in UCC_NET_DEVICES",
                 host, link->context->setup.interfaces, link->broken);
    } else if (link->health == TUTTI_PEER_CUT && link_drops_pings(link)) {
        log_warn("a rank on %s answers its keepalive, but nothing reaches it on devices '%s'. "
                 "Check that path, or name other devices in UCC_NET_DEVICES",
                 host, link->context->setup.interfaces);
    } else if (link->health >= TUTTI_PEER_CUT && !link->keepalive.connected) {
        ports_report_failure(&link->address.keepalive, &link->keepalive.plan, host,
                             ", or set UCC_KEEPALIVE=n");
    }
}

tutti_peer_health_t net_check(tutti_tl_endpoint_t *endpoint)
{
    net_link_t *link = container_of(endpoint, net_link_t, base);
    if (link->health != TUTTI_PEER_ALIVE) {
        return link->health;
    }
    uint64_t now = clock_now();
    silence_check(&link->silence, now);
    if (link->heard) {
        link->silence.since = link->quiet_since = 0;
        link->pinged = false;
    }
    tutti_peer_health_t health = link->heard ? TUTTI_PEER_ALIVE : link_examine(link, now);
    link->heard = false;
    link->suspected_at = health == TUTTI_PEER_ALIVE ? 0
                         : link->suspected_at       ? link->suspected_at
                                                    : now;
    if (health == TUTTI_PEER_ALIVE || now - link->suspected_at < FAILURE_GRACE_NS) {
        return TUTTI_PEER_ALIVE;
    }
    link->health = health;
    link_explain(link);
    link_unwatch(link);
    transfers_fail(link);
    return health;
}
