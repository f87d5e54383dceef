/* Which addresses a context listens on, and in which order it dials a peer's. */
#pragma once

#include "net/devices.h"
#include "topo/network.h"

#define PORTS_MAX 8
/* An address may lead to another machine, so after one has refused the others get this long. */
#define PORTS_DOUBT_NS ((uint64_t)1500 * 1000 * 1000)

typedef struct {
    subnet_ip_t address;
    uint16_t number;
    uint16_t interface; /* equal for the addresses of one interface; 0 if it was not chosen */
    uint32_t mbits;     /* 0 if unknown */
} port_t;

/* What a context tells its peers. */
typedef struct {
    uint64_t space;     /* as in network_t */
    uint64_t secret[2]; /* which a connection has to present */
    uint64_t count;
    port_t list[PORTS_MAX]; /* the best first */
} ports_t;

typedef struct {
    ports_t ports;
    int listeners[PORTS_MAX];
    port_t *addresses; /* every one of this host, chosen or not */
    unsigned n_addresses;
} own_ports_t;

/* A peer's ports as indices in the order of dialling, and the errno of each one's last dial. */
typedef struct {
    uint8_t order[PORTS_MAX], errors[PORTS_MAX];
    unsigned count;
} dial_plan_t;

static inline bool ports_are_valid(const ports_t *ports)
{
    bool valid = ports->count <= PORTS_MAX;

    for (unsigned i = 0; valid && i < ports->count; i++) {
        valid = ports->list[i].number != 0 && ports->list[i].address.prefix <= 128 &&
                ports->list[i].interface <= NIC_MAX;
    }
    return valid;
}

static inline bool ports_have_secret(const ports_t *ports, const uint64_t secret[2])
{
    return ((secret[0] ^ ports->secret[0]) | (secret[1] ^ ports->secret[1])) == 0;
}

/* Listens on these interfaces. False, with errno, if on none. Either way ports_close follows. */
bool ports_open(own_ports_t *own, const nic_list_t *chosen, const char *nearest,
                const network_t *network);
void ports_close(own_ports_t *own);

/* Whether this address is on the subnet of a chosen interface, with no router between. */
bool ports_are_near(const own_ports_t *own, const ip_t *ip);
void ports_plan(const own_ports_t *own, const ports_t *peer, dial_plan_t *plan);
/* A mask of up to `most` of the peer's ports that add bandwidth to a connection with this address.
 */
unsigned ports_choose_rails(const own_ports_t *own, const ports_t *peer, const ip_t *in_use,
                            unsigned most);
/* Warns with what became of each dial. */
void ports_report_failure(const ports_t *peer, const dial_plan_t *plan, const char *host,
                          const char *advice);
