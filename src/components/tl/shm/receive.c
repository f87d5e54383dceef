/* The reading end of a channel. */
#include "components/tl/shm/advice.h"
#include "components/tl/shm/channel.h"
#include "components/tl/shm/helped.h"
#include "utils/clock.h"

#include <errno.h>

/* One system call reads this much, so that a large message does not hold up other requests. */
#define PULL_BYTES (2 * MIB)

/* A record in the unexpected queue. It keeps its buffer, which bounds what a sender can pile up. */
typedef struct {
    tutti_unexpected_t base;
    shm_record_t record;
    char copy[]; /* of data that the channel needs the room of */
} queued_t;

static bool lies_in_channel(const shm_record_t *record)
{
    return record->where == SHM_IN_RING || record->where == SHM_IN_TAIL;
}

static size_t queued_bytes(const shm_record_t *record)
{
    return sizeof(queued_t) + (lies_in_channel(record) ? record->bytes : 0);
}

static uint64_t record_slot(const shm_record_t *record)
{
    return record->slot | (record->where == SHM_IN_RECORD ? 0 : (uint64_t)record->stream << 32);
}

static size_t record_total(const shm_record_t *record)
{
    return record->where == SHM_IN_RECORD ? record->bytes : record->total;
}

/* NULL if it is not in shared memory. */
static const char *piece_data(const shm_endpoint_t *endpoint, const shm_piece_t *piece)
{
    const shm_record_t *record = piece->record;

    if (piece->held == SHM_QUEUED && lies_in_channel(record)) {
        return container_of(record, queued_t, record)->copy;
    }
    switch (record->where) {
    case SHM_IN_RECORD:
        return record->data;
    case SHM_IN_TAIL:
        return endpoint->in->tails[record - endpoint->in->records];
    case SHM_IN_RING:
        return endpoint->in->ring + record->position;
    case SHM_IN_EAGER:
        return endpoint->eager_buffers[record->buffer];
    case SHM_IN_BOUNCE:
        return endpoint->bounces + record->buffer * endpoint->bounce_bytes;
    default:
        return NULL;
    }
}

static void return_buffer(shm_endpoint_t *endpoint, const shm_record_t *record)
{
    if (record->where == SHM_IN_EAGER) {
        shm_keep_eager(endpoint, record);
    } else if (record->where >= SHM_IN_BOUNCE) {
        uint64_t returned = atomic_load_explicit(&endpoint->in->returned, memory_order_relaxed);
        atomic_store_explicit(&endpoint->in->returned, returned ^ UINT64_C(1) << record->buffer,
                              memory_order_release);
    }
}

void shm_discard(tutti_unexpected_t *message)
{
    shm_endpoint_t *endpoint = (shm_endpoint_t *)message->envelope.endpoint;
    const shm_record_t *record = &((queued_t *)message)->record;

    return_buffer(endpoint, record);
    tutti_services->scratch_free(shm_context_of(endpoint)->core, message, queued_bytes(record));
    shm_signal(endpoint);
}

void shm_release(shm_endpoint_t *endpoint, const shm_piece_t *piece)
{
    if (piece->held == SHM_QUEUED) {
        tutti_matcher_t *matcher = shm_context_of(endpoint)->matcher;
        tutti_unexpected_t *message = &container_of(piece->record, queued_t, record)->base;
        matcher->remove(matcher, message);
        shm_discard(message);
    } else {
        if (piece->record->where == SHM_IN_RECORD) {
            shm_prefetch_next_record(endpoint); /* for the reply that is likely */
        }
        return_buffer(endpoint, piece->record);
        shm_pop(endpoint);
    }
}

void shm_deliver(tutti_transfer_t *transfer, tutti_unexpected_t *message)
{
    shm_piece_t piece = {.record = &((queued_t *)message)->record, .held = SHM_QUEUED};

    shm_transfer_matched(transfer, piece.record,
                         piece_data((shm_endpoint_t *)transfer->endpoint, &piece));
    shm_discard(message);
}

bool shm_accept(shm_endpoint_t *endpoint, const shm_record_t *record, const char *data)
{
    shm_context_t *context = shm_context_of(endpoint);
    tutti_envelope_t envelope = {&endpoint->base,     record->operation, record->signature,
                                 record_slot(record), record->team_mark, record_total(record)};
    tutti_transfer_t *transfer = context->matcher->arrive(context->matcher, &envelope);
    queued_t *queued;

    if (transfer) {
        shm_transfer_matched(transfer, record, data);
        return_buffer(endpoint, record);
        return true;
    }
    if (tutti_services->scratch_alloc(context->core, queued_bytes(record), (void **)&queued) !=
        UCC_OK) {
        return false;
    }
    queued->base.envelope = envelope;
    memcpy(&queued->record, record, sizeof *record);
    if (lies_in_channel(record)) {
        copy_data(queued->copy, data, record->bytes);
    }
    context->matcher->keep(context->matcher, &queued->base);
    return true;
}

bool shm_take_front(shm_endpoint_t *endpoint)
{
    shm_piece_t piece = {.record = shm_front(endpoint)};

    if (!piece.record || !shm_accept(endpoint, piece.record, piece_data(endpoint, &piece))) {
        return false;
    }
    shm_pop(endpoint);
    return true;
}

void shm_drain(shm_endpoint_t *endpoint)
{
    for (unsigned i = 0; i < SHM_RECORDS && shm_take_front(endpoint); i++) {
    }
}

/* ---- Receiving in pieces ---- */

static bool find_record(const shm_message_t *message, shm_endpoint_t *endpoint, shm_piece_t *piece)
{
    tutti_matcher_t *matcher = shm_context_of(endpoint)->matcher;
    uint64_t operation = message->task->operation;
    tutti_unexpected_t *queued =
        endpoint->base.n_unexpected
            ? matcher->find(matcher, &endpoint->base, operation, message->slot)
            : NULL;

    piece->held = queued ? SHM_QUEUED : SHM_AT_FRONT;
    if (queued) {
        piece->record = &((queued_t *)queued)->record;
        return true;
    }
    for (unsigned i = 0; i < SHM_RECORDS && (piece->record = shm_front(endpoint)); i++) {
        if (piece->record->operation == operation && record_slot(piece->record) == message->slot) {
            return true;
        }
        shm_take_front(endpoint);
    }
    return false;
}

ucc_status_t shm_peek(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor,
                      shm_piece_t *piece)
{
    if (!find_record(message, endpoint, piece)) {
        return UCC_INPROGRESS;
    }
    const shm_record_t *record = piece->record;
    size_t total = record_total(record);
    /* The matcher has checked the announcement of a stream. */
    if (unlikely(record->signature != message->task->signature) && message->slot <= UINT32_MAX) {
        return tutti_services->task_mismatch(message->task, endpoint->base.peer, record->signature);
    }
    if (unlikely(total != message->bytes)) {
        return tutti_services->task_wrong_length(message->task, endpoint->base.peer, total,
                                                 message->bytes);
    }
    size_t skipped = record->where == SHM_IN_RECORD ? cursor : cursor - record->offset;
    const char *data = piece_data(endpoint, piece);
    piece->data = data ? data + skipped : NULL;
    piece->bytes = data ? record->bytes - skipped : total - cursor;
    return UCC_OK;
}

static bool is_cancelled(const shm_endpoint_t *endpoint, const shm_record_t *record)
{
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load(&endpoint->header->cancelled) >> record->buffer & 1;
}

/* What was read counts only if the send was still not cancelled afterwards. */
static ucc_status_t pull(const shm_message_t *message, shm_endpoint_t *endpoint,
                         const shm_record_t *record, size_t cursor, size_t *bytes)
{
    const tutti_peer_t *peer = endpoint->base.peer;
    ssize_t got = is_cancelled(endpoint, record)
                      ? 0
                      : shm_helped_read(peer->place.pid, message->data + cursor,
                                        record->position + cursor, size_min(*bytes, PULL_BYTES));
    int error = errno;

    if (is_cancelled(endpoint, record) || (got < 0 && error == ESRCH)) {
        return UCC_INPROGRESS; /* the watchdog will find out what became of the sender */
    }
    if (got <= 0) {
        /* Rights can be dropped at any time, and the kernel cannot read every kind of memory. */
        log_info("process_vm_readv from pid %d: %s; its data is copied twice from now on",
                 peer->place.pid, strerror(error));
        atomic_store(&endpoint->in->can_pull, false);
        atomic_store(&endpoint->in->rendezvous[record->buffer], SHM_RNDV_REFUSED);
        shm_signal(endpoint);
        return UCC_INPROGRESS;
    }
    *bytes = (size_t)got;
    return UCC_OK;
}

/* Returns the offer's new state. After a withdrawn one, the message comes through shared memory. */
static uint8_t take_offer(const shm_message_t *message, shm_endpoint_t *endpoint,
                          const shm_piece_t *piece)
{
    _Atomic uint8_t *offer = &endpoint->in->rendezvous[piece->record->buffer];
    uint8_t state = atomic_load(offer);

    if (state < SHM_RNDV_TAKEN && atomic_compare_exchange_strong(offer, &state, SHM_RNDV_TAKEN)) {
        return SHM_RNDV_TAKEN;
    }
    if (state == SHM_RNDV_WITHDRAWN) {
        if (message->advised) {
            advice_missed(endpoint, message->bytes);
        }
        shm_release(endpoint, piece);
    }
    return state;
}

ucc_status_t shm_recv(const shm_message_t *message, shm_endpoint_t *endpoint, size_t room,
                      size_t *cursor)
{
    shm_piece_t piece = {0};

    if (*cursor == SHM_DONE || (*cursor >= room && message->bytes > 0)) {
        return UCC_INPROGRESS;
    }
    ucc_status_t status = shm_peek(message, endpoint, *cursor, &piece);
    if (status != UCC_OK) {
        return status;
    }
    uint8_t offer = piece.data ? SHM_RNDV_TAKEN : take_offer(message, endpoint, &piece);
    if (offer != SHM_RNDV_TAKEN) {
        *cursor = 0;
        return offer == SHM_RNDV_WITHDRAWN ? UCC_OK : UCC_INPROGRESS;
    }
    size_t bytes = size_min(piece.bytes, room - *cursor);
    bool timed =
        message->advised && *cursor == 0 && advice_begin(endpoint, message->bytes, !piece.data);
    uint64_t start = timed ? clock_now() : 0;

    if (piece.data) {
        shm_copy_piece(message->data + *cursor, piece.data, bytes, message->past_cache, piece.data);
    } else if ((status = pull(message, endpoint, piece.record, *cursor, &bytes)) != UCC_OK) {
        return status;
    }
    if (timed) {
        advice_timed(endpoint, message->bytes, !piece.data, bytes, clock_now() - start);
    }
    if (bytes == piece.bytes) {
        shm_release(endpoint, &piece);
    }
    shm_context_of(endpoint)->moved = true;
    shm_move_cursor(message, bytes, cursor);
    return UCC_OK;
}

bool shm_recv_waits_for(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor)
{
    shm_piece_t piece;

    return cursor != SHM_DONE &&
           (!find_record(message, endpoint, &piece) || piece.record->where == SHM_IN_SENDER);
}
