/* Who sends what to whom when a collective takes one step. With a constant kind it folds away. */
#pragma once

#include "components/tl/shm/channel.h"

enum {
    SHM_EAGER_MAX_RANKS = 64,
    SHM_STREAMED_MAX_RANKS = 16,
    SHM_PASSES_PER_TURN = 8, /* pieces of each stream, before other requests have their turn */
};

typedef uint64_t rank_set_t;

// NOLINTBEGIN(bugprone-macro-parentheses): `rank` is being declared
#define for_each_rank(rank, set)                                                                   \
    for (rank_set_t rank##_rest = (set), rank;                                                     \
         rank##_rest && (rank = __builtin_ctzll(rank##_rest), 1); rank##_rest &= rank##_rest - 1)
// NOLINTEND(bugprone-macro-parentheses)

static ALWAYS_INLINE rank_set_t rank_bit(tutti_rank_t rank)
{
    return UINT64_C(1) << rank;
}

static ALWAYS_INLINE rank_set_t pattern_others(const tutti_coll_t *coll)
{
    return (UINT64_MAX >> (64 - coll->size)) ^ rank_bit(coll->rank);
}

static ALWAYS_INLINE rank_set_t pattern_partners(const tutti_coll_t *coll, bool root_only,
                                                 bool by_root)
{
    if (root_only) {
        return coll->rank == coll->root ? 0 : rank_bit(coll->root);
    }
    return !by_root || coll->rank == coll->root ? pattern_others(coll) : 0;
}

static ALWAYS_INLINE rank_set_t pattern_targets(const tutti_coll_t *coll, tutti_coll_kind_t kind)
{
    return pattern_partners(coll, tutti_coll_kind_in(kind, TUTTI_COLLS_TO_ROOT),
                            tutti_coll_kind_in(kind, TUTTI_COLLS_FROM_ROOT));
}

static ALWAYS_INLINE rank_set_t pattern_sources(const tutti_coll_t *coll, tutti_coll_kind_t kind)
{
    return pattern_partners(coll, tutti_coll_kind_in(kind, TUTTI_COLLS_FROM_ROOT),
                            tutti_coll_kind_in(kind, TUTTI_COLLS_TO_ROOT));
}

/* Whether this rank copies a block from its own src to its own dst. */
static ALWAYS_INLINE bool pattern_keeps_block(const tutti_coll_t *coll, tutti_coll_kind_t kind)
{
    return tutti_coll_kind_in(kind, (TUTTI_COLLS_SRC_BLOCKS | TUTTI_COLLS_DST_BLOCKS) &
                                        ~TUTTI_COLLS_REDUCING) &&
           !coll->in_place &&
           (!tutti_coll_kind_in(kind, TUTTI_COLLS_ROOTED) || coll->rank == coll->root);
}

/* For messages of one piece; NULL for the vector kinds. */
const tutti_task_ops_t *shm_eager_ops(tutti_coll_kind_t kind);
extern TUTTI_HIDDEN const tutti_task_ops_t shm_slotted_ops; /* likewise, with a slot ring */
extern TUTTI_HIDDEN const tutti_task_ops_t shm_direct_ops, shm_single_copy_ops, shm_sliced_ops,
    shm_chain_ops, shm_halves_ops;

static inline shm_context_t *pattern_context(const tutti_task_t *task)
{
    return ((const shm_team_t *)task->offer->owner)->context;
}

static inline bool pattern_send(const shm_message_t *message, rank_set_t ranks, size_t ready,
                                size_t *cursor)
{
    shm_endpoint_t *endpoints[SHM_STREAMED_MAX_RANKS];
    unsigned count = 0;

    for_each_rank(rank, ranks) {
        endpoints[count++] = shm_task_endpoint(message->task, rank);
    }
    return shm_send(message, endpoints, count, ready, cursor);
}

/*
 * Reductions are cut at powers of two, which a user-defined element need not divide. And in one
 * step any rank may have to reach any other.
 */
static inline ucc_status_t pattern_prepare(tutti_task_t *task)
{
    shm_team_t *team = task->offer->owner;
    size_t element_size = task->coll.element_size;

    if (element_size > SHM_APART || element_size & (element_size - 1)) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    return likely(team->is_open) ? UCC_OK : shm_team_open(team);
}
