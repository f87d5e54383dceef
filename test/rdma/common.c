#include "rdma/common.h"

#include <unistd.h>

static test_rank_fn *rank_body;

static void log_with_ucx(test_rank_t *self)
{
    dup2(STDERR_FILENO, STDOUT_FILENO); /* where UCX logs */
    rank_body(self);
}

const char *run_over(const char *transport, test_job_t job, test_rank_fn *body)
{
    setenv("UCC_TLS", test_format("%s,self", transport), 1);
    if (test_in_guest()) {
        setenv("FI_PROVIDER", "verbs,ofi_rxm", 0); /* asking the others is slow */
    } else {
        setenv("UCC_ZERO_COPY_THRESH", "256K", 0);
    }
    job.ranks = job.ranks ? job.ranks : 2;
    job.timeout = test_in_guest() ? 100 : 0;
    rank_body = body;
    return test_team(&job, log_with_ucx);
}

/* In words, since the guest is slow. No byte is TEST_POISON, or has its top bit. */
static uint64_t word_at(size_t offset, unsigned seed)
{
    return (offset + 1 + ((uint64_t)seed << 32)) * 0x9e3779b97f4a7c15 & 0x7f7f7f7f7f7f7f7f;
}

void fill(unsigned char *buffer, size_t bytes, unsigned seed)
{
    size_t whole = bytes / 8 * 8;
    for (size_t offset = 0; offset < whole; offset += 8) {
        memcpy(buffer + offset, &(uint64_t){word_at(offset, seed)}, 8);
    }
    memcpy(buffer + whole, &(uint64_t){word_at(whole, seed)}, bytes - whole);
}

void check_filled(const unsigned char *buffer, size_t bytes, unsigned seed)
{
    size_t whole = bytes / 8 * 8;
    for (size_t offset = 0; offset < whole; offset += 8) {
        CHECKF(memcmp(buffer + offset, &(uint64_t){word_at(offset, seed)}, 8) == 0,
               "byte %zu of %zu is wrong", offset, bytes);
    }
    CHECK(memcmp(buffer + whole, &(uint64_t){word_at(whole, seed)}, bytes - whole) == 0);
}

ucc_coll_args_t bcast_prepare(const test_rank_t *self, void *buffer, size_t bytes, unsigned seed)
{
    if (self->rank == 0) {
        fill(buffer, bytes, seed);
    } else {
        memset(buffer, TEST_POISON, bytes);
    }
    return (ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BCAST,
                             .src.info = {buffer, bytes, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST}};
}

void bcast_in(const test_rank_t *self, void *buffer, size_t bytes, unsigned seed)
{
    ucc_coll_args_t args = bcast_prepare(self, buffer, bytes, seed);
    CHECK_OK(test_collective(self, &args));
    check_filled(buffer, bytes, seed);
}

void bcast(const test_rank_t *self, size_t bytes, unsigned seed)
{
    void *buffer = test_alloc_misaligned(bytes, 1 + self->rank);
    bcast_in(self, buffer, bytes, seed);
    test_free(buffer);
}

bytes_moved_t bytes_moved(const char *log, int rank)
{
    const char *start = test_format("tutti bytes: rank %d ", rank);
    CHECK_CONTAINS(log, start);
    const char *line = strstr(log, start);
    return (bytes_moved_t){strtoull(strstr(line, " copied ") + strlen(" copied "), NULL, 10),
                           strtoull(strstr(line, "zero-copy ") + strlen("zero-copy "), NULL, 10)};
}
