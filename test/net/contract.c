/* What tl.h asks of a network transport, tried on the real plug-ins between two simulated hosts. */
#include "components/tl/tcp/tcp.h"
#include "net/rig.h"
#include "net/wires.h"

#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

typedef struct {
    const char *transport;
    void (*body)(rig_t *rig);
    bool host_pieces, may_sleep;
    uint64_t killed;
} trial_t;

static void log_write(const tutti_log_channel_t *channel, tutti_log_level_t level,
                      const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
}

static int entries_in(const char *path)
{
    int count = 0;
    DIR *directory = opendir(path);
    while (directory && readdir(directory)) {
        count++;
    }
    if (directory) {
        closedir(directory);
    }
    return count;
}

static void rig_close(rig_t *rig)
{
    double start = test_now();
    rig->tl->endpoint_destroy(rig->endpoint);
    rig->tl->context_destroy(rig->context);
    rig->context = NULL;
    CHECK(test_now() - start < 5);
    CHECK_EQ(rig_counts.scratch_bytes, 0);
}

static void trial_rank(test_rank_t *self)
{
    const trial_t *trial = self->arg;
    void *plugin = dlopen(
        test_build_path(test_format("lib/tutti/libtutti_tl_%s.so", trial->transport)), RTLD_NOW);
    CHECKF(plugin, "%s", dlerror());
    const tutti_component_entry_t *entry = dlsym(plugin, "tutti_component");
    *entry->services = &rig_services;
    *entry->log_channel = (tutti_log_channel_t){"", TUTTI_LOG_LEVEL_WARN, log_write};
    dup2(STDERR_FILENO, STDOUT_FILENO); /* where UCX logs */
    int descriptors = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");

    rig_t rig;
    tutti_tl_params_t params =
        rig_init(&rig, (const tutti_tl_iface_t *)entry->component, self->rank);
    rig.config.host_pieces = trial->host_pieces;
    params.config = strcmp(trial->transport, "tcp") == 0
                        ? &(tcp_config_t){.rails = 1, .congestion = "auto"}
                        : params.config;
    params.may_sleep = trial->may_sleep;
    CHECK_OK(rig.tl->context_create(&params, &rig.context));
    struct {
        size_t bytes;
        char data[1024];
    } own = {0}, both[2];
    own.bytes = rig_address(&rig, own.data);
    test_allgather(&own, both, sizeof own);
    rig_connect(&rig, both[!self->rank].data, both[!self->rank].bytes);

    trial->body(&rig);
    if (rig.context) {
        rig_close(&rig);
    }
    CHECK_EQ(entries_in("/proc/self/fd"), descriptors);
    CHECK_EQ(entries_in("/proc/self/task"), threads);
}

static const char *trial_log(trial_t trial)
{
    test_job_t job = {.ranks = 2, .hosts = 2, .arg = &trial, .killed = trial.killed, .timeout = 20};
    return test_spawn(&job, trial_rank);
}

static void trial_run(trial_t trial)
{
    CHECK_STREQ(trial_log(trial), "");
}

/* Progresses and checks as the core does, until the message ends, the peer is lost or time is up.
 */
static tutti_peer_health_t run_for(rig_t *rig, const message_t *message, double seconds)
{
    tutti_peer_health_t health = TUTTI_PEER_ALIVE;
    double start = test_now(), checked = start;
    while ((!message || message->transfer.status == UCC_INPROGRESS) && health == TUTTI_PEER_ALIVE &&
           test_now() - start < seconds) {
        if (!rig->tl->progress(rig->context)) {
            test_sleep(20e-6);
        }
        if (test_now() - checked > 0.1) {
            checked = test_now();
            health = rig->tl->check(rig->endpoint);
        }
    }
    return health;
}

static void finish(rig_t *rig, message_t *message)
{
    run_for(rig, message, 15);
    CHECK_OK(message_end(message));
}

/* A transport either fails a lost peer's transfers, or leaves them for the core to cancel. */
static void abandon(rig_t *rig, message_t *message)
{
    CHECK(message->transfer.status == UCC_INPROGRESS ||
          message->transfer.status == UCC_ERR_NO_MESSAGE);
    message_cancel(rig, message);
}

static void exchange(rig_t *rig, uint64_t operation, size_t bytes)
{
    message_t *receive = rig_recv(rig, operation, bytes, !rig->rank, TUTTI_MEMORY_HOST);
    finish(rig, rig_send(rig, operation, bytes, rig->rank, TUTTI_MEMORY_HOST));
    finish(rig, receive);
}

static _Atomic bool *halted;

/* Rank 1 stops progressing in the middle of two transfers, which rank 0 then cancels. */
static void cancel_midway(rig_t *rig)
{
    enum { BYTES = 16 * MIB };
    exchange(rig, 1, 4 * MIB + 1);
    message_t *messages[] = {rig_recv(rig, 2, BYTES, 2, TUTTI_MEMORY_HOST),
                             rig_send(rig, 2, BYTES, 2, TUTTI_MEMORY_HOST)};
    const unsigned char *middle = (unsigned char *)messages[0]->transfer.buffer + MIB;
    while (rig->rank == 1 && middle[0] == TEST_POISON && middle[1] == TEST_POISON) {
        rig->tl->progress(rig->context);
    }
    if (rig->rank == 1) {
        *halted = true;
        test_barrier();
        run_for(rig, NULL, 0.05);
    }
    while (!*halted) {
        rig->tl->progress(rig->context);
    }
    CHECK_EQ(run_for(rig, NULL, 0.05), TUTTI_PEER_ALIVE);
    message_cancel(rig, messages[0]);
    message_cancel(rig, messages[1]);
    if (rig->rank == 0) {
        test_barrier();
    }
    exchange(rig, 3, MIB);
    exchange(rig, 4, 0);
}

static void cancel_leaves_buffers_and_link_alone(const char *transport)
{
    for (int pieces = 0; pieces < 2; pieces++) {
        halted = test_shared(sizeof *halted);
        trial_run((trial_t){.transport = transport, .body = cancel_midway, .host_pieces = pieces});
    }
}
TEST_EACH_WIRE(contract, cancel_leaves_buffers_and_link_alone)

/* Whatever rank 0 saw complete before it left, rank 1 gets afterwards. */
static void send_and_leave(rig_t *rig)
{
    enum { COUNT = 12, BYTES = 40 * KIB };
    bool completed[COUNT] = {0}, both[2][COUNT];
    exchange(rig, 100, 8);
    test_barrier();
    for (unsigned i = 0; rig->rank == 0 && i < COUNT; i++) {
        message_t *send = rig_send(rig, i, BYTES, i, TUTTI_MEMORY_HOST);
        run_for(rig, send, 0.01);
        completed[i] = send->transfer.status == UCC_OK;
        message_cancel(rig, send);
    }
    if (rig->rank == 0) {
        rig_close(rig);
    }
    test_allgather(completed, both, sizeof completed);
    for (unsigned i = 0; rig->rank == 1 && i < COUNT; i++) {
        if (both[0][i]) {
            finish(rig, rig_recv(rig, i, BYTES, i, TUTTI_MEMORY_HOST));
        }
    }
    if (rig->rank == 1) {
        message_t *never = rig_recv(rig, COUNT, 8, 0, TUTTI_MEMORY_HOST);
        CHECK_EQ(run_for(rig, never, 5), TUTTI_PEER_LEFT);
        abandon(rig, never);
    }
}

static void completed_sends_outlive_their_sender(const char *transport)
{
    trial_run((trial_t){.transport = transport, .body = send_and_leave});
}
TEST_EACH_WIRE(contract, completed_sends_outlive_their_sender)

/* Whichever side finishes first makes no more progress. */
static void finish_and_stop(rig_t *rig)
{
    static const size_t sizes[] = {0, 8, 20 * KIB, 100 * KIB, 3 * MIB};
    for (unsigned i = 0; i < 2 * TEST_LENGTH(sizes); i++) {
        finish(rig, (rig->rank == (int)i % 2 ? rig_send : rig_recv)(rig, i, sizes[i / 2], i,
                                                                    TUTTI_MEMORY_HOST));
        test_barrier();
    }
}

static void neither_end_depends_on_the_other_later(const char *transport)
{
    trial_run((trial_t){.transport = transport, .body = finish_and_stop});
}
TEST_EACH_WIRE(contract, neither_end_depends_on_the_other_later)

static void die_and_leave_a_child(rig_t *rig)
{
    exchange(rig, 1, 8);
    test_barrier();
    if (rig->rank == 1) {
        /* A child that lives on must not keep up appearances. */
        if (fork() == 0) {
            test_sleep(8);
            _exit(0);
        }
        raise(SIGKILL);
    }
    message_t *receive = rig_recv(rig, 2, 8, 0, TUTTI_MEMORY_HOST);
    CHECK_EQ(run_for(rig, receive, 5), TUTTI_PEER_DEAD);
    abandon(rig, receive);
    abandon(rig, rig_send(rig, 2, 8, 0, TUTTI_MEMORY_HOST));
}

static void a_closed_connection_proves_a_death(const char *transport)
{
    trial_run((trial_t){.transport = transport, .body = die_and_leave_a_child, .killed = 2});
}
TEST_EACH_WIRE(contract, a_closed_connection_proves_a_death)

static void send_first_to_the_dead(rig_t *rig)
{
    pid_t peer = test_rank_pid(1);
    if (rig->rank == 1) {
        raise(SIGKILL);
    }
    for (int i = 0; i < 500 && entries_in(test_format("/proc/%d/fd", peer)) > 2; i++) {
        test_sleep(0.01);
    }
    test_sleep(0.1);
    message_t *send = rig_send(rig, 1, MIB, 0, TUTTI_MEMORY_HOST);
    CHECK_EQ(run_for(rig, send, 5), TUTTI_PEER_REFUSING);
    abandon(rig, send);
}

static void a_refusal_alone_proves_none(const char *transport)
{
    setenv("UCX_LOG_LEVEL", "fatal", 1); /* it has a line of its own for a refused connection */
    const char *log =
        trial_log((trial_t){.transport = transport, .body = send_first_to_the_dead, .killed = 2});
    CHECK_CONTAINS(log, "10.77.0.2 port");
    CHECK_CONTAINS(log, "(Connection refused)");
    CHECK_CONTAINS(log, "UCC_NET_DEVICES");
}
TEST_EACH_WIRE(contract, a_refusal_alone_proves_none)

static void send_first_over_a_cut_link(rig_t *rig)
{
    if (rig->rank == 0) {
        test_link_cut(1);
        double start = test_now();
        message_t *send = rig_send(rig, 1, 8, 0, TUTTI_MEMORY_HOST);
        CHECK_EQ(run_for(rig, NULL, 1), TUTTI_PEER_ALIVE);
        CHECK(test_now() - start < 2);
        CHECK_EQ(run_for(rig, send, 5), TUTTI_PEER_CUT);
        abandon(rig, send);
    }
    test_barrier();
}

static void connecting_over_a_cut_link_does_not_block(const char *transport)
{
    CHECK_CONTAINS(trial_log((trial_t){.transport = transport, .body = send_first_over_a_cut_link}),
                   "10.77.0.2 port");
}
TEST_ANY_WIRE(contract, connecting_over_a_cut_link_does_not_block)

static void give_up_on_one_side(rig_t *rig)
{
    exchange(rig, 1, 8);
    test_barrier();
    message_t *receive = rig_recv(rig, 2, 8, 0, TUTTI_MEMORY_HOST);
    if (rig->rank == 0) {
        test_link_cut(1);
        CHECK_EQ(run_for(rig, receive, 8), TUTTI_PEER_CUT);
        test_link_restore(1);
    }
    test_barrier();
    CHECK(rig->rank == 0 || run_for(rig, receive, 10) == TUTTI_PEER_BROKEN);
    abandon(rig, receive);
    test_barrier();
}

static void a_peer_that_has_given_up_is_neither_dead_nor_waited_for(const char *transport)
{
    CHECK_CONTAINS(trial_log((trial_t){.transport = transport, .body = give_up_on_one_side}),
                   "has broken");
}
TEST_ON_WIRE(contract, a_peer_that_has_given_up_is_neither_dead_nor_waited_for, tcp, WIRE_ALWAYS)

static void sleep_until_news(rig_t *rig)
{
    exchange(rig, 1, 8);
    if (rig->rank == 1) {
        test_sleep(0.3);
        finish(rig, rig_send(rig, 2, 8, 0, TUTTI_MEMORY_HOST));
        return;
    }
    message_t *receive = rig_recv(rig, 2, 8, 0, TUTTI_MEMORY_HOST);
    uint64_t ticket = 0;
    unsigned turns = 0;
    for (; receive->transfer.status == UCC_INPROGRESS; turns++) {
        bool armed = rig->tl->arm(rig->context, &ticket);
        if (!rig->tl->progress(rig->context) && armed) {
            rig->tl->wait(rig->context, ticket, 3600e9);
        }
    }
    CHECK_OK(message_end(receive));
    CHECKF(turns < 100, "it woke %u times", turns);
    rig->tl->wake(rig->context);
    rig->tl->wait(rig->context, ticket, 3600e9);
}

static void sleeps_until_a_message_or_a_wake(const char *transport)
{
    trial_run((trial_t){.transport = transport, .body = sleep_until_news, .may_sleep = true});
}
TEST_EACH_WIRE(contract, sleeps_until_a_message_or_a_wake)

static void flood_a_stopped_peer(rig_t *rig)
{
    exchange(rig, 1, 8);
    test_barrier();
    char notice[TUTTI_NOTICE_MAX_BYTES] = "";
    size_t sent = 0, both[2];
    while (rig->rank == 0 && rig->tl->notify(rig->endpoint, notice, sizeof notice)) {
        CHECKF(++sent < 100000, "notices queue without bound");
    }
    test_allgather(&sent, both, sizeof sent);
    while (rig->rank == 1 && rig_counts.notices < both[0]) {
        rig->tl->progress(rig->context);
        rig->tl->poll_notices(rig->context);
    }
    CHECK(both[0] > 0);
    exchange(rig, 2, 8);
}

static void notices_are_bounded_and_none_is_lost(const char *transport)
{
    trial_run((trial_t){.transport = transport, .body = flood_a_stopped_peer});
}
TEST_EACH_WIRE(contract, notices_are_bounded_and_none_is_lost)
