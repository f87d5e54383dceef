/* UCC_REPRODUCIBLE: results are compared, bit for bit, with a sum in rank order. */
#ifndef TEST_MEMORY_REPRODUCIBLE_H
#define TEST_MEMORY_REPRODUCIBLE_H

#include "harness/suite.h"

/* Each reducing collective, in several sizes and types, on the suite's memory. */
void reproducible_check(const test_suite_t *suite, const test_rank_t *self);

#endif
