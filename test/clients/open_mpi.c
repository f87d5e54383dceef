/* Unmodified programs under conda-forge's Open MPI, with this library preloaded. Open MPI falls
 * back in silence, so right results prove nothing until the statistics show who produced them. */
#include "harness/harness.h"

#include <limits.h>
#include <unistd.h>

static const char *const mpi_collectives[] = {
    "allgather",      "allgatherv",      "allreduce", "alltoall", "alltoallv",
    "barrier",        "bcast",           "gather",    "gatherv",  "reduce",
    "reduce_scatter", "reduce_scatterv", "scatter",   "scatterv", NULL};

static const char *open_mpi(const char *relative)
{
    const char *peers = getenv("PEERS"), *cache = getenv("XDG_CACHE_HOME");
    if (!peers) {
        peers =
            test_format("%s/tutti-peers", cache ? cache : test_format("%s/.cache", getenv("HOME")));
    }
    const char *path = test_format("%s/ompi/%s", peers, relative);
    if (access(path, F_OK) != 0) {
        test_skip("%s is missing; test/run installs it where there is micromamba", path);
    }
    return path;
}

static void compile(const char *source, const char *library)
{
    test_output_t result =
        TEST_RUN("cc", "-O1", "-Wall", "-I", open_mpi("include"), test_source_path(source), "-L",
                 open_mpi("lib"), test_format("-Wl,-rpath,%s", open_mpi("lib")), library, "-lmpi",
                 "-o", "client");
    CHECKF(result.status == 0, "%s", result.err);
}

/* Returns the ranks' stderr. */
static const char *launch(const char *framework, int ranks, const char *program,
                          const char *argument)
{
    const char *library = test_build_path("lib/libucc.so.1");
    if (test_is_sanitized()) {
        /* The runtime has to be loaded first, and Open MPI's leaks are its own. */
        const char *runtime = TEST_RUN("cc", "-print-file-name=libasan.so").out;
        library = test_format("%.*s:%s", (int)strcspn(runtime, "\n"), runtime, library);
        setenv("ASAN_OPTIONS", "detect_leaks=0:protect_shadow_gap=0", 1);
    }
    setenv("TMPDIR", getcwd((char[PATH_MAX]){0}, PATH_MAX), 1);
    test_output_t result = TEST_RUN(
        open_mpi("bin/mpirun"), "--allow-run-as-root", "--oversubscribe", "-n",
        test_format("%d", ranks), "--mca", test_format("%s_ucc_enable", framework), "1", "--mca",
        test_format("%s_ucc_priority", framework), "100", "--mca", "mpi_yield_when_idle", "1", "-x",
        test_format("LD_PRELOAD=%s", library), "-x", "UCC_STATS=y", program, argument);
    CHECKF(result.status == 0, "status %d:\n%s%s", result.status, result.out, result.err);
    CHECK_EQ(test_count(result.out, "all right"), ranks);
    CHECK_LACKS(result.err, "warn");
    return result.err;
}

static void expect_ran(const char *log, const char *const *collectives, long at_least)
{
    for (const char *const *name = collectives; *name; name++) {
        long total = 0;
        for (const char *line = log; (line = strstr(line, "tutti stats: ")); line++) {
            char collective[32];
            int rank;
            long ran, refused;
            CHECKF(sscanf(line, "tutti stats: rank %d %*s %31s ran %ld refused %ld", &rank,
                          collective, &ran, &refused) == 4 &&
                       refused == 0,
                   "a collective was refused:\n%s", log);
            total += rank == 0 && strcmp(collective, *name) == 0 ? ran : 0;
        }
        CHECKF(total >= at_least, "rank 0 ran %ld of %s, not %ld:\n%s", total, *name, at_least,
               log);
    }
}

/* Both MPI programs try three communicators and two sizes, blocking and not. */
enum { CALLS = 3 * 2 * 2 };

TEST(open_mpi, c_program)
{
    compile("test/clients/mpi_client.c", "-lmpi");
    setenv("UCC_MPI_DERIVED_TYPES", "n", 1);
    for (int ranks = 2; ranks <= 3; ranks++) {
        expect_ran(launch("coll", ranks, "./client", NULL), mpi_collectives, CALLS);
    }
}

TEST(open_mpi, habits_that_ucc_allows)
{
    static const char *const lines[] = {"rank 1 core scatter ran 0 refused 2",
                                        "rank 1 core alltoall ran 0 refused 1",
                                        "rank 1 core alltoallv ran 0 refused 1",
                                        "rank 1 core allgather ran 0 refused 1",
#ifdef __x86_64__
                                        "rank 1 core allreduce ran 0 refused 2",
#endif
                                        "rank 1 tl/shm bcast ran 1",
                                        "rank 1 tl/shm gatherv ran 9",
                                        "rank 1 tl/shm gather ran 3",
                                        "rank 1 tl/shm scatterv ran 6",
                                        "rank 1 tl/shm alltoallv ran 6",
                                        "rank 1 tl/shm allgatherv ran 6",
                                        "rank 1 tl/shm allgather ran 3"};

    compile("test/clients/mpi_habits.c", "-lmpi");
    for (int ranks = 2; ranks <= 3; ranks++) {
        const char *log = launch("coll", ranks, "./client", NULL);
        CHECK_LACKS(log, "error");
        for (size_t i = 0; i < TEST_LENGTH(lines); i++) {
            CHECK_CONTAINS(log, lines[i]);
        }
    }
}

TEST(open_mpi, mpi4py)
{
    const char *script = test_source_path("test/clients/mpi_client.py");
    setenv("UCC_MPI_DERIVED_TYPES", "n", 1);
    setenv("UCC_MPI_EXACT_COUNTS", "y", 1);
    for (int ranks = 2; ranks <= 3; ranks++) {
        expect_ran(launch("coll", ranks, open_mpi("bin/python3"), script), mpi_collectives, CALLS);
    }
}

TEST(open_mpi, openshmem)
{
    static const char *const collectives[] = {"barrier",   "allreduce", "bcast",
                                              "allgather", "alltoall",  NULL};
    compile("test/clients/shmem_client.c", "-loshmem");
    for (int ranks = 2; ranks <= 3; ranks++) {
        expect_ran(launch("scoll", ranks, "./client", NULL), collectives, 2);
    }
}
