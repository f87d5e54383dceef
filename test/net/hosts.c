/* Whole jobs across simulated hosts. */
#include "net/wires.h"

#include <ucc/api/uccx.h>

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

enum { KIB = 1024 };

/* All 16 collectives, on both sides of every packet size. */
static test_suite_t suite_of(int ranks, int hosts)
{
    return (test_suite_t){.job = {.ranks = ranks, .hosts = hosts},
                          .parts = test_is_long() ? 0 : SUITE_SIZES | SUITE_OUTSTANDING,
                          .max_bytes = test_is_long() ? 0 : 600 * KIB};
}

static const char *only(const char *transport)
{
    return test_format("UCC_TLS=%s,self", transport);
}

static void suite_from_environment(test_rank_t *self)
{
    join_from_environment(self);
    test_suite_on(self->arg, self);
    CHECK_OK(uccx_finalize(self->team));
}

/* The harness pins the interface, which these jobs must find for themselves. */
static void unpin_interface(test_rank_t *self)
{
    unpin_interfaces();
    suite_from_environment(self);
}

static void run_from_environment(test_suite_t suite, test_rank_fn *body)
{
    setenv("UCC_STORE", "store", 1);
    suite.job.arg = &suite;
    CHECK_STREQ(test_spawn(&suite.job, body), "");
}

TEST(hosts, two_and_two)
{
    run_from_environment(suite_of(4, 2), unpin_interface);
}

TEST(hosts, three_one_and_two)
{
    test_suite_t suite = suite_of(6, 3);
    suite.job.host_of = (const int[]){0, 0, 0, 1, 2, 2};
    run_from_environment(suite, unpin_interface);
}

static void suite_on_this_transport_alone(const char *transport)
{
    test_suite_t suite = suite_of(test_is_long() ? 4 : 2, 2);
    suite.parts = 0;
    suite.job.env[0] = only(transport);
    run_from_environment(suite, unpin_interface);
}
TEST_EACH_WIRE(hosts, suite_on_this_transport_alone)

static void suite_between_two(const char *transport, const char *setting, const char *another)
{
    test_suite_t suite = suite_of(2, 2);
    memcpy(suite.job.env, (const char *[]){only(transport), setting, another}, 3 * sizeof(char *));
    CHECK_STREQ(test_suite(&suite), "");
}

static void pieces_while_asleep(const char *transport)
{
    bool has_pieces = strcmp(transport, "tcp") != 0;
    suite_between_two(transport, "UCC_WAIT=sleep", has_pieces ? "UCC_HOST_PIECES=y" : NULL);
}
TEST_EACH_WIRE(hosts, pieces_while_asleep)

/* Not named for threads: the network libraries are not built for ThreadSanitizer. */
static void progress_in_the_background(const char *transport)
{
    suite_between_two(transport, "UCC_PROGRESS_THREAD=y",
                      strcmp(transport, "tcp") != 0 ? "UCC_PACKET_SIZE=4K" : NULL);
}
TEST_ANY_WIRE(hosts, progress_in_the_background)

static void add_bare_interfaces(test_rank_t *self)
{
    test_write_file(test_format("links%d", self->rank), "link add a0 type veth peer name a1\n"
                                                        "link set a0 addrgenmode none\n"
                                                        "link set a0 up\n"
                                                        "link set a1 up\n");
    CHECK_EQ(TEST_RUN("ip", "-batch", test_format("links%d", self->rank)).status, 0);
    unpin_interface(self);
}

/* One has no address at all, and the other only a link-local one. */
static void interfaces_without_an_address_are_ignored(const char *transport)
{
    test_suite_t suite = suite_of(2, 2);
    suite.collectives = UCC_COLL_TYPE_ALLREDUCE;
    suite.job.env[0] = only(transport);
    run_from_environment(suite, add_bare_interfaces);
}
TEST_EACH_WIRE(hosts, interfaces_without_an_address_are_ignored)

static void handlers_are_untouched(test_rank_t *self)
{
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction now;
        sigaction(number, NULL, &now);
        CHECKF(now.sa_handler == ((struct sigaction *)self->arg)[number].sa_handler,
               "%s has a new handler", strsignal(number));
    }
}

static void signal_handlers_stay_the_applications(const char *transport)
{
    struct sigaction before[SIGSYS];
    for (int number = 1; number < SIGSYS; number++) {
        sigaction(number, NULL, &before[number]);
    }
    test_team(&(test_job_t){.ranks = 2, .hosts = 2, .env = {only(transport)}, .arg = before},
              handlers_are_untouched);
}
TEST_EACH_WIRE(hosts, signal_handlers_stay_the_applications)

static void no_network_library_is_loaded(test_rank_t *self)
{
    const char *maps = TEST_RUN("cat", test_format("/proc/%d/maps", getpid())).out;
    CHECK_CONTAINS(maps, "libtutti_tl_shm");
    CHECK_LACKS(maps, "libucp");
    CHECK_LACKS(maps, "libfabric");
    CHECK_LACKS(maps, "libmpi");
}

TEST(hosts, one_host_pays_for_no_network)
{
    test_team(&(test_job_t){.ranks = 2}, no_network_library_is_loaded);
}

TEST(hosts, two_without_rdma_need_no_network_library)
{
    test_team(&(test_job_t){.ranks = 4, .hosts = 2}, no_network_library_is_loaded);
}

TEST(hosts, the_choice_of_network_is_reported)
{
    CHECK_CONTAINS(TEST_RUN("ucc_info", "--env").out,
                   "between hosts: tl/tcp, since there is no RDMA device\n");
    setenv("UCC_TLS", "shm", 1);
    CHECK_CONTAINS(TEST_RUN("ucc_info", "--env").out, "between hosts: no transport starts");
}

static void reports_with_evidence(const char *transport)
{
    const char *report = TEST_RUN("ucc_info", "--env").out;
    CHECK((report = strstr(report, test_format("tl/%s", transport))));
    CHECK_CONTAINS(report, "'lo'");
    CHECK_CONTAINS(report, "GPU-direct: no (the network does not take GPU memory)");
    setenv("UCC_GPU_DIRECT", "n", 1);
    CHECK((report = strstr(TEST_RUN("ucc_info", "--env").out, test_format("tl/%s", transport))));
    CHECK_CONTAINS(report, "GPU-direct: no (UCC_GPU_DIRECT=n)");
    setenv("UCC_GPU_DIRECT", "y", 1);
    report = TEST_RUN("ucc_info", "--env").out;
    CHECK((report = strstr(report, test_format("tl/%s: not usable", transport))));
    CHECK_CONTAINS(report, "UCC_GPU_DIRECT=y cannot be met");
}
TEST_EACH_LIBRARY(hosts, reports_with_evidence)

/* On one host, since a machine with a GPU may not allow namespaces. */
static void cuda_buffers_are_staged(const char *transport)
{
    require_gpu_with(transport);
    test_suite_t suite = suite_of(3, 0);
    suite.memory = &gpu_memory;
    suite.job.env[0] = only(transport);
    suite.job.env[1] = strcmp(transport, "tcp") == 0 ? NULL : "UCC_GPU_DIRECT=n";
    suite.job.timeout = 110;
    CHECK_STREQ(test_suite(&suite), "");
}

TEST(gpu_tcp, cuda_buffers_are_staged)
{
    cuda_buffers_are_staged("tcp");
}

TEST(gpu_ucp, cuda_buffers_are_staged)
{
    cuda_buffers_are_staged("ucp");
}

TEST(gpu_ofi, cuda_buffers_are_staged)
{
    cuda_buffers_are_staged("ofi");
}

TEST(gpu_ucp, cuda_buffers_go_direct)
{
    require_gpu_with("ucp");
    setenv("UCC_GPU_DIRECT", "y", 1);
    if (!strstr(TEST_RUN("ucc_info", "--env").out, "GPU-direct: yes")) {
        test_skip("this UCX or this GPU cannot go direct");
    }
    test_suite_t suite = suite_of(3, 0);
    suite.memory = &gpu_memory;
    suite.host_ranks = 4;
    suite.job.env[0] = only("ucp");
    suite.job.timeout = 110;
    CHECK_STREQ(test_suite(&suite), "");
}

#if HAVE_UCX
/* As on an RDMA network, where UCX fetches large packets. */
TEST(hosts_ucp, rendezvous_packets)
{
    suite_between_two("ucp", "UCX_RNDV_THRESH=2k", "UCX_ZCOPY_THRESH=auto");
}

static void nothing(test_rank_t *self)
{
}

static void sum_over_ucp(test_rank_t *self)
{
    int32_t value = 10 + self->rank;
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .dst.info = {&value, 1, UCC_DT_INT32, UCC_MEMORY_TYPE_HOST},
                            .op = UCC_OP_SUM};
    CHECK_OK(test_collective(self, &args));
    CHECK_EQ(value, 21);
}

TEST(hosts_ucp, serves_one_host_where_settings_rule_out_shared_memory)
{
    static const char *const settings[] = {"UCC_CL_BASIC_TLS=ucp", "UCC_CL_BASIC_TLS=^shm",
                                           "UCC_TL_SHM_TUNE=0", "UCC_TL_SHM_TUNE=allreduce:0-4k:0"};
    for (size_t i = 0; i < TEST_LENGTH(settings); i++) {
        test_note("%s", settings[i]);
        test_job_t job = {.ranks = 2, .env = {settings[i], "UCC_COLL_TRACE=info"}};
        CHECK_CONTAINS(test_team(&job, sum_over_ucp), i ? "tcp" : "ucp");
    }
}

TEST(hosts_ucp, suite_on_ucxs_shared_memory)
{
    test_suite_t suite = suite_of(2, 0);
    suite.job.env[0] = "UCC_TLS=ucp";
    suite.job.env[1] = "UCX_TLS=sm,self";
    CHECK_STREQ(test_suite(&suite), "");
}

TEST(hosts_ucp, defaults_yield_to_the_user)
{
    test_write_file("ucx.conf", "UCX_RNDV_THRESH=1m\n");
    test_job_t job = {
        .ranks = 2,
        .hosts = 2,
        .env = {"UCC_TL_UCP_LOG_LEVEL=debug", "UCX_TCP_RX_SEG_SIZE=32k", "UCC_TLS=ucp"}};
    const char *log = test_team(&job, nothing);
    CHECK_CONTAINS(log, "default UCX_ZCOPY_THRESH");
    CHECK_LACKS(log, "default UCX_TCP_RX_SEG_SIZE");
#if HAVE_INIH
    CHECK_LACKS(log, "default UCX_RNDV_THRESH");
#endif
    job.env[1] = "UCX_TCP_TX_SEG_SIZE=32k";
    CHECK_LACKS(test_team(&job, nothing), "default UCX_TCP_RX_SEG_SIZE");
}
#endif

#if HAVE_OFI
TEST(hosts_ofi, suite_on_a_second_provider)
{
    /* The long suite waits outside the library, where a lost acknowledgement is not sent again. */
    setenv("UCC_PROGRESS_THREAD", test_is_long() ? "y" : "n", 1);
    suite_between_two("ofi", "FI_PROVIDER=udp;ofi_rxd", "FI_UDP_IFACE=eth0");
}
#endif

/* Once loaded, it is the one that the plug-in gets, as under an MPI that brings its own. */
static void load_library_first(test_rank_t *self)
{
    CHECKF(dlopen(getenv("NETWORK_LIBRARY"), RTLD_NOW), "%s", dlerror());
    unpin_interface(self);
}

static void suite_on_the_newest_library(const char *transport)
{
    test_suite_t suite = suite_of(2, 2);
    suite.job.env[0] = only(transport);
    setenv("NETWORK_LIBRARY",
           test_peer_path("ompi", *transport == 'u' ? "lib/libucp.so.0" : "lib/libfabric.so.1"), 1);
    run_from_environment(suite, load_library_first);
}
TEST_EACH_LIBRARY(hosts, suite_on_the_newest_library)

#if HAVE_UCX && HAVE_OFI
static void break_ucx_on_one_rank(test_rank_t *self)
{
    setenv("UCX_LOG_LEVEL", "fatal", 1);
    setenv("UCX_NET_DEVICES", self->rank == 1 ? "absent0" : "eth0", 1);
    suite_from_environment(self);
}

TEST(hosts, all_fall_back_when_one_cannot_start_ucx)
{
    test_suite_t suite = suite_of(2, 2);
    suite.collectives = UCC_COLL_TYPE_ALLREDUCE;
    suite.job.env[0] = "UCC_STORE=store";
    suite.job.env[1] = "UCC_TL_OFI_LOG_LEVEL=info";
    suite.job.env[2] = "UCC_TLS=^tcp";
    suite.job.arg = &suite;
    CHECK_EQ(test_count(test_spawn(&suite.job, break_ucx_on_one_rank), "on device 'eth0'"), 2);
}
#endif
