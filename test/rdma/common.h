/*
 * These tests run in two places. On this machine, libfabric emulates reads over sockets.
 * In test/rdma/guest both libraries drive Soft-RoCE, with the default settings.
 */
#ifndef TEST_RDMA_COMMON_H
#define TEST_RDMA_COMMON_H

#include "net/wires.h"

#include <ucc/api/uccx.h>

enum { KIB = 1024, MIB = 1024 * KIB };

#define TEST_IN_GUEST(group, name, wire) TEST_ON_WIRE(group, name, wire, WIRE_IN_GUEST)
/* tl/ucp reads only over RDMA. */
#define TEST_EACH_READER(group, name)                                                              \
    TEST_IN_GUEST(group, name, ucp) TEST_ON_WIRE(group, name, ofi, WIRE_ALWAYS)

/* Two ranks, unless the job says otherwise. Returns their stderr. */
const char *run_over(const char *transport, test_job_t job, test_rank_fn *body);

void fill(unsigned char *buffer, size_t bytes, unsigned seed);
void check_filled(const unsigned char *buffer, size_t bytes, unsigned seed);
/* From rank 0, which fills the buffer; the others poison it. */
ucc_coll_args_t bcast_prepare(const test_rank_t *self, void *buffer, size_t bytes, unsigned seed);
void bcast_in(const test_rank_t *self, void *buffer, size_t bytes, unsigned seed);
void bcast(const test_rank_t *self, size_t bytes, unsigned seed);

typedef struct {
    size_t copied, zero_copy;
} bytes_moved_t;

/* From the output of UCC_STATS=y. */
bytes_moved_t bytes_moved(const char *log, int rank);

#endif
