/* Which RDMA devices and transports a job takes, and what it says when their path is cut. */
#include "rdma/common.h"

#include <sched.h>
#include <sys/mount.h>

static const test_job_t told = {.env = {"UCC_STATS=y", "UCC_LOG_LEVEL=info"}};

static void bcast_1m(test_rank_t *self)
{
    bcast(self, MIB, 1);
}

static void rail_add(int number, const char *interface, const char *address)
{
    shell("ip address add %s dev %s; ip link set %s mtu 4200 up; rdma link add rxe%d type rxe "
          "netdev %s",
          address, interface, interface, number, interface);
}

static void rails_that_do_not_meet(const char *transport)
{
    shell("ip link add dummy1 type dummy");
    rail_add(1, "dummy1", "198.51.100.1/24");
    const char *log = run_over(transport, told, bcast_1m);
    shell("rdma link del rxe1; ip link del dummy1");
    CHECK_EQ(test_count(log, "nearest device: rxe0"), 2);
    CHECK_EQ(bytes_moved(log, 1).zero_copy, MIB);
}
TEST_IN_GUEST(devices, rails_that_do_not_meet, ucp)
TEST_IN_GUEST(devices, rails_that_do_not_meet, ofi)

static void listed_but_absent(const char *transport)
{
    CHECK(unshare(CLONE_NEWNS) == 0 && mount("none", "/dev/infiniband", "tmpfs", 0, NULL) == 0);
    const char *log = run_over(transport, told, bcast_1m);
    CHECK_LACKS(log, "rxe0");
    CHECK(bytes_moved(log, 1).copied >= MIB);
}
TEST_IN_GUEST(devices, listed_but_absent, ucp)

static void the_library_on_the_fabric_wins(const char *transport)
{
    if (strcmp(transport, "ofi") == 0) {
        setenv("UCX_TLS", "tcp", 1);
    }
    const char *log = run_over("tcp,ucp,ofi", told, bcast_1m);
    CHECK_CONTAINS(log, test_format("tutti bytes: rank 1 tl/%s", transport));
    CHECK_EQ(bytes_moved(log, 1).zero_copy, MIB);
}
TEST_IN_GUEST(devices, the_library_on_the_fabric_wins, ucp)
TEST_IN_GUEST(devices, the_library_on_the_fabric_wins, ofi)

static void lose_the_path(test_rank_t *self)
{
    CHECK_OK(checked_sum(self, 16));
    test_barrier();
    if (self->rank == 0) {
        shell("for i in 1 2; do ip neigh replace 203.0.113.$((3 - i)) dev v$i "
              "lladdr 02:00:00:00:00:99 nud permanent; done");
    }
    test_barrier();
    CHECK_STATUS(checked_sum(self, 16), UCC_ERR_NO_MESSAGE);
    CHECK_CONTAINS(uccx_team_error(self->team), "out of reach");
    wait_for_all(self);
}

/* The ranks take one each of the two faster devices. Their keepalives go over loopback. */
static void a_cut_path_is_no_death(const char *transport)
{
    shell("ip link add v1 type veth peer name v2; for i in 1 2; do "
          "echo 1 | tee /proc/sys/net/ipv4/conf/v$i/accept_local "
          "/proc/sys/net/ipv4/conf/v$i/arp_ignore; ip link set v$i up; done");
    rail_add(1, "v1", "203.0.113.1/24");
    rail_add(2, "v2", "203.0.113.2/24");
    const char *log =
        run_over(transport, (test_job_t){.env = {"UCC_LINK_TIMEOUT=3"}}, lose_the_path);
    shell("rdma link del rxe1; rdma link del rxe2; ip link del v1");
    CHECK_CONTAINS(log, "on devices 'rxe");
    CHECK_LACKS(log, "has died");
}
TEST_IN_GUEST(devices, a_cut_path_is_no_death, ucp)
TEST_IN_GUEST(devices, a_cut_path_is_no_death, ofi)
