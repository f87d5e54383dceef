#include "net/ports.h"

#include "net/sockets.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* ---- Listening ---- */

typedef struct {
    port_t port;
    uint64_t merit;
} candidate_t;

static int compare_merits(const void *a, const void *b)
{
    uint64_t left = ((const candidate_t *)a)->merit, right = ((const candidate_t *)b)->merit;
    return (left < right) - (left > right);
}

/* Reaching the job counts most; then a carrier, nearness, IPv4 (the more often routed) and rate. */
static uint64_t merit_of(const struct ifaddrs *one, const port_t *port, const char *nearest,
                         const network_t *network)
{
    const bool virtues[] = {network && network_has(network, &port->address.ip),
                            one->ifa_flags & IFF_RUNNING, strcmp(one->ifa_name, nearest) == 0,
                            IN6_IS_ADDR_V4MAPPED(&port->address.ip)};
    uint64_t merit = 0;

    for (size_t i = 0; i < ARRAY_LENGTH(virtues); i++) {
        merit = merit << 1 | virtues[i];
    }
    return merit << 32 | port->mbits;
}

static unsigned find_candidates(own_ports_t *own, const struct ifaddrs *all,
                                const nic_list_t *chosen, const char *nearest,
                                const network_t *network, candidate_t *candidates)
{
    unsigned count = 0;

    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!interface_is_usable(one)) {
            continue;
        }
        port_t *port = &own->addresses[own->n_addresses++];
        port->address = interface_ip(one);
        for (unsigned i = 0; i < chosen->count && !port->interface; i++) {
            if (nic_is_named(one->ifa_name, chosen->nics[i].name)) {
                port->interface = (uint16_t)(i + 1);
                port->mbits = chosen->nics[i].speed;
                uint64_t merit = merit_of(one, port, nearest, network) << 24 | (0xffffff - count);
                candidates[count++] = (candidate_t){*port, merit};
            }
        }
    }
    qsort(candidates, count, sizeof *candidates, compare_merits);
    return count;
}

/* An address that cannot be bound, such as a tentative one, is left out. */
static void listen_on(own_ports_t *own, port_t port)
{
    int fd = socket_listen(&port.address.ip, &port.number);
    char text[INET6_ADDRSTRLEN];

    if (fd >= 0) {
        log_info("listening on %s port %u", ip_text(&port.address.ip, text), port.number);
        own->listeners[own->ports.count] = fd;
        own->ports.list[own->ports.count++] = port;
    }
}

bool ports_open(own_ports_t *own, const nic_list_t *chosen, const char *nearest,
                const network_t *network)
{
    struct ifaddrs *all;
    size_t room = 1;

    memset(own, 0, sizeof *own);
    own->ports.space = network_space();
    if (getrandom(own->ports.secret, sizeof own->ports.secret, 0) < 0 || getifaddrs(&all) != 0) {
        return false;
    }
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        room++;
    }
    candidate_t *candidates = calloc(room, sizeof *candidates);
    if (candidates && (own->addresses = calloc(room, sizeof *own->addresses))) {
        unsigned count = find_candidates(own, all, chosen, nearest, network, candidates);
        errno = ENETDOWN;
        for (unsigned i = 0; i < count && own->ports.count < PORTS_MAX; i++) {
            listen_on(own, candidates[i].port);
        }
    }
    free(candidates);
    freeifaddrs(all);
    return own->ports.count > 0;
}

void ports_close(own_ports_t *own)
{
    while (own->ports.count > 0) {
        socket_close(own->listeners[--own->ports.count]);
    }
    free(own->addresses);
    own->addresses = NULL;
}

/* ---- Dialling ---- */

/* The chosen address of ours that is on this one's subnet, or NULL. */
static const port_t *find_neighbour(const own_ports_t *own, const subnet_ip_t *address)
{
    for (unsigned i = 0; i < own->n_addresses; i++) {
        if (own->addresses[i].interface && ips_share_subnet(&own->addresses[i].address, address)) {
            return &own->addresses[i];
        }
    }
    return NULL;
}

bool ports_are_near(const own_ports_t *own, const ip_t *ip)
{
    return find_neighbour(own, &(subnet_ip_t){*ip}) != NULL;
}

static bool shares_space(const own_ports_t *own, const ports_t *peer)
{
    return peer->space && peer->space == own->ports.space;
}

/* Many hosts have the same address on a container bridge, where it would lead back here. */
static bool leads_back(const own_ports_t *own, const port_t *port)
{
    for (unsigned i = 0; i < own->n_addresses; i++) {
        if (IN6_ARE_ADDR_EQUAL(&own->addresses[i].address.ip, &port->address.ip)) {
            return true;
        }
    }
    return false;
}

/* Of the way to a port: 0 if it is routed, and otherwise more for a faster subnet. */
static uint64_t rate_to(const own_ports_t *own, const port_t *port)
{
    const port_t *neighbour = find_neighbour(own, &port->address);

    return neighbour ? size_min(neighbour->mbits, port->mbits) + 1 : 0;
}

void ports_plan(const own_ports_t *own, const ports_t *peer, dial_plan_t *plan)
{
    *plan = (dial_plan_t){0};
    for (unsigned i = 0; i < peer->count; i++) {
        if (!shares_space(own, peer) && leads_back(own, &peer->list[i])) {
            continue;
        }
        uint64_t rate = rate_to(own, &peer->list[i]);
        unsigned place = plan->count++;
        for (; place > 0 && rate > rate_to(own, &peer->list[plan->order[place - 1]]); place--) {
            plan->order[place] = plan->order[place - 1];
        }
        plan->order[place] = (uint8_t)i;
    }
    /* Ranks may have been kept to loopback without knowing that they share it. */
    plan->count += plan->count == 0 && peer->count > 0;
}

unsigned ports_choose_rails(const own_ports_t *own, const ports_t *peer, const ip_t *in_use,
                            unsigned most)
{
    const port_t *first = find_neighbour(own, &(subnet_ip_t){*in_use});
    bool own_taken[NIC_MAX + 1] = {false}, peers_taken[NIC_MAX + 1] = {false};
    unsigned rails = 0;
    dial_plan_t plan;

    if (!first || shares_space(own, peer)) {
        return 0;
    }
    own_taken[first->interface] = true;
    for (const port_t *port = peer->list; port < peer->list + peer->count; port++) {
        peers_taken[port->interface] |= ips_share_subnet(&first->address, &port->address);
    }
    ports_plan(own, peer, &plan);
    for (unsigned i = 0; i < plan.count && (unsigned)__builtin_popcount(rails) < most; i++) {
        const port_t *port = &peer->list[plan.order[i]];
        const port_t *neighbour = find_neighbour(own, &port->address);
        /* A much slower link, such as a management network, would hold the others up. */
        if (neighbour && !own_taken[neighbour->interface] && !peers_taken[port->interface] &&
            2 * rate_to(own, port) > rate_to(own, &peer->list[plan.order[0]])) {
            own_taken[neighbour->interface] = peers_taken[port->interface] = true;
            rails |= 1u << plan.order[i];
        }
    }
    return rails;
}

void ports_report_failure(const ports_t *peer, const dial_plan_t *plan, const char *host,
                          const char *advice)
{
    char tried[PORTS_MAX * (INET6_ADDRSTRLEN + 64)] = "", text[INET6_ADDRSTRLEN];
    size_t used = 0;

    for (unsigned i = 0; i < plan->count; i++) {
        const port_t *port = &peer->list[plan->order[i]];
        int error = plan->errors[plan->order[i]];
        used += snprintf(tried + used, sizeof tried - used, "%s%s port %u (%.40s)", i ? ", " : "",
                         ip_text(&port->address.ip, text), port->number,
                         error ? strerror(error) : "no answer");
    }
    log_warn("cannot connect to a rank on %s at %s. If it is alive, open the firewall, or name an "
             "interface that reaches it in UCC_NET_DEVICES%s",
             host, tried, advice);
}
