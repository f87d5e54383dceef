#include "device/staging.h"

#include "core/memory.h"
#include "utils/helped.h"

#define SIDE_ALIGNMENT 256

struct staging_buffer {
    void *address;
    size_t bytes;
    tutti_memory_t device;
    bool on_host;
    unsigned users;
    bool is_lost;
    staging_buffer_t **offered; /* where later work finds it; or NULL */
};

static void withdraw_buffer(staging_buffer_t *buffer)
{
    if (buffer && buffer->offered) {
        *buffer->offered = NULL;
        buffer->offered = NULL;
    }
}

void staging_reuse_end(staging_reuse_t *reuse)
{
    withdraw_buffer(reuse->latest[false]);
    withdraw_buffer(reuse->latest[true]);
}

void staging_reuse_for(staging_reuse_t *reuse, tutti_mc_stream_t stream)
{
    if (stream.device != reuse->stream.device || stream.capture != reuse->stream.capture ||
        (stream.per_thread && !pthread_equal(reuse->thread, pthread_self()))) {
        staging_reuse_end(reuse);
    }
    reuse->stream = stream;
    reuse->thread = pthread_self();
}

/* A stream's buffer at least doubles, so those that it has outgrown add up to less than it. */
static ucc_status_t buffer_get(const staging_place_t *place, size_t bytes,
                               staging_buffer_t **result)
{
    staging_buffer_t **latest = place->reuse ? &place->reuse->latest[place->on_host] : NULL;
    staging_buffer_t *before = latest ? *latest : NULL;

    if (before && before->bytes >= bytes) {
        before->users++;
        *result = before;
        return UCC_OK;
    }
    staging_buffer_t *buffer = scratch_get(&place->context->scratch, sizeof *buffer);
    if (!buffer) {
        return UCC_ERR_NO_MEMORY;
    }
    *buffer = (staging_buffer_t){NULL,
                                 size_max(bytes, before ? 2 * before->bytes : 0),
                                 place->device,
                                 place->on_host,
                                 1,
                                 false,
                                 latest};
    ucc_status_t status =
        memory_component(place->device.type)
            ->streams->try_alloc(place->device, place->on_host, buffer->bytes, &buffer->address);
    if (status != UCC_OK) {
        scratch_put(&place->context->scratch, buffer, sizeof *buffer);
        return status;
    }
    if (latest) {
        withdraw_buffer(before);
        *latest = buffer;
    }
    *result = buffer;
    return UCC_OK;
}

ucc_status_t staging_new(const staging_place_t *place, size_t bytes, size_t n_copies,
                         staging_t **result)
{
    size_t own_bytes =
        sizeof(staging_t) + 2 * n_copies * (sizeof(staged_copy_t) + sizeof(tutti_block_t));
    staging_t *staging = scratch_get(&place->context->scratch, own_bytes);

    if (!staging) {
        return UCC_ERR_NO_MEMORY;
    }
    staged_copy_t *copies = (staged_copy_t *)(staging + 1);
    *staging = (staging_t){.context = place->context,
                           .mc = memory_component(place->device.type),
                           .own_bytes = own_bytes,
                           .in = {copies, 0},
                           .out = {copies + n_copies, 0},
                           .blocks = (tutti_block_t *)(copies + 2 * n_copies)};
    ucc_status_t status = bytes ? buffer_get(place, bytes, &staging->buffer) : UCC_OK;
    if (status != UCC_OK) {
        staging_free(staging);
        return status;
    }
    staging->room = bytes ? staging->buffer->address : NULL;
    *result = staging;
    return UCC_OK;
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
    staging_buffer_t *buffer = staging->buffer;
    if (buffer && --buffer->users == 0) {
        withdraw_buffer(buffer);
        if (!buffer->is_lost) {
            staging->mc->free(buffer->device, buffer->on_host, buffer->bytes, buffer->address);
        }
        scratch_put(&staging->context->scratch, buffer, sizeof *buffer);
    }
    scratch_put(&staging->context->scratch, staging, staging->own_bytes);
}

void staging_abandon(staging_t *staging)
{
    if (staging->buffer) {
        staging->buffer->is_lost = true;
        withdraw_buffer(staging->buffer);
    }
    staging_free(staging);
}

static size_t packed_bytes(const tutti_coll_t *coll, const tutti_coll_buffer_t *side)
{
    size_t bytes = side->blocks ? 0 : tutti_side_extent(coll, side).bytes;

    for (tutti_rank_t i = 0; side->blocks && i < coll->size; i++) {
        bytes += side->blocks[i].bytes;
    }
    return bytes;
}

/*
 * Blocks of a vector side are packed in rank order. Neighbours are copied one by one all the same,
 * since they may be different allocations.
 */
static void stage_side(staging_t *staging, const tutti_coll_t *coll, bool is_src, size_t at,
                       tutti_memory_t memory)
{
    const tutti_coll_buffer_t *side = is_src ? &coll->src : &coll->dst;
    tutti_coll_buffer_t *staged = is_src ? &staging->coll.src : &staging->coll.dst;
    tutti_block_t whole = tutti_side_extent(coll, side);
    const tutti_block_t *blocks = side->blocks ? side->blocks : &whole;
    tutti_block_t *packed = staging->blocks + (is_src || !side->blocks ? 0 : coll->size);
    size_t offset = 0;

    staged->memory = memory;
    if (whole.bytes == 0) {
        return;
    }
    *staged = (tutti_coll_buffer_t){staging->room + at, side->blocks ? packed : NULL, memory};
    for (tutti_rank_t i = 0; i < (side->blocks ? coll->size : 1); offset += blocks[i++].bytes) {
        char *real = tutti_coll_address(side, blocks[i].offset), *copy = staged->base + offset;
        staging_add_copy(is_src ? &staging->in : &staging->out, is_src ? copy : real,
                         is_src ? real : copy, blocks[i].bytes);
        if (side->blocks) {
            packed[i] = (tutti_block_t){offset, blocks[i].bytes};
        }
    }
}

/* Where both sides are one whole buffer, so is their copy. */
static bool is_one_buffer(const tutti_coll_t *coll)
{
    return coll->kind == TUTTI_COLL_BCAST ||
           (coll->in_place &&
            tutti_coll_kind_in(coll->kind, UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE |
                                               1 << TUTTI_COLL_RECV));
}

ucc_status_t staging_for_coll(const staging_place_t *place, const tutti_coll_t *coll,
                              unsigned sides, staging_t **result)
{
    tutti_memory_t memory = place->on_host ? TUTTI_MEMORY_HOST : place->device;
    bool is_bcast = coll->kind == TUTTI_COLL_BCAST;

    sides = is_one_buffer(coll) ? STAGE_SRC : sides;
    size_t src_bytes = sides & STAGE_SRC ? packed_bytes(coll, &coll->src) : 0;
    size_t dst_bytes = sides & STAGE_DST ? packed_bytes(coll, &coll->dst) : 0;
    size_t dst_at = size_round_up(src_bytes, SIDE_ALIGNMENT);
    ucc_status_t status = staging_new(
        place, dst_at + dst_bytes, coll->src.blocks || coll->dst.blocks ? coll->size : 1, result);
    if (status != UCC_OK) {
        return status;
    }
    staging_t *staging = *result;
    staging->coll = *coll;
    staging->coll.detours = 0;
    staging->coll.in_place &= is_one_buffer(coll);
    if (sides & STAGE_SRC) {
        stage_side(staging, coll, true, 0, memory);
    }
    if (sides & STAGE_DST) {
        stage_side(staging, coll, false, dst_at, memory);
    }
    if (is_one_buffer(coll)) {
        staging->coll.dst = staging->coll.src;
    }
    if (is_one_buffer(coll) && !(is_bcast && coll->rank == coll->root)) {
        staging->in.count = is_bcast ? 0 : staging->in.count;
        staging_add_copy(&staging->out, coll->dst.base, staging->room, coll->bytes);
    }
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

void staging_copy_on_host(const staged_copies_t *list)
{
    for (size_t i = 0; i < list->count; i++) {
        helped_copy(list->copies[i].dst, list->copies[i].src, list->copies[i].bytes);
    }
}
