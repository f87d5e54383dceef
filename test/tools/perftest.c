/* ucc_perftest: its checks, its output and its refusals. */
#include "tools/support.h"

#include <math.h>

#define BRIEFLY "-n 2 -w 1"
#define CHECKED "All results were checked, and are right."

static const char *const collectives[] = {
    "allgather", "allgatherv", "allreduce",      "alltoall",       "alltoallv", "barrier",
    "bcast",     "fanin",      "fanout",         "gather",         "gatherv",   "reduce",
    "scatter",   "scatterv",   "reduce_scatter", "reduce_scatterv"};

static const char *checked(int ranks, const char *options)
{
    const char *out = shell_ok("ucc_run -n %d ucc_perftest --check " BRIEFLY " %s", ranks, options);
    CHECK_CONTAINS(out, CHECKED);
    return out;
}

TEST(perftest, checks_all_16_collectives)
{
    for (size_t i = 0; i < TEST_LENGTH(collectives); i++) {
        test_output_t result =
            shell("UCC_STATS=y ucc_run -n 3 ucc_perftest -c %s -b 1 -e 64K -f 16 --check %s",
                  collectives[i], test_is_long() ? "" : BRIEFLY);
        CHECKF(result.status == 0, "%s", result.err);
        CHECK_CONTAINS(result.out, CHECKED);
        CHECK_CONTAINS(result.err, test_format(" %s ran ", collectives[i]));
    }
}

TEST(perftest, checks_in_place_with_moving_roots_and_persistent)
{
    for (size_t i = 0; i < TEST_LENGTH(collectives); i++) {
        checked(3, test_format("-c %s -b 0 -e 5000 -f 70 -i -S 1 -d int16", collectives[i]));
        checked(2, test_format("-c %s -b 333 -p -r 1 -M %s --iteration-mode streaming",
                               collectives[i], i % 2 ? "local" : "global"));
    }
}

TEST(perftest, checks_every_datatype_and_reduction)
{
    static const char *const ops[] = {"sum", "prod", "min", "max", "avg"};

    for (size_t i = 0; i < TEST_LENGTH(ops); i++) {
        const char *out = checked(1, test_format("--kernels -b 1000 -e 1000 -N 5 -o %s", ops[i]));
        CHECK_CONTAINS(out, " bfloat16        4000 ");
        CHECK_EQ(test_count(out, "_complex"), ops[i][0] == 'm' ? 0 : 3);
        checked(3, test_format("-c reduce_scatter -d float16 -o %s", ops[i]));
        checked(2, test_format("--inputs 3 -d int8 -o %s", ops[i]));
    }
    checked(3, "--inputs 64 -d int8");
    checked(1, "-c reducedt_strided -N 3 -b 77");
    checked(2, "-c memcpy -N 3");
    checked(4, "-c exchange -N 3 -b 1 -e 64K -f 256");
}

TEST(perftest, catches_planted_faults)
{
    static const char *const cases[][3] = {
        {"last_bit", "allreduce", "rank 1: element 127 of the output is"},
        {"last_bit", "reduce_scatter", "rank 1: element 127 of the output is"},
        {"last_bit", "alltoall", "the output differs from element 255 of what rank 1 passed"},
        {"last_bit", "bcast", "the output differs from element 127 of what rank 0 passed"},
        {"overrun", "allgather", "bytes outside a buffer were written"},
        {"source", "reduce", "the input differs from element 0 of what rank 1 passed"},
        {"skip", "gather", "rank 0: the output differs"},
        {"skip", "barrier", "rank 0: it ended before rank 1 had entered it"},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_output_t result =
            shell("SABOTAGE=%s ucc_run -n 2 '%s' --check -c %s -e 4K " BRIEFLY, cases[i][0],
                  test_build_path("test/tools/sabotaged_perftest"), cases[i][1]);
        CHECK_EQ(result.status, 1);
        CHECK_CONTAINS(result.err, test_format("wrong result of %s", cases[i][1]));
        CHECK_CONTAINS(result.err, cases[i][2]);
        CHECK_LACKS(result.out, CHECKED);
    }
}

TEST(perftest, prints_uccs_labels_and_columns)
{
    const char *out =
        shell_ok("ucc_run -n 2 ucc_perftest -c AllReduce -b 1k -e 3KB -d int64 -o max "
                 "-F -n 7 -w 3");
    const char *row = strstr(out, "        2048       16384 ");
    double avg, min, max, avg_rate, max_rate, min_rate;

    CHECK_CONTAINS(out, "Collective:             Allreduce\n"
                        "Memory type:            host\n"
                        "Datatype:               int64\n"
                        "Reduction:              max\n"
                        "Inplace:                0\n"
                        "Warmup:\n"
                        "  small                 3\n"
                        "  large                 3\n"
                        "Iterations:\n"
                        "  small                 7\n");
    CHECK_CONTAINS(out, "         avg         min         max         avg         max         min\n"
                        "        1024        8192 ");
    CHECK(row && strlen(row) == 8 * 12 + 1);
    CHECK_EQ(sscanf(row, "%*d %*d %lf %lf %lf %lf %lf %lf", &avg, &min, &max, &avg_rate, &max_rate,
                    &min_rate),
             6);
    CHECK(0 < min && min <= avg && avg <= max && min_rate <= avg_rate && avg_rate <= max_rate);
    CHECK(fabs(avg_rate - 16.384 / avg) < 0.01 + 0.02 * avg_rate);

    out = shell_ok("ucc_perftest -c barrier --ns --percentiles --wait thread --overlap --baseline");
    CHECK_CONTAINS(out, "Datatype:               N/A\n");
    CHECK_CONTAINS(out, "\n         N/A         N/A ");
    CHECK_CONTAINS(out, "Time, ns");
    CHECK_CONTAINS(out, "     Samples      CPU, %  Overlap, %  memcpy, ns  Other, KiB\n");
    CHECK_CONTAINS(out, "         p50         p99 ");
}

#if HAVE_JANSSON
#include <jansson.h>

static double number(const json_t *row, const char *key)
{
    CHECKF(json_is_number(json_object_get(row, key)), "there is no number named %s", key);
    return json_number_value(json_object_get(row, key));
}

TEST(perftest, prints_json)
{
    json_t *document = json_loads(shell_ok("ucc_run -n 2 ucc_perftest -c bcast -b 4 -e 8 --json "
                                           "--time 40ms --late 2ms --wait sleep -r 1 --check"),
                                  0, NULL);
    const json_t *rows = json_object_get(document, "results"), *row = json_array_get(rows, 1);

    CHECK_EQ(number(document, "format_version"), 1);
    CHECK_EQ(number(document, "ranks"), 2);
    CHECK(json_is_true(json_object_get(document, "checked")));
    CHECK_EQ(json_array_size(rows), 2);
    CHECK_EQ(number(row, "bytes"), 32);
    CHECK(1 <= number(row, "samples") && number(row, "samples") <= 20);
    CHECK(number(row, "fastest_us") <= number(row, "p50_us"));
    CHECK(number(row, "p50_us") <= number(row, "p99_us"));
    CHECK(number(row, "p99_us") <= number(row, "slowest_us"));
    CHECK(number(row, "max_us") <= number(row, "slowest_us") * 1.001);
    CHECK(number(row, "cpu_percent") > 0);
    CHECK_CONTAINS(json_string_value(json_object_get(row, "choice")), "tl/shm @");
    json_decref(document);
}
#endif

TEST(perftest, takes_counts_from_generators)
{
    test_write_file("clean", "0 10 20\n30 0 5000\n1 1 1\n\n9 9 9 9 9 9 9 9 9");
    test_write_file("saved", "\xEF\xBB\xBF# sender by receiver\r\n 0, 10, 20\r\n30,0,5000 \r\n"
                             "1\t1\t1\r\n\r\n9 9 9 9 9 9 9 9 9 # even\r\n");
    for (int saved = 0; saved <= 1; saved++) {
        const char *out =
            checked(3, test_format("-c alltoallv --percentiles --gen file:name=%s@nrep=5",
                                   saved ? "saved" : "clean"));
        CHECK_CONTAINS(out, "\n         563        2252 ");
        CHECK_CONTAINS(out, "\n           9          36 ");
        CHECK_EQ(test_count(out, "           5\n"), 2);
    }
    for (int kind = 0; kind < 4; kind++) {
        const char *out = checked(4, test_format("-c alltoallv --seed 5 --gen matrix:kind=%d@"
                                                 "token_size=3@num_tokens=100@shuffle=1",
                                                 kind));
        CHECK_CONTAINS(out, "\n          75         300 ");
    }
    const char *out = checked(2, "-c gather --gen exp:min=3@max=12");
    CHECK_CONTAINS(out, "\n           3 ");
    CHECK_CONTAINS(out, "\n          12 ");
}

TEST(perftest, refuses_bad_input_once)
{
    static const char *const cases[][2] = {
        {"-c allreduc", "allgatherv, allreduce, "},
        {"-d %s%n", "not '%s%n'"},
        {"-b 1x", "-b takes a number"},
        {"-b -1", "not '-1'"},
        {"-e 99999999999T", "-e takes a number"},
        {"-b 8 -e 4", "more than -e"},
        {"-f 1", "-f takes a number from 2"},
        {"-n 0", "-n takes a number from 1"},
        {"--time nan", "--time takes a time"},
        {"--time 1 -n 1", "not both"},
        {"-m rocm", "host, cuda, cuda-mng"},
        {"-T", "-T needs -m cuda"},
        {"-p -S 1", "keeps its root"},
        {"-d float32_complex -o max", "no min or max"},
        {"-c bcast --inputs 2", "--inputs is for"},
        {"-c bcast -r 3", "the last rank is 2"},
        {"-c exchange", "an even number of ranks"},
        {"--gen exp:max=4", "needs min="},
        {"--gen exp:min=1@name=x", "takes no name"},
        {"--gen matrix:kind=0", "is for -c alltoallv"},
        {"-c alltoallv --gen file:name=short", "has 3 counts, and this job needs 9"},
        {"-c alltoallv --gen file:name=wrong", "wrong:2: a count takes a number"},
        {"--nonsense", "--nonsense"},
        {"allreduce", "is not an option"},
    };

    test_write_file("short", "1 2 3\n");
    test_write_file("wrong", "1 2 3\n4 five 6\n");
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_output_t result = shell("ucc_run -n 3 ucc_perftest %s", cases[i][0]);
        CHECK_EQ(result.status, 2);
        CHECK_EQ(test_count(result.err, cases[i][1]), 1);
        CHECK_STREQ(result.out, "");
    }
    CHECK_EQ(test_count(shell_ok("ucc_run -n 2 ucc_perftest --help"), "Usage:"), 1);
    CHECK_CONTAINS(shell("ucc_perftest -e 1T -d int128").err, "needs 32768.0 GiB of buffers");
    CHECK_CONTAINS(shell("ucc_perftest >/dev/full").err, "cannot write the results");
}

TEST(perftest, checks_gpu_memory)
{
#if !HAVE_CUDA
    test_skip_gpu_without("mc/cuda");
#endif
    test_output_t probe = shell("ucc_perftest -m cuda -c memcpy --check " BRIEFLY);

    if (probe.status != 0) {
        CHECKF(strstr(probe.err, "needs NVIDIA's driver") || strstr(probe.err, "cuInit failed"),
               "%s", probe.err);
        test_skip_without_gpu();
    }
    checked(2, "-m cuda -b 1 -e 1M -f 32");
    checked(2, "-m cuda -T -p -c alltoallv");
    checked(2, "-m cuda --inputs 3 -o avg");
    checked(3, "-m cuda-mng -T -c gather -S 1 -i");
    checked(1, "-m cuda --kernels -b 1000 -e 1000");
}
