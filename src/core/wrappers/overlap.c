/*
 * Algorithms write dst while they, or their peers, still read src. Where the two overlap, one side
 * is replaced by a bounce buffer: src is copied into it at every post, or dst out of it at the end.
 */
#include "core/wrappers/overlap.h"

#include "core/request.h"
#include "core/wrappers/wrapper.h"

#include <stdlib.h>
#include <string.h>

/* ---- Finding ---- */

typedef struct {
    uintptr_t start, end;
    bool is_dst;
} range_t;

/* How many blocks this rank's side has, taking a side without an array as one. */
static rank_t count_blocks(const coll_t *coll, const coll_buffer_t *side)
{
    return side->blocks ? coll->size : side->base != NULL;
}

static block_t side_block(const coll_t *coll, const coll_buffer_t *side, rank_t index)
{
    return side->blocks ? side->blocks[index] : (block_t){0, coll->bytes};
}

/* From the side's first byte to its last. Also says whether its blocks follow each other. */
static range_t side_span(const coll_t *coll, const coll_buffer_t *side, bool *ascending)
{
    range_t span = {UINTPTR_MAX, 0, false};

    *ascending = true;
    for (rank_t i = 0; i < count_blocks(coll, side); i++) {
        block_t block = side_block(coll, side, i);
        uintptr_t start = (uintptr_t)coll_address(side, block.offset);
        if (block.bytes) {
            *ascending &= start >= span.end;
            span.start = size_min(span.start, start);
            span.end = size_max(span.end, start + block.bytes);
        }
    }
    return span;
}

static range_t *list_ranges(const coll_t *coll, const coll_buffer_t *side, range_t *next)
{
    for (rank_t i = 0; i < count_blocks(coll, side); i++) {
        block_t block = side_block(coll, side, i);
        uintptr_t start = (uintptr_t)coll_address(side, block.offset);
        if (block.bytes) {
            *next++ = (range_t){start, start + block.bytes, side == &coll->dst};
        }
    }
    return next;
}

static int compare_starts(const void *a, const void *b)
{
    const range_t *left = a, *right = b;
    return (left->start > right->start) - (left->start < right->start);
}

static overlap_t sweep(const coll_t *coll, range_t *ranges)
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

bool overlap_find(const coll_t *coll, scratch_pool_t *scratch, overlap_t *found)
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

/* ---- Bouncing ---- */

typedef struct {
    wrapper_t wrapper;
    task_t *inner;
    bool for_dst;
    size_t bytes;    /* of the data */
    char *data;      /* the side's blocks, packed in rank order */
    block_t *blocks; /* their places in it; one allocation holds these and then the data */
} bounce_t;

static bounce_t *bounce_of(task_t *task)
{
    return (bounce_t *)task->state;
}

static size_t blocks_bytes(const task_t *task)
{
    return size_round_up(task->coll.size * sizeof(block_t), 64);
}

static void copy_blocks(task_t *task)
{
    const bounce_t *bounce = bounce_of(task);
    const coll_buffer_t *side = bounce->for_dst ? &task->coll.dst : &task->coll.src;

    for (rank_t i = 0; i < (side->blocks ? task->coll.size : 1); i++) {
        char *real = coll_address(side, side->blocks ? side->blocks[i].offset : 0);
        char *copy = bounce->data + bounce->blocks[i].offset;
        if (bounce->blocks[i].bytes) {
            memcpy(bounce->for_dst ? real : copy, bounce->for_dst ? copy : real,
                   bounce->blocks[i].bytes);
        }
    }
}

static ucc_status_t bounce_settle(task_t *task, ucc_status_t status)
{
    if (status == UCC_OK && bounce_of(task)->for_dst) {
        copy_blocks(task);
    }
    return status;
}

static ucc_status_t bounce_start(task_t *task)
{
    if (!bounce_of(task)->for_dst) {
        copy_blocks(task);
    }
    return bounce_settle(task, wrapper_start(task, bounce_of(task)->inner, task->operation));
}

static ucc_status_t bounce_advance(task_t *task)
{
    return bounce_settle(task, wrapper_advance(task));
}

static void bounce_release(task_t *task)
{
    bounce_t *bounce = bounce_of(task);

    if (bounce->inner) {
        task_destroy(bounce->inner);
    }
    scratch_put(&task->group->context->scratch, bounce->blocks, blocks_bytes(task) + bounce->bytes);
}

/* Makes the bounce buffer, and changes `side` to describe it. */
static bool replace_side(task_t *task, coll_buffer_t *side)
{
    const coll_t *coll = &task->coll;
    bounce_t *bounce = bounce_of(task);
    size_t offset = 0;

    bounce->bytes = side->blocks                  ? 0
                    : coll->kind == COLL_ALLTOALL ? coll->total_bytes
                                                  : coll->bytes;
    for (rank_t i = 0; side->blocks && i < coll->size; i++) {
        bounce->bytes += side->blocks[i].bytes;
    }
    bounce->blocks =
        scratch_get(&task->group->context->scratch, blocks_bytes(task) + bounce->bytes);
    if (!bounce->blocks) {
        return false;
    }
    bounce->data = (char *)bounce->blocks + blocks_bytes(task);
    bounce->blocks[0] = (block_t){0, bounce->bytes};
    for (rank_t i = 0; side->blocks && i < coll->size; offset += side->blocks[i++].bytes) {
        bounce->blocks[i] = (block_t){offset, side->blocks[i].bytes};
    }
    if (coll->detours & COLL_SHORT_SRC) {
        bounce->blocks[0].bytes = coll->short_src_bytes;
        memset(bounce->data, 0, bounce->bytes);
    }
    side->base = bounce->data;
    side->blocks = coll->kind == COLL_ALLTOALLV ? bounce->blocks : NULL;
    return true;
}

ucc_status_t bounce_prepare(task_t *task)
{
    static const task_ops_t ops = {NULL,           bounce_start,   bounce_advance,
                                   wrapper_cancel, bounce_release, wrapper_blockers};
    static const offer_t offer = {.ops = &ops};
    request_t *request = request_of(task->request);
    bounce_t *bounce = bounce_of(task);
    coll_t coll = task->coll;
    task_t *inner;

    /* The smaller side, unless it is dst that the algorithms cannot take as it is. */
    *bounce = (bounce_t){.for_dst = coll.detours & COLL_SPACED_DST ||
                                    coll_kind_in(coll.kind, COLLS_SRC_BLOCKS & ~COLLS_DST_BLOCKS)};
    coll.detours = 0;
    coll.in_place = false;
    ucc_status_t status = replace_side(task, bounce->for_dst ? &coll.dst : &coll.src)
                              ? task_create(task, task->group, &coll, &inner)
                              : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK) {
        bounce_release(task);
        return status;
    }
    bounce->inner = inner;
    request->chosen = request->chosen ? request->chosen : inner->offer;
    task->offer = &offer;
    return UCC_OK;
}
