#pragma once

#include "core/context.h"

/* Under the lock: the context's last operations, and whom the pending ones wait for. */
void dump_context(const context_t *context, FILE *stream);
