/*
 * Memory that a peer has mapped returns to the GPU only once the peer lets go, and virtual memory
 * is shared by descriptors, which only a socket can pass. So each process answers, on an abstract
 * Unix socket, whether a share is still allocated, and with its descriptors if they are wanted. It
 * answers only its own user, and only with the secret that its shares carry.
 */
#include "components/mc/cuda/gpu.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define QUESTION_WAIT_SECONDS 1
#define ANSWER_WAIT_SECONDS 1
#define DESCRIPTORS_WAIT_SECONDS 600

typedef struct {
    tutti_mc_share_t share;
    uint64_t for_descriptors;
} question_t;

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} control_t;

static struct {
    uint64_t name, secret; /* both 0 unless it runs */
    int listener;
    pthread_t thread;
    pid_t process;
} server;

static socklen_t address_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "tutti-cuda-%" PRIx64, name);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

static void limit_waits(int connection, time_t seconds)
{
    struct timeval limit = {seconds, 0};

    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

static bool is_same_user(int connection)
{
    struct ucred peer;
    socklen_t length = sizeof peer;

    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

/* An answer is one number, and a descriptor unless that is negative. */
static bool answer_send(int connection, uint64_t number, int descriptor)
{
    control_t control = {{CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&number, sizeof number},
                             .msg_iovlen = 1,
                             .msg_control = descriptor < 0 ? NULL : &control,
                             .msg_controllen = descriptor < 0 ? 0 : sizeof control};

    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    return sendmsg(connection, &message, MSG_NOSIGNAL) == sizeof number;
}

static bool descriptors_send(int connection, const tutti_mc_share_t *share)
{
    bool sent = true;

    for (uint64_t offset = 0, bytes = 0; sent && offset < share->bytes; offset += bytes) {
        int descriptor = export_descriptor(share->base + offset, &bytes);
        sent = descriptor >= 0 && answer_send(connection, bytes, descriptor);
        if (descriptor >= 0) {
            close(descriptor);
        }
    }
    return sent;
}

static bool answer(int connection)
{
    question_t question;
    const tutti_mc_share_t *asked = &question.share;

    if (recv(connection, &question, sizeof question, 0) != sizeof question ||
        asked->secret != server.secret) {
        return false;
    }
    bool is_live = export_is_live(asked);
    return answer_send(connection, is_live ? SHARE_LIVE : SHARE_FREED, -1) &&
           (!is_live || !question.for_descriptors || descriptors_send(connection, asked));
}

static void *serve(void *unused)
{
    for (;;) {
        int connection = accept4(server.listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection < 0 && (errno == EINVAL || errno == EBADF || errno == ENOTSOCK)) {
            return NULL; /* it has been shut down */
        }
        if (connection < 0) {
            nanosleep(&(struct timespec){0, 10 * NS_PER_MS}, NULL);
            continue;
        }
        limit_waits(connection, QUESTION_WAIT_SECONDS);
        while (is_same_user(connection) && answer(connection)) {
        }
        close(connection);
    }
}

void server_start(void)
{
    struct sockaddr_un address;
    uint64_t words[2] = {0};

    if (server.name) {
        return;
    }
    server.listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    bool listens = server.listener >= 0 && getrandom(words, sizeof words, 0) == sizeof words &&
                   bind(server.listener, (struct sockaddr *)&address,
                        address_of(words[0] | 1, &address)) == 0 &&
                   listen(server.listener, SOMAXCONN) == 0;
    server.secret = words[1];
    int error = listens ? thread_start(&server.thread, serve, NULL) : errno;
    if (listens && !error) {
        server.name = words[0] | 1;
        server.process = getpid();
        pthread_setname_np(server.thread, "tutti-shares");
        return;
    }
    log_info("cannot answer other ranks about GPU memory: %s", strerror(error));
    if (server.listener >= 0) {
        close(server.listener);
    }
}

void server_stop(void)
{
    if (!server.name || server.process != getpid()) {
        return;
    }
    shutdown(server.listener, SHUT_RDWR);
    struct timespec end = clock_timespec(clock_read(CLOCK_REALTIME) + JOB_WAIT);
    if (pthread_timedjoin_np(server.thread, NULL, &end) == 0) {
        close(server.listener);
        server.name = server.secret = 0;
    }
}

void server_forget(void)
{
    if (server.name) {
        close(server.listener);
        server.name = server.secret = 0;
    }
}

void server_name(tutti_mc_share_t *share)
{
    share->server = server.name;
    share->secret = server.secret;
}

/* ---- Asking ---- */

int server_connect(const tutti_mc_share_t *share)
{
    struct sockaddr_un address;
    int connection = share->server ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0) : -1;

    if (connection < 0) {
        return -1;
    }
    limit_waits(connection, ANSWER_WAIT_SECONDS);
    if (connect(connection, (struct sockaddr *)&address, address_of(share->server, &address)) !=
            0 ||
        !is_same_user(connection)) {
        close(connection);
        return -1;
    }
    return connection;
}

share_state_t server_ask(int connection, const tutti_mc_share_t *share, bool for_descriptors)
{
    question_t question = {*share, for_descriptors};
    uint64_t state = SHARE_UNKNOWN;

    if (for_descriptors) {
        limit_waits(connection, DESCRIPTORS_WAIT_SECONDS);
    }
    bool answered = send(connection, &question, sizeof question, MSG_NOSIGNAL) == sizeof question &&
                    recv(connection, &state, sizeof state, 0) == sizeof state;
    return answered ? (share_state_t)state : SHARE_UNKNOWN;
}

// NOLINTNEXTLINE(readability-non-const-parameter): recvmsg writes it
int server_next_descriptor(int connection, uint64_t *bytes)
{
    control_t control;
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof *bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    int descriptor = -1;

    if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) == sizeof *bytes &&
        message.msg_controllen >= CMSG_LEN(sizeof descriptor)) {
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    }
    return descriptor;
}
