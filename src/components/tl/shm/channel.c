#include "components/tl/shm/channel.h"

#include <errno.h>
#include <sys/uio.h>

/* Less than this, counted over all its readers, is not worth a cell. */
#define CELL_MIN 2048
/* One system call reads this much, so that a large message does not hold up other requests. */
#define PULL_BYTES (2 * MIB)
#define AUDITED_RECORDS 64
#define SHUTTLED_READERS 3

typedef struct {
    list_t link;
    shm_record_t record;
    char ring_data[];
} stashed_t;

/* ---- Cells ---- */

static uint64_t message_name(const shm_message_t *message)
{
    return message->task->operation + message->slot * UINT64_C(0x9e3779b97f4a7c15);
}

static void refresh_held(shm_endpoint_t *endpoint)
{
    endpoint->held =
        endpoint->lent ^ atomic_load_explicit(&endpoint->out->returned, memory_order_acquire);
}

static void reclaim_cells(shm_context_t *context)
{
    context->busy = 0;
    list_for_each_safe(link, &context->borrowers) {
        shm_endpoint_t *endpoint = container_of(link, shm_endpoint_t, borrower_link);
        refresh_held(endpoint);
        if (endpoint->held == 0 || endpoint->gone) {
            list_remove(link);
        } else {
            context->busy |= endpoint->held;
        }
    }
}

/* Of `cells`, those that were lent for the message. */
static uint64_t cells_of(const shm_context_t *context, uint64_t cells, uint64_t name)
{
    for (uint64_t rest = cells; rest; rest &= rest - 1) {
        cells ^= context->users[__builtin_ctzll(rest)] == name ? 0 : rest & -rest;
    }
    return cells;
}

static unsigned count_held(const shm_endpoint_t *endpoint, uint64_t name)
{
    return (unsigned)__builtin_popcountll(cells_of(shm_context_of(endpoint), endpoint->held, name));
}

/* Looks at the peer's line only when what is known does not suffice. */
static bool holds_fewer(shm_endpoint_t *endpoint, uint64_t name, unsigned limit)
{
    if (count_held(endpoint, name) < limit) {
        return true;
    }
    refresh_held(endpoint);
    return count_held(endpoint, name) < limit;
}

/* The lowest free one, so that few cells are ever in the caches. -1 if there is none. */
static int take_cell(shm_context_t *context, uint64_t name)
{
    if ((unsigned)__builtin_popcountll(context->busy) >= size_min(2 * context->window, SHM_CELLS)) {
        reclaim_cells(context);
    }
    if (context->busy == UINT64_MAX) {
        return -1;
    }
    int cell = __builtin_ctzll(~context->busy);
    context->busy |= UINT64_C(1) << cell;
    context->users[cell] = name;
    return cell;
}

static void lend_cell(shm_endpoint_t *endpoint, int cell)
{
    uint64_t bit = UINT64_C(1) << cell;

    endpoint->lent ^= bit & ~endpoint->held; /* a peer that is gone never returns one */
    endpoint->held |= bit;
    if (list_is_empty(&endpoint->borrower_link)) {
        list_append(&shm_context_of(endpoint)->borrowers, &endpoint->borrower_link);
    }
}

void shm_withdraw(shm_context_t *context, const shm_message_t *message)
{
    atomic_fetch_or(&context->header->withdrawn,
                    cells_of(context, context->busy, message_name(message)));
    atomic_thread_fence(memory_order_seq_cst); /* before the caller writes to the buffer again */
}

/* ---- Sending ---- */

/* A piece never wraps around the end of the ring. */
static uint64_t ring_position(const shm_endpoint_t *endpoint, size_t bytes)
{
    bool fits = endpoint->ring_written % SHM_RING_BYTES + bytes <= SHM_RING_BYTES;
    return fits ? endpoint->ring_written : size_round_up(endpoint->ring_written, SHM_RING_BYTES);
}

static bool seems_to_have_room(const shm_endpoint_t *endpoint, size_t ring_bytes)
{
    uint32_t oldest = endpoint->ring_starts[endpoint->consumed_seen % SHM_RECORDS];

    return endpoint->consumed_seen == endpoint->written ||
           (shm_has_record(endpoint) && (uint32_t)(ring_position(endpoint, ring_bytes) +
                                                   ring_bytes - oldest) <= SHM_RING_BYTES);
}

static bool has_room(shm_endpoint_t *endpoint, size_t ring_bytes)
{
    if (seems_to_have_room(endpoint, ring_bytes)) {
        return true;
    }
    endpoint->consumed_seen = atomic_load_explicit(&endpoint->out->consumed, memory_order_acquire);
    return seems_to_have_room(endpoint, ring_bytes);
}

static bool all_have_room(shm_endpoint_t *const *endpoints, unsigned count, size_t ring_bytes)
{
    for (unsigned i = 0; i < count; i++) {
        if (!has_room(endpoints[i], ring_bytes)) {
            shm_drain(endpoints[i]); /* that peer may be stuck in the same way */
            return false;
        }
    }
    return true;
}

static bool move_cursor(const shm_message_t *message, size_t bytes, size_t *cursor)
{
    *cursor = *cursor + bytes == message->bytes ? SHM_DONE : *cursor + bytes;
    return true;
}

static bool send_through_rings(const shm_message_t *message, shm_endpoint_t *const *endpoints,
                               unsigned count, size_t bytes, size_t *cursor)
{
    if (!all_have_room(endpoints, count, bytes)) {
        return false;
    }
    for (unsigned i = 0; i < count; i++) {
        shm_endpoint_t *endpoint = endpoints[i];
        shm_record_t *record = shm_next_record(endpoint);
        uint64_t position = ring_position(endpoint, bytes);

        memcpy(endpoint->out->ring + position % SHM_RING_BYTES, message->data + *cursor, bytes);
        endpoint->ring_written = position + size_round_up(bytes, SHM_APART);
        record->position = position % SHM_RING_BYTES;
        shm_publish_piece(endpoint, record, message, SHM_IN_RING, *cursor, bytes);
    }
    return move_cursor(message, bytes, cursor);
}

static bool has_shuttle(shm_endpoint_t *endpoint)
{
    shm_context_t *context = shm_context_of(endpoint);

    if (endpoint->n_spare_shuttles == 0 && endpoint->next_unused_shuttle < 2 * SHM_SHUTTLES &&
        context->shuttle_budget > 0) {
        context->shuttle_budget--;
        endpoint->spare_shuttles[endpoint->n_spare_shuttles++] = endpoint->next_unused_shuttle;
        endpoint->next_unused_shuttle += 2;
    }
    return endpoint->n_spare_shuttles > 0;
}

/* A few copies into warm shuttles cost less than one into a cell that other cores have read. */
static bool suits_shuttles(shm_endpoint_t *const *endpoints, unsigned count, size_t bytes)
{
    bool suits = count == 1 || (count <= SHUTTLED_READERS && bytes <= SHM_SHUTTLE_BYTES);

    for (unsigned i = 0; suits && i < count; i++) {
        suits = has_shuttle(endpoints[i]);
    }
    return suits;
}

static bool send_by_shuttles(const shm_message_t *message, shm_endpoint_t *const *endpoints,
                             unsigned count, size_t bytes, size_t *cursor)
{
    if (!all_have_room(endpoints, count, 0)) {
        return false;
    }
    for (unsigned i = 0; i < count; i++) {
        shm_write_shuttle(endpoints[i], message, *cursor, bytes);
    }
    return move_cursor(message, bytes, cursor);
}

static bool all_can_pull(shm_endpoint_t *const *endpoints, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (!atomic_load_explicit(&endpoints[i]->out->can_pull, memory_order_relaxed)) {
            return false;
        }
    }
    return true;
}

static bool all_hold_fewer(shm_endpoint_t *const *endpoints, unsigned count, uint64_t name,
                           unsigned limit)
{
    for (unsigned i = 0; i < count; i++) {
        if (!holds_fewer(endpoints[i], name, limit)) {
            return false;
        }
    }
    return true;
}

static bool send_through_cell(const shm_message_t *message, shm_endpoint_t *const *endpoints,
                              unsigned count, size_t ready, bool lends_buffer, size_t *cursor)
{
    shm_context_t *context = shm_context_of(endpoints[0]);
    uint64_t name = message_name(message);

    if (!all_hold_fewer(endpoints, count, name, context->window) ||
        !all_have_room(endpoints, count, 0)) {
        return false;
    }
    int cell = take_cell(context, name);
    if (cell < 0) {
        /* Other messages hold every cell, perhaps at peers that will not look for a long time. */
        return all_hold_fewer(endpoints, count, name, 1) &&
               send_through_rings(message, endpoints, count,
                                  size_min(ready - *cursor, SHM_RING_PIECE), cursor);
    }
    size_t bytes = lends_buffer ? 0 : size_min(ready - *cursor, context->cell_bytes);

    if (!lends_buffer) {
        memcpy(context->cells + cell * context->cell_bytes, message->data + *cursor, bytes);
    } else if (atomic_load_explicit(&context->header->withdrawn, memory_order_relaxed) >> cell &
               1) {
        atomic_fetch_and(&context->header->withdrawn, ~(UINT64_C(1) << cell));
    }
    for (unsigned i = 0; i < count; i++) {
        shm_record_t *record = shm_next_record(endpoints[i]);
        lend_cell(endpoints[i], cell);
        record->cell = (uint8_t)cell;
        record->position = (uintptr_t)message->data;
        shm_publish_piece(endpoints[i], record, message, lends_buffer ? SHM_IN_SENDER : SHM_IN_CELL,
                          *cursor, bytes);
    }
    if (lends_buffer) {
        *cursor = message->bytes;
        return true;
    }
    return move_cursor(message, bytes, cursor);
}

bool shm_send(const shm_message_t *message, shm_endpoint_t *const *endpoints, unsigned n_endpoints,
              size_t ready, size_t *cursor)
{
    size_t bytes = message->bytes;

    if (*cursor == SHM_DONE || (ready < bytes && (ready == *cursor || bytes <= SHM_RING_PIECE))) {
        return false;
    }
    if (bytes <= SHM_SHORT_BYTES) {
        if (!all_have_room(endpoints, n_endpoints, 0)) {
            return false;
        }
        for (unsigned i = 0; i < n_endpoints; i++) {
            shm_write_short(endpoints[i], message->task, message->slot, message->data, bytes);
        }
        return move_cursor(message, bytes, cursor);
    }
    if (*cursor == bytes) {
        /* The buffer is lent, and the message ends when every receiver has read it. */
        return all_hold_fewer(endpoints, n_endpoints, message_name(message), 1) &&
               move_cursor(message, 0, cursor);
    }
    ready = size_min(ready, bytes);
    bool lends_buffer =
        message->single_copy && ready - *cursor == bytes && all_can_pull(endpoints, n_endpoints);
    if (!lends_buffer && suits_shuttles(endpoints, n_endpoints, bytes)) {
        return send_by_shuttles(message, endpoints, n_endpoints,
                                size_min(ready - *cursor, SHM_SHUTTLE_BYTES), cursor);
    }
    if (bytes * n_endpoints < CELL_MIN) {
        return send_through_rings(message, endpoints, n_endpoints, bytes, cursor);
    }
    return send_through_cell(message, endpoints, n_endpoints, ready, lends_buffer, cursor);
}

bool shm_send_waits_for(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor)
{
    if (cursor == SHM_DONE) {
        return false;
    }
    bool lent = cursor == message->bytes && cursor > 0;
    return !holds_fewer(endpoint, message_name(message), 1) ||
           (!lent && !has_room(endpoint, size_min(message->bytes, SHM_RING_PIECE)));
}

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
        return services->task_fail(message->task, peer, UCC_ERR_IO_ERROR,
                                   "process_vm_readv: %s; set UCC_TL_SHM_SINGLE_COPY=n",
                                   strerror(error));
    }
    *bytes = (size_t)got;
    return UCC_OK;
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
    size_t bytes = size_min(piece.bytes, room - *cursor);
    if (piece.data && message->past_cache && bytes) {
        shm_copy_past_cache(message->data + *cursor, piece.data, bytes, piece.data);
    } else if (piece.data) {
        shm_copy(message->data + *cursor, piece.data, bytes);
    } else if ((status = pull(message, endpoint, piece.record, *cursor, &bytes)) != UCC_OK) {
        return status;
    }
    if (bytes == piece.bytes) {
        shm_release(endpoint, &piece);
    }
    shm_context_of(endpoint)->moved = true;
    move_cursor(message, bytes, cursor);
    return UCC_OK;
}

bool shm_recv_waits_for(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor)
{
    shm_piece_t piece;

    return cursor != SHM_DONE && (find_record(message, endpoint, &piece) != UCC_OK ||
                                  piece.record->where == SHM_IN_SENDER);
}
