/* The kernel's routing tables. */
#pragma once

#include <stdbool.h>

/* Whether a route of any table leaves by this interface for a gateway. */
bool routes_have_gateway(unsigned interface_index, int family);
