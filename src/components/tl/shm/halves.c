/*
 * "halves": an allreduce of two ranks, each of which sums one half of the vector.
 *
 * A rank sends the other half of its input in pieces. Its peer adds its own input to a piece where
 * it lies, in an eager buffer, copies the sum out and passes the same buffer back. So each element
 * is added once and not twice, and the result is written by plain copies. A piece that came another
 * way is summed into the result, and sent from there.
 */
#include "components/tl/shm/advice.h"
#include "components/tl/shm/pattern.h"

enum { SLOT_INPUT, SLOT_SUM };

typedef struct {
    size_t sent, received; /* of the peer's half */
    size_t summed, shared; /* of the own half */
    size_t piece;
    bool past_cache;
    shm_lap_t lap;
} halves_t;

static halves_t *halves_of(const tutti_task_t *task)
{
    return (halves_t *)task->state;
}

static shm_endpoint_t *peer_of(const tutti_task_t *task)
{
    return shm_task_endpoint(task, !task->coll.rank);
}

static size_t first_half_bytes(const tutti_coll_t *coll)
{
    return size_min(shm_equal_part(coll->bytes, 2), coll->bytes);
}

static shm_message_t half(const tutti_task_t *task, unsigned slot, tutti_rank_t rank)
{
    const tutti_coll_t *coll = &task->coll;
    size_t first = first_half_bytes(coll);

    return (shm_message_t){
        task,
        tutti_coll_address(slot == SLOT_SUM ? &coll->dst : &coll->src, rank ? first : 0),
        rank ? coll->bytes - first : first,
        slot,
        halves_of(task)->piece,
        .past_cache = halves_of(task)->past_cache};
}

/* UCC_OK if it summed a piece. */
static ucc_status_t sum_piece(const tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    halves_t *halves = halves_of(task);
    shm_endpoint_t *peer = peer_of(task);
    shm_message_t input = half(task, SLOT_INPUT, coll->rank);
    shm_message_t sum = half(task, SLOT_SUM, coll->rank);
    size_t done = halves->summed;
    shm_piece_t piece;
    const void *sources[2];
    ucc_status_t status = shm_peek(&input, peer, done, &piece);

    if (status != UCC_OK) {
        return status;
    }
    bool goes_back =
        piece.record->where == SHM_IN_EAGER && halves->shared == done && shm_has_room(peer, 0);
    if (piece.bytes) {
        sources[coll->rank] = input.data + done;
        sources[!coll->rank] = piece.data;
        status = shm_reduce(coll, goes_back ? (char *)piece.data : sum.data + done, sources,
                            piece.bytes);
    }
    if (goes_back && sum.past_cache) {
        shm_copy_past_cache(sum.data + done, piece.data, piece.bytes,
                            input.data + done + piece.bytes);
    } else if (goes_back) {
        copy_data(sum.data + done, piece.data, piece.bytes);
    }
    shm_release(peer, &piece);
    shm_move_cursor(&sum, piece.bytes, &halves->summed);
    if (goes_back && status == UCC_OK) {
        shm_pass_eager(peer, &sum, done, piece.bytes);
        halves->shared = halves->summed;
    }
    return status;
}

/* One piece of input is ahead of the sums, which is as far as the eager buffers reach. */
static size_t input_ready(const halves_t *halves)
{
    return halves->summed == SHM_DONE ? SIZE_MAX : halves->summed + halves->piece;
}

static bool send_pieces(const tutti_task_t *task)
{
    halves_t *halves = halves_of(task);
    shm_endpoint_t *peer = peer_of(task);
    shm_message_t sum = half(task, SLOT_SUM, task->coll.rank);
    shm_message_t input = half(task, SLOT_INPUT, !task->coll.rank);
    bool moved = halves->shared < halves->summed &&
                 shm_send(&sum, &peer, 1, halves->summed, &halves->shared);

    return shm_send(&input, &peer, 1, input_ready(halves), &halves->sent) || moved;
}

/* Inputs and sums are taken in turn, as they were sent, so that neither is in the other's way. */
static bool expects_sum(const halves_t *halves)
{
    return halves->received < halves->summed;
}

static ucc_status_t halves_advance(tutti_task_t *task)
{
    halves_t *halves = halves_of(task);
    shm_message_t theirs = half(task, SLOT_SUM, !task->coll.rank);

    for (unsigned pass = 0; pass < 2 * SHM_PASSES_PER_TURN; pass++) {
        bool moved = send_pieces(task);
        ucc_status_t status = UCC_INPROGRESS;

        if (expects_sum(halves)) {
            status = shm_recv(&theirs, peer_of(task), SIZE_MAX, &halves->received);
        } else if (halves->summed != SHM_DONE) {
            status = sum_piece(task);
        }
        if (status < 0) {
            return status;
        }
        if ((halves->sent & halves->received & halves->shared) == SHM_DONE) {
            lap_end(&halves->lap);
            return UCC_OK;
        }
        if (!moved && status != UCC_OK) {
            break;
        }
    }
    return UCC_INPROGRESS;
}

static ucc_status_t halves_start(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    halves_t *halves = halves_of(task);

    *halves = (halves_t){.piece = shm_even_piece(first_half_bytes(coll), SHM_EAGER_BYTES)};
    halves->past_cache = !coll->in_place && coll->bytes >= pattern_context(task)->bypass_min &&
                         bypass_begin(&halves->lap, task, coll->bytes);
    return halves_advance(task);
}

static ucc_status_t halves_prepare(tutti_task_t *task)
{
    return task->coll.size == 2 ? pattern_prepare(task) : UCC_ERR_NOT_SUPPORTED;
}

static void halves_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const halves_t *halves = halves_of(task);
    shm_endpoint_t *peer = peer_of(task);
    shm_message_t input = half(task, SLOT_INPUT, !task->coll.rank);
    shm_message_t sum = half(task, SLOT_SUM, task->coll.rank);

    if ((expects_sum(halves) ? shm_recv_waits_for(&sum, peer, halves->received)
                             : shm_recv_waits_for(&input, peer, halves->summed)) ||
        (halves->summed == SHM_DONE && shm_send_waits_for(&sum, peer, halves->shared))) {
        visitor(visit, peer->base.peer);
    }
}

const tutti_task_ops_t shm_halves_ops = {.prepare = halves_prepare,
                                         .start = halves_start,
                                         .advance = halves_advance,
                                         .blockers = halves_blockers};
