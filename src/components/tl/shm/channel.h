/*
 * Messages over a channel, as streams of pieces. A cursor counts the bytes that one end has dealt
 * with. Any request may take its messages in any order: what is in the way goes to the
 * unexpected queue.
 */
#pragma once

#include "components/tl/shm/shm.h"

#include <string.h>

/* A cursor's last value, which tells an empty message from no message. */
#define SHM_DONE SIZE_MAX

typedef struct {
    const tutti_task_t *task;
    char *data;
    size_t bytes;
    uint64_t slot;
    bool single_copy; /* the sender may leave the data in its buffer until the receiver has it */
    bool advised;     /* or may do so if its one receiver advises it; all the data is ready */
    bool past_cache;  /* the receiver writes it straight to memory */
} shm_message_t;

/* What can be read of a message. It is valid until anything else is done with the endpoint. */
typedef struct {
    const shm_record_t *record;
    const char *data; /* NULL if it is in the sender's memory */
    size_t bytes;
    bool queued; /* in the unexpected queue, and no longer in the channel */
} shm_piece_t;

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

/* Passes the oldest record to its receive, or to the unexpected queue. False if there is none. */
bool shm_take_front(shm_endpoint_t *endpoint);
/* Takes all that has arrived, so that the peer can write again. */
void shm_drain(shm_endpoint_t *endpoint);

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

static inline bool shm_has_record(const shm_endpoint_t *endpoint)
{
    return endpoint->written - endpoint->consumed_seen < SHM_RECORDS;
}

static inline shm_record_t *shm_next_record(shm_endpoint_t *endpoint)
{
    endpoint->ring_starts[endpoint->written % SHM_RECORDS] = (uint32_t)endpoint->ring_written;
    return &endpoint->out->records[endpoint->written % SHM_RECORDS];
}

static inline void shm_publish(shm_endpoint_t *endpoint, shm_record_t *record,
                               const tutti_task_t *task, uint32_t slot, shm_where_t where,
                               size_t bytes)
{
    record->where = (uint8_t)where;
    record->bytes = (uint32_t)bytes;
    record->slot = slot;
    record->team_mark = task->group->team_mark;
    record->operation = task->operation;
    record->signature = task->signature;
    atomic_store_explicit(&record->stamp, (uint16_t)++endpoint->written, memory_order_release);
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
        memcpy(to, from, bytes);
    }
}

/* The endpoint has a free record. */
static ALWAYS_INLINE void shm_write_short(shm_endpoint_t *endpoint, const tutti_task_t *task,
                                          uint32_t slot, const char *data, size_t bytes)
{
    shm_record_t *record = shm_next_record(endpoint);

    shm_copy(record->data, data, bytes);
    shm_publish(endpoint, record, task, slot, SHM_IN_RECORD, bytes);
}

/* The endpoint has a free record. */
static ALWAYS_INLINE void shm_write_tail(shm_endpoint_t *endpoint, const shm_message_t *message)
{
    shm_record_t *record = shm_next_record(endpoint);

    cpu_prefetch_to_write(record);
    memcpy(endpoint->out->tails[endpoint->written % SHM_RECORDS], message->data, message->bytes);
    shm_publish_piece(endpoint, record, message, SHM_IN_TAIL, 0, message->bytes);
}

/* The endpoint has a free record and a spare eager buffer. */
static ALWAYS_INLINE void shm_write_eager(shm_endpoint_t *endpoint, const shm_message_t *message,
                                          size_t offset, size_t bytes)
{
    shm_record_t *record = shm_next_record(endpoint);
    uint8_t buffer = endpoint->spare_eager[--endpoint->n_spare_eager];

    cpu_prefetch_to_write(record); /* or its trip would begin only after the data's stores */
    memcpy(endpoint->eager_buffers[buffer], message->data + offset, bytes);
    record->buffer = buffer;
    shm_publish_piece(endpoint, record, message, SHM_IN_EAGER, offset, bytes);
}

/* The oldest record in the channel, or NULL. */
static inline const shm_record_t *shm_front(const shm_endpoint_t *endpoint)
{
    shm_record_t *record = &endpoint->in->records[endpoint->read % SHM_RECORDS];
    uint16_t stamp = atomic_load_explicit(&record->stamp, memory_order_acquire);

    return stamp == (uint16_t)(endpoint->read + 1) ? record : NULL;
}

static inline void shm_keep_eager(shm_endpoint_t *endpoint, const shm_record_t *record)
{
    endpoint->spare_eager[endpoint->n_spare_eager++] = record->buffer;
}

static inline void shm_pop(shm_endpoint_t *endpoint)
{
    atomic_store_explicit(&endpoint->in->consumed, ++endpoint->read, memory_order_release);
    shm_signal(endpoint);
}
