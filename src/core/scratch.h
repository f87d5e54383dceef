/* A context's pool of memory, so that a steady loop never reaches the heap. Not thread-safe. */
#pragma once

#include "utils/common.h"

#define SCRATCH_MIN_SHIFT 6
#define SCRATCH_CLASSES 19 /* powers of two, up to 16 MiB */

typedef struct scratch_link {
    struct scratch_link *next;
} scratch_link_t;

typedef struct {
    scratch_link_t *spare[SCRATCH_CLASSES];
    size_t spare_bytes;
} scratch_pool_t;

/* Aligned to 64 bytes; NULL if there is no memory. */
void *scratch_get(scratch_pool_t *pool, size_t bytes);
/* With the size that was asked for. NULL is ignored. */
void scratch_put(scratch_pool_t *pool, void *buffer, size_t bytes);
void scratch_clear(scratch_pool_t *pool);
