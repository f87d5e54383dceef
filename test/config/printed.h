/* Settings as a user sees them: through the print calls. */
#ifndef TEST_CONFIG_PRINTED_H
#define TEST_CONFIG_PRINTED_H

#include "harness/harness.h"

#include <ucc/api/uccx.h>

#define SET(name, value) CHECK(setenv(name, value, true) == 0)
#define CHECK_SETTING(text, line) CHECK_CONTAINS(text, "\n" line "\n")

/* Adds tl/probe. Call it before the library. */
void use_probe(void);

/* The library's and a context's settings, hidden ones too, with a newline before each. */
const char *printed(const char *prefix);
const char *printed_context(ucc_context_config_h config, unsigned flags);
const char *report(uccx_report_t topic);

/* Exactly one line was logged since the last look, and it has this text. */
void check_one_warning(const char *part);

#endif
