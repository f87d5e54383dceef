#include "topo/network.h"

#include "plugin/hash.h"
#include "topo/place.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAPPED_BITS 96
#define DISCARD_PORT 9

ip_t ip_of(const struct sockaddr *address)
{
    const socket_address_t *either = (const socket_address_t *)address;

    if (address->sa_family == AF_INET6) {
        return either->v6.sin6_addr;
    }
    return (ip_t){.s6_addr32 = {0, 0, htonl(0xffff), either->v4.sin_addr.s_addr}};
}

socket_address_t socket_address_of(const ip_t *ip, unsigned port)
{
    socket_address_t address = {.v6 = {AF_INET6, htons(port)}};

    if (IN6_IS_ADDR_V4MAPPED(ip)) {
        address.v4 = (struct sockaddr_in){AF_INET, htons(port), {ip->s6_addr32[3]}};
    } else {
        address.v6.sin6_addr = *ip;
    }
    return address;
}

const char *ip_text(const ip_t *ip, char text[INET6_ADDRSTRLEN])
{
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(ip);

    return inet_ntop(is_v4 ? AF_INET : AF_INET6, ip->s6_addr + (is_v4 ? MAPPED_BITS / 8 : 0), text,
                     INET6_ADDRSTRLEN);
}

bool ips_share_subnet(const subnet_ip_t *a, const subnet_ip_t *b)
{
    unsigned prefix = size_min(size_max(a->prefix, b->prefix), 128), whole = prefix / 8;

    return memcmp(&a->ip, &b->ip, whole) == 0 &&
           (prefix % 8 == 0 ||
            (a->ip.s6_addr[whole] ^ b->ip.s6_addr[whole]) >> (8 - prefix % 8) == 0);
}

bool interface_is_usable(const struct ifaddrs *interface)
{
    const struct sockaddr *address = interface->ifa_addr;
    if (!address || !(interface->ifa_flags & IFF_UP)) {
        return false;
    }
    return address->sa_family == AF_INET ||
           (address->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr));
}

subnet_ip_t interface_ip(const struct ifaddrs *interface)
{
    subnet_ip_t own = {ip_of(interface->ifa_addr), 128};

    if (interface->ifa_netmask) {
        ip_t mask = ip_of(interface->ifa_netmask);
        own.prefix = IN6_IS_ADDR_V4MAPPED(&own.ip) ? MAPPED_BITS : 0;
        for (unsigned word = own.prefix / 32; word < 4; word++) {
            own.prefix += __builtin_popcount(mask.s6_addr32[word]);
        }
    }
    return own;
}

uint64_t network_space(void)
{
    uint64_t machine = place_machine();
    struct stat space;

    return machine && stat("/proc/self/ns/net", &space) == 0 ? tutti_hash_mix(machine, space.st_ino)
                                                             : 0;
}

static uint32_t subnet_rate(const network_t *network, uint32_t subnet)
{
    for (unsigned i = 0; subnet != SUBNET_NONE && i < NETWORK_MAX_SUBNETS; i++) {
        if (network->subnets[i].subnet == subnet) {
            return network->subnets[i].mbits;
        }
    }
    return 0;
}

static void subnet_add(network_t *network, uint32_t subnet, unsigned mbits)
{
    for (unsigned i = 0; subnet != SUBNET_NONE && i < NETWORK_MAX_SUBNETS; i++) {
        rail_subnet_t *entry = &network->subnets[i];
        if (entry->subnet == subnet || entry->subnet == SUBNET_NONE) {
            *entry = (rail_subnet_t){subnet, entry->mbits + size_max(mbits, 1)};
            return;
        }
    }
}

void network_add_rails(network_t *network, const rails_t *rails)
{
    for (const rail_t *rail = rails->list; rail < rails->list + rails->count; rail++) {
        subnet_add(network, rail->routed ? SUBNET_ROUTED : SUBNET_NONE, rail->mbits);
    }
    for (const rail_t *rail = rails->list; rail < rails->list + rails->count; rail++) {
        subnet_add(network, rail->subnet, rail->mbits);
        if (rail->subnet != SUBNET_NONE || rail->fabric == FABRIC_LIBFABRIC) {
            network->fabric = size_max(network->fabric, rail->fabric);
        }
    }
}

bool network_has_rail(const network_t *network, const rail_t *rail)
{
    return rail->fabric == FABRIC_LIBFABRIC
               ? network->fabric == FABRIC_LIBFABRIC
               : subnet_rate(network, rail->subnet) > 0 ||
                     (rail->routed && subnet_rate(network, SUBNET_ROUTED) > 0);
}

void network_detect(network_t *network)
{
    struct ifaddrs *all;

    *network = (network_t){network_space()};
    network_add_rails(network, rails_of_host());
    if (getifaddrs(&all) != 0) {
        return;
    }
    for (const struct ifaddrs *one = all; one && network->n_ips < NETWORK_MAX_IPS;
         one = one->ifa_next) {
        if (interface_is_usable(one) && !(one->ifa_flags & IFF_LOOPBACK)) {
            network->ips[network->n_ips++] = interface_ip(one);
        }
    }
    freeifaddrs(all);
}

/* A mask of the network's addresses: those equal to this one, or with a prefix on its subnet. */
static unsigned find_ips(const network_t *network, subnet_ip_t wanted, bool exactly)
{
    unsigned found = 0;

    wanted.prefix = exactly ? 128 : wanted.prefix;
    for (unsigned i = 0; i < size_min(network->n_ips, NETWORK_MAX_IPS); i++) {
        found |= (unsigned)ips_share_subnet(&network->ips[i], &wanted) << i;
    }
    return found;
}

bool network_has(const network_t *network, const ip_t *ip)
{
    return find_ips(network, (subnet_ip_t){*ip}, true);
}

/* The address that the kernel would send from. Connecting a datagram socket sends nothing. */
static unsigned find_source(const network_t *own, const ip_t *to)
{
    socket_address_t address = socket_address_of(to, DISCARD_PORT);
    int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0) {
        return 0;
    }
    bool routed = connect(fd, &address.any, sizeof address) == 0 &&
                  getsockname(fd, &address.any, &(socklen_t){sizeof address}) == 0;
    close(fd);
    return routed ? find_ips(own, (subnet_ip_t){ip_of(&address.any)}, true) : 0;
}

static const network_t *network_at(const network_t *first, size_t stride, size_t rank)
{
    return (const network_t *)((const char *)first + rank * stride);
}

/* A subnet is as fast as its slowest rank. All ranks go by the first one's list, and so agree. */
static void subnets_narrow(network_t *own, const network_t *first, size_t stride, size_t count)
{
    rail_subnet_t best = {SUBNET_NONE};

    for (unsigned i = 0; i < NETWORK_MAX_SUBNETS; i++) {
        rail_subnet_t one = first->subnets[i];
        for (size_t rank = 0; rank < count && one.mbits > best.mbits; rank++) {
            one.mbits =
                size_min(one.mbits, subnet_rate(network_at(first, stride, rank), one.subnet));
        }
        best = one.mbits > best.mbits ? one : best;
    }
    memset(own->subnets, 0, sizeof own->subnets);
    own->subnets[0] = best;
    if (own->fabric == FABRIC_VERBS && best.subnet == SUBNET_NONE) {
        own->fabric = FABRIC_NONE;
    }
}

void network_narrow(network_t *own, const network_t *first, size_t stride, size_t count)
{
    const network_t *distant = NULL; /* a rank with which no subnet is shared */
    unsigned common = UINT16_MAX, duplicated = 0, routed = 0;

    for (size_t rank = 0; rank < count; rank++) {
        const network_t *other = network_at(first, stride, rank);
        unsigned near = 0;
        own->fabric = size_min(own->fabric, other->fabric);
        if (other->space == own->space) {
            continue;
        }
        for (unsigned i = 0; i < size_min(other->n_ips, NETWORK_MAX_IPS); i++) {
            near |= find_ips(own, other->ips[i], false);
            duplicated |= find_ips(own, other->ips[i], true);
        }
        common &= near & ~duplicated; /* as every host's container bridge has the same address */
        distant = distant || common ? distant : other;
    }
    for (unsigned i = 0; distant && i < size_min(distant->n_ips, NETWORK_MAX_IPS); i++) {
        routed |= find_source(own, &distant->ips[i].ip) & ~duplicated;
    }
    subnets_narrow(own, first, stride, count);
    unsigned kept = common ? common : routed ? routed : ~duplicated, n_ips = own->n_ips;
    own->n_ips = 0;
    for (unsigned i = 0; i < n_ips; i++) {
        if (kept >> i & 1) {
            own->ips[own->n_ips++] = own->ips[i];
        }
    }
}
