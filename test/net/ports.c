/* Our listening ports among strays, firewalls and too few descriptors. */
#include "net/wires.h"

#include <ucc/api/uccx.h>

#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

enum { SMALL = 16, LARGE = 1 << 18, STRAYS = 600, MOST_FDS = 4096 };

static const char *run(const char *transport, int ranks, test_rank_fn *body)
{
    test_job_t job = {.ranks = ranks,
                      .hosts = ranks,
                      .env = {test_format("UCC_TLS=%s", transport), "UCC_LOG_LEVEL=info",
                              "UCC_WAIT=sleep", "UCX_LOG_LEVEL=fatal"}};
    return test_team(&job, body);
}

/* Ours, and not a network library's. */
static int own_port(void)
{
    static int port;
    const char *line = port ? NULL : strstr(test_stderr(), "listening on");
    CHECK(port || line);
    return port = port ? port : (int)strtol(strstr(line, "port ") + 5, NULL, 10);
}

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < MOST_FDS; fd++) {
        count += fcntl(fd, F_GETFD) >= 0;
    }
    return count;
}

static void sum_for(const test_rank_t *self, int turns)
{
    for (int i = 0; i < turns; i++) {
        CHECK_OK(checked_sum(self, SMALL));
        ucc_context_progress(self->context);
        test_sleep(0.02);
    }
}

/* Some say nothing, some a little, some ask for a page, and some have the form of a hello. */
static void flood(int port)
{
    static const char page[] =
        "GET / HTTP/1.1\r\nHost: node\r\nUser-Agent: monitor\r\nAccept: */*\r\n\r\n";
    static const uint32_t hello[12] = {[3] = 0x74637001};
    struct sockaddr_in to = {AF_INET, htons(port), {inet_addr("10.77.0.2")}};

    for (int i = 0; i < STRAYS; i++) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(connect(fd, (struct sockaddr *)&to, sizeof to) == 0);
        const size_t lengths[] = {0, 0, 3, sizeof page, sizeof hello};
        CHECK(send(fd, i % 5 == 4 ? (const void *)hello : page, lengths[i % 5], MSG_NOSIGNAL) >= 0);
    }
}

static void work_among_strays(test_rank_t *self)
{
    int port = own_port(), ports[2], before = count_descriptors();
    test_allgather(&port, ports, sizeof port);
    if (self->rank == 0) {
        flood(ports[1]);
    }
    sum_for(self, 70);
    CHECK_OK(checked_sum(self, LARGE));
    int held = count_descriptors() - before;
    CHECKF(self->rank == 0 || (held > 100 && held < 270), "it holds %d descriptors", held);
}

static void strays_are_dropped_at_bounded_cost(const char *transport)
{
    run(transport, 2, work_among_strays);
}
TEST_ANY_WIRE(ports, strays_are_dropped_at_bounded_cost)

static void firewall(const char *rule)
{
    shell("nft 'add table inet t; add chain inet t in { type filter hook input priority 0; };"
          "add rule inet t in %s'",
          rule);
}

static void pause_behind_a_firewall(test_rank_t *self)
{
    sum_for(self, 2);
    if (self->rank == 1) {
        firewall("tcp flags syn reject with tcp reset");
    }
    test_barrier();
    test_sleep(self->rank == 1 ? 2.5 : 0);
    CHECK_OK(checked_sum(self, LARGE));
}

static void a_firewall_that_rejects_new_connections_kills_nobody(const char *transport)
{
    run(transport, 2, pause_behind_a_firewall);
}
TEST_ANY_WIRE(ports, a_firewall_that_rejects_new_connections_kills_nobody)

static void start_behind_firewalls(test_rank_t *self)
{
    firewall("ip protocol tcp reject");
    setenv("UCC_RANK", test_format("%d", self->rank), 1);
    CHECK_STATUS(uccx_init(&self->team), UCC_ERR_NO_MESSAGE);
}

static void a_rejecting_firewall_is_named(const char *transport)
{
    test_job_t job = {
        .ranks = 2,
        .hosts = 2,
        .env = {test_format("UCC_TLS=%s", transport), "UCC_SIZE=2", "UCC_STORE=store"}};
    const char *log = test_spawn(&job, start_behind_firewalls);
    CHECK_CONTAINS(log, "a firewall rejects them");
    CHECK_CONTAINS(log, "at 10.77.0.");
    CHECK_LACKS(log, "has died");
}
TEST_EACH_WIRE(ports, a_rejecting_firewall_is_named)

/* As a firewall does that has forgotten a connection. */
static void have_the_connection_reset(test_rank_t *self)
{
    sum_for(self, 2);
    test_barrier();
    firewall("tcp flags psh reject with tcp reset");
    test_barrier();
    CHECK_STATUS(checked_sum(self, SMALL), UCC_ERR_NO_MESSAGE);
    CHECK_CONTAINS(uccx_team_error(self->team),
                   "may be alive, but the connection to it has broken");
    test_barrier();
}

static void a_reset_connection_is_no_death(const char *transport)
{
    run(transport, 2, have_the_connection_reset);
}
TEST_ON_WIRE(ports, a_reset_connection_is_no_death, tcp, WIRE_ALWAYS)

/* The keepalive's packets are short enough to pass. */
static void lose_only_the_data(test_rank_t *self)
{
    sum_for(self, 2);
    test_barrier();
    firewall("meta length gt 90 drop");
    test_barrier();
    CHECK_STATUS(checked_sum(self, SMALL), UCC_ERR_NO_MESSAGE);
    CHECK_CONTAINS(uccx_team_error(self->team), "out of reach");
    wait_for_all(self);
}

static void a_cut_beside_the_keepalive_is_named(const char *transport)
{
    setenv("UCC_LINK_TIMEOUT", "2", 1);
    CHECK_CONTAINS(run(transport, 2, lose_only_the_data), "answers its keepalive");
}
TEST_ON_WIRE(ports, a_cut_beside_the_keepalive_is_named, ucp, WIRE_ALWAYS)
TEST_ON_WIRE(ports, a_cut_beside_the_keepalive_is_named, ofi, WIRE_IF_LONG)

/* Ranks 0 and 2 wait for rank 1, which polls, and for rank 3, which does not. */
static void be_late(test_rank_t *self)
{
    sum_for(self, 2);
    for (double end = test_now() + 5; self->rank % 2 == 1 && test_now() < end; test_sleep(0.01)) {
        for (int i = 0; self->rank == 1 && i < 10000; i++) { /* few idle calls poll */
            ucc_context_progress(self->context);
        }
    }
    CHECK_OK(checked_sum(self, SMALL));
}

static void a_late_rank_is_not_cut_off(const char *transport)
{
    setenv("UCC_LINK_TIMEOUT", "2", 1);
    run(transport, 4, be_late);
}
TEST_ON_WIRE(ports, a_late_rank_is_not_cut_off, ucp, WIRE_ALWAYS)

static void start_without_descriptors(test_rank_t *self)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    ucc_context_h context = test_context_create(lib, &self->oob);
    ucc_team_params_t params = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = self->oob};
    struct rlimit limit;
    ucc_team_h team;
    ucc_status_t status;

    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){self->rank == 1 ? 3 : limit.rlim_cur, limit.rlim_max});
    CHECK_OK(ucc_team_create_post(&context, 1, &params, &team));
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
        ucc_context_progress(context);
    }
    setrlimit(RLIMIT_NOFILE, &limit);
    CHECK(self->rank == 0 ? status < 0 : status == UCC_ERR_NO_RESOURCE);
    ucc_team_destroy(team);
    CHECK_OK(ucc_context_destroy(context));
    CHECK_OK(ucc_finalize(lib));
}

TEST(ports_tcp, a_lack_of_descriptors_is_named)
{
    const char *log = test_spawn(&(test_job_t){.ranks = 2, .hosts = 2}, start_without_descriptors);
    CHECK_CONTAINS(log, "ulimit -n");
    CHECK_LACKS(log, "has died");
}

static void run_a_program(test_rank_t *self)
{
    CHECK_OK(checked_sum(self, LARGE));
    CHECK_LACKS(shell("ls -l /proc/self/fd/"), "socket:");
    CHECK_LACKS(shell("ls -l /proc/self/fd/"), "anon_inode");
    CHECK_OK(checked_sum(self, LARGE));
}

TEST(ports_tcp, no_descriptor_survives_exec)
{
    run("tcp", 2, run_a_program);
}
