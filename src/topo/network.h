/* How a host is attached to networks, and which of those attachments lead to the job's others. */
#pragma once

#include "topo/rails.h"

#include <arpa/inet.h>

#define NETWORK_MAX_IPS 16
#define NETWORK_MAX_SUBNETS 12

struct ifaddrs;

/* IPv4 has its mapped form. */
typedef struct in6_addr ip_t;

typedef struct {
    ip_t ip;
    uint32_t prefix; /* the bits of ip that name its subnet */
} subnet_ip_t;

/* A subnet of verbs rails, and the sum of this host's rates on it. */
typedef struct {
    uint32_t subnet, mbits;
} rail_subnet_t;

/* Ranks exchange this as it is. */
typedef struct tutti_network {
    uint64_t space;  /* equal where processes share a network namespace; 0 if unknown */
    uint32_t fabric; /* a fabric_t */
    uint32_t n_ips;
    subnet_ip_t ips[NETWORK_MAX_IPS];
    rail_subnet_t subnets[NETWORK_MAX_SUBNETS]; /* SUBNET_NONE in those not used */
} network_t;

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address_t;

ip_t ip_of(const struct sockaddr *address);
socket_address_t socket_address_of(const ip_t *ip, unsigned port);
const char *ip_text(const ip_t *ip, char text[INET6_ADDRSTRLEN]);
bool ips_share_subnet(const subnet_ip_t *a, const subnet_ip_t *b);

/* Up, and with an address that a peer could name. */
bool interface_is_usable(const struct ifaddrs *interface);
subnet_ip_t interface_ip(const struct ifaddrs *interface);

uint64_t network_space(void);
void network_detect(network_t *network);
void network_add_rails(network_t *network, const rails_t *rails);
bool network_has(const network_t *network, const ip_t *ip);
bool network_has_rail(const network_t *network, const rail_t *rail);
/*
 * Narrows this rank's network to what serves the whole job: a fabric that all ranks have, the
 * fastest subnet of rails that all are on, and the addresses that lead to the others. The ranks'
 * networks lie `stride` bytes apart.
 */
void network_narrow(network_t *own, const network_t *first, size_t stride, size_t count);
