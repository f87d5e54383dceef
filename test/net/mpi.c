/* tl/mpi under real launchers: the MPI of this build, and conda-forge's Open MPI and MPICH. */
#include "net/wires.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

static void check_ran(test_output_t result)
{
    CHECKF(result.status == 0, "status %d:\n%s%s", result.status, result.out, result.err);
}

/* The arguments that precede these name the MPI. */
#define RANK_PROGRAM                                                                               \
    "-I", test_source_path("src"), "-I", test_source_path("test"),                                 \
        test_is_sanitized() ? "-fsanitize=address,undefined" : "-O0", "-o", "rank",                \
        test_source_path("test/net/mpi_rank.c"), test_source_path("test/net/gpu_memory.c"),        \
        test_build_path("test/.libs/libharness.a"), test_build_path("lib/libucc.so"),              \
        test_format("-Wl,-rpath,%s", test_build_path("lib")), "-lm", "-ldl", "-pthread"

#define WITH_MPI(peer)                                                                             \
    "-I", test_peer_path(peer, "include"), "-L", test_peer_path(peer, "lib"),                      \
        test_format("-Wl,-rpath,%s", test_peer_path(peer, "lib")), "-lmpi"

static void build_rank(const char *peer)
{
    check_ran(TEST_RUN("cc", RANK_PROGRAM, WITH_MPI(peer)));
}

/* A plug-in in UCC_COMPONENT_PATH comes before the one beside the library. */
static void build_plugin(const char *peer)
{
    mkdir("plugins", 0700);
    check_ran(TEST_RUN("cc", "-shared", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE", "-I",
                       test_source_path("src"), "-o", "plugins/libtutti_tl_mpi.so",
                       test_source_path("src/components/tl/mpi/tl_mpi.c"), "-Wl,--gc-sections",
                       test_build_path(".libs/libnet.a"), test_build_path(".libs/libtopo.a"),
                       test_build_path(".libs/libutils.a"), WITH_MPI(peer)));
    setenv("UCC_COMPONENT_PATH", "plugins", 1);
}

static void prepare_to_launch(void)
{
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"OMPI_MCA_pml", "ob1"},
        {"ASAN_OPTIONS", "detect_leaks=0:protect_shadow_gap=0:suppressions=theirs"},
    };
    for (size_t i = 0; i < TEST_LENGTH(settings); i++) {
        setenv(settings[i][0], settings[i][1], 1);
    }
    /* MPI's leaks are its own, as is the overlong read in MPICH's start-up. */
    test_write_file("theirs", "interceptor_via_fun:MPIDI_UCX_comm_addr_exchange\n");
    setenv("TMPDIR", getcwd((char[PATH_MAX]){0}, PATH_MAX), 1);
}

/* Returns the ranks' stderr. */
static const char *launch(const char *launcher, int ranks, const char *how)
{
    prepare_to_launch();
    test_output_t result = TEST_RUN(launcher, "-n", test_format("%d", ranks), "./rank", how);
    check_ran(result);
    CHECK_EQ(test_count(result.out, "all right"), ranks);
    return result.err;
}

/* Its own collectives run on this library too, and so progress it from inside tl/mpi's calls. */
TEST(mpi, suite_under_open_mpi)
{
    build_rank("ompi");
    build_plugin("ompi");
    setenv("OMPI_MCA_coll_ucc_enable", "1", 1);
    setenv("OMPI_MCA_coll_ucc_priority", "100", 1);
    setenv("UCC_STATS", "y", 1);
    const char *log = launch(test_peer_path("ompi", "bin/mpiexec"), 3, "suite");
    CHECK_CONTAINS(log, "tl/shm barrier ran");
    CHECK_CONTAINS(log, "alltoallv ran");
    CHECK_LACKS(log, "warn");
}

TEST(mpi, suite_and_refusals_under_mpich)
{
    const char *launcher = test_peer_path("mpich", "bin/mpiexec");
    build_rank("mpich");
    build_plugin("mpich");
    setenv("UCC_HOST_PIECES", "y", 1);
    setenv("UCC_TL_MPI_LOG_LEVEL", "info", 1);
    setenv("MPICH_GPU_SUPPORT_ENABLED", "0", 1);
    CHECK_CONTAINS(launch(launcher, 3, "suite"), "staged: MPICH_GPU_SUPPORT_ENABLED is 0");
    launch(launcher, 3, "leave");
    CHECK_CONTAINS(launch(launcher, 2, "without_comm"), "has not called uccx_set_mpi_comm");
    CHECK_CONTAINS(launch(launcher, 2, "threads"), "need MPI_THREAD_MULTIPLE");
    build_plugin("ompi");
    CHECK_CONTAINS(launch(launcher, 2, "other_family"), "built for Open MPI, but this process");
}

/*
 * Without such an option, a launcher ends the whole job at the first death. MPICH's does so even
 * with it if it sees a rank end by a signal, and otherwise sends SIGUSR1; hence the shell.
 */
static void survive_a_death(const char *peer, const char *option, const char *value)
{
    build_rank(peer);
    build_plugin(peer);
    prepare_to_launch();
    test_output_t result = TEST_RUN(test_peer_path(peer, "bin/mpiexec"), option, value, "-n", "3",
                                    "sh", "-c", "trap '' USR1; ./rank die; exit 0");
    CHECKF(test_count(result.out, "all right") == 2, "%s%s", result.out, result.err);
}

TEST(mpi, survivors_name_the_dead_under_open_mpi)
{
    survive_a_death("ompi", "--runtime-options", "continuous");
}

TEST(mpi, survivors_name_the_dead_under_mpich)
{
    survive_a_death("mpich", "-disable-auto-cleanup", "-genvall");
}

static void suite_under_this_builds_mpi(const char *how)
{
    if (TEST_RUN("mpicc", "--version").status != 0) {
        test_skip("there is no mpicc");
    }
    check_ran(TEST_RUN("mpicc", RANK_PROGRAM));
    CHECK_LACKS(launch("mpiexec", 2, how), "tl/mpi");
}

#if HAVE_MPI
TEST(mpi, suite_under_this_builds_mpi)
{
    suite_under_this_builds_mpi("suite");
}
#endif

#if HAVE_CUDA
/* The algorithms and the network's buffers are on the GPU, where the host cannot touch them. */
TEST(simulated_gpu_mpi, cuda_buffers_go_direct)
{
    const char *launcher = test_peer_path("mpich", "bin/mpiexec");
    const char *simulator = test_build_path("test/memory/.libs");
    check_ran(TEST_RUN("cc", RANK_PROGRAM, test_source_path("test/net/aware_mpi.c"),
                       WITH_MPI("mpich"), "-Wl,--no-as-needed",
                       test_format("%s/libcuda.so.1", simulator),
                       test_format("-Wl,-rpath,%s", simulator)));
    build_plugin("mpich");
    setenv("MPICH_GPU_SUPPORT_ENABLED", "1", 1);
    setenv("UCC_GPU_DIRECT", "y", 1);
    setenv("UCC_CL_BASIC_HOST_REDUCE_SIZE", "1K", 1);
    CHECK_EQ(test_count(launch(launcher, 3, "gpu"), "MPI was given GPU memory"), 3);
    /* These pack scattered blocks. */
    setenv("UCC_CL_BASIC_TUNE", "allgather,allgatherv,alltoall,alltoallv:@bruck", 1);
    setenv("UCC_MC_CUDA_POOL_SIZE", "0", 1);
    CHECK_EQ(test_count(launch(launcher, 4, "gpu"), "MPI was given GPU memory"), 4);
}
#endif

TEST(gpu_mpi, cuda_buffers_are_staged)
{
    require_gpu_with("mpi");
    setenv("UCC_GPU_DIRECT", "n", 1);
    suite_under_this_builds_mpi("gpu");
}
