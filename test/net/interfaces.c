/* Hosts with more interfaces and addresses than the job can use find the right ones unaided. */
#include "net/wires.h"

#include <ucc/api/uccx.h>

#include <stdio.h>

enum { SMALL = 16, LARGE = 1 << 21 }; /* elements */

typedef struct {
    void (*prepare)(const test_rank_t *self);
    void (*check)(const test_rank_t *self);
} layout_t;

static void sum_on_layout(test_rank_t *self)
{
    const layout_t *layout = self->arg;
    unpin_interfaces();
    layout->prepare(self);
    test_barrier();
    /* UCX and libfabric pass over a link until the kernel has marked it as running. */
    while (*shell("ip -o link show up | grep -E 'NO-CARRIER|state DOWN' || true")) {
        test_sleep(0.02);
    }
    join_from_environment(self);
    for (int i = 0; i < 3; i++) {
        CHECK_OK(checked_sum(self, SMALL));
        CHECK_OK(checked_sum(self, LARGE));
    }
    if (layout->check) {
        layout->check(self);
    }
    CHECK_OK(uccx_finalize(self->team));
}

static void run(const char *transport, layout_t layout)
{
    test_job_t job = {
        .ranks = 2,
        .hosts = 2,
        .arg = &layout,
        .env = {test_format("UCC_TLS=%s", transport), "UCC_STORE=store", "UCC_LINK_TIMEOUT=10s"}};
    CHECK_STREQ(test_spawn(&job, sum_on_layout), "");
}

/* It leads nowhere. Libraries list interfaces by name or by age, so "a0" may come first. */
static void add_dead_end(const char *name, const char *address)
{
    shell("ip link add %s up type veth peer name %s-end; ip link set %s-end up;"
          "ip address add %s dev %s",
          name, name, name, address, name);
}

/* A second cable between the two hosts. */
static void add_cable(const test_rank_t *self, const char *name, const char *subnet)
{
    if (self->rank == 0) {
        shell("ip link add %s type veth peer name %s netns %d", name, name, test_rank_pid(1));
    }
    test_barrier();
    shell("ip link set %s addrgenmode none; ip address add %s.%d/24 dev %s; ip link set %s up",
          name, subnet, self->rank + 1, name, name);
}

static uint64_t bytes_sent(const char *name)
{
    return strtoull(shell("cat /sys/class/net/%s/statistics/tx_bytes", name), NULL, 10);
}

static void add_container_bridges(const test_rank_t *self)
{
    shell("ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0;"
          "ip link add outer up master docker0 type veth peer name inner; ip link set inner up");
    add_dead_end("a0", "192.168.122.1/24");
    add_dead_end("z0", test_format("10.200.%d.1/24", self->rank));
}

static void container_bridges_are_passed_over(const char *transport)
{
    run(transport, (layout_t){add_container_bridges});
}
TEST_EACH_WIRE(interfaces, container_bridges_are_passed_over)

static void route_between_subnets(const test_rank_t *self)
{
    add_container_bridges(self);
    shell("ip address flush dev eth0; ip address add 10.78.%d.1/24 dev eth0;"
          "ip route add 10.78.%d.0/24 dev eth0",
          self->rank, !self->rank);
}

static void hosts_on_different_subnets_meet(const char *transport)
{
    run(transport, (layout_t){route_between_subnets});
}
TEST_EACH_WIRE(interfaces, hosts_on_different_subnets_meet)

static void add_second_addresses(const test_rank_t *self)
{
    shell(
        "ip address add 10.90.0.1/24 dev eth0; ip address add 10.91.%d.1/24 dev eth0 label eth0:1",
        self->rank);
}

static void second_addresses_do_no_harm(const char *transport)
{
    run(transport, (layout_t){add_second_addresses});
}
TEST_EACH_WIRE(interfaces, second_addresses_do_no_harm)

static void put_a_useless_address_first(const test_rank_t *self)
{
    shell("ip address flush dev eth0; ip address add 10.90.0.1/24 dev eth0;"
          "ip address add 10.77.0.%d/24 dev eth0",
          self->rank + 1);
}

/* Not for UCX, which knows only an interface's first address. */
static void the_second_address_may_be_the_way(const char *transport)
{
    run(transport, (layout_t){put_a_useless_address_first});
}
TEST_ON_WIRE(interfaces, the_second_address_may_be_the_way, tcp, WIRE_ALWAYS)
TEST_ON_WIRE(interfaces, the_second_address_may_be_the_way, ofi, WIRE_ALWAYS)

static void leave_only_ipv6(const test_rank_t *self)
{
    shell("ip address flush dev eth0; ip address add fd00:77::%d/64 dev eth0 nodad",
          self->rank + 1);
}

TEST(interfaces_tcp, ipv6_alone_is_enough)
{
    run("tcp", (layout_t){leave_only_ipv6});
}

/* Both seem to be on one subnet, as two racks' management links may. */
static void prefer_a_subnet_that_does_not_meet(const test_rank_t *self)
{
    add_dead_end("a0", test_format("10.60.0.%d/24", self->rank + 1));
    shell("ip address flush dev eth0; ip address add 10.78.%d.1/24 dev eth0;"
          "ip route add 10.78.%d.0/24 dev eth0",
          self->rank, !self->rank);
}

TEST(interfaces_tcp, an_address_that_does_not_answer_is_passed_over)
{
    run("tcp", (layout_t){prefer_a_subnet_that_does_not_meet});
}

static void add_second_rail(const test_rank_t *self)
{
    add_cable(self, "eth1", "10.79.0");
}

/* Of the 32 MiB, which go in fragments whose beginnings all take the first rail. */
static void both_rails_carried_data(const test_rank_t *self)
{
    const uint64_t before[] = {bytes_sent("eth0"), bytes_sent("eth1")}, least = 5 << 20;

    for (int i = 0; i < 4; i++) {
        CHECK_OK(checked_sum(self, LARGE));
    }
    CHECK(bytes_sent("eth0") - before[0] > least && bytes_sent("eth1") - before[1] > least);
}

TEST(interfaces_tcp, large_messages_use_every_rail)
{
    run("tcp", (layout_t){add_second_rail, both_rails_carried_data});
}

static void make_bbr_the_default(const test_rank_t *self)
{
    /* A kernel without it has nothing to replace. */
    shell("echo bbr >/proc/sys/net/ipv4/tcp_congestion_control || true");
}

static void bbr_is_not_in_use(const test_rank_t *self)
{
    const char *connections = shell("ss -Htin state established");
    CHECK(test_count(connections, "cwnd:") == 1 && !strstr(connections, "bbr"));
    test_barrier();
}

static void the_systems_choice_is_in_use(const test_rank_t *self)
{
    CHECK_CONTAINS(shell("ss -Htin state established"),
                   shell("tr -d '\\n' </proc/sys/net/ipv4/tcp_congestion_control"));
    test_barrier();
}

TEST(interfaces_tcp, bbr_is_kept_only_for_routed_paths)
{
    run("tcp", (layout_t){make_bbr_the_default, bbr_is_not_in_use});
    run("tcp", (layout_t){route_between_subnets, the_systems_choice_is_in_use});
}

TEST(interfaces_tcp, an_unknown_congestion_control_is_named)
{
    setenv("UCC_TL_TCP_CONGESTION", "none%s", 1);
    CHECK_CONTAINS(TEST_RUN("sh", "-c", "ucc_info --env 2>&1").out, "'none%s' is not in net.ipv4");
}

static void only_the_second_rail_is_used(const test_rank_t *self)
{
    const char *listeners = shell("ss -Hltn");
    CHECK(bytes_sent("eth0") < 4096 && bytes_sent("eth1") > LARGE);
    CHECK(test_count(listeners, "LISTEN") > 0);
    CHECK_EQ(test_count(listeners, " 10.79.0."), test_count(listeners, "LISTEN"));
}

static void name_the_second_rail(const test_rank_t *self)
{
    add_second_rail(self);
    putenv(getenv("NAMING"));
}

static void the_named_interface_alone_is_used(const char *transport)
{
    static const char *const settings[] = {"UCC_NET_DEVICES=eth1", "GLOO_SOCKET_IFNAME=eth1",
                                           "NCCL_SOCKET_IFNAME=^eth0,docker",
                                           "NCCL_SOCKET_IFNAME==eth,eth1", "UCX_NET_DEVICES=eth1"};
    for (size_t i = 0; i < (*transport == 't' ? TEST_LENGTH(settings) : 2); i++) {
        test_note("%s", settings[i]);
        setenv("NAMING", settings[i], 1);
        run(transport, (layout_t){name_the_second_rail, only_the_second_rail_is_used});
    }
}
TEST_EACH_WIRE(interfaces, the_named_interface_alone_is_used)
