/* ucc_perftest --tune. A saboteur slows the default algorithm down, so that the outcome is known.
 */
#include "tools/support.h"

#include <sys/stat.h>

#if HAVE_INIH && HAVE_JANSSON

/* The algorithm that the library chooses. */
static const char *choice(int ranks, const char *collective, int count)
{
    const char *out = shell_ok("ucc_run -n %d ucc_perftest -c %s -b %d -e %d -n 1 --check --json",
                               ranks, collective, count, count);
    const char *name = strchr(out, '@');
    CHECKF(name, "%s", out);
    return test_format("%.*s", (int)strcspn(name + 1, "\""), name + 1);
}

static const char *tune(const char *collective, const char *slowed)
{
    return shell_ok(
        "SABOTAGE=%s ucc_run -n 2 '%s' -c %s -b 64 -e 64 -n 2 -w 0 --check --tune ucc.conf", slowed,
        test_build_path("test/tools/sabotaged_perftest"), collective);
}

TEST(tune, writes_rules_that_the_library_follows)
{
    static const char *const collectives[] = {"allreduce", "allgather", "reduce_scatter",
                                              "alltoallv"};

    for (size_t i = 0; i < TEST_LENGTH(collectives); i++) {
        const char *name = collectives[i];
        setenv("UCC_CONFIG_FILE", "", 1);
        const char *usual = choice(2, name, 64), *on_three = choice(3, name, 64);
        const char *when_large = choice(2, name, 256);
        CHECK_CONTAINS(tune(name, usual), "Rules written: 1.");

        setenv("UCC_CONFIG_FILE", "ucc.conf", 1);
        CHECK(strcmp(choice(2, name, 64), usual) != 0);
        CHECK(strcmp(choice(2, name, 33), usual) != 0);
        CHECK(strcmp(choice(2, name, 127), usual) != 0);
        CHECK_STREQ(choice(3, name, 64), on_three);
        if (strcmp(name, "alltoallv") != 0) {
            CHECK_STREQ(choice(2, name, 256), when_large);
        }
    }
    CHECK_EQ(test_count(test_read_file("ucc.conf"), ":inf:@"), TEST_LENGTH(collectives));
    CHECK_STREQ(shell("ucc_perftest -n 1").err, "");
}

TEST(tune, keeps_what_the_file_held)
{
    const char *usual = choice(2, "allreduce", 64);
    struct stat status;

    test_write_file("real", "\xEF\xBB\xBF# mine\r\n ucc_config_version = 1\r\nUCC_WAIT = poll\r\n"
                            "UCC_TL_SHM_TUNE=bcast:0-1:inf");
    shell_ok("chmod 640 real && ln -s real ucc.conf");
    setenv("UCC_CONFIG_FILE", "ucc.conf", 1);
    tune("allreduce", usual);
    shell_ok("sed -i 's/^.general.$/# my note\\n&/' real && echo UCC_STUCK_WARNING=5s >>real");
    tune("allreduce", usual);

    const char *start = "UCC_CONFIG_VERSION=1\n# mine\r\nUCC_WAIT = poll\r\n"
                        "UCC_TL_SHM_TUNE=bcast:0-1:inf\n# my note\nUCC_STUCK_WARNING=5s\n"
                        "# Tuned by ucc_perftest: allreduce, host memory, 2 ranks\n[team_size=2]\n";
    const char *text = test_read_file("real");
    CHECKF(strncmp(text, start, strlen(start)) == 0, "%s", text);
    CHECK_EQ(test_count(text, "=allreduce:host:128-511:inf:@"), 1);
    CHECK(lstat("ucc.conf", &status) == 0 && S_ISLNK(status.st_mode));
    CHECK(stat("real", &status) == 0 && (status.st_mode & 0777) == 0640);
    CHECK_STREQ(shell_ok("ls -d real* ucc.conf*"), "real\nucc.conf\n");
}
#endif

TEST(tune, refuses_a_file_that_it_cannot_keep_before_measuring)
{
    static const char *const cases[][2] = {
        {"newer", "another format version"},
        {"binary", "not a text file"},
        {".", "not a text file"},
        {"missing/ucc.conf", "cannot write missing/ucc.conf: No such file"},
    };

    shell_ok("echo UCC_CONFIG_VERSION=2 >newer && printf 'a\\0b' >binary");
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_output_t result = shell("ucc_perftest --tune %s", cases[i][0]);
        CHECK_EQ(result.status, 1);
        CHECK_CONTAINS(result.err, cases[i][1]);
        CHECK_STREQ(result.out, "");
    }
    CHECK_STREQ(test_read_file("newer"), "UCC_CONFIG_VERSION=2\n");
}
