/*
 * Collectives of any size, as pipelines through the bounce buffers:
 *   direct       everyone streams to everyone who needs it, who copies or reduces from them,
 *                unless it has advised the sender to use single copy (advice.h);
 *   single_copy  the same, but receivers read large messages from the senders' own buffers;
 *   sliced       allreduce: each rank reduces one slice, and streams it to all as it comes.
 */
#include "components/tl/shm/advice.h"
#include "components/tl/shm/helped.h"
#include "components/tl/shm/pattern.h"

enum { SLOT_INPUT, SLOT_RESULT };

typedef struct {
    rank_set_t unsent, unread, ungathered;
    size_t slice;           /* 0 unless sliced */
    size_t piece;           /* as in shm_message_t */
    size_t single_copy_min; /* SIZE_MAX for never */
    bool advised, past_cache;
    bool paced; /* each peer sends this rank as much as it is sent */
    shm_lap_t lap;
    size_t kept, reduced, shared;
    size_t sent[SHM_STREAMED_MAX_RANKS]; /* only [0] when all get the same message */
    size_t received[SHM_STREAMED_MAX_RANKS];
} streamed_t;

_Static_assert(sizeof(streamed_t) <= TUTTI_TASK_STATE_BYTES, "the state must fit in a task");

static streamed_t *streamed_of(const tutti_task_t *task)
{
    return (streamed_t *)task->state;
}

/* Whether each receiver has a stream of its own. In a single copy each may fall back on its own. */
static bool sends_apart(const tutti_task_t *task)
{
    const streamed_t *streamed = streamed_of(task);

    return streamed->slice || streamed->single_copy_min != SIZE_MAX ||
           tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_SRC_BLOCKS);
}

/* In place, a block arrives where one still has to leave from. */
static bool swaps_blocks(const tutti_coll_t *coll)
{
    return coll->in_place &&
           tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS & TUTTI_COLLS_DST_BLOCKS);
}

/* The part of a side that belongs to a rank, as a message. */
static shm_message_t message_for(const tutti_task_t *task, bool is_dst, tutti_rank_t rank)
{
    const streamed_t *streamed = streamed_of(task);
    const tutti_coll_t *coll = &task->coll;
    const tutti_coll_buffer_t *side = is_dst ? &coll->dst : &coll->src;
    tutti_block_t block = {0, coll->bytes};

    if (streamed->slice) {
        block.offset = size_min(rank * streamed->slice, coll->bytes);
        block.bytes = size_min(streamed->slice, coll->bytes - block.offset);
    } else if (tutti_coll_kind_in(coll->kind,
                                  is_dst ? TUTTI_COLLS_DST_BLOCKS : TUTTI_COLLS_SRC_BLOCKS)) {
        block = tutti_coll_block(coll, side, rank);
    }
    return (shm_message_t){task,
                           tutti_coll_address(side, block.offset),
                           block.bytes,
                           streamed->slice && is_dst ? SLOT_RESULT : SLOT_INPUT,
                           streamed->piece,
                           block.bytes >= streamed->single_copy_min,
                           streamed->advised && advice_covers(block.bytes),
                           streamed->past_cache};
}

/* Running further ahead of an exchange than the eager buffers reach would only slow it down. */
static size_t pace(const streamed_t *streamed, tutti_rank_t rank)
{
    size_t read = streamed->reduced != SHM_DONE ? streamed->reduced : streamed->received[rank];

    return streamed->paced && streamed->unread >> rank & 1
               ? read + SHM_EAGER_BUFFERS * streamed->piece
               : SIZE_MAX;
}

/* What this rank will send next, or `otherwise`. */
static const char *upcoming_input(const tutti_task_t *task, const char *otherwise)
{
    const streamed_t *streamed = streamed_of(task);

    if (!streamed->unsent) {
        return otherwise;
    }
    tutti_rank_t rank = sends_apart(task) ? __builtin_ctzll(streamed->unsent) : 0;
    return message_for(task, false, rank).data + streamed->sent[rank];
}

/* Each step below does at most one piece of each of its streams, and says whether it did any. */

static bool send_inputs(tutti_task_t *task)
{
    streamed_t *streamed = streamed_of(task);
    bool moved = false;

    if (!sends_apart(task)) {
        shm_message_t message = message_for(task, false, 0);
        size_t ready = pace(streamed, __builtin_ctzll(streamed->unsent));
        moved = pattern_send(&message, streamed->unsent, ready, &streamed->sent[0]);
        streamed->unsent = streamed->sent[0] == SHM_DONE ? 0 : streamed->unsent;
        return moved;
    }
    for_each_rank(rank, streamed->unsent) {
        shm_message_t message = message_for(task, false, rank);
        moved |=
            pattern_send(&message, rank_bit(rank), pace(streamed, rank), &streamed->sent[rank]);
        streamed->unsent ^= streamed->sent[rank] == SHM_DONE ? rank_bit(rank) : 0;
    }
    return moved;
}

static bool keep_own_block(tutti_task_t *task)
{
    streamed_t *streamed = streamed_of(task);
    shm_message_t from = message_for(task, false, task->coll.rank);
    shm_message_t to = message_for(task, true, task->coll.rank);
    size_t bytes = size_min(from.bytes - streamed->kept, from.single_copy ? MIB : SHM_EAGER_BYTES);

    if (shm_is_wide(pattern_context(task), from.bytes)) {
        bytes = size_min(from.bytes - streamed->kept,
                         size_max(bytes, pattern_context(task)->bounce_bytes));
        shm_helped_copy(to.data + streamed->kept, from.data + streamed->kept, bytes, to.past_cache);
    } else if (bytes && to.past_cache) {
        shm_copy_past_cache(to.data + streamed->kept, from.data + streamed->kept, bytes,
                            from.data + streamed->kept + bytes);
    } else if (bytes) {
        copy_data(to.data + streamed->kept, from.data + streamed->kept, bytes);
    }
    streamed->kept = streamed->kept + bytes == from.bytes ? SHM_DONE : streamed->kept + bytes;
    pattern_context(task)->moved = true;
    return true;
}

static ucc_status_t copy_arrivals(tutti_task_t *task, rank_set_t *unread, bool *moved)
{
    streamed_t *streamed = streamed_of(task);
    bool swaps = swaps_blocks(&task->coll);

    for_each_rank(rank, *unread) {
        shm_message_t message = message_for(task, true, rank);
        /* A look for results before their time would send inputs to the unexpected queue. */
        size_t room = swaps ? streamed->sent[rank] : streamed->reduced;
        ucc_status_t status =
            shm_recv(&message, shm_task_endpoint(task, rank), room, &streamed->received[rank]);
        if (status < 0) {
            return status;
        }
        *moved |= status == UCC_OK;
        *unread ^= streamed->received[rank] == SHM_DONE ? rank_bit(rank) : 0;
    }
    return UCC_OK;
}

static ucc_status_t reduce_piece(tutti_task_t *task, const void **sources, size_t bytes)
{
    const streamed_t *streamed = streamed_of(task);
    const tutti_coll_t *coll = &task->coll;
    char *dst = message_for(task, true, coll->rank).data + streamed->reduced;
    bool past_cache = streamed->past_cache && !streamed->slice; /* a slice is read again at once */

    if (helped_can_reduce(&coll->reduction, bytes)) {
        shm_helped_reduce(coll, dst, sources, bytes, past_cache);
        return UCC_OK;
    }
    if (past_cache) {
        return shm_reduce_past_cache(
            coll, dst, sources, bytes,
            upcoming_input(task, (const char *)sources[coll->rank] + bytes));
    }
    return coll->size == 2
               ? shm_reduce_pair(coll, shm_task_endpoint(task, !coll->rank), dst, sources, bytes)
               : shm_reduce(coll, dst, sources, bytes);
}

static ucc_status_t reduce_arrivals(tutti_task_t *task, bool *moved)
{
    streamed_t *streamed = streamed_of(task);
    const tutti_coll_t *coll = &task->coll;
    shm_message_t own = message_for(task, false, coll->rank);
    const void *sources[SHM_STREAMED_MAX_RANKS];
    shm_piece_t pieces[SHM_STREAMED_MAX_RANKS];
    size_t done = streamed->reduced, bytes = own.bytes - done;
    bool complete = true;

    if (coll->in_place && streamed->unsent && !sends_apart(task)) {
        bytes = streamed->sent[0] - done;
        complete = bytes > 0;
    }
    for_each_rank(rank, streamed->unread) {
        ucc_status_t status = shm_peek(&own, shm_task_endpoint(task, rank), done, &pieces[rank]);
        if (status == UCC_OK) {
            sources[rank] = pieces[rank].data;
            bytes = size_min(bytes, pieces[rank].bytes);
        } else if (status < 0) {
            return status;
        } else {
            complete = false;
        }
    }
    if (!complete) {
        return UCC_OK;
    }
    bytes = helped_can_reduce(&coll->reduction, bytes) ? bytes : size_min(bytes, SHM_EAGER_BYTES);
    sources[coll->rank] = bytes ? own.data + done : NULL;
    ucc_status_t status = bytes ? reduce_piece(task, sources, bytes) : UCC_OK;
    for_each_rank(rank, streamed->unread) {
        if (pieces[rank].bytes == bytes) {
            shm_release(shm_task_endpoint(task, rank), &pieces[rank]);
        }
    }
    streamed->reduced = done + bytes == own.bytes ? SHM_DONE : done + bytes;
    streamed->unread = streamed->reduced == SHM_DONE ? 0 : streamed->unread;
    *moved = true;
    return status;
}

static bool share_result(tutti_task_t *task)
{
    streamed_t *streamed = streamed_of(task);
    shm_message_t message = message_for(task, true, task->coll.rank);

    return pattern_send(&message, pattern_others(&task->coll), streamed->reduced,
                        &streamed->shared);
}

static ucc_status_t take_pass(tutti_task_t *task, bool *moved)
{
    streamed_t *streamed = streamed_of(task);
    ucc_status_t status = UCC_OK;

    *moved = streamed->unsent && send_inputs(task);
    /* The own block is copied while a piece travels; a root serves its peers first. */
    bool keeps_in_step = !tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_ROOTED);
    *moved |= keeps_in_step && streamed->kept != SHM_DONE && keep_own_block(task);
    if (streamed->reduced != SHM_DONE) {
        status = reduce_arrivals(task, moved);
    } else if (streamed->unread) {
        status = copy_arrivals(task, &streamed->unread, moved);
    }
    *moved = *moved || (streamed->kept != SHM_DONE && keep_own_block(task));
    *moved |= status == UCC_OK && streamed->shared != SHM_DONE && share_result(task);
    return status == UCC_OK ? copy_arrivals(task, &streamed->ungathered, moved) : status;
}

static ucc_status_t streamed_advance(tutti_task_t *task)
{
    const streamed_t *streamed = streamed_of(task);
    bool moved = true;

    for (unsigned pass = 0; moved && pass < SHM_PASSES_PER_TURN; pass++) {
        ucc_status_t status = take_pass(task, &moved);
        if (status != UCC_OK) {
            return status;
        }
        if (!(streamed->unsent | streamed->unread | streamed->ungathered) &&
            (streamed->kept & streamed->reduced & streamed->shared) == SHM_DONE) {
            lap_end(&streamed->lap);
            return UCC_OK;
        }
    }
    return UCC_INPROGRESS;
}

/* The size of a result that is written without having just been read, as bypass_min counts it. */
static size_t cache_demand(const tutti_coll_t *coll)
{
    size_t bytes =
        tutti_coll_kind_in(coll->kind, TUTTI_COLLS_DST_BLOCKS) ? coll->total_bytes : coll->bytes;

    if (coll->in_place &&
        tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS | TUTTI_COLLS_REDUCING)) {
        return 0;
    }
    for (tutti_rank_t rank = 0; coll->dst.blocks && !coll->total_bytes && rank < coll->size;
         rank++) {
        bytes += coll->dst.blocks[rank].bytes;
    }
    bool has_no_source = coll->in_place || coll->kind == TUTTI_COLL_BCAST;
    return bytes / (has_no_source ? 2 : 1);
}

static bool exceeds_cache(const tutti_task_t *task)
{
    size_t bytes = cache_demand(&task->coll);

    return bytes && bytes >= pattern_context(task)->bypass_min;
}

/* Large pieces idle nobody in an exchange, nor where ranks take turns on the CPUs. */
static size_t choose_piece(const tutti_task_t *task)
{
    if (streamed_of(task)->paced) {
        return shm_even_piece(task->coll.bytes,
                              task->coll.size == 2 ? SHM_EAGER_BYTES : SHM_SMALL_PIECE);
    }
    return task->group->crowded ? SIZE_MAX : 0;
}

static ucc_status_t streamed_start(tutti_task_t *task, size_t slice, size_t single_copy_min)
{
    streamed_t *streamed = streamed_of(task);
    const tutti_coll_t *coll = &task->coll;
    bool reduces = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING) &&
                   (coll->kind != TUTTI_COLL_REDUCE || coll->rank == coll->root);
    shm_race_t *race = single_copy_min == SIZE_MAX || task->group->crowded
                           ? NULL
                           : race_find(pattern_context(task), coll, single_copy_min);
    bool exceeds = exceeds_cache(task);

    streamed->lap.race = NULL;
    if (race && !lap_begin(&streamed->lap, race, race_bytes(coll))) {
        single_copy_min = SIZE_MAX;
    }
    streamed->unsent = pattern_targets(coll, coll->kind);
    streamed->unread = pattern_sources(coll, coll->kind);
    streamed->ungathered = slice ? streamed->unread : 0;
    streamed->slice = slice;
    streamed->single_copy_min = single_copy_min;
    /* A call takes part in one race only. */
    streamed->past_cache =
        exceeds && (race || bypass_begin(&streamed->lap, task, cache_demand(coll)));
    /* A sender that reads the block for its own copy takes it out of the reader's cache. */
    bool rereads = !coll->in_place && tutti_coll_kind_in(coll->kind, UCC_COLL_TYPE_ALLGATHER |
                                                                         UCC_COLL_TYPE_ALLGATHERV);
    streamed->advised = !tutti_coll_kind_in(coll->kind, TUTTI_COLLS_REDUCING) && !rereads &&
                        !swaps_blocks(coll) && !exceeds && !task->group->crowded && !race;
    streamed->paced = !task->group->crowded && single_copy_min == SIZE_MAX && !coll->src.blocks &&
                      !coll->dst.blocks && !slice && (coll->size == 2 || sends_apart(task)) &&
                      !shm_is_wide(pattern_context(task), coll->bytes) && streamed->unsent &&
                      streamed->unread;
    streamed->piece = choose_piece(task);
    streamed->kept = pattern_keeps_block(coll, coll->kind) ? 0 : SHM_DONE;
    streamed->reduced = reduces ? 0 : SHM_DONE;
    streamed->shared = streamed->ungathered ? 0 : SHM_DONE;
    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        streamed->sent[rank] = streamed->received[rank] = 0;
    }
    /* A head start, like copying the own block, keeps ranks from polling a piece being written. */
    if (streamed->unsent && streamed->kept == SHM_DONE) {
        send_inputs(task);
    }
    return streamed_advance(task);
}

static ucc_status_t direct_start(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    /* With no own block to copy, nothing else would bring the source into the sender's cache. */
    bool single_copy =
        coll->in_place && coll->size == 2 &&
        tutti_coll_kind_in(coll->kind, UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV) &&
        !exceeds_cache(task);

    return streamed_start(task, 0, single_copy ? pattern_context(task)->single_copy_min : SIZE_MAX);
}

/*
 * The sender alone decides, message by message. It offers no buffer that is being overwritten, nor
 * one whose only reader would then work while the sender idles, or could use streaming stores.
 */
static ucc_status_t single_copy_start(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;

    if (coll->in_place && tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS) &&
        (coll->size == 2 || tutti_coll_kind_in(coll->kind, TUTTI_COLLS_DST_BLOCKS))) {
        return direct_start(task);
    }
    bool streams_to_one = coll->kind == TUTTI_COLL_SCATTERV && coll->size == 2 &&
                          coll->src.blocks &&
                          coll->src.blocks[!coll->rank].bytes >= pattern_context(task)->bypass_min;
    if (streams_to_one || (coll->kind == TUTTI_COLL_ALLTOALLV && exceeds_cache(task))) {
        return direct_start(task);
    }
    return streamed_start(task, 0, coll->total_bytes ? 0 : pattern_context(task)->single_copy_min);
}

static ucc_status_t sliced_start(tutti_task_t *task)
{
    return streamed_start(task, shm_equal_part(task->coll.bytes, task->coll.size), SIZE_MAX);
}

static void streamed_cancel(tutti_task_t *task)
{
    shm_cancel_send(pattern_context(task), &(shm_message_t){.task = task, .slot = SLOT_INPUT});
}

static bool waits_for(tutti_task_t *task, tutti_rank_t rank)
{
    const streamed_t *streamed = streamed_of(task);
    shm_endpoint_t *endpoint = shm_task_endpoint(task, rank);
    shm_message_t out = message_for(task, false, rank), in = message_for(task, true, rank);
    shm_message_t result = message_for(task, true, task->coll.rank);
    shm_message_t input = {.task = task, .slot = SLOT_INPUT};

    return (streamed->unsent >> rank & 1 &&
            shm_send_waits_for(&out, endpoint, streamed->sent[sends_apart(task) ? rank : 0])) ||
           (streamed->unread >> rank & 1 && shm_recv_waits_for(&input, endpoint, 0)) ||
           (streamed->ungathered >> rank & 1 && !streamed->unread &&
            shm_recv_waits_for(&in, endpoint, 0)) ||
           (!streamed->unread && shm_send_waits_for(&result, endpoint, streamed->shared));
}

static void streamed_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    for_each_rank(rank, pattern_others(&task->coll)) {
        if (waits_for(task, rank)) {
            visitor(visit, tutti_task_peer(task, rank));
        }
    }
}

#define STREAMED_OPS(start)                                                                        \
    {                                                                                              \
        pattern_prepare, start, streamed_advance, streamed_cancel, NULL, streamed_blockers         \
    }

const tutti_task_ops_t shm_direct_ops = STREAMED_OPS(direct_start);
const tutti_task_ops_t shm_single_copy_ops = STREAMED_OPS(single_copy_start);
const tutti_task_ops_t shm_sliced_ops = STREAMED_OPS(sliced_start);
