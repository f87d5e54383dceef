/* TCP sockets that never block, and that no child process inherits. Failures set errno. */
#pragma once

#include "topo/network.h"

/* On a port that the kernel chooses. */
int socket_listen(const ip_t *ip, uint16_t *port);
int socket_accept(int listener);
int socket_dial(const ip_t *ip, uint16_t port);
/* Takes -1 too, and leaves errno alone. */
void socket_close(int fd);
/* The error that has ended a connection or a dial, or 0. */
int socket_error(int fd);

/* Makes the kernel probe an idle connection, and not give up before the link timeout. */
void socket_keep_alive(int fd, double link_timeout);
/* Whether data or a probe is overdue. The peer's kernel answers even for a stopped process. */
bool socket_is_unanswered(int fd);

/* Sleeps until `fd` is readable, the event is written to, or the time is up. */
void descriptor_wait(int fd, int wake_event, uint64_t nanoseconds);
