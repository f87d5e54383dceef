/* Buffers of one collective that share memory, other than by being in place. */
#pragma once

#include "core/scratch.h"
#include "plugin/task.h"

typedef struct {
    bool src_with_dst;
    bool dst_with_itself;
} overlap_t;

/* Whether two buffers of one size overlap without being the same. */
static inline bool overlap_is_partial(const void *a, const void *b, size_t bytes)
{
    return a != b && size_min((uintptr_t)a - (uintptr_t)b, (uintptr_t)b - (uintptr_t)a) < bytes;
}

/* For a vector kind, where only the blocks count and not the gaps. False without memory. */
bool overlap_find(const tutti_coll_t *coll, scratch_pool_t *scratch, overlap_t *found);
