/* RDMA devices in a made-up sysfs, and the rails that a job agrees on. */
#include "net/wires.h"
#include "topo/network.h"

static rails_t rails;

static void verbs_add(int number, const char *layer, int gbits, const char *gid)
{
    shell(
        "d=sys/class/infiniband/dev%d u=sys/class/infiniband_verbs/uverbs%d p=pci/0000:%02x:00.0; "
        "mkdir -p $d/ports/1/gids $u $p dev/infiniband; touch dev/infiniband/${u##*/}; "
        "echo ${d##*/} >$u/ibdev; ln -s $PWD/$p $d/device; cd $d/ports/1; echo '4: ACTIVE' >state; "
        "echo %s >link_layer; echo '%d Gb/sec (4X)' >rate; echo %s >gids/0; echo 0x1 >sm_lid",
        number, number, number, layer, gbits, gid);
}

TEST(rails, only_active_devices_that_can_be_opened)
{
    for (int i = 0; i < 5; i++) {
        verbs_add(i, "InfiniBand", 100 * i, test_format("fe80::%d", i + 1));
    }
    shell("rm dev/infiniband/uverbs0; cd sys/class/infiniband; cp -r dev2/ports/1 dev2/ports/2; "
          "echo '1: DOWN' | tee dev1/ports/1/state dev2/ports/1/state; echo 0x7 "
          ">dev4/ports/1/sm_lid");
    rails_read(".", &rails);
    CHECK_EQ(rails.count, 3);
    CHECK_STREQ(rails.list[0].name, "dev2");
    CHECK_STREQ(rails.list[0].pci, "0000:02:00.0");
    CHECK(rails.list[0].port == 2 && rails.list[0].mbits == 200000);
    CHECK(rails.list[0].subnet == rails.list[1].subnet);
    CHECK(rails.list[0].subnet != rails.list[2].subnet);
}

TEST(rails, efa_and_slingshot_need_libfabric)
{
    verbs_add(0, "Unknown", 100, "fe80::1");
    shell("mkdir -p efa sys/class/cxi/cxi0 sys/class/cxi/cxi1; touch dev/cxi1; "
          "ln -s $PWD/efa pci/0000:00:00.0/driver");
    rails_read(".", &rails);
    network_t network = {0};
    network_add_rails(&network, &rails);
    network_narrow(&network, &(network_t){.fabric = FABRIC_LIBFABRIC}, 0, 1);
    CHECK(rails.count == 2 && network.fabric == FABRIC_LIBFABRIC);
    CHECK_STREQ(rails.list[0].name, "cxi1");
    CHECK(network_has_rail(&network, &rails.list[0]) && network_has_rail(&network, &rails.list[1]));
}

static void read_roce(test_rank_t *self)
{
    for (int i = 0; i < 6; i++) {
        shell("ip link add r%d type veth peer name s%d; ip link set r%d up; ip link set s%d up; "
              "ip address add 10.9.%d.%d/24 dev r%d",
              i, i, i, i, i ? i : 1, i + 1, i);
        verbs_add(i, "Ethernet", 100, test_format("::ffff:10.9.%d.%d", i ? i : 1, i + 1));
    }
    shell("ip route add 10.8.0.0/16 via 10.9.2.254 table 102; ip address flush dev r5; "
          "ip route add 10.7.0.0/16 nexthop via 10.9.3.254 nexthop via 10.9.4.254");
    rails_read(".", &rails);
    CHECK_EQ(rails.count, 6);
    CHECK(rails.list[0].subnet == rails.list[1].subnet);
    CHECK(rails.list[0].subnet != rails.list[2].subnet);
    for (int i = 0; i < 6; i++) {
        CHECK_EQ(rails.list[i].subnet == SUBNET_NONE, i == 5);
        CHECK_EQ(rails.list[i].routed, i >= 2 && i <= 4);
    }
}

TEST(rails, roce_goes_by_addresses_and_gateways)
{
    test_spawn(&(test_job_t){.ranks = 1, .hosts = 1}, read_roce);
}

/* A rail is its subnet's letter, in upper case with a gateway, and its rate. Returns those kept. */
static const char *agreed(const char *own, const char *other)
{
    const char *const hosts[] = {other, own};
    network_t networks[2] = {{.space = 1}, {.space = 2}};
    for (int host = 0; host < 2; host++) {
        rails.count = 0;
        for (const char *one = hosts[host]; *one; one += 2) {
            rails.list[rails.count++] = (rail_t){.fabric = FABRIC_VERBS,
                                                 .mbits = one[1] - '0',
                                                 .subnet = one[0] | ('a' - 'A'),
                                                 .routed = one[0] < 'a'};
        }
        network_add_rails(&networks[host], &rails);
    }
    network_t narrowed = networks[1];
    network_narrow(&narrowed, networks, sizeof *networks, 2);
    const char *kept = "";
    for (size_t i = 0; i < rails.count; i++) {
        if (network_has_rail(&narrowed, &rails.list[i])) {
            kept = test_format("%s%.2s", kept, own + 2 * i);
        }
    }
    CHECK_EQ(narrowed.fabric, *kept ? FABRIC_VERBS : FABRIC_NONE);
    return kept;
}

TEST(rails, a_job_keeps_to_those_that_meet)
{
    CHECK_STREQ(agreed("a4a4", "a4"), "a4a4");
    CHECK_STREQ(agreed("a4b4", "b4a4"), "b4");
    CHECK_STREQ(agreed("a9b1", "c9b1"), "b1");
    CHECK_STREQ(agreed("a9b4", "a1b4"), "b4");
    CHECK_STREQ(agreed("A4B4s4", "C4D4s4"), "A4B4");
    CHECK_STREQ(agreed("M1a8", "M1a8"), "a8");
    CHECK_STREQ(agreed("A4", "a4"), "A4");
    CHECK_STREQ(agreed("a4", "b4"), "");
    CHECK_STREQ(agreed("A4", ""), "");
}
