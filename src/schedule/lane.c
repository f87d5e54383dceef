#include "schedule/lane.h"

typedef struct {
    char *address;
    size_t bytes;
} piece_t;

/* The status of a send that has not been handed to the transport yet. */
#define TRANSFER_HELD UCC_OPERATION_INITIALIZED

/* In a vector form: a rank's whole block, before it is sliced. */
static tutti_block_t rank_block(const executor_t *run, buffer_t buffer, tutti_rank_t rank)
{
    if (buffer == BUFFER_SCRATCH) {
        buffer = run->sides[BUFFER_SRC].blocks ? BUFFER_SRC : BUFFER_DST;
    }
    const tutti_block_t *blocks = run->sides[buffer].blocks;
    return blocks ? blocks[rank] : (tutti_block_t){0, run->task->coll.bytes};
}

static char *view_address(const view_t *view, size_t offset)
{
    return (char *)(view->base + offset); // NOLINT(performance-no-int-to-ptr)
}

/* One block of a span, in this fragment. */
static piece_t span_piece(const lane_t *lane, const span_t *span, tutti_rank_t index)
{
    const view_t *view = &lane->views[span->buffer];
    tutti_rank_t number = span_block(span, index, lane->run->shape.n_blocks);
    bool in_scratch = span->buffer == BUFFER_SCRATCH;
    size_t offset = (in_scratch ? span->slot + span_distance(span, index) : number) * view->stride;
    if (lane->even) {
        return (piece_t){view_address(view, offset),
                         cut_clamp(lane->extent, number * lane->pitch, lane->pitch)};
    }
    tutti_block_t block = rank_block(lane->run, span->buffer, number);
    return (piece_t){view_address(view, in_scratch ? offset : block.offset),
                     cut_clamp(block.bytes, lane->offset, lane->pitch)};
}

static NOINLINE bool span_join(const lane_t *lane, const span_t *span, piece_t *whole)
{
    bool joined = true;
    *whole = (piece_t){NULL, 0};
    for (tutti_rank_t i = 0; i < span->count; i++) {
        piece_t piece = span_piece(lane, span, i);
        if (whole->bytes == 0) {
            whole->address = piece.address;
        } else if (piece.bytes > 0) {
            joined &= (uintptr_t)piece.address == (uintptr_t)whole->address + whole->bytes;
        }
        whole->bytes += piece.bytes;
    }
    return joined;
}

/* Gives the span's length, and its address if it returns true: if it is all in one piece. */
static ALWAYS_INLINE bool span_locate(const lane_t *lane, const span_t *span, piece_t *whole)
{
    const view_t *view = &lane->views[span->buffer];
    bool plain =
        span->count == 1 || (view->stride == lane->pitch && !span->comb && !span->backwards &&
                             span->count <= lane->run->shape.n_blocks - span->first);
    if (unlikely(!lane->even || !plain)) {
        return span_join(lane, span, whole);
    }
    whole->address = view_address(
        view, (span->buffer == BUFFER_SCRATCH ? span->slot : span->first) * view->stride);
    whole->bytes = cut_clamp(lane->extent, span->first * lane->pitch, span->count * lane->pitch);
    return true;
}

/* Copies between a message's span and its bounce buffer. */
static ucc_status_t message_bounce(lane_t *lane, const message_t *message)
{
    const span_t *span = &message->step->span;
    char *packed = message->transfer.buffer;
    piece_t piece;
    tutti_rank_t n_pieces = span_locate(lane, span, &piece) ? 1 : span->count;
    ucc_status_t status = UCC_OK;
    for (tutti_rank_t i = 0; i < n_pieces && status == UCC_OK; i++, packed += piece.bytes) {
        piece = n_pieces > 1 ? span_piece(lane, span, i) : piece;
        status = message->step->action == STEP_SEND
                     ? mover_copy(&lane->mover, packed, piece.address, piece.bytes)
                     : mover_copy(&lane->mover, piece.address, packed, piece.bytes);
    }
    return status;
}

static bool span_equal(const span_t *a, const span_t *b)
{
    return a->buffer == b->buffer && a->first == b->first && a->count == b->count &&
           a->slot == b->slot && a->comb == b->comb && a->backwards == b->backwards;
}

/* Gives a message a host buffer of its own, or the one of an earlier send of the same span. */
static NOINLINE ucc_status_t message_stage(lane_t *lane, message_t *message)
{
    const step_t *step = message->step;
    tutti_transfer_t *transfer = &message->transfer;
    transfer->memory = TUTTI_MEMORY_HOST;
    for (const message_t *other = lane->messages; other < message; other++) {
        if (other->bounced && step->action == STEP_SEND && other->step->action == STEP_SEND &&
            span_equal(&other->step->span, &step->span)) {
            transfer->buffer = other->transfer.buffer;
            return UCC_OK;
        }
    }
    ucc_status_t status =
        mover_alloc(&lane->mover, transfer->task, true, transfer->bytes, &transfer->buffer);
    message->bounced = status == UCC_OK;
    return message->bounced && step->action == STEP_SEND ? message_bounce(lane, message) : status;
}

/* Both ends know when a slice is empty, unless the message itself is the news. */
static bool sends_empty(const lane_t *lane, const span_t *span)
{
    const executor_t *run = lane->run;
    if (tutti_coll_kind_in(run->task->coll.kind, TUTTI_COLLS_PAIRWISE_SIZES) &&
        !run->params.skips_empty) {
        return rank_block(run, span->buffer, span->first).bytes == lane->offset;
    }
    return tutti_coll_kind_in(run->task->coll.kind, TUTTI_COLLS_WITHOUT_DATA);
}

static ucc_status_t message_post(lane_t *lane, const step_t *step)
{
    const executor_t *run = lane->run;
    piece_t piece;
    bool joined = span_locate(lane, &step->span, &piece);
    if (piece.bytes == 0 && !sends_empty(lane, &step->span)) {
        return UCC_OK;
    }

    message_t *message = &lane->messages[lane->n_messages++];
    tutti_transfer_t *transfer = &message->transfer;
    message->step = step;
    message->bounced = false;
    transfer->task = run->task;
    transfer->endpoint =
        tutti_cl_transport_endpoint(run->params.transport, tutti_task_peer(run->task, step->peer));
    transfer->buffer = piece.address;
    transfer->bytes = piece.bytes;
    transfer->slot = run->params.first_slot + (uint32_t)lane->fragment;
    transfer->memory = piece.bytes ? run->memory : TUTTI_MEMORY_HOST;
    transfer->status = TRANSFER_HELD;

    const tutti_tl_context_t *context = transfer->endpoint->context;
    bool taken = tutti_memory_is_host(transfer->memory) ||
                 (context->memory_types >> transfer->memory.type & 1);
    if (unlikely(!joined || !taken)) {
        ucc_status_t status = message_stage(lane, message);
        if (status == UCC_INPROGRESS) {
            lane->n_messages--;
            lane->cursor--;
            lane->state = LANE_ALLOCATING;
        }
        if (status != UCC_OK) {
            return status;
        }
        if (step->action == STEP_SEND && lane->mover.busy) {
            lane->state = LANE_PACKING;
            return UCC_OK;
        }
    }
    (step->action == STEP_SEND ? context->iface->send : context->iface->recv)(transfer);
    return UCC_OK;
}

static ucc_status_t compute_piece(lane_t *lane, const step_t *operands, unsigned n_sources,
                                  const void **sources, piece_t result)
{
    const tutti_coll_t *coll = &lane->run->task->coll;
    const step_t *step = &operands[n_sources];
    if (result.bytes == 0) {
        return UCC_OK;
    }
    if (n_sources == 1 && step->action == STEP_COPY) {
        return mover_copy(&lane->mover, result.address, sources[0], result.bytes);
    }
    size_t count = result.bytes / coll->element_size;
    unsigned divisor = step->action == STEP_FINISH ? coll->reduction.divisor : 1;
    if (likely(!lane->mover.mc)) {
        return helped_kernel(&coll->reduction, result.bytes)(result.address, sources, n_sources,
                                                             count, divisor, &coll->reduction);
    }
    tutti_mc_reduce_t work = {result.address, sources,          n_sources,        count,
                              divisor,        &coll->reduction, lane->run->memory};
    return mover_reduce(&lane->mover, &work);
}

/* A copy or a reduction, whose sources are the steps before it. */
static ucc_status_t compute(lane_t *lane, const step_t *operands, unsigned n_sources)
{
    const tutti_coll_t *coll = &lane->run->task->coll;
    if (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_WITHOUT_DATA)) {
        return UCC_OK;
    }
    const span_t *target = &operands[n_sources].span;
    const void *sources[TUTTI_REDUCE_MAX_SOURCES];
    piece_t result, source;
    bool joined = span_locate(lane, target, &result);
    for (unsigned i = 0; i < n_sources && joined; i++) {
        joined = span_locate(lane, &operands[i].span, &source);
        sources[i] = source.address;
        if (unlikely(source.bytes != result.bytes)) { /* a rank's own block in a vector form */
            const tutti_task_t *task = lane->run->task;
            return tutti_services->task_wrong_length(task, tutti_task_peer(task, coll->rank),
                                                     source.bytes, result.bytes);
        }
    }
    if (joined) {
        return compute_piece(lane, operands, n_sources, sources, result);
    }
    ucc_status_t status = UCC_OK;
    for (tutti_rank_t index = 0; index < target->count && status == UCC_OK; index++) {
        for (unsigned i = 0; i < n_sources; i++) {
            sources[i] = span_piece(lane, &operands[i].span, index).address;
        }
        status = compute_piece(lane, operands, n_sources, sources, span_piece(lane, target, index));
    }
    return status;
}

/* Starts the steps up to the next wait. */
static ucc_status_t lane_issue(lane_t *lane)
{
    ucc_status_t status = UCC_OK;
    unsigned n_sources = 0;
    while (lane->cursor < lane->steps.count && status == UCC_OK) {
        const step_t *step = &lane->steps.list[lane->cursor++];
        if (step->action == STEP_WAIT) {
            break;
        }
        if (step->action == STEP_SOURCE) {
            n_sources++;
        } else if (step->action == STEP_SEND || step->action == STEP_RECV) {
            status = message_post(lane, step);
        } else {
            status = compute(lane, step - n_sources, n_sources);
            n_sources = 0;
        }
    }
    return status;
}

/* UCC_OK once all messages of the steps that were started are with their transports. */
static NOINLINE ucc_status_t lane_send_held(lane_t *lane)
{
    bool allocates = lane->state == LANE_ALLOCATING;
    lane->state = LANE_PACKING;
    ucc_status_t status = allocates ? lane_issue(lane) : UCC_OK;
    status = status == UCC_OK ? mover_test(&lane->mover) : status;
    if (status != UCC_OK) {
        return status;
    }
    for (unsigned i = 0; i < lane->n_messages; i++) {
        tutti_transfer_t *transfer = &lane->messages[i].transfer;
        if (transfer->status == TRANSFER_HELD) {
            transfer->endpoint->context->iface->send(transfer);
        }
    }
    lane->state = LANE_IN_FLIGHT;
    return UCC_OK;
}

/* An error in any message ends the wait, since the others may depend on the same peer. */
static ucc_status_t lane_collect(lane_t *lane)
{
    for (unsigned i = lane->n_complete; i < lane->n_messages; i++) {
        const message_t *message = &lane->messages[i];
        ucc_status_t status = message->transfer.status;
        if (status == UCC_OK && i == lane->n_complete) {
            lane->n_complete++;
            if (unlikely(message->bounced) && message->step->action == STEP_RECV) {
                status = message_bounce(lane, message);
            }
        }
        if (unlikely(status < 0)) {
            return status;
        }
    }
    return lane->n_complete == lane->n_messages ? UCC_OK : UCC_INPROGRESS;
}

static void lane_forget_messages(lane_t *lane)
{
    for (unsigned i = 0; i < lane->n_messages; i++) {
        const tutti_transfer_t *transfer = &lane->messages[i].transfer;
        if (unlikely(lane->messages[i].bounced)) {
            mover_free(&lane->mover, transfer->task, true, transfer->bytes, transfer->buffer);
        }
    }
    lane->n_messages = lane->n_complete = 0;
}

/* UCC_OK once all that lane_issue started has ended. */
static ucc_status_t lane_wait(lane_t *lane)
{
    ucc_status_t status = likely(lane->state == LANE_IN_FLIGHT) ? UCC_OK : lane_send_held(lane);
    if (status == UCC_OK) {
        status = lane_collect(lane);
    }
    if (status == UCC_OK) {
        status = mover_test(&lane->mover);
    }
    if (status == UCC_OK) {
        lane_forget_messages(lane);
        lane->state = LANE_READY;
    }
    return status;
}

void lane_begin(lane_t *lane, size_t fragment)
{
    const executor_t *run = lane->run;
    const tutti_coll_t *coll = &run->task->coll;
    lane->state = LANE_READY;
    lane->round = lane->cursor = lane->steps.count = 0;
    lane->fragment = fragment;
    lane->offset = fragment * run->cut.slice;
    lane->pitch = run->cut.pitch;
    lane->extent = cut_clamp(coll->bytes, lane->offset, run->cut.slice);
    lane->even = !coll->src.blocks && !coll->dst.blocks;
    bool one_vector = tutti_coll_kind_in(coll->kind, COLLS_ONE_VECTOR);
    if (lane->even && !one_vector) {
        lane->pitch = lane->extent;
        lane->extent *= coll->size;
    }
    for (buffer_t side = BUFFER_SRC; side <= BUFFER_DST; side++) {
        bool has_blocks = tutti_coll_kind_in(
            coll->kind, side == BUFFER_SRC ? TUTTI_COLLS_SRC_BLOCKS : TUTTI_COLLS_DST_BLOCKS);
        lane->views[side] =
            (view_t){(uintptr_t)run->sides[side].base + lane->offset, one_vector   ? lane->pitch
                                                                      : has_blocks ? coll->bytes
                                                                                   : 0};
    }
    lane->views[BUFFER_SCRATCH] = (view_t){(uintptr_t)lane->scratch, lane->pitch};
}

ucc_status_t lane_advance(lane_t *lane, shape_t *shape)
{
    ucc_status_t status = lane->state == LANE_READY ? UCC_OK : lane_wait(lane);
    while (status == UCC_OK) {
        while (lane->cursor == lane->steps.count) {
            unsigned n_variants = lane->run->params.algorithm->n_variants;
            shape->variant = n_variants ? lane->fragment % n_variants : 0;
            lane->cursor = lane->steps.count = 0;
            if (!shape->round(shape, lane->round++, &lane->steps)) {
                lane->state = LANE_IDLE;
                return UCC_OK;
            }
        }
        lane->state = LANE_IN_FLIGHT;
        status = lane_issue(lane);
        if (status == UCC_OK) {
            status = lane_wait(lane);
        }
    }
    return status;
}

void lane_cancel(lane_t *lane)
{
    for (unsigned i = 0; i < lane->n_messages; i++) {
        tutti_transfer_t *transfer = &lane->messages[i].transfer;
        if (transfer->status == UCC_INPROGRESS) {
            transfer->endpoint->context->iface->cancel(transfer);
        }
    }
    mover_cancel(&lane->mover);
    lane_forget_messages(lane);
    lane->state = LANE_IDLE;
}
