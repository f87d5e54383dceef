/*
 * Messages over a channel, as streams of pieces. A cursor counts the bytes that one end has dealt
 * with. Any request may take its messages in any order: what is in the way goes to the
 * unexpected queue.
 */
#pragma once

#include "components/tl/shm/shm.h"
#include "utils/copy.h"

/* A cursor's last value, which tells an empty message from no message. */
#define SHM_DONE SIZE_MAX

typedef struct {
    const tutti_task_t *task;
    char *data;
    size_t bytes;
    uint64_t slot;
    size_t piece;     /* the most that should travel at once; 0 leaves it to the message's size */
    bool single_copy; /* the sender may leave the data in its buffer until the receiver has it */
    bool advised;     /* or may do so if its one receiver advises it; all the data is ready */
    bool past_cache;  /* the receiver writes it straight to memory */
} shm_message_t;

/* What can be read of a message. It is valid until anything else is done with the endpoint. */
typedef struct {
    const shm_record_t *record;
    const char *data; /* NULL if it is in the sender's memory */
    size_t bytes;
    enum { SHM_AT_FRONT, SHM_QUEUED, SHM_IN_SLOT } held; /* in the channel, or elsewhere */
} shm_piece_t;

/* Whether the channel can take a record, and that many bytes in its ring. */
bool shm_has_room(shm_endpoint_t *endpoint, size_t ring_bytes);
/* Sends one piece, of the first `ready` bytes, to all the endpoints or to none. True if it did. */
bool shm_send(const shm_message_t *message, shm_endpoint_t *const *endpoints, unsigned n_endpoints,
              size_t ready, size_t *cursor);
/* Writes the record that stands for a stream in the receiver's matching. False without room. */
bool shm_announce(const shm_message_t *message, shm_endpoint_t *endpoint);
/* Whether the receiver has a bounce buffer of this message that it has not returned. */
bool shm_holds_bounce(const shm_message_t *message, shm_endpoint_t *endpoint);
/* Whether an unfinished send is held up by this endpoint. */
bool shm_send_waits_for(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor);
/* After this no receiver accepts what it reads from the message's buffer. */
void shm_cancel_send(shm_context_t *context, const shm_message_t *message);

/* UCC_OK with the piece at the cursor, UCC_INPROGRESS, or an error for a mismatch. */
ucc_status_t shm_peek(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor,
                      shm_piece_t *piece);
/* Gives a whole piece back. */
void shm_release(shm_endpoint_t *endpoint, const shm_piece_t *piece);
/* Copies one piece into the first `room` bytes of the message. UCC_OK if it took a record. */
ucc_status_t shm_recv(const shm_message_t *message, shm_endpoint_t *endpoint, size_t room,
                      size_t *cursor);
bool shm_recv_waits_for(const shm_message_t *message, shm_endpoint_t *endpoint, size_t cursor);

/*
 * Passes a record to its receive, or copies it to the unexpected queue; the caller then pops it.
 * False if there is no memory for that.
 */
bool shm_accept(shm_endpoint_t *endpoint, const shm_record_t *record, const char *data);
/* Accepts the oldest record in the channel. False if there is none. */
bool shm_take_front(shm_endpoint_t *endpoint);
/* Takes all that has arrived, so that the peer can write again. */
void shm_drain(shm_endpoint_t *endpoint);

/* The tests have a build that counts what passes between ranks. */
#ifdef SHM_OBSERVED
void shm_observe_write(const shm_record_t *record);
void shm_observe_read(const tutti_peer_t *writer, const shm_record_t *record, bool in_slot);
#else
#define shm_observe_write(record)
#define shm_observe_read(writer, record, in_slot)
#endif

/* The size of each of `parts` equal parts, of which the last may be short. */
static inline size_t shm_equal_part(size_t bytes, size_t parts)
{
    return size_round_up(size_div_up(bytes, parts), SHM_APART);
}

/*
 * The size of the fewest equal pieces of up to `most` bytes. An eager buffer is warm only as far as
 * it was last read, and one that has carried a short last piece is slow to fill.
 */
static inline size_t shm_even_piece(size_t bytes, size_t most)
{
    return bytes <= most ? most : shm_equal_part(bytes, size_div_up(bytes, most));
}

static inline bool shm_move_cursor(const shm_message_t *message, size_t bytes, size_t *cursor)
{
    *cursor = *cursor + bytes == message->bytes ? SHM_DONE : *cursor + bytes;
    return true;
}

/* ---- The short way, for a message that fits in its record ---- */

/* After anything that a sleeping peer may be waiting for. */
static inline void shm_signal(shm_endpoint_t *endpoint)
{
    shm_context_of(endpoint)->moved = true;
    if (unlikely(endpoint->sleeps)) {
        shm_wake_owner(endpoint->header);
    }
}

static inline shm_record_t *shm_next_record(shm_endpoint_t *endpoint)
{
    return &endpoint->out->records[room_begin_record(&endpoint->room)];
}

static inline void shm_prefetch_next_record(const shm_endpoint_t *endpoint)
{
    cpu_prefetch_to_write(&endpoint->out->records[endpoint->room.written % SHM_RECORDS]);
}

static inline void shm_stamp(shm_room_t *room, shm_record_t *record, const tutti_task_t *task,
                             uint32_t slot, shm_where_t where, size_t bytes)
{
    record->where = (uint8_t)where;
    record->bytes = (uint32_t)bytes;
    record->slot = slot;
    record->team_mark = task->group->team_mark;
    record->operation = task->operation;
    record->signature = task->signature;
    shm_observe_write(record);
    atomic_store_explicit(&record->stamp, (uint16_t)++room->written, memory_order_release);
}

static inline bool shm_is_stamped(const shm_record_t *record, uint32_t read)
{
    return atomic_load_explicit(&record->stamp, memory_order_acquire) == (uint16_t)(read + 1);
}

static inline void shm_publish(shm_endpoint_t *endpoint, shm_record_t *record,
                               const tutti_task_t *task, uint32_t slot, shm_where_t where,
                               size_t bytes)
{
    shm_stamp(&endpoint->room, record, task, slot, where, bytes);
    shm_signal(endpoint);
}

static inline void shm_publish_piece(shm_endpoint_t *endpoint, shm_record_t *record,
                                     const shm_message_t *message, shm_where_t where, size_t offset,
                                     size_t bytes)
{
    record->offset = offset;
    record->total = message->bytes;
    record->stream = (uint32_t)(message->slot >> 32);
    shm_publish(endpoint, record, message->task, (uint32_t)message->slot, where, bytes);
}

/* A call to memcpy costs more than these moves do. */
static ALWAYS_INLINE void shm_copy(char *to, const char *from, size_t bytes)
{
    if (bytes - 8 <= 8) {
        memcpy(to, from, 8);
        memcpy(to + bytes - 8, from + bytes - 8, 8);
    } else if (bytes - 4 <= 4) {
        memcpy(to, from, 4);
        memcpy(to + bytes - 4, from + bytes - 4, 4);
    } else if (bytes) {
        copy_data(to, from, bytes);
    }
}

/* The endpoint has a free record. */
static ALWAYS_INLINE void shm_write_short(shm_endpoint_t *endpoint, const shm_message_t *message)
{
    shm_record_t *record = shm_next_record(endpoint);

    shm_copy(record->data, message->data, message->bytes);
    shm_publish(endpoint, record, message->task, (uint32_t)message->slot, SHM_IN_RECORD,
                message->bytes);
}

/* The endpoint has a free record. */
static ALWAYS_INLINE void shm_write_tail(shm_endpoint_t *endpoint, const shm_message_t *message)
{
    shm_record_t *record = shm_next_record(endpoint);

    cpu_prefetch_to_write(record);
    memcpy(endpoint->out->tails[endpoint->room.written % SHM_RECORDS], message->data,
           message->bytes);
    shm_publish_piece(endpoint, record, message, SHM_IN_TAIL, 0, message->bytes);
}

/*
 * A small piece would take a buffer's warm lines away with it, and leave the next large piece a
 * cold one. So small pieces go another way, until that has cost as much as it could save.
 */
static ALWAYS_INLINE bool shm_has_eager_for(const shm_endpoint_t *endpoint, size_t bytes)
{
    return endpoint->n_spare_eager &&
           endpoint->spare_eager[endpoint->n_spare_eager - 1].warm_bytes < 2 * bytes;
}

/* Sends the eager buffer that was last kept, as it is. The endpoint has a free record. */
static ALWAYS_INLINE void shm_pass_eager(shm_endpoint_t *endpoint, const shm_message_t *message,
                                         size_t offset, size_t bytes)
{
    shm_record_t *record = shm_next_record(endpoint);

    record->buffer = endpoint->spare_eager[--endpoint->n_spare_eager].buffer;
    shm_publish_piece(endpoint, record, message, SHM_IN_EAGER, offset, bytes);
}

/* The endpoint has a free record and a spare eager buffer. */
static ALWAYS_INLINE void shm_write_eager(shm_endpoint_t *endpoint, const shm_message_t *message,
                                          size_t offset, size_t bytes)
{
    /* Or the record's trip would begin only after the data's stores. */
    shm_prefetch_next_record(endpoint);
    copy_data(endpoint->eager_buffers[endpoint->spare_eager[endpoint->n_spare_eager - 1].buffer],
              message->data + offset, bytes);
    shm_pass_eager(endpoint, message, offset, bytes);
}

/* The oldest record in the channel, or NULL. */
static inline const shm_record_t *shm_front(const shm_endpoint_t *endpoint)
{
    shm_record_t *record = &endpoint->in->records[endpoint->read % SHM_RECORDS];
    return shm_is_stamped(record, endpoint->read) ? record : NULL;
}

static inline void shm_keep_eager(shm_endpoint_t *endpoint, const shm_record_t *record)
{
    endpoint->spare_eager[endpoint->n_spare_eager++] = (shm_spare_t){record->buffer, record->bytes};
}

static inline void shm_pop(shm_endpoint_t *endpoint)
{
    shm_observe_read(endpoint->base.peer, &endpoint->in->records[endpoint->read % SHM_RECORDS],
                     false);
    atomic_store_explicit(&endpoint->in->consumed, ++endpoint->read, memory_order_release);
    shm_signal(endpoint);
}
