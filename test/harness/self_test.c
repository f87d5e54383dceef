/* The harness must notice each kind of failure, or no other test means anything. */
#include "harness/internal.h"
#include "harness/suite.h"

#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

static void expect(void (*body)(void), case_result_t want, const char *part)
{
    char *report;
    CHECK_EQ(case_run(body, &report), want);
    CHECK_CONTAINS(report, part);
    free(report);
}

static void rank_1_fails(test_rank_t *self)
{
    test_note("step %d", 7);
    CHECK_EQ(self->rank, 0);
    test_barrier();
}

static void rank_1_dies(test_rank_t *self)
{
    if (self->rank == 1) {
        raise(SIGKILL);
    }
}

static void rank_1_stops(test_rank_t *self)
{
    if (self->rank == 1) {
        raise(SIGSTOP);
    }
}

static void failing_job(void)
{
    test_spawn(&(test_job_t){.ranks = 2}, rank_1_fails);
}

static void dying_job(void)
{
    test_spawn(&(test_job_t){.ranks = 2}, rank_1_dies);
}

static void hanging_job(void)
{
    test_spawn(&(test_job_t){.ranks = 2, .timeout = 0.01}, rank_1_stops);
}

static void hanging_test(void)
{
    test_set_timeout(0.01);
    pause();
}

static void overrun(void)
{
    char *buffer = test_alloc_misaligned(10, 3);
    buffer[10] = 0;
    test_free(buffer);
}

static void skipping_test(void)
{
    test_skip("no %s", "tea");
}

TEST(harness, reports_failures)
{
    expect(failing_job, CASE_FAILED, "rank 1 of 2: step 7");
    expect(dying_job, CASE_FAILED, "rank 1: Killed");
    expect(hanging_job, CASE_FAILED, "the job hung");
    expect(hanging_test, CASE_FAILED, "test: hung");
    expect(overrun, CASE_FAILED, "byte 10 of a buffer of 10");
}

static ucc_coll_type_t spoiled_kind;
static size_t spoiled_byte;

/* Flips a bit of the result on its way back: the suite's fourth copy, after two in and one out. */
static void spoiling_copy(void *to, const void *from, size_t bytes)
{
    static int copies;
    memcpy(to, from, bytes);
    if (++copies == 4) {
        ((char *)to)[spoiled_byte] ^= 1;
    }
}

static void spoiled_rank(test_rank_t *self)
{
    suite_memory_t memory = {UCC_MEMORY_TYPE_HOST, malloc, free, spoiling_copy};
    test_suite_case(&(test_suite_t){.memory = &memory}, self,
                    &(suite_case_t){spoiled_kind, UCC_DT_FLOAT32, .count = 2000});
}

static void spoiled_job(void)
{
    test_team(&(test_job_t){.ranks = 2, .env = {"UCC_TLS=shm"}}, spoiled_rank);
}

TEST(harness, suite_sees_one_wrong_bit)
{
    enum { GUARD = 256 };
    spoiled_kind = UCC_COLL_TYPE_ALLREDUCE;
    spoiled_byte = GUARD + 4 * 1999;
    expect(spoiled_job, CASE_FAILED, "element 1999 is");
    spoiled_byte = GUARD - 1;
    expect(spoiled_job, CASE_FAILED, "byte -1 of the destination");
    spoiled_kind = UCC_COLL_TYPE_ALLTOALL;
    spoiled_byte = GUARD + 8000;
    expect(spoiled_job, CASE_FAILED, "byte 8000 of the destination (block 1");
}

TEST(harness, strict_mode_excuses_only_the_gpu)
{
    unsetenv("TUTTI_TEST_STRICT");
    expect(skipping_test, CASE_SKIPPED, "no tea");
    setenv("TUTTI_TEST_STRICT", "1", 1);
    expect(skipping_test, CASE_FAILED, "may not skip: no tea");
    expect(test_skip_without_gpu, CASE_SKIPPED, "no GPU");
}

TEST(harness, allows_expected_kills)
{
    test_spawn(&(test_job_t){.ranks = 2, .killed = UCC_BIT(1)}, rank_1_dies);
    test_spawn(&(test_job_t){.ranks = 2, .killed = UCC_BIT(1)}, rank_1_stops);
}

static void gather_and_speak(test_rank_t *self)
{
    for (int round = 0; round < 5; round++) {
        int mine = 10 * round + self->rank, all[3];
        test_allgather(&mine, all, sizeof(mine));
        CHECK(all[0] == 10 * round && all[1] == all[0] + 1 && all[2] == all[0] + 2);
    }
    fprintf(stderr, "%s%d ", getenv("WORD"), self->rank);
    CHECK_STREQ(test_stderr(), test_format("hello%d ", self->rank));
    CHECK_STREQ(test_stderr(), "");
}

TEST(harness, runs_ranks_and_programs)
{
    test_job_t job = {.ranks = 3, .env = {"WORD=hello"}};
    CHECK_STREQ(test_spawn(&job, gather_and_speak), "hello0 hello1 hello2 ");
    test_output_t result = TEST_RUN("sh", "-c", "echo a; echo b >&2; exit 3");
    CHECK_EQ(result.status, 3);
    CHECK_STREQ(result.out, "a\n");
    CHECK_STREQ(result.err, "b\n");
}

/* Host 0 sends a datagram to host 1, which says whether it came. */
static void expect_delivery(const test_rank_t *self, int fd, bool arrives)
{
    struct sockaddr_in peer = {AF_INET, htons(4000), {inet_addr("10.77.0.2")}, {0}};
    char packet[1000] = {0};
    test_barrier();
    if (self->host == 0) {
        CHECK_SYSCALL(sendto(fd, packet, sizeof(packet), 0, (void *)&peer, sizeof(peer)));
    } else {
        CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, arrives ? 10000 : 50), arrives);
        recv(fd, packet, sizeof(packet), MSG_DONTWAIT);
    }
    test_barrier();
}

static void use_the_link(test_rank_t *self)
{
    char name[64];
    CHECK_SYSCALL(gethostname(name, sizeof(name)));
    CHECK_STREQ(name, self->rank == 0 ? "host0" : "host1");
    test_write_file(test_format("/dev/shm/%d", self->host), "");
    test_barrier();
    CHECK(access(test_format("/dev/shm/%d", 1 - self->host), F_OK) != 0);

    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(4000)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK_SYSCALL(bind(fd, (void *)&any, sizeof(any)));
    expect_delivery(self, fd, true);
    if (self->host == 0) {
        test_link_cut(1);
    }
    expect_delivery(self, fd, false);
    if (self->host == 0) {
        test_link_restore(1);
    }
    expect_delivery(self, fd, true);
}

TEST(harness, simulates_hosts)
{
    for (int job = 0; job < 2; job++) {
        test_spawn(&(test_job_t){.ranks = 2, .hosts = 2}, use_the_link);
        CHECK(test_link_bytes_sent(0) >= 3000 && test_link_bytes_sent(0) < 4000);
        CHECK(test_link_bytes_sent(1) < 1000);
    }
}
