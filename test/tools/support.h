/* Shared by the tests of start-up and of the tools. */
#ifndef TEST_TOOLS_SUPPORT_H
#define TEST_TOOLS_SUPPORT_H

#include "harness/harness.h"

/* Runs a line of the test's own making, and returns its outcome. */
TEST_PRINTF(1) test_output_t shell(const char *format, ...);
/* The same, for a line that must succeed; returns its stdout. */
TEST_PRINTF(1) const char *shell_ok(const char *format, ...);

int count_entries(const char *directory);

#endif
