/* Start-up under mpirun: the system's, and conda-forge's, whose PMIx is of another generation. */
#include "tools/support.h"

#include <limits.h>
#include <unistd.h>

static void try_launcher(const char *mpirun)
{
#if !HAVE_PMIX
    test_skip("this build has no PMIx");
#endif
    if (shell("'%s' --version", mpirun).status != 0) {
        test_skip("there is no %s", mpirun);
    }
    setenv("TMPDIR", getcwd((char[PATH_MAX]){0}, PATH_MAX), 1);
    if (test_is_sanitized()) { /* libpmix's leaks are its own */
        setenv("ASAN_OPTIONS", "detect_leaks=0", 1);
    }
    const char *launch = test_format("'%s' --allow-run-as-root --oversubscribe -np", mpirun);

    const char *out = shell_ok("%s 4 ucc_perftest --check -c allgather -n 5 -w 1 -F", launch);
    CHECK_EQ(test_count(out, "All results were checked, and are right."), 1);
    out = shell_ok("%s 3 '%s'", launch, test_build_path("examples/allreduce"));
    CHECK_EQ(test_count(out, "of 3: the sum is 6\n"), 3);
    /* This starts up once for each algorithm. */
    CHECK_CONTAINS(shell_ok("%s 2 ucc_perftest --tune ucc.conf -c barrier -n 1 -w 0", launch),
                   "Rules written");

    test_output_t result =
        shell("%s 3 sh -c '[ $PMIX_RANK = 1 ] && exec sleep 10; UCC_CONNECT_TIMEOUT=0.7s "
              "exec ucc_perftest'",
              launch);
    CHECK(result.status != 0);
    CHECK_CONTAINS(result.err, "rank 1 of 3 never came");
}

TEST(pmix, works_under_the_systems_mpirun)
{
    try_launcher("mpirun");
}

TEST(pmix, works_under_conda_forges_mpirun)
{
    const char *peers =
        shell_ok("printf %%s \"${PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/tutti-peers}\"");
    try_launcher(test_format("%s/ompi/bin/mpirun", peers));
}

TEST(pmix, is_not_linked)
{
    CHECK_LACKS(shell_ok("readelf -d '%s' \"$(command -v ucc_perftest)\" | grep NEEDED",
                         test_build_path("lib/libucc.so.1")),
                "pmix");
}
