/* ucc_info, and the page that is made from its output. */
#include "config/printed.h"

static const char *succeeds(test_output_t output)
{
    CHECKF(output.status == 0 && !*output.err, "status %d: %s%s", output.status, output.out,
           output.err);
    return output.out;
}

TEST(info, uccs_flags)
{
    CHECK_CONTAINS(succeeds(TEST_RUN("ucc_info", "-v")), "# UCC version=1.8.0 revision tutti-");
    const char *macros = succeeds(TEST_RUN("ucc_info", "-b"));
    CHECK_CONTAINS(macros, "#define HAVE_GTEST 1\n");
    CHECK_EQ(test_count(macros, "#define "), test_count(macros, "\n"));
    CHECK_CONTAINS(succeeds(TEST_RUN("ucc_info", "-s")), "Default CLs scores: basic=10 hier=");
    use_probe();
    SET("UCC_WAIT", "SLEEP");
    CHECK_CONTAINS(
        succeeds(TEST_RUN("ucc_info", "-A")),
        "tl/probe algorithms:\n  Allreduce\n    0 :            guess : guesses the sum\n");
    const char *plain = succeeds(TEST_RUN("ucc_info", "-c")),
               *full = succeeds(TEST_RUN("ucc_info", "-caf"));
    CHECK_SETTING(plain, "UCC_WAIT=sleep");
    CHECK_LACKS(plain, "PROBE_LABEL");
    CHECK_CONTAINS(full, "# A text.\n");
    CHECK_CONTAINS(succeeds(TEST_RUN("ucc_info", "--env")), "tl/shm: usable\n");
    CHECK_CONTAINS(succeeds(TEST_RUN("ucc_info", "--help")), "--explain COLLECTIVE");
}

TEST(info, explains)
{
    SET("UCC_TL_SHM_TUNE", "allreduce:1M-inf:@dbt");
    const char *small =
        succeeds(TEST_RUN("ucc_info", "--explain", "allreduce", "--bytes", "8", "--ranks", "4"));
    const char *large =
        succeeds(TEST_RUN("ucc_info", "--explain", "Allreduce", "--bytes", "1mb", "--ranks", "4"));
    CHECK_CONTAINS(small, "tl/shm");
    CHECK(strstr(large, "dbt") && strstr(large, "dbt") < strstr(large, "knomial"));
    CHECK(strstr(small, "dbt") > strstr(small, "knomial"));
}

TEST(info, bad_options)
{
    static const char *const cases[][9] = {
        {"Usage", "ucc_info"},
        {"invalid option", "ucc_info", "-x"},
        {"'env' is not an option", "ucc_info", "env"},
        {"go with --explain", "ucc_info", "--ranks", "2"},
        {"choose from: allgather", "ucc_info", "--explain", "sum"},
        {"needs --ranks", "ucc_info", "--explain", "barrier"},
        {"needs --bytes", "ucc_info", "--explain", "bcast", "--ranks", "2"},
        {"not '0'", "ucc_info", "--explain", "barrier", "--ranks", "0"},
        {"not '-1'", "ucc_info", "--explain", "bcast", "--ranks", "2", "--bytes", "-1"},
        {"from 1 to 2,", "ucc_info", "--explain", "barrier", "--ranks", "2", "--nodes", "3"},
        {"choose from: host", "ucc_info", "--explain", "barrier", "--ranks", "2", "--memory",
         "gpu"},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_output_t output = test_run(cases[i] + 1);
        CHECK_CONTAINS(output.err, cases[i][0]);
        CHECK_EQ(output.status, 2);
    }
}

TEST(info, check_passes_what_works_and_names_what_does_not)
{
    const char *text = succeeds(TEST_RUN("ucc_info", "--check"));
    CHECK_CONTAINS(text, "cl/basic: ok\n");
    CHECK_CONTAINS(text, "tl/self: ok\n");
    CHECK_CONTAINS(text, "tl/shm: ok\n");
#if HAVE_UCX
    CHECK_CONTAINS(text, "tl/ucp: ok\n");
#endif
#if HAVE_OFI
    CHECK_CONTAINS(text, "tl/ofi: ok\n");
#endif
    use_probe();
    SET("UCC_PROBE_FLAG", "y"); /* makes it claim to be usable */
    SET("UCC_MODULES", "tl_probe,tl_shm");
    test_output_t output = TEST_RUN("ucc_info", "--check");
    CHECK_CONTAINS(output.out, "tl/probe: FAILED\n    ");
    CHECK_CONTAINS(output.out, "tl/shm: ok\n");
    CHECK_EQ(output.status, 1);
}

/* The page has a table for every component, and this build may have fewer. */
TEST(info, the_configuration_page_is_current)
{
    const char *page =
        test_format("%s\n### ", test_read_file(test_source_path("docs/configuration.md")));
    const char *tables = test_format(
        "%s\n### ", succeeds(TEST_RUN(test_source_path("config/settings-tables"), "ucc_info")));
    CHECK(test_count(tables, "\n### ") > 6);
    for (const char *start = strstr(tables, "### "), *end; (end = strstr(start + 1, "### "));
         start = end) {
        const char *table = test_format("%.*s", (int)(end - start) + 4, start);
        CHECKF(strstr(page, table), "run config/settings-tables --update; the page lacks:\n%s",
               table);
    }
}
