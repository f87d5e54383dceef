#include "components/tl/shm/slots.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/shm.h>

/* ---- Joining ---- */

static size_t ring_bytes(tutti_rank_t size)
{
    return sizeof(shm_slot_ring_t) + size * (SHM_RECORDS * sizeof(shm_record_t) + SHM_RING_BYTES);
}

/* A key of 0 finds a free entry. */
static shm_listing_t *find_listing(const shm_team_t *team, uint64_t key)
{
    shm_header_t *leader = team->endpoints[0] ? team->endpoints[0]->header : team->context->header;

    for (unsigned i = 0; i < SHM_LED_RINGS; i++) {
        if (leader->led_rings[i].group_key == key) {
            return &leader->led_rings[i];
        }
    }
    return NULL;
}

static shm_slot_ring_t *make_ring(const tutti_group_t *group, shm_listing_t *listing)
{
    int id;
    shm_slot_ring_t *ring = shm_segment_create(ring_bytes(group->size), &id);

    if (ring) {
        ring->group_key = group->key;
        listing->segment_id = id;
        listing->group_key = group->key;
    }
    return ring;
}

/* Rank 0 may have ended the group meanwhile, and the id may now be another segment's. */
static shm_slot_ring_t *attach_ring(const tutti_group_t *group, const shm_listing_t *listing)
{
    size_t bytes;
    shm_slot_ring_t *ring = shm_segment_attach(listing->segment_id, &bytes);

    if (ring && (bytes != ring_bytes(group->size) || ring->group_key != group->key ||
                 ring->joined[group->rank])) {
        shmdt(ring);
        errno = EIDRM;
        return NULL;
    }
    return ring;
}

COLD void slots_try_to_join(shm_team_t *team)
{
    const tutti_group_t *group = team->group;
    shm_listing_t *listing = find_listing(team, group->rank == 0 ? 0 : group->key);

    if (!listing) {
        return;
    }
    shm_slots_t *slots = calloc(1, sizeof *slots + group->size * sizeof *slots->read);
    if (!slots || !(slots->ring = (group->rank == 0 ? make_ring(group, listing)
                                                    : attach_ring(group, listing)))) {
        log_info("a group of %u ranks goes without a slot ring: %s", group->size, strerror(errno));
        team->slots_failed = true;
        free(slots);
        return;
    }
    slots->bytes = (void *)&slots->ring->rows[(size_t)SHM_RECORDS * group->size];
    slots->consumed = slots->ring->consumed[group->rank];
    slots->size = group->size;
    slots->team = team;
    for (tutti_rank_t rank = 0; rank < group->size; rank++) {
        slots->absent |= rank_bit(rank);
        slots->sleepers |=
            team->endpoints[rank] && team->endpoints[rank]->sleeps ? rank_bit(rank) : 0;
    }
    tutti_list_append(&team->context->slot_rings, &slots->link);
    team->slots = slots;
    slots->ring->joined[group->rank] = true;
    log_debug("rank %u of %u has joined a slot ring", group->rank, group->size);
}

void slots_leave(shm_team_t *team)
{
    if (!team->slots) {
        return;
    }
    if (team->group->rank == 0) {
        find_listing(team, team->group->key)->group_key = 0;
    }
    tutti_list_remove(&team->slots->link);
    shmdt(team->slots->ring);
    free(team->slots);
}

/* ---- Writing ---- */

/* Looks at the readers' lines. */
static NOINLINE bool find_room(shm_slots_t *slots, const tutti_coll_t *coll, size_t bytes)
{
    uint16_t most_behind = 0;

    for_each_rank(rank, slots->absent) {
        slots->absent ^= slots->ring->joined[rank] ? rank_bit(rank) : 0;
    }
    if (slots->absent) {
        return false;
    }
    for_each_rank(rank, pattern_others(coll)) {
        uint16_t consumed =
            atomic_load_explicit(&slots->ring->consumed[rank][coll->rank], memory_order_acquire);
        most_behind = size_max(most_behind, (uint16_t)(slots->room.written - consumed));
    }
    slots->room.consumed_seen = slots->room.written - most_behind;
    return room_suffices(&slots->room, bytes);
}

bool slots_write(shm_slots_t *slots, const tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    size_t outside = coll->bytes > SHM_SHORT_BYTES ? coll->bytes : 0;

    if (unlikely(slots->absent || !room_suffices(&slots->room, outside)) &&
        !find_room(slots, coll, outside)) {
        return false;
    }
    shm_record_t *slot = slots_at(slots, coll->rank, room_begin_record(&slots->room));
    if (outside) {
        size_t position = room_take_bytes(&slots->room, outside);
        cpu_prefetch_to_write(slot);
        copy_data(slots->bytes[coll->rank] + position, coll->src.base, outside);
        slot->offset = slot->stream = 0;
        slot->total = outside;
        slot->position = position;
    } else {
        shm_copy(slot->data, coll->src.base, coll->bytes);
    }
    shm_stamp(&slots->room, slot, task, 0, outside ? SHM_IN_RING : SHM_IN_RECORD, coll->bytes);
    slots->team->context->moved = true;
    for_each_rank(rank, slots->sleepers) {
        shm_signal(slots->team->endpoints[rank]);
    }
    return true;
}

/* ---- Reading out of turn ---- */

void slots_drain(shm_slots_t *slots, tutti_rank_t writer, const tutti_task_t *task)
{
    bool found = false;

    for (unsigned i = 0; i < SHM_RECORDS && !found; i++) {
        const shm_record_t *slot = slots_front(slots, writer);
        if (!slot ||
            !shm_accept(slots->team->endpoints[writer], slot, slots_data(slots, writer, slot))) {
            return;
        }
        found = task && slot->operation == task->operation;
        slots_pop(slots, writer, slot);
    }
}

void slots_drain_all(shm_context_t *context)
{
    tutti_list_for_each(link, &context->slot_rings) {
        shm_slots_t *slots = container_of(link, shm_slots_t, link);
        for (tutti_rank_t writer = 0; writer < slots->size; writer++) {
            if (slots->team->endpoints[writer]) {
                slots_drain(slots, writer, NULL);
            }
        }
    }
}
