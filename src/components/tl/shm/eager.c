/*
 * "direct" for small messages: everyone writes one record to everyone who needs it, and reads or
 * reduces the records where they lie. It is compiled once for each kind, to be short, and
 * once for groups that may have a slot ring. Elsewhere `slots` is a constant NULL.
 */
#include "components/tl/shm/slots.h"

typedef struct {
    rank_set_t unsent, unread;
} eager_t;

static eager_t *eager_of(tutti_task_t *task)
{
    return (eager_t *)task->state;
}

static ALWAYS_INLINE char *src_block(const tutti_coll_t *coll, tutti_coll_kind_t kind,
                                     tutti_rank_t rank)
{
    return tutti_coll_address(
        &coll->src, tutti_coll_kind_in(kind, TUTTI_COLLS_SRC_BLOCKS) ? rank * coll->bytes : 0);
}

static ALWAYS_INLINE char *dst_block(const tutti_coll_t *coll, tutti_coll_kind_t kind,
                                     tutti_rank_t rank)
{
    return tutti_coll_address(
        &coll->dst, tutti_coll_kind_in(kind, TUTTI_COLLS_DST_BLOCKS) ? rank * coll->bytes : 0);
}

/* With more readers, one copy for all of them costs less. */
static ALWAYS_INLINE bool uses_tails(const tutti_coll_t *coll)
{
    return coll->bytes > SHM_SHORT_BYTES && coll->bytes <= SHM_TAIL_BYTES && coll->size <= 8;
}

/* Returns the ranks whose channels had no room. */
static NOINLINE rank_set_t send_slowly(const tutti_task_t *task, rank_set_t unsent)
{
    const tutti_coll_t *coll = &task->coll;
    shm_endpoint_t *endpoints[SHM_EAGER_MAX_RANKS];
    shm_message_t message = {.task = task, .data = coll->src.base, .bytes = coll->bytes};
    unsigned count = 0;
    size_t cursor = 0;

    for_each_rank(rank, unsent) {
        endpoints[count] = shm_task_endpoint(task, rank);
        if (!tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS) &&
            coll->bytes > SHM_SHORT_BYTES) {
            count++;
            continue;
        }
        message.data = src_block(coll, coll->kind, rank);
        cursor = 0;
        unsent ^= shm_send(&message, endpoints, 1, SIZE_MAX, &cursor) ? rank_bit(rank) : 0;
    }
    return count && shm_send(&message, endpoints, count, SIZE_MAX, &cursor) ? 0 : unsent;
}

static ALWAYS_INLINE rank_set_t send_all(const tutti_task_t *task, tutti_coll_kind_t kind,
                                         rank_set_t unsent)
{
    size_t bytes = tutti_coll_kind_in(kind, TUTTI_COLLS_WITHOUT_DATA) ? 0 : task->coll.bytes;

    for (; unsent; unsent &= unsent - 1) {
        tutti_rank_t rank = __builtin_ctzll(unsent);
        shm_endpoint_t *endpoint = shm_task_endpoint(task, rank);
        shm_message_t message = {
            .task = task, .data = src_block(&task->coll, kind, rank), .bytes = bytes};
        bool one_reader =
            tutti_coll_kind_in(kind, TUTTI_COLLS_SRC_BLOCKS) || unsent == rank_bit(rank);

        if (unlikely(!room_has_record(&endpoint->room))) {
            break;
        }
        if (bytes <= SHM_SHORT_BYTES) {
            shm_write_short(endpoint, &message);
        } else if (uses_tails(&task->coll)) {
            shm_write_tail(endpoint, &message);
        } else if (one_reader && shm_has_eager_for(endpoint, bytes)) {
            shm_write_eager(endpoint, &message, 0, bytes);
        } else {
            break;
        }
    }
    return unsent ? send_slowly(task, unsent) : 0;
}

static NOINLINE ucc_status_t peek_slowly(const tutti_task_t *task, shm_endpoint_t *endpoint,
                                         shm_piece_t *piece)
{
    return shm_peek(&(shm_message_t){.task = task, .bytes = task->coll.bytes}, endpoint, 0, piece);
}

/* Its first cache lines arrive while the reduction or the copy is being called. */
static ALWAYS_INLINE const char *prefetch_eager(const shm_endpoint_t *endpoint,
                                                const shm_record_t *record)
{
    const char *data = endpoint->eager_buffers[record->buffer];

    for (size_t at = 0; at < size_min(record->bytes, 8 * SHM_LINE); at += SHM_LINE) {
        cpu_prefetch_to_write(data + at);
    }
    return data;
}

static ALWAYS_INLINE bool is_own(const tutti_task_t *task, const shm_record_t *record)
{
    return record && record->operation == task->operation && record->signature == task->signature &&
           record->bytes == task->coll.bytes;
}

/* As shm_peek, with the common cases inline. */
static ALWAYS_INLINE ucc_status_t peek_channel(const tutti_task_t *task, shm_endpoint_t *endpoint,
                                               shm_piece_t *piece)
{
    const char *tail = endpoint->in->tails[endpoint->read % SHM_RECORDS];

    for (size_t at = 0; uses_tails(&task->coll) && at < task->coll.bytes; at += SHM_LINE) {
        __builtin_prefetch(tail + at);
    }
    const shm_record_t *record = shm_front(endpoint);
    if (!record && likely(endpoint->base.n_unexpected == 0)) {
        return UCC_INPROGRESS;
    }
    if (likely(is_own(task, record) && record->where <= SHM_IN_EAGER)) {
        piece->record = record;
        piece->held = SHM_AT_FRONT;
        piece->data = record->where == SHM_IN_RECORD ? record->data
                      : record->where == SHM_IN_TAIL ? tail
                                                     : prefetch_eager(endpoint, record);
        return UCC_OK;
    }
    return peek_slowly(task, endpoint, piece);
}

static ALWAYS_INLINE ucc_status_t peek(const tutti_task_t *task, shm_slots_t *slots,
                                       tutti_rank_t rank, shm_piece_t *piece)
{
    size_t bytes = task->coll.bytes;

    if (!slots) {
        return peek_channel(task, shm_task_endpoint(task, rank), piece);
    }
    for (size_t at = 0; bytes > SHM_SHORT_BYTES && bytes <= SHM_TAIL_BYTES && at < bytes;
         at += SHM_LINE) {
        __builtin_prefetch(slots_next_data(slots, rank, bytes) + at);
    }
    const shm_record_t *slot = slots_front(slots, rank);
    if (likely(is_own(task, slot))) {
        *piece = (shm_piece_t){slot, slots_data(slots, rank, slot), bytes, SHM_IN_SLOT};
        return UCC_OK;
    }
    shm_endpoint_t *endpoint = shm_task_endpoint(task, rank);
    ucc_status_t status = peek_channel(task, endpoint, piece);
    if (unlikely(slot && status == UCC_INPROGRESS)) {
        slots_drain(slots, rank, task);
        return peek_slowly(task, endpoint, piece);
    }
    return status;
}

static ALWAYS_INLINE void release(const tutti_task_t *task, shm_slots_t *slots, tutti_rank_t rank,
                                  const shm_piece_t *piece)
{
    if (slots && likely(piece->held == SHM_IN_SLOT)) {
        slots_pop(slots, rank, piece->record);
        return;
    }
    shm_endpoint_t *endpoint = shm_task_endpoint(task, rank);
    if (unlikely(piece->held == SHM_QUEUED || piece->record->where > SHM_IN_EAGER)) {
        shm_release(endpoint, piece);
        return;
    }
    if (piece->record->where == SHM_IN_EAGER) {
        shm_keep_eager(endpoint, piece->record);
    } else {
        /* A reply is likely, and its lines can travel while the caller makes the next call. */
        unsigned next = endpoint->room.written % SHM_RECORDS;
        shm_prefetch_next_record(endpoint);
        for (size_t at = 0; piece->record->where == SHM_IN_TAIL && at < piece->record->bytes;
             at += SHM_LINE) {
            cpu_prefetch_to_write(endpoint->out->tails[next] + at);
        }
    }
    shm_pop(endpoint);
}

static ALWAYS_INLINE ucc_status_t copy_arrivals(tutti_task_t *task, tutti_coll_kind_t kind,
                                                shm_slots_t *slots)
{
    eager_t *eager = eager_of(task);

    for_each_rank(rank, eager->unread) {
        shm_piece_t piece;
        ucc_status_t status = peek(task, slots, rank, &piece);
        if (status == UCC_OK) {
            if (!tutti_coll_kind_in(kind, TUTTI_COLLS_WITHOUT_DATA)) {
                shm_copy(dst_block(&task->coll, kind, rank), piece.data, task->coll.bytes);
            }
            release(task, slots, rank, &piece);
            eager->unread ^= rank_bit(rank);
        } else if (unlikely(status != UCC_INPROGRESS)) {
            return status;
        }
    }
    return eager->unread ? UCC_INPROGRESS : UCC_OK;
}

static ALWAYS_INLINE ucc_status_t reduce_pair(tutti_task_t *task, tutti_coll_kind_t kind)
{
    const tutti_coll_t *coll = &task->coll;
    const void *sources[2];
    shm_piece_t piece;
    ucc_status_t status = peek(task, NULL, !coll->rank, &piece);

    if (status != UCC_OK) {
        return status;
    }
    sources[coll->rank] = src_block(coll, kind, coll->rank);
    sources[!coll->rank] = piece.data;
    status = shm_reduce(coll, coll->dst.base, sources, coll->bytes);
    release(task, NULL, !coll->rank, &piece);
    return status;
}

static NOINLINE ucc_status_t reduce_arrivals(tutti_task_t *task, shm_slots_t *slots)
{
    const tutti_coll_t *coll = &task->coll;
    tutti_coll_kind_t kind = coll->kind;
    rank_set_t unread = eager_of(task)->unread;
    const void *sources[SHM_EAGER_MAX_RANKS];
    shm_piece_t pieces[SHM_EAGER_MAX_RANKS];
    ucc_status_t status = UCC_OK;

    /* Looking at all lets their cache misses overlap. */
    for_each_rank(rank, unread) {
        ucc_status_t found = peek(task, slots, rank, &pieces[rank]);
        if (found == UCC_OK) {
            sources[rank] = pieces[rank].data;
        } else if (likely(found == UCC_INPROGRESS)) {
            status = found;
        } else {
            return found;
        }
    }
    if (status != UCC_OK) {
        return status;
    }
    sources[coll->rank] = src_block(coll, kind, coll->rank);
    status = shm_reduce(coll, coll->dst.base, sources, coll->bytes);
    for_each_rank(rank, unread) {
        release(task, slots, rank, &pieces[rank]);
    }
    return status;
}

/* Nothing is received until all is sent, which makes every form safe in place. */
static ALWAYS_INLINE ucc_status_t advance(tutti_task_t *task, tutti_coll_kind_t kind,
                                          shm_slots_t *slots)
{
    eager_t *eager = eager_of(task);

    if (unlikely(eager->unsent) && (eager->unsent = send_slowly(task, eager->unsent))) {
        return UCC_INPROGRESS;
    }
    if (!tutti_coll_kind_in(kind, TUTTI_COLLS_REDUCING)) {
        return copy_arrivals(task, kind, slots);
    }
    if (kind == TUTTI_COLL_REDUCE && task->coll.rank != task->coll.root) {
        return UCC_OK;
    }
    return task->coll.size == 2 ? reduce_pair(task, kind) : reduce_arrivals(task, slots);
}

static ALWAYS_INLINE void start(tutti_task_t *task, tutti_coll_kind_t kind, shm_slots_t *slots)
{
    const tutti_coll_t *coll = &task->coll;
    rank_set_t targets = pattern_targets(coll, kind);

    eager_of(task)->unsent =
        slots && targets && slots_write(slots, task) ? 0 : send_all(task, kind, targets);
    eager_of(task)->unread = pattern_sources(coll, kind);
    if (pattern_keeps_block(coll, kind)) {
        shm_copy(dst_block(coll, kind, coll->rank), src_block(coll, kind, coll->rank), coll->bytes);
    }
}

static ucc_status_t eager_prepare(tutti_task_t *task)
{
    return task->coll.bytes <= SHM_RING_PIECE ? pattern_prepare(task) : UCC_ERR_NOT_SUPPORTED;
}

static void eager_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const eager_t *eager = eager_of(task);
    shm_message_t message = {.task = task, .bytes = task->coll.bytes};
    shm_slots_t *slots = slots_of(task);

    for_each_rank(rank, eager->unsent | eager->unread) {
        shm_endpoint_t *endpoint = shm_task_endpoint(task, rank);
        shm_piece_t piece;
        if ((eager->unsent >> rank & 1 && shm_send_waits_for(&message, endpoint, 0)) ||
            (eager->unread >> rank & 1 && peek(task, slots, rank, &piece) == UCC_INPROGRESS)) {
            visitor(visit, endpoint->base.peer);
        }
    }
}

#define EAGER_KINDS(each)                                                                          \
    each(TUTTI_COLL_ALLGATHER) each(TUTTI_COLL_ALLREDUCE) each(TUTTI_COLL_ALLTOALL)                \
        each(TUTTI_COLL_BARRIER) each(TUTTI_COLL_BCAST) each(TUTTI_COLL_FANIN)                     \
            each(TUTTI_COLL_FANOUT) each(TUTTI_COLL_GATHER) each(TUTTI_COLL_REDUCE)                \
                each(TUTTI_COLL_REDUCE_SCATTER) each(TUTTI_COLL_SCATTER)

#define DEFINE_FUNCTIONS(kind)                                                                     \
    static NOINLINE ucc_status_t advance_##kind(tutti_task_t *task)                                \
    {                                                                                              \
        return advance(task, kind, NULL);                                                          \
    }                                                                                              \
    static ucc_status_t start_##kind(tutti_task_t *task)                                           \
    {                                                                                              \
        start(task, kind, NULL);                                                                   \
        return advance_##kind(task);                                                               \
    }

#define LIST_FUNCTIONS(kind)                                                                       \
    [kind] = {.prepare = eager_prepare,                                                            \
              .start = start_##kind,                                                               \
              .advance = advance_##kind,                                                           \
              .blockers = eager_blockers},

EAGER_KINDS(DEFINE_FUNCTIONS)

const tutti_task_ops_t *shm_eager_ops(tutti_coll_kind_t kind)
{
    static const tutti_task_ops_t ops[TUTTI_COLL_KINDS] = {EAGER_KINDS(LIST_FUNCTIONS)};
    return ops[kind].start ? &ops[kind] : NULL;
}

static ucc_status_t slotted_advance(tutti_task_t *task)
{
    return advance(task, task->coll.kind, slots_of(task));
}

static ucc_status_t slotted_start(tutti_task_t *task)
{
    slots_earn(task->offer->owner);
    start(task, task->coll.kind, slots_of(task));
    return slotted_advance(task);
}

const tutti_task_ops_t shm_slotted_ops = {.prepare = eager_prepare,
                                          .start = slotted_start,
                                          .advance = slotted_advance,
                                          .blockers = eager_blockers};
