/* Counts how often each key has been used. Keys are hashes already. */
#pragma once

#include "utils/common.h"

/* NULL is an empty map, and free() ends one. */
typedef struct counter_map counter_map_t;

/* Gives the number of earlier uses. False if there is no memory. */
bool counter_map_next(counter_map_t **map, uint64_t key, uint64_t *earlier);
