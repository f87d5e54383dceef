#ifndef TEST_MEMORY_OVERLAP_H
#define TEST_MEMORY_OVERLAP_H

#include "harness/suite.h"

/* Every collective must give the same with src and dst overlapping as with them apart. */
void overlap_check(const test_suite_t *how, const test_rank_t *self, size_t count);

#endif
