#include "net/keepalive.h"

#include "net/sockets.h"
#include "utils/clock.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#define REDIAL_NS (2 * NS_PER_SECOND)
#define MOST_PROVEN (KEEPALIVE_MOST_ACCEPTED * 3 / 4)
#define ACCEPTS_PER_SWEEP 1024
#define NOT_HELD 0

/* ---- Answering ---- */

static void answer(int fd, uint64_t id)
{
    send(fd, &id, sizeof id, MSG_NOSIGNAL);
}

static void dismiss(keepalive_listener_t *listener, unsigned index)
{
    answer(listener->accepted[index].fd, NOT_HELD);
    socket_close(listener->accepted[index].fd);
    memmove(&listener->accepted[index], &listener->accepted[index + 1],
            (--listener->n_accepted - index) * sizeof *listener->accepted);
}

static unsigned count_proven(const keepalive_listener_t *listener)
{
    unsigned count = 0;

    for (unsigned i = 0; i < listener->n_accepted; i++) {
        count += listener->accepted[i].proven;
    }
    return count;
}

static void read_accepted(keepalive_listener_t *listener, unsigned index)
{
    uint64_t secret[2];
    ssize_t got = recv(listener->accepted[index].fd, secret, sizeof secret, 0);

    if (got == sizeof secret && ports_have_secret(&listener->own.ports, secret) &&
        (listener->accepted[index].proven || count_proven(listener) < MOST_PROVEN)) {
        listener->accepted[index].proven = true;
        answer(listener->accepted[index].fd, listener->id);
    } else if (got >= 0 || errno != EAGAIN) {
        dismiss(listener, index);
    }
}

void keepalive_sweep(keepalive_listener_t *listener)
{
    struct pollfd events[KEEPALIVE_MOST_ACCEPTED];

    for (unsigned i = 0; i < listener->n_accepted; i++) {
        bool reads = listener->polling || !listener->accepted[i].proven;
        events[i] = (struct pollfd){listener->accepted[i].fd, reads ? POLLIN : POLLRDHUP};
    }
    for (unsigned i = listener->n_accepted, any = i && poll(events, i, 0) > 0; any && i-- > 0;) {
        if (events[i].revents) {
            read_accepted(listener, i);
        }
    }
    for (unsigned port = 0, turns = 0; port < listener->own.ports.count; port++) {
        for (int fd; turns++ < ACCEPTS_PER_SWEEP &&
                     (fd = socket_accept(listener->own.listeners[port])) >= 0;) {
            for (unsigned i = 0; listener->n_accepted == KEEPALIVE_MOST_ACCEPTED; i++) {
                if (!listener->accepted[i].proven) {
                    dismiss(listener, i);
                }
            }
            listener->accepted[listener->n_accepted].fd = fd;
            listener->accepted[listener->n_accepted].proven = false;
            read_accepted(listener, listener->n_accepted++);
        }
    }
}

void keepalive_unlisten(keepalive_listener_t *listener)
{
    keepalive_sweep(listener); /* so that nobody takes this for a death */
    while (listener->n_accepted > 0) {
        dismiss(listener, listener->n_accepted - 1);
    }
    ports_close(&listener->own);
}

/* ---- Asking ---- */

static void hang_up(keepalive_t *keepalive)
{
    while (keepalive->n_dials > 0) {
        socket_close(keepalive->dials[--keepalive->n_dials].fd);
    }
    keepalive->connected = keepalive->probing = keepalive->asking = false;
}

void keepalive_drop(keepalive_t *keepalive)
{
    hang_up(keepalive);
    *keepalive = (keepalive_t){0};
}

static void note_failure(keepalive_t *keepalive, unsigned port, int error)
{
    keepalive->plan.errors[port] = (uint8_t)error;
    keepalive->refused |= error == ECONNREFUSED;
}

/* False if the fault is here, and so says nothing about the peer. */
static bool dial(keepalive_t *keepalive, const ports_t *peer)
{
    hang_up(keepalive);
    keepalive->dialled_at = clock_now();
    for (unsigned i = 0; i < keepalive->plan.count; i++) {
        unsigned port = keepalive->plan.order[i];
        int fd = socket_dial(&peer->list[port].address.ip, peer->list[port].number);
        if (fd >= 0) {
            keepalive->dials[keepalive->n_dials].fd = fd;
            keepalive->dials[keepalive->n_dials++].port = port;
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) {
            return false;
        } else {
            note_failure(keepalive, port, errno);
        }
    }
    return true;
}

void keepalive_ask(keepalive_t *keepalive, const ports_t *peer)
{
    if (keepalive->connected && !keepalive->asking) {
        keepalive->asking = true;
        send(keepalive->dials[0].fd, peer->secret, sizeof peer->secret, MSG_NOSIGNAL);
    }
}

/* Keeps the first dial that has connected, and no other. */
static void advance_dials(keepalive_t *keepalive, const ports_t *peer)
{
    for (unsigned i = keepalive->n_dials; i-- > 0;) {
        struct pollfd event = {keepalive->dials[i].fd, POLLOUT};
        unsigned port = keepalive->dials[i].port;
        if (poll(&event, 1, 0) <= 0) {
            continue;
        }
        int error = socket_error(event.fd);
        keepalive->dials[i] = keepalive->dials[--keepalive->n_dials];
        if (error && error != ECONNRESET && error != EPIPE) {
            socket_close(event.fd);
            note_failure(keepalive, port, error);
            continue;
        }
        hang_up(keepalive);
        keepalive->dials[0].fd = event.fd;
        keepalive->dials[0].port = port;
        keepalive->n_dials = 1;
        keepalive->connected = true;
        keepalive->refused = false;
        keepalive->closed_at = 0;
        keepalive_ask(keepalive, peer);
        return;
    }
}

/* Returns whether the peer's kernel has just been seen to answer. */
static bool read_answer(keepalive_t *keepalive, uint64_t peer_id)
{
    uint64_t id = NOT_HELD;
    ssize_t got;

    while ((got = recv(keepalive->dials[0].fd, &id, sizeof id, 0)) == sizeof id && id == peer_id) {
        keepalive->asking = false;
        keepalive->n_answers++;
    }
    if (got < 0 && errno == EAGAIN) {
        return !socket_is_unanswered(keepalive->dials[0].fd);
    }
    if (got == 0 || (got < 0 && errno == ECONNRESET)) {
        keepalive->closed_at = clock_now();
    } else if (got > 0 && (got != sizeof id || id != NOT_HELD)) {
        /* The address leads to another machine. */
        dial_plan_t *plan = &keepalive->plan;
        uint8_t *stranger = memchr(plan->order, (int)keepalive->dials[0].port, plan->count);
        plan->errors[*stranger] = EPROTO;
        *stranger = plan->count > 1 ? plan->order[--plan->count] : *stranger;
    }
    hang_up(keepalive);
    keepalive->dialled_at = 0;
    return got == sizeof id && id == NOT_HELD;
}

keepalive_state_t keepalive_probe(keepalive_t *keepalive, const keepalive_listener_t *listener,
                                  const ports_t *peer, uint64_t peer_id, bool waiting)
{
    if (listener->own.ports.count == 0 || peer->count == 0) {
        return KEEPALIVE_UNKNOWN;
    }
    if (keepalive->plan.count == 0) {
        ports_plan(&listener->own, peer, &keepalive->plan);
    }
    if (!keepalive->connected) {
        advance_dials(keepalive, peer);
    }
    if (keepalive->connected && waiting && !keepalive->probing) {
        keepalive->probing = true;
        socket_keep_alive(keepalive->dials[0].fd, listener->link_timeout);
    }
    if (keepalive->connected && read_answer(keepalive, peer_id)) {
        return KEEPALIVE_ANSWERED;
    }
    uint64_t now = clock_now();
    /* A container's address goes when it does, so that nothing is left to refuse. */
    if (keepalive->closed_at && ((keepalive->refused && keepalive->n_dials == 0) ||
                                 now > keepalive->closed_at + PORTS_DOUBT_NS)) {
        return KEEPALIVE_DEAD;
    }
    if (!keepalive->connected && now > keepalive->dialled_at + REDIAL_NS &&
        !dial(keepalive, peer)) {
        keepalive->closed_at = 0;
        return KEEPALIVE_UNKNOWN;
    }
    return keepalive->refused ? KEEPALIVE_REFUSED : KEEPALIVE_SILENT;
}
