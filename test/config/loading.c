/* Which plug-ins are loaded, and what happens to those that cannot be. */
#include "config/printed.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_loaded(const char *name)
{
    return dlopen(test_build_path(test_format("lib/tutti/libtutti_%s.so", name)),
                  RTLD_LAZY | RTLD_NOLOAD);
}

static void run_barrier(test_rank_t *self)
{
    CHECK_OK(test_collective(self, &(ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BARRIER}));
}

static void check_no_network_plugin(test_rank_t *self)
{
    run_barrier(self);
    CHECK(is_loaded("tl_shm"));
    CHECK(!is_loaded("tl_ucp") && !is_loaded("tl_ofi") && !is_loaded("tl_mpi"));
}

TEST(loading, one_host_needs_no_network_plugin)
{
    test_job_t job = {.ranks = 2,
                      .env = {"UCC_LOG_LEVEL=error", "UCC_TLS=all", "UCC_TUNE=allreduce:@ring",
                              "UCC_KN_RADIX=4", "UCC_HOME=/opt", "UCC_ESTIMATED_NUM_EPS=2",
                              "UCC_NPOLLS=1"}};
    test_team(&job, check_no_network_plugin);
}

TEST(loading, leaves_the_signal_handlers_alone)
{
    struct sigaction before[SIGSYS] = {0}, after;
    for (int number = 1; number < SIGSYS; number++) {
        sigaction(number, NULL, &before[number]);
    }
    report(UCCX_REPORT_SCORES); /* loads every transport */
    for (int number = 1; number < SIGSYS; number++) {
        CHECK(sigaction(number, NULL, &after) == 0);
        CHECKF(after.sa_handler == before[number].sa_handler, "signal %d", number);
    }
}

TEST(loading, modules)
{
    SET("UCC_MODULES", "tl_self");
    SET("UCC_TL_SHM_TUNE", "0");
    const char *text = report(UCCX_REPORT_ENVIRONMENT);
    CHECK_CONTAINS(text, "tl/shm: not usable\n    UCC_MODULES leaves it out\n");
    CHECK_CONTAINS(text, "cl/hier: usable\n");
    CHECK(!is_loaded("tl_shm"));
    SET("UCC_MODULES", "^hier");
    text = report(UCCX_REPORT_ENVIRONMENT);
    CHECK_CONTAINS(text, "tl/shm: usable\n");
    CHECK_CONTAINS(text, "cl/hier: not usable\n");
    CHECK_STREQ(test_stderr(), "");
}

TEST(loading, a_broken_plugin_costs_only_itself)
{
    const char *probe = test_build_path("test/config/.libs/libtutti_tl_probe.so");
    CHECK(mkdir("more", 0700) == 0);
    test_write_file("more/libtutti_tl_text.so", "This is not a library.");
    test_write_file("more/libtutti_tl_backup.so.old", "");
    CHECK(symlink(probe, "more/libtutti_tl_renamed.so") == 0);
    CHECK(symlink(test_build_path("lib/libucc.so.1"), "more/libtutti_mc_other.so") == 0);
    SET("UCC_COMPONENT_PATH", "missing::more");
    const char *text = report(UCCX_REPORT_ENVIRONMENT);
    check_one_warning("cannot look for plug-ins in missing");
    CHECK_CONTAINS(text, "libtutti_tl_text.so: file too short\n");
    CHECK_CONTAINS(text,
                   "tl/renamed: not usable\n    cannot load it: its component's layer and name");
    CHECK_CONTAINS(text, "mc/other: not usable\n    cannot load it: it has no COMPONENT_EXPORT");
    CHECK_LACKS(text, "backup");
    test_team(&(test_job_t){.ranks = 2}, run_barrier);
}

TEST(loading, a_component_is_added_from_any_file)
{
    const char *probe = test_build_path("test/config/.libs/libtutti_tl_probe.so");
    CHECK(symlink(probe, "anything") == 0);
    test_write_file("text", "This is not a library.");
    CHECK_STATUS(uccx_add_component("probe", "./anything"), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(uccx_add_component("tl/probe", NULL), UCC_ERR_INVALID_PARAM);
    CHECK_OK(uccx_add_component("tl/probe", "./anything"));
    CHECK_OK(uccx_add_component("cl/hier", "./text"));
    const char *text = report(UCCX_REPORT_ENVIRONMENT);
    CHECK_CONTAINS(text, "tl/probe: not usable\n    0 4 0 65536 1 none"); /* its own report */
    CHECK_CONTAINS(text, "cl/hier: not usable\n    cannot load it: ./text");
    CHECK_STATUS(uccx_add_component("tl/late", "./anything"), UCC_ERR_NO_RESOURCE);
}

TEST(loading, another_interface_version_is_refused)
{
    use_probe();
    SET("PROBE_IS_NEWER", "1");
    CHECK_CONTAINS(report(UCCX_REPORT_ENVIRONMENT),
                   "tl/probe: not usable\n    cannot load it: it was built for another version");
}

static void *read_settings(void *unused)
{
    for (int i = 0; i < 20; i++) {
        ucc_lib_config_h config;
        CHECK_OK(ucc_lib_config_read("OMPI", NULL, &config));
        CHECK_OK(ucc_lib_config_modify(config, "TL_SHM_TUNE", "allreduce:@ring"));
        ucc_lib_config_release(config);
    }
    return NULL;
}

TEST(loading, from_several_threads_at_once)
{
    SET("UCC_KN_RADIX", "1");
    SET("UCC_LOG_LEVEL", "diag");
    pthread_t threads[4];
    for (size_t i = 0; i < TEST_LENGTH(threads); i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, read_settings, NULL), 0);
    }
    for (size_t i = 0; i < TEST_LENGTH(threads); i++) {
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    }
    check_one_warning("ignoring UCC_KN_RADIX=1");
}
