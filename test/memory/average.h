#ifndef TEST_MEMORY_AVERAGE_H
#define TEST_MEMORY_AVERAGE_H

#include "harness/suite.h"

/* Averages whose sums overflow the datatype, in each reducing collective. `how` may be NULL. */
void average_check(const test_suite_t *how, const test_rank_t *self);

#endif
