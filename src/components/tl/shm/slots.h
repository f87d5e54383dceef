/*
 * A slot ring lets a rank write a small message once for all the others in its group.
 *
 * The ring has a row of slots for each position, and each member writes its own slot of every row
 * in turn. A slot is a record as in a channel, so it names its operation and signature; data that
 * does not fit goes into the member's ring of bytes. Each reader counts, in lines of its own, how
 * many of each writer's slots it has consumed, and a writer reuses a slot once all have counted it.
 *
 * Nobody waits for a slot. A writer that has none, or whose readers have not all joined the ring,
 * sends through the channels, so a reader looks in both places. A slot of another operation goes to
 * the unexpected queue, as a record would.
 *
 * A group earns its ring by use: rank 0 makes the segment after a few calls and lists it in its
 * header, where the others find it.
 */
#pragma once

#include "components/tl/shm/pattern.h"

/* Fewer do as well with a copy for each reader. */
#define SHM_SLOTS_MIN_RANKS 4
/* Those in which a rank that sends gives all the others the same. */
#define SHM_SLOTS_KINDS                                                                            \
    (UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_BARRIER |                   \
     UCC_COLL_TYPE_BCAST | UCC_COLL_TYPE_FANOUT)

/* The segment. The members' rings of bytes follow the rows. */
typedef struct {
    uint64_t group_key;
    _Atomic bool joined[SHM_EAGER_MAX_RANKS];
    alignas(SHM_APART) _Atomic uint16_t
        consumed[SHM_EAGER_MAX_RANKS][SHM_EAGER_MAX_RANKS]; /* by reader, and by writer */
    alignas(SHM_PAGE) shm_record_t rows[];
} shm_slot_ring_t;

/* A member's view of it. */
typedef struct shm_slots {
    shm_slot_ring_t *ring;
    char (*bytes)[SHM_RING_BYTES]; /* by writer */
    _Atomic uint16_t *consumed;    /* by writer */
    tutti_rank_t size;
    rank_set_t absent;   /* not yet seen to have joined */
    rank_set_t sleepers; /* they may be asleep */
    shm_team_t *team;
    tutti_list_t link;
    shm_room_t room;
    struct {
        uint32_t slots, bytes;
    } read[]; /* by writer */
} shm_slots_t;

void slots_try_to_join(shm_team_t *team);
void slots_leave(shm_team_t *team);
/* Writes the task's src for all the other ranks. False if that cannot be done at once. */
bool slots_write(shm_slots_t *slots, const tutti_task_t *task);
/* Accepts the writer's slots, up to the first of the task's if there is a task. */
void slots_drain(shm_slots_t *slots, tutti_rank_t writer, const tutti_task_t *task);
void slots_drain_all(shm_context_t *context);

/* The ring for this call, or NULL. An active set has none. */
static inline shm_slots_t *slots_of(const tutti_task_t *task)
{
    const shm_team_t *team = task->offer->owner;
    return task->coll.size == team->group->size && task->stride == 1 ? team->slots : NULL;
}

/* For each call that could use a ring. */
static inline void slots_earn(shm_team_t *team)
{
    if (unlikely(!team->slots) && ++team->calls % 8 == 0 && !team->slots_failed) {
        slots_try_to_join(team);
    }
}

static inline shm_record_t *slots_at(const shm_slots_t *slots, tutti_rank_t writer, uint32_t number)
{
    return &slots->ring->rows[number % SHM_RECORDS * slots->size + writer];
}

/* The writer's oldest slot that this rank has not consumed, or NULL. */
static inline const shm_record_t *slots_front(const shm_slots_t *slots, tutti_rank_t writer)
{
    const shm_record_t *slot = slots_at(slots, writer, slots->read[writer].slots);
    return shm_is_stamped(slot, slots->read[writer].slots) ? slot : NULL;
}

static inline const char *slots_data(const shm_slots_t *slots, tutti_rank_t writer,
                                     const shm_record_t *slot)
{
    return slot->where == SHM_IN_RECORD ? slot->data : slots->bytes[writer] + slot->position;
}

/* Where a message of this size will lie, so that it can be fetched together with its slot. */
static inline const char *slots_next_data(const shm_slots_t *slots, tutti_rank_t writer,
                                          size_t bytes)
{
    return slots->bytes[writer] + ring_position(slots->read[writer].bytes, bytes) % SHM_RING_BYTES;
}

static inline void slots_pop(shm_slots_t *slots, tutti_rank_t writer, const shm_record_t *slot)
{
    shm_observe_read(slots->team->group->peers[writer], slot, true);
    if (slot->where != SHM_IN_RECORD) {
        slots->read[writer].bytes = slot->position + size_round_up(slot->bytes, SHM_APART);
    }
    atomic_store_explicit(&slots->consumed[writer], (uint16_t)++slots->read[writer].slots,
                          memory_order_release);
    slots->team->context->moved = true;
}
