/* The largest set of ranks with no lost link inside. */
#pragma once

#include "utils/common.h"

/* By rank, whether that rank's link to it is lost; or NULL. Either end may report a link. */
typedef const uint8_t *(*clique_cuts_t)(const void *data, uint32_t rank);

/*
 * Takes ranks out of `set`, the higher ones rather than the lower, and never `kept`. The search is
 * bounded, so for a large and tangled pattern the set may not be the largest. False without memory.
 */
bool clique_find(bool *set, uint32_t size, uint32_t kept, clique_cuts_t cuts, const void *data);
