#include "net/keepalive.h"

#include "net/devices.h"
#include "plugin/hash.h"
#include "topo/place.h"
#include "utils/clock.h"

#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEEPALIVE_SECONDS 1
#define SILENT_AFTER_MS (KEEPALIVE_SECONDS * 1000 + 500)
#define REDIAL_NS (3 * NS_PER_SECOND)
/* One of a peer's addresses may lead to another machine, so the others get this long to answer. */
#define REFUSAL_DOUBT_NS (1500 * NS_PER_MS)

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address_t;

/* A forked child would keep its dead parent's ports open. */
static tutti_list_t listeners = {&listeners, &listeners};
static pthread_mutex_t listeners_mutex = PTHREAD_MUTEX_INITIALIZER;

static void listeners_lock(void)
{
    pthread_mutex_lock(&listeners_mutex);
}

static void listeners_unlock(void)
{
    pthread_mutex_unlock(&listeners_mutex);
}

static void listeners_close_in_child(void)
{
    tutti_list_for_each_safe(member, &listeners) {
        keepalive_listener_t *listener = container_of(member, keepalive_listener_t, member);
        close(listener->fd);
        listener->fd = -1;
        tutti_list_remove(member);
    }
    listeners_unlock();
}

static void listeners_watch_forks(void)
{
    pthread_atfork(listeners_lock, listeners_unlock, listeners_close_in_child);
}

static struct in6_addr ip_from_v4(in_addr_t v4)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), v4}};
}

static int socket_for(const struct in6_addr *ip, unsigned port, socket_address_t *address)
{
    if (IN6_IS_ADDR_V4MAPPED(ip)) {
        *address = (socket_address_t){.v6 = {0}};
        address->v4 = (struct sockaddr_in){
            .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {ip->s6_addr32[3]}};
    } else {
        address->v6 = (struct sockaddr_in6){
            .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = *ip};
    }
    return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

uint64_t keepalive_network(void)
{
    uint64_t machine = place_machine();
    struct stat space;
    return machine && stat("/proc/self/ns/net", &space) == 0 ? tutti_hash_mix(machine, space.st_ino)
                                                             : 0;
}

/* IPv4 first, as it is the more often routed. */
static bool address_find_ips(const char *devices, keepalive_address_t *address)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0) {
        return false;
    }
    bool any_named = false;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        any_named |= interface_is_usable(one) && nic_is_named(devices, one->ifa_name);
    }
    const int families[] = {AF_INET, AF_INET6};
    for (size_t f = 0; f < ARRAY_LENGTH(families); f++) {
        for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
            const socket_address_t *ip = (const socket_address_t *)one->ifa_addr;
            if (interface_is_usable(one) && !(one->ifa_flags & IFF_LOOPBACK) &&
                one->ifa_addr->sa_family == families[f] && address->n_ips < KEEPALIVE_MAX_IPS &&
                (!any_named || nic_is_named(devices, one->ifa_name))) {
                address->ips[address->n_ips++] =
                    families[f] == AF_INET ? ip_from_v4(ip->v4.sin_addr.s_addr) : ip->v6.sin6_addr;
            }
        }
    }
    freeifaddrs(all);
    return true;
}

bool keepalive_listen(const char *devices, keepalive_listener_t *listener)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    keepalive_address_t address = {.network = keepalive_network()};
    if (!address_find_ips(devices, &address)) {
        return false;
    }
    struct in6_addr ip = ip_from_v4(htonl(address.n_ips ? INADDR_ANY : INADDR_LOOPBACK));
    if (address.n_ips && !IN6_IS_ADDR_V4MAPPED(&address.ips[address.n_ips - 1])) {
        ip = in6addr_any;
    }
    socket_address_t bound;
    socklen_t length = sizeof bound;
    int fd = socket_for(&ip, 0, &bound);
    if (fd < 0) {
        return false;
    }
    if ((bound.any.sa_family == AF_INET6 &&
         setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int)) != 0) ||
        bind(fd, &bound.any, length) != 0 || listen(fd, INT_MAX) != 0 ||
        getsockname(fd, &bound.any, &length) != 0) {
        close(fd);
        return false;
    }
    address.port = ntohs(bound.any.sa_family == AF_INET ? bound.v4.sin_port : bound.v6.sin6_port);
    *listener = (keepalive_listener_t){.fd = fd, .address = address};

    pthread_once(&once, listeners_watch_forks);
    listeners_lock();
    tutti_list_append(&listeners, &listener->member);
    listeners_unlock();
    return true;
}

void keepalive_unlisten(keepalive_listener_t *listener)
{
    if (listener->fd >= 0) {
        listeners_lock();
        tutti_list_remove(&listener->member);
        close(listener->fd);
        listeners_unlock();
    }
}

/* With a reset, which leaves nothing waiting in either kernel. */
static void socket_abort(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(fd);
}

void keepalive_sweep(const keepalive_listener_t *listener)
{
    for (int fd;
         listener->fd >= 0 && (fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        socket_abort(fd);
    }
}

static void keepalive_hang_up(keepalive_t *keepalive)
{
    while (keepalive->n_fds > 0) {
        socket_abort(keepalive->fds[--keepalive->n_fds]);
    }
}

void keepalive_drop(keepalive_t *keepalive)
{
    keepalive_hang_up(keepalive);
    *keepalive = (keepalive_t){0};
}

/* False if the fault is here, and so says nothing about the peer. */
static bool keepalive_dial_one(keepalive_t *keepalive, const struct in6_addr *ip, unsigned port)
{
    socket_address_t address;
    int fd = socket_for(ip, port, &address);
    if (fd < 0) {
        return false;
    }
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    int error = connect(fd, &address.any, sizeof address) == 0 ? EINPROGRESS : errno;
    if (error == EINPROGRESS) {
        keepalive->fds[keepalive->n_fds++] = fd;
        return true;
    }
    close(fd);
    keepalive->refused |= error == ECONNREFUSED;
    return error == ECONNREFUSED || error == ENETUNREACH || error == EHOSTUNREACH;
}

static bool address_has(const keepalive_address_t *address, const struct in6_addr *ip)
{
    for (unsigned i = 0; i < address->n_ips; i++) {
        if (IN6_ARE_ADDR_EQUAL(&address->ips[i], ip)) {
            return true;
        }
    }
    return false;
}

/* Connects to each of the peer's addresses. False if that says nothing about the peer. */
static bool keepalive_dial(keepalive_t *keepalive, const keepalive_address_t *own,
                           const keepalive_address_t *peer, uint64_t now)
{
    keepalive_hang_up(keepalive);
    keepalive->refused = false;
    keepalive->dialled_at = now;
    keepalive->answered_at = keepalive->answered_at ? keepalive->answered_at : now;
    if (own->network != 0 && own->network == peer->network) {
        struct in6_addr loopback = ip_from_v4(htonl(INADDR_LOOPBACK));
        return keepalive_dial_one(keepalive, &loopback, peer->port);
    }
    bool dialled = false;
    for (unsigned i = 0; i < peer->n_ips; i++) {
        /* Many hosts have the same address on a private bridge. */
        if (!address_has(own, &peer->ips[i])) {
            dialled |= keepalive_dial_one(keepalive, &peer->ips[i], peer->port);
        }
    }
    return dialled;
}

/* Keeps only this connection. The kernel knows when the peer last answered a keepalive. */
static keepalive_state_t keepalive_hold(keepalive_t *keepalive, unsigned index, uint64_t now)
{
    int fd = keepalive->fds[index];
    keepalive->fds[index] = keepalive->fds[--keepalive->n_fds];
    keepalive_hang_up(keepalive);
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    *keepalive = (keepalive_t){.fds = {fd},
                               .n_fds = 1,
                               .dialled_at = now,
                               .answered_at = now - info.tcpi_last_ack_recv * NS_PER_MS};
    return info.tcpi_last_ack_recv < SILENT_AFTER_MS ? KEEPALIVE_ANSWERED : KEEPALIVE_SILENT;
}

keepalive_state_t keepalive_probe(keepalive_t *keepalive, const keepalive_address_t *own,
                                  const keepalive_address_t *peer, uint64_t now)
{
    if (own->port == 0 || peer->port == 0) {
        return KEEPALIVE_UNKNOWN;
    }
    bool answered = false, redial = now - keepalive->dialled_at > REDIAL_NS;
    for (unsigned i = keepalive->n_fds; i-- > 0;) {
        struct pollfd event = {.fd = keepalive->fds[i], .events = POLLOUT | POLLRDHUP};
        if (poll(&event, 1, 0) <= 0) {
            continue;
        }
        if (event.revents == POLLOUT) {
            return keepalive_hold(keepalive, i, now);
        }
        int error = 0;
        getsockopt(event.fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        socket_abort(event.fd);
        keepalive->fds[i] = keepalive->fds[--keepalive->n_fds];
        keepalive->refused |= error == ECONNREFUSED;
        if (error == 0 || error == ECONNRESET || error == EPIPE) {
            /* Answered; or else swept or just ended, and the next call tells which. */
            answered = error == 0;
            keepalive_drop(keepalive);
            redial = true;
            break;
        }
    }
    if (keepalive->refused &&
        (keepalive->n_fds == 0 || now - keepalive->dialled_at > REFUSAL_DOUBT_NS)) {
        return KEEPALIVE_REFUSED;
    }
    if ((redial || keepalive->n_fds == 0) && !keepalive_dial(keepalive, own, peer, now)) {
        keepalive_drop(keepalive);
        return KEEPALIVE_UNKNOWN;
    }
    return answered ? KEEPALIVE_ANSWERED : KEEPALIVE_SILENT;
}
