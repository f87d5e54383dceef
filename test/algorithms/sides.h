/* What each collective's buffers hold, for the tests' own reckoning. */
#ifndef TEST_ALGORITHMS_SIDES_H
#define TEST_ALGORITHMS_SIDES_H

#include "algorithms/algorithm.h"

enum {
    KINDS_ALLTOALL = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV,
    KINDS_VECTOR_FORMS =
        TUTTI_COLLS_PAIRWISE_SIZES | UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_REDUCE_SCATTERV,
};

typedef enum { SIDE_NONE, SIDE_OWN, SIDE_VECTOR, SIDE_BLOCKS } side_t;

static inline side_t side_of(tutti_coll_kind_t kind, buffer_t buffer, bool is_root)
{
    bool src = buffer == BUFFER_SRC;
    side_t at_root = is_root ? SIDE_BLOCKS : SIDE_NONE;
    switch (kind) {
    case TUTTI_COLL_ALLREDUCE:
    case TUTTI_COLL_BCAST:
    case TUTTI_COLL_SCAN:
        return SIDE_VECTOR;
    case TUTTI_COLL_EXSCAN: /* the root of a kind without one is rank 0 */
        return src || !is_root ? SIDE_VECTOR : SIDE_NONE;
    case TUTTI_COLL_REDUCE:
        return src || is_root ? SIDE_VECTOR : SIDE_NONE;
    case TUTTI_COLL_ALLGATHER:
    case TUTTI_COLL_ALLGATHERV:
        return src ? SIDE_OWN : SIDE_BLOCKS;
    case TUTTI_COLL_GATHER:
    case TUTTI_COLL_GATHERV:
        return src ? SIDE_OWN : at_root;
    case TUTTI_COLL_SCATTER:
    case TUTTI_COLL_SCATTERV:
        return src ? at_root : SIDE_OWN;
    case TUTTI_COLL_REDUCE_SCATTER:
    case TUTTI_COLL_REDUCE_SCATTERV:
        return src ? SIDE_BLOCKS : SIDE_OWN;
    default:
        return tutti_coll_kind_in(kind, KINDS_ALLTOALL) ? SIDE_BLOCKS : SIDE_NONE;
    }
}

/* How many ranks' inputs make a rank's result in a reduction. */
static inline tutti_rank_t inputs_of(tutti_coll_kind_t kind, tutti_rank_t rank, tutti_rank_t size)
{
    return kind == TUTTI_COLL_SCAN ? rank + 1 : kind == TUTTI_COLL_EXSCAN ? rank : size;
}

#endif
