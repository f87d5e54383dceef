#include "net/sockets.h"

#include "utils/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define KEEPALIVE_PROBES 127 /* the kernel's limits */
#define KEEPALIVE_MOST_SECONDS 32767

/* A forked child would keep its dead parent's connections open, so that it seemed to live. */
static struct {
    pthread_mutex_t mutex;
    bool *is_ours; /* by descriptor */
    int capacity, count;
} registry = {PTHREAD_MUTEX_INITIALIZER};

static void registry_lock(void)
{
    pthread_mutex_lock(&registry.mutex);
}

static void registry_unlock(void)
{
    pthread_mutex_unlock(&registry.mutex);
}

/* The numbers stay taken, so that the child's copy of a context cannot close another's file. */
static void disown_in_child(void)
{
    int inert = registry.count ? eventfd(0, EFD_CLOEXEC) : -1;

    for (int fd = 0; fd < registry.capacity; fd++) {
        if (registry.is_ours[fd] && dup3(inert, fd, O_CLOEXEC) < 0) {
            close(fd);
        }
    }
    if (inert >= 0) {
        close(inert);
    }
    registry_unlock();
}

static void watch_forks(void)
{
    pthread_atfork(registry_lock, registry_unlock, disown_in_child);
}

static void registry_enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    registry_lock();
}

/* Ends what registry_enter began, between which no fork can come. */
static int registry_add(int fd)
{
    bool *larger = fd >= registry.capacity ? realloc(registry.is_ours, 2 * (size_t)fd + 1) : NULL;

    if (larger) {
        memset(larger + registry.capacity, 0, 2 * fd + 1 - registry.capacity);
        registry.is_ours = larger;
        registry.capacity = 2 * fd + 1;
    }
    if (fd >= registry.capacity) {
        close(fd);
        fd = -1;
    } else if (fd >= 0) {
        registry.is_ours[fd] = true;
        registry.count++;
    }
    registry_unlock();
    return fd;
}

void socket_close(int fd)
{
    int error = errno;

    if (fd < 0) {
        return;
    }
    registry_lock();
    close(fd);
    registry.is_ours[fd] = false;
    if (--registry.count == 0) {
        free(registry.is_ours);
        registry.is_ours = NULL;
        registry.capacity = 0;
    }
    registry_unlock();
    errno = error;
}

static int socket_open(const socket_address_t *address)
{
    registry_enter();
    return registry_add(socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0));
}

int socket_listen(const ip_t *ip, uint16_t *port)
{
    socket_address_t address = socket_address_of(ip, 0);
    socklen_t length = sizeof address;
    int fd = socket_open(&address);

    if (fd < 0 || bind(fd, &address.any, length) != 0 || listen(fd, INT_MAX) != 0 ||
        getsockname(fd, &address.any, &length) != 0) {
        socket_close(fd);
        return -1;
    }
    *port = ntohs(address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
    return fd;
}

int socket_accept(int listener)
{
    registry_enter();
    return registry_add(accept4(listener, NULL, NULL, SOCKET_FLAGS));
}

int socket_dial(const ip_t *ip, uint16_t port)
{
    socket_address_t address = socket_address_of(ip, port);
    int fd = socket_open(&address);

    if (fd >= 0 && connect(fd, &address.any, sizeof address) != 0 && errno != EINPROGRESS) {
        socket_close(fd);
        return -1;
    }
    return fd;
}

int socket_error(int fd)
{
    int error = 0;

    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return error;
}

void socket_keep_alive(int fd, double link_timeout)
{
    int period = (int)size_min(clock_after(0, link_timeout) / NS_PER_SECOND / 100 + 1,
                               KEEPALIVE_MOST_SECONDS);

    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &period, sizeof period);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){KEEPALIVE_PROBES}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

bool socket_is_unanswered(int fd)
{
    struct tcp_info info = {0};

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    /* With its own interface down, the kernel backs off without counting a retransmission. */
    return info.tcpi_retransmits > 0 || info.tcpi_probes > 0 ||
           (info.tcpi_unacked > 0 && info.tcpi_last_ack_recv > 1000);
}

void descriptor_wait(int fd, int wake_event, uint64_t nanoseconds)
{
    struct timespec span = clock_timespec(nanoseconds);
    struct pollfd events[] = {{.fd = wake_event, .events = POLLIN}, {.fd = fd, .events = POLLIN}};

    if (ppoll(events, ARRAY_LENGTH(events), &span, NULL) > 0 && events[0].revents) {
        eventfd_read(wake_event, &(eventfd_t){0});
    }
}
