/*
 * "chain": reduce and allreduce where ranks take turns on the CPUs, so that what counts is the work
 * of all together, and that the sum stays in a cache.
 *
 * The first rank sends its input to all the others, in bounce buffers. Each of them in turn adds
 * its own input to such a piece where it lies, and then tells its successor with an empty record.
 * If the first rank had no bounce buffer, each has a copy of the piece, and the sum itself is sent
 * on. The last rank has the result, and in an allreduce streams it to all.
 */
#include "components/tl/shm/pattern.h"

enum { SLOT_FIRST, SLOT_SUM, SLOT_RESULT };

typedef struct {
    tutti_rank_t last;
    size_t added, passed; /* of the input */
    size_t result;        /* sent or received */
} chain_t;

static chain_t *chain_of(const tutti_task_t *task)
{
    return (chain_t *)task->state;
}

/* Counted along the chain. */
static tutti_rank_t own_link(const tutti_task_t *task)
{
    return (task->coll.rank + task->coll.size - 1 - chain_of(task)->last) % task->coll.size;
}

static shm_endpoint_t *link_endpoint(const tutti_task_t *task, tutti_rank_t link)
{
    return shm_task_endpoint(task, (chain_of(task)->last + 1 + link) % task->coll.size);
}

static bool is_last(const tutti_task_t *task)
{
    return task->coll.rank == chain_of(task)->last;
}

static shm_message_t input_of(const tutti_task_t *task, unsigned slot)
{
    return (shm_message_t){task, task->coll.src.base, task->coll.bytes, slot};
}

static shm_message_t result_of(const tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;

    return (shm_message_t){task, coll->dst.base, coll->bytes, SLOT_RESULT,
                           .past_cache =
                               !coll->in_place && coll->bytes >= pattern_context(task)->bypass_min};
}

/* These do at most one piece, and return UCC_OK if they did. */

static ucc_status_t send_to_others(const shm_message_t *message, size_t ready, size_t *cursor)
{
    return pattern_send(message, pattern_others(&message->task->coll), ready, cursor)
               ? UCC_OK
               : UCC_INPROGRESS;
}

/* `sum` is where the piece lies, which this rank may write to. */
static bool add_and_pass_on(const tutti_task_t *task, char *sum, size_t bytes, bool is_shared)
{
    const tutti_coll_t *coll = &task->coll;
    chain_t *chain = chain_of(task);
    size_t done = chain->passed;
    shm_message_t message = input_of(task, SLOT_SUM);

    if (chain->added == done) {
        shm_reduce_some(coll, is_last(task) ? coll->dst.base + done : sum,
                        (const void *[]){sum, message.data + done}, 2, bytes,
                        is_last(task) ? coll->reduction.divisor : 1);
        chain->added += bytes;
    }
    if (is_last(task)) {
        return shm_move_cursor(&message, bytes, &chain->passed);
    }
    shm_endpoint_t *successor = link_endpoint(task, own_link(task) + 1);
    if (is_shared) {
        return shm_announce(&message, successor) &&
               shm_move_cursor(&message, bytes, &chain->passed);
    }
    message.data = tutti_coll_address(&(tutti_coll_buffer_t){sum}, -done);
    return shm_send(&message, &successor, 1, done + bytes, &chain->passed);
}

static ucc_status_t pass_on(const tutti_task_t *task)
{
    size_t *passed = &chain_of(task)->passed, done = *passed;
    tutti_rank_t link = own_link(task);
    shm_message_t input = input_of(task, SLOT_FIRST), sum = input_of(task, SLOT_SUM);
    shm_piece_t first, previous = {0};

    if (link == 0) {
        return send_to_others(&input, SIZE_MAX, passed);
    }
    shm_endpoint_t *head = link_endpoint(task, 0), *predecessor = link_endpoint(task, link - 1);
    /* The head comes first: looking clears its channel of other requests, so that it can send. */
    ucc_status_t status = shm_peek(&input, head, done, &first);
    if (status != UCC_OK ||
        (link > 1 && (status = shm_peek(&sum, predecessor, done, &previous)) != UCC_OK)) {
        return status;
    }
    const shm_piece_t *piece = previous.data ? &previous : &first;
    if (!add_and_pass_on(task, (char *)piece->data, piece->bytes,
                         first.record->where == SHM_IN_BOUNCE)) {
        return UCC_INPROGRESS;
    }
    if (link > 1 && *passed >= done + piece->bytes) {
        shm_release(predecessor, &previous);
    }
    if (*passed >= done + first.bytes) {
        shm_release(head, &first);
    }
    return UCC_OK;
}

static ucc_status_t share_result(const tutti_task_t *task)
{
    chain_t *chain = chain_of(task);
    shm_message_t result = result_of(task);

    return is_last(task)
               ? send_to_others(&result, chain->passed, &chain->result)
               : shm_recv(&result, shm_task_endpoint(task, chain->last), SIZE_MAX, &chain->result);
}

static ucc_status_t chain_advance(tutti_task_t *task)
{
    const chain_t *chain = chain_of(task);

    for (unsigned pass = 0; pass < SHM_PASSES_PER_TURN; pass++) {
        ucc_status_t passing = chain->passed == SHM_DONE ? UCC_INPROGRESS : pass_on(task);
        ucc_status_t sharing =
            chain->result == SHM_DONE || passing < 0 ? passing : share_result(task);
        if (sharing < 0 || (chain->passed & chain->result) == SHM_DONE) {
            return sharing < 0 ? sharing : UCC_OK;
        }
        if (passing != UCC_OK && sharing != UCC_OK) {
            break;
        }
    }
    return UCC_INPROGRESS;
}

static ucc_status_t chain_start(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;

    *chain_of(task) = coll->kind == TUTTI_COLL_REDUCE ? (chain_t){coll->root, .result = SHM_DONE}
                                                      : (chain_t){coll->size - 1};
    return chain_advance(task);
}

/* A user's operation need not commute, and a 16-bit float would be rounded at every rank. */
static ucc_status_t chain_prepare(tutti_task_t *task)
{
    const tutti_reduction_t *reduction = &task->coll.reduction;

    return reduction->generic || reduction->datatype == TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT16) ||
                   reduction->datatype == TUTTI_DATATYPE_INDEX(UCC_DT_BFLOAT16)
               ? UCC_ERR_NOT_SUPPORTED
               : pattern_prepare(task);
}

static bool waits_for(const tutti_task_t *task, tutti_rank_t rank)
{
    const chain_t *chain = chain_of(task);
    shm_endpoint_t *endpoint = shm_task_endpoint(task, rank);
    shm_message_t input = input_of(task, SLOT_FIRST), sum = input_of(task, SLOT_SUM);
    shm_message_t result = result_of(task);
    tutti_rank_t link = own_link(task);

    if (link == 0 ? shm_send_waits_for(&input, endpoint, chain->passed)
                  : endpoint == link_endpoint(task, link - 1) &&
                        shm_recv_waits_for(link > 1 ? &sum : &input, endpoint, chain->passed)) {
        return true;
    }
    if (is_last(task)) {
        return chain->result < chain->passed &&
               shm_send_waits_for(&result, endpoint, chain->result);
    }
    return chain->passed == SHM_DONE
               ? rank == chain->last && shm_recv_waits_for(&result, endpoint, chain->result)
               : chain->added > chain->passed && endpoint == link_endpoint(task, link + 1);
}

static void chain_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    for_each_rank(rank, pattern_others(&task->coll)) {
        if (waits_for(task, rank)) {
            visitor(visit, tutti_task_peer(task, rank));
        }
    }
}

const tutti_task_ops_t shm_chain_ops = {.prepare = chain_prepare,
                                        .start = chain_start,
                                        .advance = chain_advance,
                                        .blockers = chain_blockers};
