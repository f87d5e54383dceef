#include "device/staging.h"

#include "core/memory.h"
#include "utils/clock.h"

#define ABANDON_WAIT NS_PER_SECOND

staging_t *staging_new(context_t *context, tutti_memory_t device, bool on_host, size_t n_copies)
{
    size_t bytes =
        sizeof(staging_t) + 2 * n_copies * (sizeof(staged_copy_t) + sizeof(tutti_block_t));
    staging_t *staging = scratch_get(&context->scratch, bytes);

    if (staging) {
        staged_copy_t *copies = (staged_copy_t *)(staging + 1);
        *staging = (staging_t){.context = context,
                               .mc = memory_registry.by_type[device.type],
                               .device = device,
                               .on_host = on_host,
                               .own_bytes = bytes,
                               .in = {copies, 0},
                               .out = {copies + n_copies, 0},
                               .blocks = (tutti_block_t *)(copies + 2 * n_copies)};
    }
    return staging;
}

ucc_status_t staging_add_buffer(staging_t *staging, size_t bytes, char **buffer)
{
    void *address;
    ucc_status_t status = staging->mc->alloc(staging->device, staging->on_host, bytes, &address);

    if (status == UCC_OK) {
        staging->buffers[staging->n_buffers].address = *buffer = address;
        staging->buffers[staging->n_buffers++].bytes = bytes;
    }
    return status;
}

void staging_add_copy(staged_copies_t *list, void *dst, const void *src, size_t bytes)
{
    if (bytes) {
        list->copies[list->count++] = (staged_copy_t){dst, src, bytes};
    }
}

void staging_free(staging_t *staging)
{
    if (!staging) {
        return;
    }
    for (unsigned i = 0; i < staging->n_buffers; i++) {
        staging->mc->free(staging->device, staging->on_host, staging->buffers[i].bytes,
                          staging->buffers[i].address);
    }
    scratch_put(&staging->context->scratch, staging, staging->own_bytes);
}

/*
 * Blocks of a vector side are packed in rank order. Neighbours are copied one by one all the same,
 * since they may be different allocations.
 */
static ucc_status_t stage_side(staging_t *staging, const tutti_coll_t *coll,
                               const tutti_coll_buffer_t *side, tutti_coll_buffer_t *staged)
{
    bool is_src = side == &coll->src;
    tutti_block_t whole = tutti_side_extent(coll, side);
    tutti_block_t *packed = side->blocks ? staging->blocks + (is_src ? 0 : coll->size) : &whole;
    tutti_rank_t count = side->blocks ? coll->size : 1;
    const tutti_block_t *blocks = side->blocks ? side->blocks : &whole;
    size_t bytes = 0;

    for (tutti_rank_t i = 0; i < count; i++) {
        packed[i] = (tutti_block_t){bytes, blocks[i].bytes};
        bytes += blocks[i].bytes;
    }
    staged->memory = staging->on_host ? TUTTI_MEMORY_HOST : staging->device;
    if (bytes == 0) {
        return UCC_OK;
    }
    staged->blocks = side->blocks ? packed : NULL;
    ucc_status_t status = staging_add_buffer(staging, bytes, &staged->base);
    for (tutti_rank_t i = 0; i < count && status == UCC_OK; i++) {
        char *real = tutti_coll_address(side, blocks[i].offset);
        char *copy = staged->base + packed[i].offset;
        staging_add_copy(is_src ? &staging->in : &staging->out, is_src ? copy : real,
                         is_src ? real : copy, blocks[i].bytes);
    }
    return status;
}

/* Where both sides are one whole buffer, one staging buffer serves. */
static ucc_status_t stage_both(staging_t *staging, const tutti_coll_t *coll)
{
    ucc_status_t status = stage_side(staging, coll, &coll->src, &staging->coll.src);

    staging->coll.dst = staging->coll.src;
    if (coll->kind == TUTTI_COLL_BCAST && coll->rank == coll->root) {
        return status;
    }
    if (coll->kind == TUTTI_COLL_BCAST) {
        staging->in.count = 0;
    }
    staging_add_copy(&staging->out, coll->dst.base, staging->coll.dst.base, coll->bytes);
    return status;
}

ucc_status_t staging_for_coll(context_t *context, const tutti_coll_t *coll, unsigned sides,
                              tutti_memory_t device, bool on_host, staging_t **result)
{
    bool has_blocks = coll->src.blocks || coll->dst.blocks;
    staging_t *staging = staging_new(context, device, on_host, has_blocks ? coll->size : 1);
    ucc_status_t status = UCC_OK;

    if (!staging) {
        return UCC_ERR_NO_MEMORY;
    }
    staging->coll = *coll;
    staging->coll.detours = 0;
    if (coll->kind == TUTTI_COLL_BCAST ||
        (coll->in_place &&
         tutti_coll_kind_in(coll->kind, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE |
                                            1 << TUTTI_COLL_RECV))) {
        status = stage_both(staging, coll);
    } else {
        staging->coll.in_place = false;
        if (sides & STAGE_SRC) {
            status = stage_side(staging, coll, &coll->src, &staging->coll.src);
        }
        if (sides & STAGE_DST && status == UCC_OK) {
            status = stage_side(staging, coll, &coll->dst, &staging->coll.dst);
        }
    }
    if (status != UCC_OK) {
        staging_free(staging);
        return status;
    }
    *result = staging;
    return UCC_OK;
}

ucc_status_t staging_enqueue(const staging_t *staging, const staged_copies_t *list,
                             tutti_mc_stream_t stream)
{
    ucc_status_t status = UCC_OK;

    for (size_t i = 0; i < list->count && status == UCC_OK; i++) {
        const staged_copy_t *copy = &list->copies[i];
        status = staging->mc->streams->copy(stream, copy->dst, copy->src, copy->bytes);
    }
    return status;
}

ucc_status_t fence_test(const tutti_mc_iface_t *mc, tutti_mc_fence_t **fence)
{
    ucc_status_t status = *fence ? mc->test(*fence, false) : UCC_OK;

    *fence = status == UCC_INPROGRESS ? *fence : NULL;
    return status;
}

/* The wait is bounded: the work may be queued behind a stream that a later cancel will release. */
bool fence_abandon(const tutti_mc_iface_t *mc, tutti_mc_fence_t **fence)
{
    uint64_t end = clock_now() + ABANDON_WAIT;

    while (fence_test(mc, fence) == UCC_INPROGRESS) {
        if (clock_now() > end) {
            *fence = NULL;
            return false;
        }
    }
    return true;
}
