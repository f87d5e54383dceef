/* ucc.conf */
#include "config/printed.h"

#include <unistd.h>

static const char *with_file(const char *text)
{
    SET("UCC_CONFIG_FILE", "ucc.conf");
    test_write_file("ucc.conf", text);
    return printed(NULL);
}

#if HAVE_INIH
TEST(file, reads_as_people_save_it)
{
    static const char *const variants[] = {
        "UCC_TLS=shm,self\r\nUCC_WAIT=sleep\r\nUCC_TL_SHM_TUNE=bcast:0#allreduce:@ring\r\n",
        "UCC_TLS=shm,self\rUCC_WAIT=sleep\rUCC_TL_SHM_TUNE=bcast:0#allreduce:@ring",
        "\xEF\xBB\xBFUCC_TLS=shm,self\nUCC_WAIT=sleep\nUCC_TL_SHM_TUNE=bcast:0#allreduce:@ring",
        "\xEF\xBB\xBF# ours\n\n UCC_TLS = shm , self \n\tUCC_WAIT\t=\tsleep\n  ; note\n"
        "  UCC_TL_SHM_TUNE = bcast : 0 # allreduce : @ring\n",
        "ucc_tls=SHM,Self\nUcc_Wait=SLEEP\nUCC_TL_SHM_TUNE=BCAST:0#AllReduce:@RING\n",
        "[ucc]\nUCC_CONFIG_VERSION=1\nUCC_TLS=shm,self # one host\nUCC_WAIT=sleep ; idle\n"
        "UCC_TL_SHM_TUNE=bcast:0#allreduce:@ring # measured\nTORCH_UCC_WAIT=poll\n",
        "export UCC_TLS=\"shm,self\"\nUCC_WAIT=poll\nUCC_WAIT='sleep' # later\n"
        "UCC_TL_SHM_TUNE=\"bcast:0#allreduce:@ring\"\n",
    };
    const char *clean =
        with_file("UCC_TLS=shm,self\nUCC_WAIT=sleep\nUCC_TL_SHM_TUNE=bcast:0#allreduce:@ring\n");
    CHECK_SETTING(clean, "UCC_CL_BASIC_TLS=shm,self");
    CHECK_SETTING(clean, "UCC_WAIT=sleep");
    CHECK_SETTING(clean, "UCC_TL_SHM_TUNE=bcast:0#allreduce:@ring");
    for (size_t i = 0; i < TEST_LENGTH(variants); i++) {
        test_note("variant %zu", i);
        CHECK_STREQ(with_file(variants[i]), clean);
        CHECK_STREQ(test_stderr(), "");
    }
    test_note("what the print calls write");
    CHECK_STREQ(with_file(clean), clean);
    CHECK_STREQ(test_stderr(), "");
}

TEST(file, a_comment_after_rules_is_no_rule)
{
    static const char *const comments[] = {
        "# note: measured", "#TODO: retune",     "# at 10:30",       "# 10:30",    "# me@example",
        "# @alice",         "# allreduce: slow", "# why: #reduce:0", "; reduce:0",
    };
    for (size_t i = 0; i < TEST_LENGTH(comments); i++) {
        test_note("%s", comments[i]);
        CHECK_SETTING(with_file(test_format("UCC_TL_SHM_TUNE=bcast:0 #fanin:0 %s\n", comments[i])),
                      "UCC_TL_SHM_TUNE=bcast:0#fanin:0");
        CHECK_STREQ(test_stderr(), "");
    }
    with_file("UCC_TL_SHM_TUNE=bcast:0 #alreduce:@ring\n");
    check_one_warning("did you mean allreduce?");
}

TEST(file, long_lines_are_whole)
{
    const char *rules = "bcast:0";
    for (int i = 1; i < 500; i++) {
        rules = test_format("%s#allreduce:%d-%d:@ring", rules, i, i + 1);
    }
    const char *text =
        with_file(test_format("# %01000d\nUCC_TL_SHM_TUNE=%s\nUCC_WAIT=sleep\n", 0, rules));
    CHECK_CONTAINS(text, test_format("\nUCC_TL_SHM_TUNE=%s\n", rules));
    CHECK_SETTING(text, "UCC_WAIT=sleep");
    CHECK_STREQ(test_stderr(), "");
}

TEST(file, each_bad_line_is_named_and_the_rest_count)
{
    const char *text =
        with_file("# ok\r\nUCC_WAIT sleep\r\nUCC_WIAT=sleep\r\n\r\nUCC_CHECK=perhaps\r\n[open\r\n"
                  "WAIT=sleep\r\n=1\r\nUCC_RANK=1\r\nUCC_LINK_TIMEOUT=5\r\nlast");
    CHECK_SETTING(text, "UCC_LINK_TIMEOUT=5s");
    CHECK_SETTING(text, "UCC_WAIT=poll");
    const char *log = test_stderr();
    static const int bad_lines[] = {2, 3, 5, 6, 7, 8, 9, 11};
    for (size_t i = 0; i < TEST_LENGTH(bad_lines); i++) {
        CHECK_CONTAINS(log, test_format("ucc.conf:%d: ignoring", bad_lines[i]));
    }
    CHECK_EQ(test_count(log, "\n"), TEST_LENGTH(bad_lines));
}

TEST(file, complaints_go_where_the_environment_says)
{
    SET("UCC_LOG_FILE", "log");
    with_file("nonsense\n");
    CHECK_STREQ(test_stderr(), "");
    CHECK_CONTAINS(test_read_file("log"), "ucc.conf:1: ignoring");
}

TEST(file, sections_with_conditions)
{
    const char *text = with_file(
        "UCC_TL_SHM_TUNE=bcast:0\n[team_size=8-16]\nUCC_TL_SHM_TUNE=allreduce:@ring#reduce:0\n"
        "[vendor=intel model=skylake team_size=40 ppn=40 nnodes=1]\n"
        "UCC_TL_SHM_TUNE=0\nUCC_WAIT=sleep\n[all]\nUCC_CHECK=y\n");
    CHECK_SETTING(text, "UCC_TL_SHM_TUNE=bcast:0#allreduce:@ring:[8-16]#reduce:0:[8-16]");
    CHECK_SETTING(text, "UCC_WAIT=poll");
    CHECK_SETTING(text, "UCC_CHECK=y");
    check_one_warning("sections with conditions");
}

TEST(file, is_found_at_home_or_by_name)
{
    unsetenv("UCC_CONFIG_FILE");
    SET("HOME", ".");
    test_write_file("ucc.conf", "UCC_WAIT=sleep\n");
    CHECK_SETTING(printed(NULL), "UCC_WAIT=sleep");
    SET("UCC_CONFIG_FILE", "");
    CHECK_SETTING(printed(NULL), "UCC_WAIT=poll");
    SET("UCC_CONFIG_FILE", "missing.conf");
    CHECK_SETTING(printed(NULL), "UCC_WAIT=poll");
    check_one_warning("missing.conf: No such file");

    ucc_lib_config_h lib_config;
    ucc_lib_h lib;
    ucc_context_config_h config;
    CHECK_STATUS(ucc_lib_config_read(NULL, "missing.conf", &lib_config), UCC_ERR_NOT_FOUND);
    CHECK_OK(ucc_lib_config_read(NULL, "ucc.conf", &lib_config));
    CHECK_OK(ucc_init(&(ucc_lib_params_t){0}, lib_config, &lib));
    CHECK_OK(ucc_context_config_read(lib, NULL, &config));
    CHECK_SETTING(printed_context(config, UCC_CONFIG_PRINT_CONFIG), "UCC_WAIT=sleep");
    ucc_context_config_release(config);
    ucc_lib_config_release(lib_config);
    CHECK_OK(ucc_finalize(lib));
}

TEST(file, refusals)
{
    ucc_lib_config_h config;
    test_write_file("new.conf", "# tuned\nUCC_CONFIG_VERSION=2\nnew syntax\n");
    CHECK_STATUS(ucc_lib_config_read(NULL, "new.conf", &config), UCC_ERR_NOT_SUPPORTED);
    check_one_warning("new.conf:2: the file has format version '2'");
    CHECK(truncate("new.conf", 100) == 0);
    CHECK_STATUS(ucc_lib_config_read(NULL, "new.conf", &config), UCC_ERR_INVALID_PARAM);
    check_one_warning("save it as UTF-8");
    CHECK_STATUS(ucc_lib_config_read(NULL, "/dev/zero", &config), UCC_ERR_INVALID_PARAM);
    check_one_warning("larger than the limit");
    CHECK_STATUS(ucc_lib_config_read(NULL, ".", &config), UCC_ERR_NOT_FOUND);
    check_one_warning("Is a directory");
}
#else
TEST(file, is_ignored_with_a_warning)
{
    CHECK_SETTING(with_file("UCC_WAIT=sleep\n"), "UCC_WAIT=poll");
    check_one_warning("built without inih");
}
#endif
