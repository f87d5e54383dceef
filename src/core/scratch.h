/* A context's pool of memory, so that a steady loop never reaches the heap. Not thread-safe. */
#pragma once

#include "utils/common.h"

#define SCRATCH_MIN_SHIFT 6
#define SCRATCH_CLASSES 19 /* powers of two, up to 16 MiB */

typedef struct {
    void *spare[SCRATCH_CLASSES]; /* each spare buffer begins with the address of the next */
    size_t spare_bytes;
} scratch_pool_t;

/* Aligned to 64 bytes; NULL if there is no memory. */
void *scratch_get(scratch_pool_t *pool, size_t bytes);
/* With the size that was asked for. NULL is ignored. */
void scratch_put(scratch_pool_t *pool, void *buffer, size_t bytes);
void scratch_clear(scratch_pool_t *pool);
