#pragma once

#include "ucc/api/ucc_status.h"

#include <stdio.h>

/* Opens the network that a job of hosts like this one would use, and says which and why. */
ucc_status_t explain_network(FILE *stream);
