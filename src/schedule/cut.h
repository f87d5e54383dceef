/*
 * How a collective is cut into fragments. One vector is cut into consecutive pieces; where there is
 * a block for each rank, a fragment is the same slice of every block.
 */
#pragma once

#include "algorithms/algorithm.h"

/* Algorithms that live on pipelining get this many times more fragments, and more in flight. */
#define CUT_FINE_RATIO 4

typedef struct {
    size_t slice; /* bytes of the vector, or of each block, in a fragment */
    size_t n_fragments;
    size_t pitch; /* bytes of the longest block of any fragment */
} cut_t;

/* The size of all but the last of `parts` near-equal parts: whole elements, on cache lines. */
static inline size_t cut_part(size_t bytes, size_t parts, size_t element_size)
{
    if (parts == 1) {
        return bytes;
    }
    size_t part = size_div_up(bytes, parts);
    return size_round_up(part, part >= 4 * KIB && 64 % element_size == 0 ? 64 : element_size);
}

/* Equal slices of about `limit` bytes at most, and at least `least` of them if there can be. */
static inline cut_t cut_evenly(size_t bytes, size_t limit, size_t least, size_t element_size)
{
    if (bytes == 0 || (bytes <= limit && least <= 1)) {
        return (cut_t){bytes, 1, bytes};
    }
    size_t slice = cut_part(bytes, size_max(size_div_up(bytes, limit), least), element_size);
    return (cut_t){slice, size_div_up(bytes, slice), slice};
}

/* What a slice from `offset` holds of a block. */
static inline size_t cut_clamp(size_t bytes, size_t offset, size_t slice)
{
    return bytes > offset ? size_min(bytes - offset, slice) : 0;
}

static inline unsigned cut_window(const algorithm_t *algorithm, unsigned window)
{
    return algorithm->fine ? window * CUT_FINE_RATIO : window;
}

/* The longest block that this rank knows of. */
size_t cut_longest_block(const tutti_coll_t *coll);

/* No message is longer than fragment_size, give or take an element. Alike on all ranks. */
cut_t cut_collective(const tutti_coll_t *coll, const algorithm_t *algorithm, const shape_t *shape,
                     size_t fragment_size);
