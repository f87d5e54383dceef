/* A checked allreduce over several buffers a rank, for any memory. */
#ifndef TEST_MEMORY_MULTI_H
#define TEST_MEMORY_MULTI_H

#include "harness/suite.h"

/* Of `how`, only `memory` and `post` are read. It is posted twice, with new data. */
void multi_check(const test_suite_t *how, const test_rank_t *self, int n_buffers,
                 ucc_datatype_t datatype, ucc_reduction_op_t op, size_t count);

#endif
