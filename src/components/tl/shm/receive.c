/* The reading end of a channel, and its stash. */
#include "components/tl/shm/advice.h"
#include "components/tl/shm/channel.h"
#include "utils/clock.h"

#include <errno.h>
#include <sys/uio.h>

/* One system call reads this much, so that a large message does not hold up other requests. */
#define PULL_BYTES (2 * MIB)
#define AUDITED_RECORDS 64

typedef struct {
    list_t link;
    shm_record_t record;
    char ring_data[];
} stashed_t;

/* ---- The stash ---- */

static size_t stashed_bytes(const shm_record_t *record)
{
    return sizeof(stashed_t) + (record->where == SHM_IN_RING ? record->bytes : 0);
}

static bool is_stale(const shm_endpoint_t *endpoint, const shm_record_t *record)
{
    return services->message_is_stale(shm_context_of(endpoint)->core, endpoint->base.peer,
                                      record->team_mark, record->operation, record->signature);
}

/* A cell stays lent while its record is in the stash, which bounds what a sender can pile up. */
static ucc_status_t stash_front(shm_endpoint_t *endpoint, const shm_record_t *record)
{
    shm_context_t *context = shm_context_of(endpoint);
    void *memory;
    ucc_status_t status = services->scratch_alloc(context->core, stashed_bytes(record), &memory);

    if (status != UCC_OK) {
        return status;
    }
    /* If it betrays a mismatch, the call may be forgotten by the time of the next audit. */
    if (list_is_empty(&endpoint->stash)) {
        is_stale(endpoint, record);
    }
    stashed_t *stashed = memory;
    memcpy(&stashed->record, record, sizeof *record);
    if (record->where == SHM_IN_RING) {
        memcpy(stashed->ring_data, endpoint->in->ring + record->position, record->bytes);
    }
    list_append(&endpoint->stash, &stashed->link);
    context->n_stashed++;
    shm_pop(endpoint);
    return UCC_OK;
}

void shm_drain(shm_endpoint_t *endpoint)
{
    const shm_record_t *record;

    for (unsigned i = 0; i < SHM_RECORDS && (record = shm_front(endpoint)); i++) {
        if (stash_front(endpoint, record) != UCC_OK) {
            return;
        }
    }
}

void shm_release(shm_endpoint_t *endpoint, const shm_piece_t *piece)
{
    const shm_record_t *record = piece->record;

    if (record->where == SHM_IN_SHUTTLE) {
        shm_keep_shuttle(endpoint, record);
    } else if (record->where >= SHM_IN_CELL) {
        uint64_t returned = atomic_load_explicit(&endpoint->in->returned, memory_order_relaxed);
        atomic_store_explicit(&endpoint->in->returned, returned ^ UINT64_C(1) << record->cell,
                              memory_order_release);
    }
    if (!piece->stashed) {
        shm_pop(endpoint);
        return;
    }
    stashed_t *stashed = container_of(record, stashed_t, record);
    shm_context_t *context = shm_context_of(endpoint);
    list_remove(&stashed->link);
    context->n_stashed--;
    services->scratch_free(context->core, stashed, stashed_bytes(record));
    shm_signal(endpoint);
}

void shm_stash_clear(shm_endpoint_t *endpoint)
{
    list_for_each_safe(link, &endpoint->stash) {
        stashed_t *stashed = container_of(link, stashed_t, link);
        shm_release(endpoint, &(shm_piece_t){.record = &stashed->record, .stashed = true});
    }
}

void shm_stash_audit(shm_endpoint_t *endpoint)
{
    unsigned audited = 0;

    list_for_each_safe(link, &endpoint->stash) {
        const shm_record_t *record = &container_of(link, stashed_t, link)->record;
        if (is_stale(endpoint, record)) {
            shm_release(endpoint, &(shm_piece_t){.record = record, .stashed = true});
        } else if (++audited == AUDITED_RECORDS) {
            return;
        }
    }
}

/* ---- Receiving ---- */

/* Another signature ends the search too, whatever the slot, since that is an error. */
static bool concerns(const shm_record_t *record, const shm_message_t *message)
{
    return record->operation == message->task->operation &&
           (record->slot == message->slot || record->signature != message->task->signature);
}

static ucc_status_t find_record(const shm_message_t *message, shm_endpoint_t *endpoint,
                                shm_piece_t *piece)
{
    piece->stashed = true;
    list_for_each(link, &endpoint->stash) {
        piece->record = &container_of(link, stashed_t, link)->record;
        if (concerns(piece->record, message)) {
            return UCC_OK;
        }
    }
    piece->stashed = false;
    for (unsigned i = 0; i < SHM_RECORDS && (piece->record = shm_front(endpoint)); i++) {
        if (concerns(piece->record, message)) {
            return UCC_OK;
        }
        ucc_status_t status = stash_front(endpoint, piece->record);
        if (status != UCC_OK) {
            return status;
        }
    }
    return UCC_INPROGRESS;
}

ucc_status_t shm_peek(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor,
                      shm_piece_t *piece)
{
    ucc_status_t status = find_record(message, endpoint, piece);

    if (status != UCC_OK) {
        return status;
    }
    const shm_record_t *record = piece->record;
    size_t total = record->where == SHM_IN_RECORD ? record->bytes : record->total;
    if (unlikely(record->signature != message->task->signature)) {
        return services->task_mismatch(message->task, endpoint->base.peer, record->signature);
    }
    if (unlikely(total != message->bytes)) {
        return services->task_wrong_length(message->task, endpoint->base.peer, total,
                                           message->bytes);
    }
    size_t skipped = record->where == SHM_IN_RECORD ? cursor : cursor - record->offset;
    piece->bytes = record->bytes - skipped;
    switch (record->where) {
    case SHM_IN_RECORD:
        piece->data = record->data + skipped;
        break;
    case SHM_IN_RING:
        piece->data = (piece->stashed ? container_of(record, stashed_t, record)->ring_data
                                      : endpoint->in->ring + record->position) +
                      skipped;
        break;
    case SHM_IN_SHUTTLE:
        piece->data = endpoint->shuttles[record->cell] + skipped;
        break;
    case SHM_IN_CELL:
        piece->data = endpoint->cells + record->cell * endpoint->cell_bytes + skipped;
        break;
    default:
        piece->data = NULL;
        piece->bytes = total - cursor;
    }
    return UCC_OK;
}

static bool is_withdrawn(const shm_endpoint_t *endpoint, const shm_record_t *record)
{
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load(&endpoint->header->withdrawn) >> record->cell & 1;
}

/* What was read counts only if the sender still stood by its buffer afterwards. */
static ucc_status_t pull(const shm_message_t *message, shm_endpoint_t *endpoint,
                         const shm_record_t *record, size_t cursor, size_t *bytes)
{
    void *address = (void *)(uintptr_t)(record->position + cursor); // NOLINT(performance-*)
    struct iovec local = {message->data + cursor, size_min(*bytes, PULL_BYTES)};
    struct iovec remote = {address, local.iov_len};
    const peer_t *peer = endpoint->base.peer;
    ssize_t got = is_withdrawn(endpoint, record)
                      ? 0
                      : process_vm_readv(peer->place.pid, &local, 1, &remote, 1, 0);
    int error = errno;

    if (is_withdrawn(endpoint, record) || (got < 0 && error == ESRCH)) {
        return UCC_INPROGRESS; /* the watchdog will find out what became of the sender */
    }
    if (got <= 0) {
        /* Rights can be dropped at any time, and the kernel cannot read every kind of memory. */
        log_info("process_vm_readv from pid %d: %s; its data is copied twice from now on",
                 peer->place.pid, strerror(error));
        atomic_store(&endpoint->in->can_pull, false);
        atomic_store(&endpoint->in->loans[record->cell], SHM_LOAN_REFUSED);
        shm_signal(endpoint);
        return UCC_INPROGRESS;
    }
    *bytes = (size_t)got;
    return UCC_OK;
}

/* Returns the loan's new state. The whole message follows a revoked one, as copies. */
static uint8_t take_loan(const shm_message_t *message, shm_endpoint_t *endpoint,
                         const shm_piece_t *piece)
{
    _Atomic uint8_t *loan = &endpoint->in->loans[piece->record->cell];
    uint8_t state = atomic_load(loan);

    if (state < SHM_LOAN_TAKEN && atomic_compare_exchange_strong(loan, &state, SHM_LOAN_TAKEN)) {
        return SHM_LOAN_TAKEN;
    }
    if (state == SHM_LOAN_REVOKED) {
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
    shm_piece_t piece;

    if (*cursor == SHM_DONE || (*cursor >= room && message->bytes > 0)) {
        return UCC_INPROGRESS;
    }
    ucc_status_t status = shm_peek(message, endpoint, *cursor, &piece);
    if (status != UCC_OK) {
        return status;
    }
    uint8_t loan = piece.data ? SHM_LOAN_TAKEN : take_loan(message, endpoint, &piece);
    if (loan != SHM_LOAN_TAKEN) {
        *cursor = 0;
        return loan == SHM_LOAN_REVOKED ? UCC_OK : UCC_INPROGRESS;
    }
    size_t bytes = size_min(piece.bytes, room - *cursor);
    bool timed =
        message->advised && *cursor == 0 && advice_begin(endpoint, message->bytes, !piece.data);
    uint64_t start = timed ? clock_now() : 0;

    if (piece.data && message->past_cache && bytes) {
        shm_copy_past_cache(message->data + *cursor, piece.data, bytes, piece.data);
    } else if (piece.data) {
        shm_copy(message->data + *cursor, piece.data, bytes);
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

    return cursor != SHM_DONE && (find_record(message, endpoint, &piece) != UCC_OK ||
                                  piece.record->where == SHM_IN_SENDER);
}
