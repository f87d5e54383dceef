#include "core/overlap.h"

#include "plugin/device.h"

#include <stdlib.h>

typedef struct {
    uintptr_t start, end;
    bool is_dst;
} range_t;

static range_t block_range(const tutti_coll_t *coll, const tutti_coll_buffer_t *side,
                           tutti_rank_t index)
{
    tutti_block_t block = tutti_coll_block(coll, side, index);
    uintptr_t start = (uintptr_t)tutti_coll_address(side, block.offset);
    return (range_t){start, start + block.bytes, side == &coll->dst};
}

/* From the side's first byte to its last. Also says whether its blocks follow each other. */
static range_t side_span(const tutti_coll_t *coll, const tutti_coll_buffer_t *side, bool *ascending)
{
    range_t span = {UINTPTR_MAX, 0, false};

    *ascending = true;
    for (tutti_rank_t i = 0; i < tutti_side_count(coll, side); i++) {
        range_t block = block_range(coll, side, i);
        if (block.end != block.start) {
            *ascending &= block.start >= span.end;
            span.start = size_min(span.start, block.start);
            span.end = size_max(span.end, block.end);
        }
    }
    return span;
}

static range_t *list_ranges(const tutti_coll_t *coll, const tutti_coll_buffer_t *side,
                            range_t *next)
{
    for (tutti_rank_t i = 0; i < tutti_side_count(coll, side); i++) {
        *next = block_range(coll, side, i);
        next += next->end != next->start;
    }
    return next;
}

static int compare_starts(const void *a, const void *b)
{
    const range_t *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

static overlap_t sweep(const tutti_coll_t *coll, range_t *ranges)
{
    range_t *end = list_ranges(coll, &coll->dst, ranges);
    uintptr_t reached[2] = {0, 0}; /* by is_dst */
    overlap_t found = {false, false};

    end = coll->in_place ? end : list_ranges(coll, &coll->src, end);
    qsort(ranges, end - ranges, sizeof *ranges, compare_starts);
    for (const range_t *range = ranges; range < end; range++) {
        found.src_with_dst |= range->start < reached[!range->is_dst];
        found.dst_with_itself |= range->is_dst && range->start < reached[range->is_dst];
        reached[range->is_dst] = size_max(reached[range->is_dst], range->end);
    }
    return found;
}

bool overlap_find(const tutti_coll_t *coll, scratch_pool_t *scratch, overlap_t *found)
{
    bool src_ascends, dst_ascends;
    range_t src = side_span(coll, &coll->src, &src_ascends);
    range_t dst = side_span(coll, &coll->dst, &dst_ascends);

    *found = (overlap_t){false, false};
    if (dst_ascends && (coll->in_place || src.end <= dst.start || dst.end <= src.start)) {
        return true;
    }
    size_t bytes = 2 * sizeof(range_t) * coll->size;
    range_t *ranges = scratch_get(scratch, bytes);
    if (ranges) {
        *found = sweep(coll, ranges);
        scratch_put(scratch, ranges, bytes);
    }
    return ranges != NULL;
}
