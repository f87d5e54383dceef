/* Which native collective runs when. What is left goes to the algorithms of cl/basic. */
#include "components/tl/shm/helped.h"
#include "components/tl/shm/slots.h"

#include <stdlib.h>

/* What a rank may read from its peers in all, before splitting an allreduce pays. */
#define DIRECT_ALLREDUCE_BYTES (12 * KIB)
/* Below this, a second step costs more than adding only half the vector saves. */
#define HALVES_LEAST_BYTES (64 * KIB)

enum { DIRECT, SLICED, SINGLE_COPY, CHAIN, HALVES };

static const tutti_method_t methods[] = {
    [DIRECT] = {"direct", TUTTI_COLLS_ALL, "one step: each rank writes to all that need its data"},
    [SLICED] = {"sliced", UCC_COLL_TYPE_ALLREDUCE,
                "each rank reduces a slice and shares it, as one pipeline"},
    [SINGLE_COPY] = {"single_copy",
                     TUTTI_COLLS_ALL & ~(TUTTI_COLLS_REDUCING | TUTTI_COLLS_WITHOUT_DATA),
                     "as direct, but receivers read the senders' buffers where they may"},
    [CHAIN] = {"chain", UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE,
               "each rank adds its input to its predecessor's sum, as one pipeline"},
    [HALVES] = {"halves", UCC_COLL_TYPE_ALLREDUCE,
                "of two ranks: each sums one half in the buffers that it arrives in"},
};

const tutti_method_t *shm_method(unsigned index)
{
    return index < ARRAY_LENGTH(methods) ? &methods[index] : NULL;
}

ucc_status_t shm_team_create(tutti_tl_context_t *context, const tutti_group_t *group, void **made)
{
    if (group->size < 2 || group->size > SHM_EAGER_MAX_RANKS) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    shm_team_t *team = calloc(1, sizeof *team + group->size * sizeof(shm_endpoint_t *));
    if (!team) {
        return UCC_ERR_NO_MEMORY;
    }
    team->context = (shm_context_t *)context;
    team->group = group;
    for (tutti_rank_t rank = 0; rank < group->size; rank++) {
        team->endpoints[rank] = (shm_endpoint_t *)group->peers[rank]->endpoints[context->index];
        if (!team->endpoints[rank] && rank != group->rank) {
            free(team);
            return UCC_ERR_NOT_SUPPORTED;
        }
    }
    *made = team;
    return UCC_OK;
}

void shm_team_destroy(void *owner)
{
    slots_leave(owner);
    free(owner);
}

COLD ucc_status_t shm_team_open(shm_team_t *team)
{
    for (tutti_rank_t rank = 0; rank < team->group->size; rank++) {
        shm_endpoint_t *endpoint = team->endpoints[rank];
        if (endpoint && !endpoint->in && !shm_endpoint_open(endpoint)) {
            return UCC_ERR_NO_RESOURCE;
        }
    }
    team->is_open = true;
    return UCC_OK;
}

static void add(tutti_offers_t *offers, shm_team_t *team, unsigned method,
                const tutti_task_ops_t *ops, size_t from, size_t to)
{
    offers->add(offers, &(tutti_offer_t){.method = &methods[method],
                                         .ops = ops,
                                         .provider = &shm_iface.component,
                                         .owner = team,
                                         .memory_types = 1u << UCC_MEMORY_TYPE_HOST,
                                         .from = from,
                                         .to = from < to ? to : 0});
}

/* How many of a call's messages make up its total_bytes. */
static size_t messages_in_total(const tutti_group_t *group, tutti_coll_kind_t kind)
{
    return tutti_coll_kind_in(kind, TUTTI_COLLS_SRC_BLOCKS | TUTTI_COLLS_DST_BLOCKS) ? group->size
                                                                                     : 1;
}

/*
 * In a larger group, trees and levels beat everyone watching everyone. But where ranks take turns
 * on the CPUs, each step of a tree waits for a turn.
 */
static bool prefers_one_step(const tutti_group_t *group)
{
    return group->size <= SHM_STREAMED_MAX_RANKS || group->crowded;
}

/*
 * The size from which reading every rank's whole vector costs more than splitting it, which adds a
 * step, and on a crowded host a turn for every rank.
 */
static size_t direct_limit(const tutti_group_t *group, tutti_coll_kind_t kind)
{
    if (kind == TUTTI_COLL_ALLREDUCE && group->size > 2) {
        return DIRECT_ALLREDUCE_BYTES * (group->crowded ? 10 : 1) / (group->size - 1) + 1;
    }
    return kind == TUTTI_COLL_REDUCE && group->size > 4 && !group->crowded ? DIRECT_ALLREDUCE_BYTES
                                                                           : SIZE_MAX;
}

/*
 * One copy by the kernel beats two through shared memory where a sender would copy for each reader,
 * from where the buffers leave the core's own cache until they need streaming stores. Below that
 * it wins only on a source that hardly changes, which advice.h looks for. Only rank 0's
 * caches are known alike on all ranks.
 */
static void add_single_copy(tutti_offers_t *offers, shm_team_t *team, tutti_coll_kind_t kind)
{
    const tutti_place_t *place = &team->group->peers[0]->place;
    size_t from = shm_single_copy_min(place) * team->group->size, to = 0;

    if (kind == TUTTI_COLL_SCATTERV || kind == TUTTI_COLL_ALLTOALLV) {
        from = 0; /* it is decided for each message */
        to = SIZE_MAX;
    } else if (kind == TUTTI_COLL_SCATTER) {
        to = team->group->size > 2 ? SIZE_MAX : 2 * shm_bypass_min(place, 2);
    } else if (kind == TUTTI_COLL_ALLTOALL) {
        to = shm_bypass_min(place, team->group->size);
    } else if (team->group->size == 2 &&
               (kind == TUTTI_COLL_ALLGATHER || kind == TUTTI_COLL_ALLGATHERV)) {
        /* The sender reads its block anyway, so the gain is only for blocks of about L2's size. */
        to = size_min(8 * from, shm_bypass_min(place, 2));
        from *= 3;
    }
    add(offers, team, SINGLE_COPY, &shm_single_copy_ops, from, to);
}

void shm_offer(void *owner, tutti_coll_kind_t kind, tutti_offers_t *offers)
{
    shm_team_t *team = owner;
    const tutti_group_t *group = team->group;
    bool one_step = prefers_one_step(group);
    size_t limit = direct_limit(group, kind);
    size_t eager_end =
        shm_eager_ops(kind) ? SHM_RING_PIECE * messages_in_total(group, kind) + 1 : 0;

    if (eager_end) {
        bool slotted =
            group->size >= SHM_SLOTS_MIN_RANKS && tutti_coll_kind_in(kind, SHM_SLOTS_KINDS);
        add(offers, team, DIRECT, slotted ? &shm_slotted_ops : shm_eager_ops(kind), 0,
            one_step ? size_min(eager_end, limit) : 0);
    }
    if (group->size > SHM_STREAMED_MAX_RANKS ||
        tutti_coll_kind_in(kind, TUTTI_COLLS_WITHOUT_DATA)) {
        return;
    }
    if (tutti_coll_kind_in(kind, methods[SINGLE_COPY].kinds)) {
        add_single_copy(offers, team, kind);
    }
    if (tutti_coll_kind_in(kind, methods[CHAIN].kinds)) {
        add(offers, team, CHAIN, &shm_chain_ops,
            group->size * (kind == TUTTI_COLL_REDUCE ? 8 * KIB : 128 * KIB),
            group->crowded && group->size > 4 ? SIZE_MAX : 0);
    }
    if (kind == TUTTI_COLL_ALLREDUCE && group->size == 2) {
        size_t to = shm_team_is_wide(team, 2) ? SHM_WIDE_LEAST_MESSAGE : SIZE_MAX;
        add(offers, team, HALVES, &shm_halves_ops, HALVES_LEAST_BYTES, group->crowded ? 0 : to);
    }
    add(offers, team, DIRECT, &shm_direct_ops, eager_end, limit);
    /* A root with about a thread for each rank does as much as the ranks would together. */
    if (kind == TUTTI_COLL_REDUCE && limit != SIZE_MAX && shm_team_is_wide(team, group->size)) {
        add(offers, team, DIRECT, &shm_direct_ops, SHM_WIDE_LEAST_MESSAGE, SIZE_MAX);
    }
    if (kind == TUTTI_COLL_ALLREDUCE) {
        add(offers, team, SLICED, &shm_sliced_ops, limit, SIZE_MAX);
    }
}
