/* The way of a rank's messages to itself. A send is buffered, so it never waits for its receive. */
#ifndef TUTTI_CORE_LOOPBACK_H
#define TUTTI_CORE_LOOPBACK_H

#include "core/context.h"

tl_endpoint_t *loopback_endpoint(context_t *context);

#endif
