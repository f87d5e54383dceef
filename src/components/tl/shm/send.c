/* The writing end of a channel: choosing where a piece goes, and who holds which bounce buffer. */
#include "components/tl/shm/advice.h"
#include "components/tl/shm/channel.h"
#include "components/tl/shm/helped.h"
#include "utils/clock.h"

/* Less than this, counted over all its readers, is not worth a bounce buffer. */
#define BOUNCE_MIN 2048
#define EAGER_READERS 3
/* How long a sender waits for the receiver to take an optional rendezvous. */
#define RNDV_PATIENCE_NS 20000

/* ---- Bounce buffers ---- */

static uint64_t message_name(const shm_message_t *message)
{
    return message->task->operation + message->slot * UINT64_C(0x9e3779b97f4a7c15);
}

static void refresh_held(shm_endpoint_t *endpoint)
{
    endpoint->held =
        endpoint->handed ^ atomic_load_explicit(&endpoint->out->returned, memory_order_acquire);
}

static void reclaim_bounces(shm_context_t *context)
{
    context->busy = 0;
    tutti_list_for_each_safe(link, &context->holders) {
        shm_endpoint_t *endpoint = container_of(link, shm_endpoint_t, holder_link);
        refresh_held(endpoint);
        if (endpoint->held == 0 || endpoint->gone) {
            tutti_list_remove(link);
        } else {
            context->busy |= endpoint->held;
        }
    }
}

/* Of `bounce buffers`, those that were used for the message. */
static uint64_t bounces_of(const shm_context_t *context, uint64_t bounces, uint64_t name)
{
    for (uint64_t rest = bounces; rest; rest &= rest - 1) {
        bounces ^= context->users[__builtin_ctzll(rest)] == name ? 0 : rest & -rest;
    }
    return bounces;
}

static unsigned count_held(const shm_endpoint_t *endpoint, uint64_t name)
{
    return (unsigned)__builtin_popcountll(
        bounces_of(shm_context_of(endpoint), endpoint->held, name));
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

/* The lowest free one, so that few bounce buffers are ever in the caches. -1 if there is none. */
static int take_bounce(shm_context_t *context, uint64_t name)
{
    if ((unsigned)__builtin_popcountll(context->busy) >=
        size_min(2 * context->window, SHM_BOUNCE_BUFFERS)) {
        reclaim_bounces(context);
    }
    if (context->busy == UINT64_MAX) {
        return -1;
    }
    int bounce = __builtin_ctzll(~context->busy);
    context->busy |= UINT64_C(1) << bounce;
    context->users[bounce] = name;
    return bounce;
}

static void hand_over(shm_endpoint_t *endpoint, int bounce)
{
    uint64_t bit = UINT64_C(1) << bounce;

    endpoint->handed ^= bit & ~endpoint->held; /* a peer that is gone never returns one */
    endpoint->held |= bit;
    if (tutti_list_is_empty(&endpoint->holder_link)) {
        tutti_list_append(&shm_context_of(endpoint)->holders, &endpoint->holder_link);
    }
}

void shm_cancel_send(shm_context_t *context, const shm_message_t *message)
{
    atomic_fetch_or(&context->header->cancelled,
                    bounces_of(context, context->busy, message_name(message)));
    atomic_thread_fence(memory_order_seq_cst); /* before the caller writes to the buffer again */
}

/* ---- Sending ---- */

bool shm_has_room(shm_endpoint_t *endpoint, size_t ring_bytes)
{
    if (room_suffices(&endpoint->room, ring_bytes)) {
        return true;
    }
    endpoint->room.consumed_seen =
        atomic_load_explicit(&endpoint->out->consumed, memory_order_acquire);
    return room_suffices(&endpoint->room, ring_bytes);
}

static bool all_have_room(shm_endpoint_t *const *endpoints, unsigned count, size_t ring_bytes)
{
    for (unsigned i = 0; i < count; i++) {
        if (!shm_has_room(endpoints[i], ring_bytes)) {
            shm_drain(endpoints[i]); /* that peer may be stuck in the same way */
            return false;
        }
    }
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

        record->position = room_take_bytes(&endpoint->room, bytes);
        copy_data(endpoint->out->ring + record->position, message->data + *cursor, bytes);
        shm_publish_piece(endpoint, record, message, SHM_IN_RING, *cursor, bytes);
    }
    return shm_move_cursor(message, bytes, cursor);
}

static bool has_eager_buffer(shm_endpoint_t *endpoint, size_t bytes)
{
    shm_context_t *context = shm_context_of(endpoint);

    if (endpoint->n_spare_eager == 0 && endpoint->next_unused_eager < 2 * SHM_EAGER_BUFFERS &&
        context->eager_budget > 0) {
        context->eager_budget--;
        endpoint->spare_eager[endpoint->n_spare_eager++] =
            (shm_spare_t){endpoint->next_unused_eager};
        endpoint->next_unused_eager += 2;
    }
    if (shm_has_eager_for(endpoint, bytes)) {
        return true;
    }
    if (endpoint->n_spare_eager) {
        endpoint->spare_eager[endpoint->n_spare_eager - 1].warm_bytes -= bytes;
    }
    return false;
}

/* A few copies into warm eager buffers cost less than one into a buffer that others have read. */
static bool suits_eager(shm_endpoint_t *const *endpoints, unsigned count, size_t total,
                        size_t bytes)
{
    bool suits = count == 1 || (count <= EAGER_READERS && total <= SHM_SMALL_PIECE);

    for (unsigned i = 0; suits && i < count; i++) {
        suits = has_eager_buffer(endpoints[i], bytes);
    }
    return suits;
}

static bool send_eager(const shm_message_t *message, shm_endpoint_t *const *endpoints,
                       unsigned count, size_t bytes, size_t *cursor)
{
    if (!all_have_room(endpoints, count, 0)) {
        return false;
    }
    for (unsigned i = 0; i < count; i++) {
        shm_write_eager(endpoints[i], message, *cursor, bytes);
    }
    return shm_move_cursor(message, bytes, cursor);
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

static bool next_is_wide(const shm_message_t *message, shm_endpoint_t *endpoint, size_t available)
{
    return available >= HELPED_LEAST_BYTES && shm_is_wide(shm_context_of(endpoint), message->bytes);
}

static void fill_bounce(shm_context_t *context, int bounce, const char *from, size_t bytes)
{
    char *to = context->bounces + bounce * context->bounce_bytes;
    bool helped = bytes >= HELPED_LEAST_BYTES, timed = false;
    shm_race_t *race = &context->fill_races[(bytes >= SHM_SMALL_PIECE) + helped];
    bool cached = bytes < SHM_PAGE || fill_begin(race, &timed);
    uint64_t start = timed ? clock_now() : 0;

    shm_copy_piece(to, from, bytes, !cached, from + bytes);
    if (timed) {
        race_timed(race, cached, bytes, clock_now() - start);
    }
}

/* Where readers take turns on the CPUs, one buffer serves the turns of all. */
static unsigned window_of(const shm_message_t *message, const shm_context_t *context,
                          unsigned n_readers, bool wide)
{
    return wide ? size_min(context->window, SHM_WIDE_WINDOW)
                : context->window * (message->task->group->crowded && n_readers > 1 ? 4 : 1);
}

static bool send_through_bounce(const shm_message_t *message, shm_endpoint_t *const *endpoints,
                                unsigned count, size_t ready, bool rendezvous, size_t *cursor)
{
    shm_context_t *context = shm_context_of(endpoints[0]);
    uint64_t name = message_name(message);
    /* Messages of one piece may share a name, and must not wait for each other's receives. */
    bool whole = message->bytes <= SHM_RING_PIECE;
    bool wide = next_is_wide(message, endpoints[0], ready - *cursor);

    if ((!whole &&
         !all_hold_fewer(endpoints, count, name, window_of(message, context, count, wide))) ||
        !all_have_room(endpoints, count, 0)) {
        return false;
    }
    /* Each one in use costs every reader page faults, and room in a cache that may be shared. */
    if (wide || message->task->group->crowded) {
        reclaim_bounces(context);
    }
    int bounce = take_bounce(context, name);
    if (bounce < 0) {
        /* Other messages hold them all, perhaps at peers that will not look for a long time. */
        return (whole || all_hold_fewer(endpoints, count, name, 1)) &&
               send_through_rings(message, endpoints, count,
                                  size_min(ready - *cursor, SHM_RING_PIECE), cursor);
    }
    size_t most = wide ? context->bounce_bytes : context->piece_bytes;
    size_t bytes = rendezvous ? 0 : size_min(ready - *cursor, most);

    if (!rendezvous) {
        fill_bounce(context, bounce, message->data + *cursor, bytes);
    } else if (atomic_load_explicit(&context->header->cancelled, memory_order_relaxed) >> bounce &
               1) {
        atomic_fetch_and(&context->header->cancelled, ~(UINT64_C(1) << bounce));
    }
    for (unsigned i = 0; i < count; i++) {
        shm_record_t *record = shm_next_record(endpoints[i]);
        hand_over(endpoints[i], bounce);
        if (rendezvous) {
            atomic_store_explicit(&endpoints[i]->out->rendezvous[bounce],
                                  message->single_copy ? SHM_RNDV_REQUIRED : SHM_RNDV_OPTIONAL,
                                  memory_order_relaxed);
        }
        record->buffer = (uint8_t)bounce;
        record->position = (uintptr_t)message->data;
        shm_publish_piece(endpoints[i], record, message, rendezvous ? SHM_IN_SENDER : SHM_IN_BOUNCE,
                          *cursor, bytes);
    }
    if (rendezvous) {
        context->due[bounce] = clock_now() + RNDV_PATIENCE_NS;
        *cursor = message->bytes;
        return true;
    }
    return shm_move_cursor(message, bytes, cursor);
}

/* A rendezvous ends when the receiver has read the buffer. If withdrawn, the send starts again. */
static bool await_rendezvous(const shm_message_t *message, shm_endpoint_t *endpoint, size_t *cursor)
{
    shm_context_t *context = shm_context_of(endpoint);
    uint64_t name = message_name(message);

    if (holds_fewer(endpoint, name, 1)) {
        return shm_move_cursor(message, 0, cursor);
    }
    int bounce = __builtin_ctzll(bounces_of(context, endpoint->held, name));
    uint8_t offer = atomic_load_explicit(&endpoint->out->rendezvous[bounce], memory_order_relaxed);
    bool withdraws = offer == SHM_RNDV_REFUSED ||
                     (offer == SHM_RNDV_OPTIONAL && clock_now() >= context->due[bounce]);
    if (!withdraws || !atomic_compare_exchange_strong(&endpoint->out->rendezvous[bounce], &offer,
                                                      SHM_RNDV_WITHDRAWN)) {
        return false;
    }
    *cursor = 0;
    shm_signal(endpoint);
    return true;
}

/* Not while the reader has yet to see that the last offer of this message was withdrawn. */
static bool follows_advice(const shm_message_t *message, shm_endpoint_t *endpoint)
{
    return message->advised && !message->single_copy &&
           advice_is_single_copy(endpoint, message->bytes) &&
           count_held(endpoint, message_name(message)) == 0;
}

/*
 * Each piece costs its reader two trips between cores before the data flows. But the reader idles
 * while the first piece is written, and the writer while the last is read.
 */
static size_t piece_bytes(const shm_message_t *message)
{
    size_t half = shm_equal_part(message->bytes, 2);

    return message->piece ? message->piece : message->bytes > SHM_SMALL_PIECE ? half : SIZE_MAX;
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
            shm_write_short(endpoints[i], message);
        }
        return shm_move_cursor(message, bytes, cursor);
    }
    if (*cursor == bytes) {
        return await_rendezvous(message, endpoints[0], cursor);
    }
    ready = size_min(ready, bytes);
    bool rendezvous =
        *cursor == 0 && n_endpoints == 1 &&
        ((message->single_copy && ready == bytes) || follows_advice(message, endpoints[0])) &&
        atomic_load_explicit(&endpoints[0]->out->can_pull, memory_order_relaxed);
    if (!rendezvous && !next_is_wide(message, endpoints[0], ready - *cursor)) {
        ready = *cursor + size_min(ready - *cursor, piece_bytes(message));
        size_t piece = size_min(ready - *cursor, shm_even_piece(bytes, SHM_EAGER_BYTES));
        if (suits_eager(endpoints, n_endpoints, bytes, piece)) {
            return send_eager(message, endpoints, n_endpoints, piece, cursor);
        }
    }
    if (bytes * n_endpoints < BOUNCE_MIN) {
        return send_through_rings(message, endpoints, n_endpoints, bytes, cursor);
    }
    return send_through_bounce(message, endpoints, n_endpoints, ready, rendezvous, cursor);
}

bool shm_announce(const shm_message_t *message, shm_endpoint_t *endpoint)
{
    if (!all_have_room(&endpoint, 1, 0)) {
        return false;
    }
    shm_record_t *record = shm_next_record(endpoint);
    shm_message_t envelope = *message;

    envelope.slot = (uint32_t)message->slot;
    record->position = message->slot >> 32;
    shm_publish_piece(endpoint, record, &envelope, SHM_ANNOUNCED, 0, 0);
    return true;
}

bool shm_holds_bounce(const shm_message_t *message, shm_endpoint_t *endpoint)
{
    return !holds_fewer(endpoint, message_name(message), 1);
}

bool shm_send_waits_for(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor)
{
    if (cursor == SHM_DONE) {
        return false;
    }
    bool offered = cursor == message->bytes && cursor > 0;
    return shm_holds_bounce(message, endpoint) ||
           (!offered && !shm_has_room(endpoint, size_min(message->bytes, SHM_RING_PIECE)));
}
