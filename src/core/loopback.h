/* The way of a rank's messages to itself. A send is buffered, so it never waits for its receive. */
#pragma once

#include "core/context.h"

tutti_tl_endpoint_t *loopback_endpoint(context_t *context);
