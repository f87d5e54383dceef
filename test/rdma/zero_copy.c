/* Large messages that are read in place, and what becomes of buffers when that is cut short. */
#include "rdma/common.h"

#include <malloc.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGE = 16 * MIB, REUSED = 0xee };

static const test_job_t counted = {.env = {"UCC_STATS=y"}};

static void check_only_statistics(const char *log)
{
    CHECKF(test_count(log, "\n") ==
               test_count(log, "tutti stats:") + test_count(log, "tutti bytes:"),
           "%s", log);
}

static void bcast_large(test_rank_t *self)
{
    bcast(self, LARGE, 1);
}

static void a_large_bcast_is_not_copied(const char *transport)
{
    const char *log = run_over(transport, counted, bcast_large);
    check_only_statistics(log);
    for (int rank = 0; rank < 2; rank++) {
        CHECK_EQ(bytes_moved(log, rank).zero_copy, LARGE);
        CHECK(bytes_moved(log, rank).copied < 4 * KIB);
    }
}
TEST_EACH_READER(zero_copy, a_large_bcast_is_not_copied)

static void bcast_1m(test_rank_t *self)
{
    bcast(self, MIB, 1);
}

static void it_can_be_turned_off(const char *transport)
{
    test_job_t job = {.env = {"UCC_STATS=y", "UCC_ZERO_COPY_THRESH=inf"}};
    bytes_moved_t moved = bytes_moved(run_over(transport, job, bcast_1m), 1);
    CHECK(moved.copied >= MIB && moved.zero_copy == 0);
}
TEST_ON_WIRE(zero_copy, it_can_be_turned_off, ofi, WIRE_ALWAYS)

static void run_suite(test_rank_t *self)
{
    for (uint64_t kind = 1; kind < UCC_COLL_TYPE_LAST; kind <<= 1) {
        static const size_t counts[] = {3000, 40000};
        for (size_t i = 0; i < TEST_LENGTH(counts); i++) {
            test_suite_case(NULL, self,
                            &(suite_case_t){kind, UCC_DT_INT32, .count = counts[i], .root = (int)i,
                                            .seed = i, .misaligned = i == 0});
        }
    }
}

static void every_collective(const char *transport)
{
    test_job_t job = {.ranks = 3,
                      .env = {"UCC_STATS=y", "UCC_ZERO_COPY_THRESH=8K", "UCC_WAIT=sleep"}};
    const char *log = run_over(transport, job, run_suite);
    check_only_statistics(log);
    CHECK(bytes_moved(log, 2).zero_copy > 20 * bytes_moved(log, 2).copied);
}
TEST_EACH_READER(zero_copy, every_collective)

static void *map_at(void *address, size_t bytes)
{
    void *pages = mmap(address, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

/* A stale registration would read the old pages, or fill them. */
static void replace_the_pages(test_rank_t *self)
{
    char *buffer = map_at(NULL, MIB);
    for (unsigned round = 0; round < 5; round++) {
        test_note("round %u", round);
        bcast_in(self, buffer, MIB, round);
        if (round % 4 == 0) {
            CHECK_EQ(munmap(buffer, MIB), 0);
            map_at(buffer, MIB);
        } else if (round % 4 == 1) {
            CHECK_EQ(madvise(buffer + 64 * KIB, 64 * KIB, MADV_DONTNEED), 0);
        } else if (round % 4 == 2) {
            map_at(buffer + 128 * KIB, 64 * KIB);
        } else {
            CHECK_EQ(mremap(buffer, MIB, 4 * KIB, 0) == buffer, true);
            map_at(buffer + 4 * KIB, MIB - 4 * KIB);
        }
    }
    /* From the heap, which shrinks and grows again. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    for (unsigned round = 5; round < 8; round++) {
        test_note("round %u", round);
        bcast(self, MIB, round);
        malloc_trim(0);
    }
}

static void new_pages_at_an_old_address(const char *transport)
{
    CHECK_EQ(bytes_moved(run_over(transport, counted, replace_the_pages), 1).zero_copy, 8 * MIB);
}
TEST_EACH_READER(zero_copy, new_pages_at_an_old_address)

static void a_cache_that_hooks_the_c_library_is_avoided(const char *transport)
{
    test_job_t job = {.env = {"UCC_STATS=y", "FI_MR_CACHE_MONITOR=memhooks"}};
    CHECK_EQ(bytes_moved(run_over(transport, job, bcast_1m), 1).zero_copy, 0);
}
TEST_IN_GUEST(zero_copy, a_cache_that_hooks_the_c_library_is_avoided, ofi)

static void send_from_read_only_pages(test_rank_t *self)
{
    void *buffer = map_at(NULL, MIB);
    ucc_coll_args_t args = bcast_prepare(self, buffer, MIB, 1);
    CHECK(self->rank != 0 || mprotect(buffer, MIB, PROT_READ) == 0);
    CHECK_OK(test_collective(self, &args));
    check_filled(buffer, MIB, 1);
}

static void a_read_only_source(const char *transport)
{
    run_over(transport, (test_job_t){0}, send_from_read_only_pages);
}
TEST_EACH_READER(zero_copy, a_read_only_source)

static void fork_after_traffic(test_rank_t *self)
{
    unsigned char *blocks[16];
    size_t sizes[TEST_LENGTH(blocks)];
    for (unsigned i = 0; i < TEST_LENGTH(blocks); i++) {
        sizes[i] = i % 4 == 3 ? 300 * KIB + i : 3000 + 7000 * i;
        bcast_in(self, blocks[i] = malloc(sizes[i]), sizes[i], i);
    }
    int status;
    pid_t child = fork();
    if (child == 0) {
        for (unsigned i = 0; i < TEST_LENGTH(blocks); i++) {
            check_filled(blocks[i], sizes[i], i);
            free(blocks[i]);
        }
        _exit(0);
    }
    /* The parent's writes must reach the pages that are registered. */
    for (unsigned i = 0; i < TEST_LENGTH(blocks); i++) {
        bcast_in(self, blocks[i], sizes[i], 100 + i);
        free(blocks[i]);
    }
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

static void a_forked_child_has_all_its_memory(const char *transport)
{
    test_job_t job = {.env = {"RDMAV_FORK_SAFE=1", "UCC_STATS=y"}};
    CHECK(bytes_moved(run_over(transport, job, fork_after_traffic), 1).zero_copy > 2 * MIB);
}
TEST_EACH_READER(zero_copy, a_forked_child_has_all_its_memory)

static atomic_bool *has_begun;

static ucc_coll_req_h post(const test_rank_t *self, ucc_coll_args_t args)
{
    ucc_coll_req_h request;
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    CHECK_OK(ucc_collective_post(request));
    return request;
}

static ucc_status_t finish(const test_rank_t *self, ucc_coll_req_h request)
{
    ucc_status_t status = test_wait(self->context, request);
    CHECK_OK(ucc_collective_finalize(request));
    return status;
}

/* Until the first bytes have reached rank 1, and not the last. */
static void progress_to_the_middle(const test_rank_t *self, const volatile unsigned char *buffer)
{
    while (!*has_begun) {
        ucc_context_progress(self->context);
        if (self->rank == 1 && buffer[0] != TEST_POISON) {
            *has_begun = true;
        }
    }
    CHECK(self->rank != 1 || buffer[LARGE - 1] == TEST_POISON);
}

/* The rank in self->arg times out while the other makes no progress, and then reuses its buffer. */
static void time_out_midway(test_rank_t *self)
{
    bool gives_up = self->rank == *(int *)self->arg;
    test_rank_t doomed = *self;
    doomed.team = test_team_from_oob(self->context, self->oob);
    bcast(self, MIB, 1);

    unsigned char *buffer = test_alloc(LARGE), *bystander = test_alloc(LARGE / 2);
    ucc_coll_args_t args = bcast_prepare(self, buffer, LARGE, 2);
    ucc_coll_args_t other_args = bcast_prepare(self, bystander, LARGE / 2, 3);
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = gives_up ? UCC_COLL_ARGS_FLAG_TIMEOUT : 0;
    args.timeout = test_in_guest() ? 4 : 1.5;
    test_barrier();
    ucc_coll_req_h request = post(&doomed, args), other = post(self, other_args);
    double deadline = test_now() + args.timeout;
    progress_to_the_middle(self, buffer);
    if (gives_up) {
        test_sleep(deadline - test_now());
        CHECK_STATUS(finish(self, request), UCC_ERR_TIMED_OUT);
        memset(buffer, REUSED, LARGE);
    }
    test_barrier();
    CHECK_OK(finish(self, other));
    check_filled(bystander, LARGE / 2, 3);
    while (gives_up && *has_begun) {
        ucc_context_progress(self->context);
    }
    if (!gives_up) {
        CHECK(finish(self, request) < 0);
        *has_begun = false;
    }
    /* Longer than the pause after trouble, which doubles each time. */
    int pauses = test_count(test_stderr(), "large messages are copied for");
    for (double end = test_now() + (1 << pauses) + 0.2; test_now() < end; test_sleep(1e-3)) {
        ucc_context_progress(self->context);
    }
    CHECK(gives_up ? buffer[0] == REUSED && memcmp(buffer, buffer + 1, LARGE - 1) == 0
                   : !memchr(buffer, REUSED, LARGE));
    test_free(buffer);
    test_free(bystander);
    test_team_destroy(self->context, doomed.team);
    wait_for_all(self);
    bcast(self, MIB + 7, 4);
}

static void time_out(const char *transport, int rank)
{
    test_job_t job = {.env = {"UCC_STATS=y", "UCC_LOG_LEVEL=info"}, .arg = &rank};
    has_begun = test_shared(sizeof *has_begun);
    const char *log = run_over(transport, job, time_out_midway);
    CHECKF(bytes_moved(log, 1).zero_copy % KIB == 7, "zero-copy did not resume:\n%s", log);
}

static void the_sender_times_out_midway(const char *transport)
{
    time_out(transport, 0);
}
TEST_EACH_READER(zero_copy, the_sender_times_out_midway)

static void the_receiver_times_out_midway(const char *transport)
{
    time_out(transport, 1);
}
TEST_EACH_READER(zero_copy, the_receiver_times_out_midway)

static void die_midway(test_rank_t *self)
{
    unsigned char *buffer = test_alloc(LARGE);
    bcast(self, MIB, 1);
    ucc_coll_req_h request = post(self, bcast_prepare(self, buffer, LARGE, 2));
    progress_to_the_middle(self, buffer);
    if (self->rank == *(int *)self->arg) {
        raise(SIGKILL);
    }
    CHECK_STATUS(finish(self, request), UCC_ERR_NO_MESSAGE);
    CHECK_CONTAINS(uccx_team_error(self->team), "has died");
    test_free(buffer);
}

static void a_peer_dies_midway(const char *transport)
{
    for (int rank = 0; rank < 2; rank++) {
        has_begun = test_shared(sizeof *has_begun);
        run_over(transport, (test_job_t){.arg = &rank, .killed = 1 << rank}, die_midway);
    }
}
TEST_EACH_READER(zero_copy, a_peer_dies_midway)
