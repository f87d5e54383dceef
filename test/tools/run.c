/* ucc_run, and the examples under it. */
#include "tools/support.h"

#include <sched.h>
#include <signal.h>

/* Waits until each of two ranks has written a file. */
#define UNTIL_READY "until [ -s pid.0 ] && [ -s pid.1 ]; do sleep 0.01; done;"
/* A rank that has a child of its own, and notes both their pids. */
#define IDLE_RANK "sh -c 'sleep 100 & echo $$ $! >pid.$UCC_RANK; wait'"

static bool any_is_left(void)
{
    return shell("for pid in $(cat pid.*); do grep -qs '^State:.[^Z]' /proc/$pid/status && exit; "
                 "done; [ -n \"$(ls tmp)\" ]")
               .status == 0;
}

static void expect_nothing_left(void)
{
    for (double start = test_now(); any_is_left(); test_sleep(0.02)) {
        CHECKF(test_now() - start < 5, "a process or the store is left");
    }
}

static void use_own_tmpdir(void)
{
    shell_ok("mkdir tmp");
    setenv("TMPDIR", "tmp", 1);
}

TEST(ucc_run, describes_the_job_and_passes_arguments_as_they_are)
{
    use_own_tmpdir();
    const char *out = shell_ok("ucc_run -n 3 sh -c 'cd / && touch \"$UCC_STORE/$UCC_RANK\" && "
                               "echo \"$UCC_RANK of $UCC_SIZE: $1\"' sh '-n $x  %%s' | sort");
    CHECK_STREQ(out, "0 of 3: -n $x  %s\n1 of 3: -n $x  %s\n2 of 3: -n $x  %s\n");
    CHECK_EQ(count_entries("tmp"), 0);
}

TEST(ucc_run, gives_its_input_to_rank_0_alone)
{
    CHECK_STREQ(shell_ok("echo text | ucc_run -n 2 sh -c '[ $UCC_RANK = 1 ] || sleep 0.1; "
                         "echo $UCC_RANK $(cat)' | sort"),
                "0 text\n1\n");
}

TEST(ucc_run, refuses_bad_usage)
{
    static const struct {
        const char *arguments, *message;
        int status;
    } cases[] = {
        {"true", "how many ranks", 2},
        {"-n 2", "name the program", 2},
        {"-n 0 true", "not '0'", 2},
        {"-n 2x true", "not '2x'", 2},
        {"-n 4097 true", "from 1 to 4096", 2},
        {"-n 2 --kill-after soon true", "not 'soon'", 2},
        {"--bind -n 2 true", "--bind", 2},
        {"-n 3 ./missing", "cannot run ./missing: No such file", 127},
        {"-n 3 /", "cannot run /: Permission denied", 126},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_output_t result = shell("ucc_run %s", cases[i].arguments);
        CHECK_EQ(result.status, cases[i].status);
        CHECK_EQ(test_count(result.err, cases[i].message), 1);
    }
    CHECK_EQ(shell("TMPDIR=missing ucc_run -n 1 true").status, 125);
    CHECK_CONTAINS(shell_ok("ucc_run --help"), "--keep-going");
}

TEST(ucc_run, binds_ranks_only_when_they_fit)
{
    cpu_set_t allowed;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    int cpus = CPU_COUNT(&allowed);
    const char *show = "grep Cpus_allowed_list /proc/self/status";
    const char *unbound = shell_ok("%s", show);

    CHECK_STREQ(shell_ok("ucc_run -n %d %s | sort -u | grep -c -v '[-,]'", cpus, show),
                test_format("%d\n", cpus));
    CHECK_STREQ(shell_ok("ucc_run -n %d %s | sort -u", cpus + 1, show), unbound);
    CHECK_STREQ(shell_ok("ucc_run -n %d --no-bind %s | sort -u", cpus, show), unbound);

    int last = CPU_SETSIZE - 1;
    while (!CPU_ISSET(last, &allowed)) {
        last--;
    }
    CHECK_STREQ(shell_ok("taskset -c %d ucc_run -n 1 %s", last, show),
                test_format("Cpus_allowed_list:\t%d\n", last));
}

TEST(ucc_run, stops_the_rest_when_one_fails)
{
    use_own_tmpdir();
    test_output_t result = shell("ucc_run -n 3 sh -c 'if [ $UCC_RANK = 2 ]; then " UNTIL_READY
                                 "exit 7; fi; [ $UCC_RANK = 0 ] || trap \"\" TERM; "
                                 "sleep 100 & echo $$ $! >pid.$UCC_RANK; wait'");
    CHECK_EQ(result.status, 7);
    CHECK_STREQ(result.err, "ucc_run: rank 2 exited with status 7\n");
    expect_nothing_left();
}

TEST(ucc_run, forwards_signals)
{
    use_own_tmpdir();
    CHECK_STREQ(shell_ok("ucc_run -n 2 sh -c 'trap \"echo got; exit\" USR1; echo $$ >pid.$UCC_RANK;"
                         "while :; do sleep 0.01; done' 2>/dev/null &" UNTIL_READY
                         "kill -USR1 $!; wait"),
                "got\ngot\n");
    CHECK_EQ(shell("rm pid.*; ucc_run -n 2 " IDLE_RANK "&" UNTIL_READY "kill $!; wait $!").status,
             128 + SIGTERM);
    expect_nothing_left();
}

TEST(ucc_run, leaves_nothing_when_it_is_killed)
{
    use_own_tmpdir();
    CHECK_EQ(shell("ucc_run -n 2 " IDLE_RANK "&" UNTIL_READY "kill -KILL $!; wait $!").status,
             128 + SIGKILL);
    expect_nothing_left();
}

TEST(ucc_run, kills_ranks_that_do_not_end)
{
    use_own_tmpdir();
    test_output_t result =
        shell("ucc_run -n 2 --kill-after 0 sh -c 'trap \"\" TERM; "
              "echo $$ >pid.$UCC_RANK; exec sleep 1000' &" UNTIL_READY "kill $!; wait $!");
    CHECK_EQ(result.status, 128 + SIGKILL);
    CHECK_CONTAINS(result.err, "killed 2 of the ranks");
    expect_nothing_left();
}

TEST(ucc_run, wakes_a_stopped_rank_to_end_it)
{
    CHECK_EQ(shell("ucc_run -n 2 --kill-after 1000 " IDLE_RANK "&" UNTIL_READY
                   "kill -STOP $(cat pid.*); kill $!; wait $!")
                 .status,
             128 + SIGTERM);
}

TEST(ucc_run, runs_on_after_a_hangup_under_nohup)
{
    shell_ok("nohup ucc_run -n 2 --kill-after 0 sh -c 'echo $$ >pid.$UCC_RANK; "
             "until [ -e go ]; do sleep 0.01; done' &" UNTIL_READY
             "kill -HUP $!; sleep 0.2; touch go; wait $!");
}

TEST(ucc_run, reaches_programs_in_other_groups_and_sessions)
{
    use_own_tmpdir();
    test_write_file("program", "trap 'sleep 0.1; echo saved; exit' TERM\n"
                               "sleep 1000 & echo $$ $! >pid.$UCC_RANK; wait\n");
    CHECK_STREQ(shell("ucc_run -n 2 --kill-after 1000 sh -c 'setsid sh program; :' &" UNTIL_READY
                      "kill $!; wait $!")
                    .out,
                "saved\nsaved\n");
    expect_nothing_left();
    shell("rm pid.*; ucc_run -n 2 sh -c 'timeout 1000 sh program; :' &" UNTIL_READY
          "kill -KILL $!; wait $!");
    expect_nothing_left();
}

TEST(ucc_run, ends_though_its_output_is_never_read)
{
    use_own_tmpdir();
    CHECK_EQ(
        shell("mkfifo pipe && ucc_run -n 2 sh -c 'echo $$ >pid.$UCC_RANK; [ $UCC_RANK = 0 ] && "
              "exec yes; sleep 0.3; exit 3' 1<>pipe 2>&1")
            .status,
        3);
    expect_nothing_left();
}

TEST(ucc_run, tells_waiting_ranks_of_one_that_ended_before_start_up)
{
    test_output_t result =
        shell("ucc_run -n 2 --keep-going sh -c '[ $UCC_RANK = 0 ] || exec \"$0\"' '%s'",
              test_build_path("examples/allreduce"));
    CHECK_CONTAINS(result.err, "rank 0 failed during start-up");
    CHECK(result.status != 0);
}

TEST(examples, allreduce_runs_alone_and_on_three_ranks)
{
    const char *program = test_build_path("examples/allreduce");
    CHECK_STREQ(TEST_RUN(program).out, "rank 0 of 1: the sum is 1\n");
    CHECK_STREQ(
        shell_ok("ucc_run -n 3 '%s' | sort", program),
        "rank 0 of 3: the sum is 6\nrank 1 of 3: the sum is 6\nrank 2 of 3: the sum is 6\n");
}

TEST(examples, allreduce_runs_on_64_ranks_under_256_descriptors)
{
    const char *out =
        shell_ok("ulimit -n 256 && ucc_run -n 64 '%s'", test_build_path("examples/allreduce"));
    CHECK_EQ(test_count(out, "of 64: the sum is 2080\n"), 64);
}

TEST(examples, messages_arrive_with_their_sources_and_lengths)
{
    CHECK_STREQ(shell_ok("ucc_run -n 3 '%s' | sort", test_build_path("examples/messages")),
                "rank 0 sent 5 bytes: hello\nrank 1 sent 6 bytes: hello!\n"
                "rank 2 sent 7 bytes: hello!!\n");
}

TEST(examples, survivors_carry_on)
{
    test_output_t result =
        TEST_RUN("ucc_run", "-n", "4", "--keep-going", test_build_path("examples/survivors"));
    CHECK_CONTAINS(result.out, "step 3: 3 ranks\nstep 4: 3 ranks\nstep 5: 3 ranks\n");
    CHECK_CONTAINS(result.out, "step 0: 4 ranks\n");
    CHECK_CONTAINS(result.err, "ucc_run: rank 1 was killed by signal 9");
    CHECK_EQ(test_count(result.err, "ucc_run: "), 1);
    CHECK_EQ(result.status, 128 + SIGKILL);
}

TEST(examples, a_replacement_takes_over_the_state)
{
    test_output_t result =
        TEST_RUN("ucc_run", "-n", "4", "--restart", "1", test_build_path("examples/replacement"));
    CHECK_CONTAINS(result.out, "step 3: 4 ranks, total 30\nstep 4: 4 ranks, total 40\n"
                               "step 5: 4 ranks, total 50\nstep 6: 4 ranks, total 60\n");
    CHECK_CONTAINS(result.err, "ucc_run: replacing rank 0 (1 of 1)");
    CHECK_EQ(result.status, 0);
}

TEST(ucc_run, replaces_no_more_ranks_than_it_may)
{
    const char *rank = "[ $UCC_RANK = 0 ] && exec sleep 100; echo $UCC_JOIN; exit 3";
    test_output_t result = TEST_RUN("ucc_run", "-n", "2", "--restart", "2", "sh", "-c", rank);

    CHECK_STREQ(result.out, "n\ny\ny\n");
    CHECK_EQ(result.status, 3);
    CHECK_EQ(TEST_RUN("ucc_run", "-n", "1", "--restart", "-1", "true").status, 2);
}

TEST(ucc_run, does_not_leave_a_replacement_waiting_for_a_job_that_has_ended)
{
    const char *rank =
        "[ $UCC_JOIN = y ] && exec \"$0\"; [ $UCC_RANK = 0 ] && exec sleep 100; exit 3";
    test_output_t result = TEST_RUN("ucc_run", "-n", "2", "--restart", "1", "sh", "-c", rank,
                                    test_build_path("examples/replacement"));

    CHECK_CONTAINS(result.err, "rank 1 cannot join: no rank of the job is left");
    CHECK_EQ(result.status, 1);
}
