/* A writer's account of a ring of records, and of the ring of bytes that goes with it. */
#pragma once

#include "components/tl/shm/layout.h"

typedef struct {
    uint32_t written;
    uint32_t consumed_seen; /* when the writer last looked */
    uint64_t ring_written;
    uint32_t ring_starts[SHM_RECORDS];
} shm_room_t;

/* Where the next piece goes. It never wraps around the end of the ring. */
static inline uint64_t ring_position(uint64_t ring_written, size_t bytes)
{
    bool fits = ring_written % SHM_RING_BYTES + bytes <= SHM_RING_BYTES;
    return fits ? ring_written : size_round_up(ring_written, SHM_RING_BYTES);
}

static inline bool room_has_record(const shm_room_t *room)
{
    return room->written - room->consumed_seen < SHM_RECORDS;
}

/* For a record, and that many bytes of the ring. */
static inline bool room_suffices(const shm_room_t *room, size_t bytes)
{
    uint32_t oldest = room->ring_starts[room->consumed_seen % SHM_RECORDS];

    return room->consumed_seen == room->written ||
           (room_has_record(room) && (uint32_t)(ring_position(room->ring_written, bytes) + bytes -
                                                oldest) <= SHM_RING_BYTES);
}

/* Returns the index of the next record. */
static inline unsigned room_begin_record(shm_room_t *room)
{
    room->ring_starts[room->written % SHM_RECORDS] = (uint32_t)room->ring_written;
    return room->written % SHM_RECORDS;
}

/* For the record that was begun. Returns their offset in the ring. */
static inline size_t room_take_bytes(shm_room_t *room, size_t bytes)
{
    uint64_t position = ring_position(room->ring_written, bytes);

    room->ring_written = position + size_round_up(bytes, SHM_APART);
    return position % SHM_RING_BYTES;
}
