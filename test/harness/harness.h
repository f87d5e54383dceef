/* The test harness. Tests are C; googletest lists, filters and reports them.
 *
 *     static void sum_ranks(test_rank_t *self)
 *     {
 *         ...
 *         CHECK_OK(test_collective(self, &args));
 *     }
 *
 *     TEST(allreduce, sums_ranks)
 *     {
 *         test_job_t job = {.ranks = 3, .env = {"UCC_TLS=shm", "UCC_STATS=y"}};
 *         CHECK_CONTAINS(test_team(&job, sum_ranks), "tl/shm allreduce ran 1");
 *     }
 *
 *     test/run --built build --filter 'allreduce.*' AREA
 *
 * Each test has a process of its own, under a watchdog, in an empty directory that is removed
 * afterwards, with the build's tools first on PATH and with loopback as its network. So it may call
 * setenv() freely. Its stderr is shown if it fails, or with TUTTI_TEST_VERBOSE=1; stdout always is.
 * The first failed check, in any rank, ends it. Strings that the harness returns are never freed by
 * the caller. Tests with "thread" in their group or name also run under ThreadSanitizer. */
#ifndef TEST_HARNESS_H
#define TEST_HARNESS_H

#include <ucc/api/ucc.h>

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

BEGIN_C_DECLS

#define TEST_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
#define TEST_NORETURN __attribute__((noreturn))
#define TEST_LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Tests */

#define TEST(group, name)                                                                          \
    static void test_##group##_##name(void);                                                       \
    __attribute__((constructor)) static void register_##group##_##name(void)                       \
    {                                                                                              \
        test_register(#group, #name, __FILE__, __LINE__, test_##group##_##name);                   \
    }                                                                                              \
    static void test_##group##_##name(void)

void test_register(const char *group, const char *name, const char *file, int line,
                   void (*body)(void));

/* With TUTTI_TEST_STRICT=1, as in CI, only a missing GPU excuses a test: other skips fail. */
TEST_NORETURN TEST_PRINTF(1) void test_skip(const char *reason, ...);
TEST_NORETURN void test_skip_without_gpu(void);
/* For a GPU test, which is excused likewise if the build or the host lacks this component. */
TEST_NORETURN void test_skip_gpu_without(const char *component);

void test_set_timeout(double seconds); /* From now. A test starts with 120. */
bool test_is_long(void);               /* TUTTI_TEST_LONG=1 asks for the long versions. */
bool test_is_sanitized(void);
bool test_in_guest(void); /* That of test/rdma/guest, whose own devices are the network. */

/* Checks */

#define FAIL_TEST(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECKF(condition, ...) ((condition) ? (void)0 : FAIL_TEST(__VA_ARGS__))
#define CHECK(condition) CHECKF(condition, "%s is false", #condition)
#define CHECK_EQ(got, want) test_check_equal(__FILE__, __LINE__, #got, (got), (want))
#define CHECK_STATUS(got, want) test_check_status(__FILE__, __LINE__, #got, (got), (want))
#define CHECK_OK(got) CHECK_STATUS(got, UCC_OK)
#define CHECK_STREQ(got, want) test_check_string(__FILE__, __LINE__, (got), (want))
#define CHECK_CONTAINS(text, part) test_check_contains(__FILE__, __LINE__, (text), (part), true)
#define CHECK_LACKS(text, part) test_check_contains(__FILE__, __LINE__, (text), (part), false)

TEST_NORETURN TEST_PRINTF(3) void test_fail(const char *file, int line, const char *format, ...);
void test_check_equal(const char *file, int line, const char *what, int64_t got, int64_t want);
void test_check_status(const char *file, int line, const char *what, int got, int want);
void test_check_string(const char *file, int line, const char *got, const char *want);
void test_check_contains(const char *file, int line, const char *text, const char *part, bool want);

/* Names the case in hand; any later failure of this process, or a hang, reports it. */
TEST_PRINTF(1) void test_note(const char *format, ...);

/* Jobs: forked ranks */

#define TEST_MAX_RANKS 64

typedef struct {
    int ranks;
    const char *env[12]; /* "NAME=value" sets a variable, "NAME" unsets it. */
    void *arg;           /* For the ranks. */
    double timeout;      /* Seconds; 60 if zero. */
    /* A bit for each rank that may die by a signal or never finish; it is killed at the end. */
    uint64_t killed;
    ucc_thread_mode_t thread_mode; /* For test_team(). */

    /* If non-zero, ranks run on this many simulated hosts, in consecutive blocks. Host h is named
     * "host<h>" and has its own boot id, /dev/shm, IPC namespace, and eth0 at 10.77.0.<h + 1>. */
    int hosts;
    const int *host_of;  /* Each rank's host, in place of the blocks. */
    bool same_host_name; /* Keep the real name and boot id, as containers may. */
    size_t shm_bytes;    /* The size of each /dev/shm, if non-zero. */
} test_job_t;

typedef struct {
    int rank, size, host;
    void *arg;
    ucc_oob_coll_t oob; /* Over all ranks. */
    /* Made by test_team(), which destroys those that the body has not set to NULL. */
    ucc_lib_h lib;
    ucc_context_h context;
    ucc_team_h team;
} test_rank_t;

typedef void test_rank_fn(test_rank_t *self);

/* Both run `body` in every rank, and return all that the ranks wrote to stderr, in rank order.
 * test_spawn() makes no call to the library; test_team() gives each rank a team of them all. */
const char *test_spawn(const test_job_t *job, test_rank_fn *body);
const char *test_team(const test_job_t *job, test_rank_fn *body);

/* In a rank. These go around the library, and do not progress it. */
void test_barrier(void);
void test_allgather(const void *mine, void *all, size_t bytes);
ucc_oob_coll_t test_oob(const int *members, int count); /* Over some ranks, in this order. */
pid_t test_rank_pid(int rank);                          /* Waits until that rank is on its host. */

/* In a rank, or in the test after the job. A cut link drops packets silently. */
uint64_t test_link_bytes_sent(int host);
void test_link_cut(int host);
void test_link_restore(int host);

/* The library's objects, checked. `oob` may be NULL. Progress is made on `context`. */
ucc_lib_h test_lib_create(ucc_thread_mode_t thread_mode);
ucc_context_h test_context_create(ucc_lib_h lib, const ucc_oob_coll_t *oob);
ucc_team_h test_team_create(ucc_context_h context, const ucc_team_params_t *params);
ucc_team_h test_team_from_oob(ucc_context_h context, ucc_oob_coll_t oob);
void test_team_destroy(ucc_context_h context, ucc_team_h team);
ucc_status_t test_wait(ucc_context_h context, ucc_coll_req_h request);
/* Init, post, wait, finalize; returns the first error. */
ucc_status_t test_collective(const test_rank_t *self, ucc_coll_args_t *args);

/* Memory */

#define TEST_POISON 0xa5

/* Filled with TEST_POISON, between guards that test_free() checks. */
void *test_alloc(size_t bytes);
void *test_alloc_misaligned(size_t bytes,
                            size_t offset); /* `offset` bytes past a multiple of 64. */
void test_free(void *buffer);
void *test_shared(size_t bytes); /* Zeroed, and shared with the ranks of later jobs. */

/* Programs, files and text */

typedef struct {
    int status; /* The exit status, or 128 plus the signal. */
    const char *out, *err;
} test_output_t;

/* Runs a program, with no shell and an empty stdin, to its end. */
#define TEST_RUN(...) test_run((const char *const[]){__VA_ARGS__, NULL})
test_output_t test_run(const char *const *argv);

const char *test_stderr(void); /* What this process wrote there since it last asked. */
const char *test_build_path(const char *relative);
const char *test_source_path(const char *relative);
/* A file of a package that test/run installs, such as "ompi"; without it, the test is skipped. */
const char *test_peer_path(const char *peer, const char *relative);
const char *test_read_file(const char *path);
void test_write_file(const char *path, const char *text);
TEST_PRINTF(1) const char *test_format(const char *format, ...);
int test_count(const char *text, const char *part);
double test_now(void); /* Monotonic seconds. */
void test_sleep(double seconds);

END_C_DECLS

#endif
