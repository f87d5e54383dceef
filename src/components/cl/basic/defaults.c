/*
 * Which algorithm runs when no rule says. Few rounds win while latency dominates, and few bytes
 * after that; a message costs more on a network, so the change comes later there.
 */
#include "components/cl/basic/basic.h"

static void choose(basic_default_t **next, const char *algorithm, size_t from, size_t to)
{
    if (from < to) {
        *(*next)++ = (basic_default_t){algorithm, from, to};
    }
}

static void choose_by_size(basic_default_t **next, const char *small, size_t change,
                           const char *large)
{
    choose(next, small, 0, change);
    choose(next, large, change, SIZE_MAX);
}

static void choose_allreduce(basic_default_t **next, tutti_rank_t size, bool network)
{
    /* Two ranks send the same bytes either way, and splitting only halves the arithmetic. */
    size_t split = size > 2 ? 4 * KIB : 32 * KIB;
    split *= network ? 4 : 1;
    /* Other sizes fold some ranks into others, which a ring avoids. */
    tutti_rank_t rest = size >> __builtin_ctz(size);
    if (rest != 1 && rest != 3 && rest != 9) {
        choose(next, "ring", size * (network ? 64 * KIB : 16 * KIB), SIZE_MAX);
    }
    choose_by_size(next, "knomial", split, "sra_knomial");
}

unsigned basic_defaults(tutti_coll_kind_t kind, tutti_rank_t size, bool network,
                        basic_default_t defaults[BASIC_MAX_DEFAULTS])
{
    basic_default_t *choices = defaults;
    size_t small_blocks = size * (network ? 8 * KIB : 2 * KIB);
    size_t long_vector = size <= 2 ? SIZE_MAX : network ? 64 * KIB : 16 * KIB;

    switch (kind) {
    case TUTTI_COLL_ALLREDUCE:
        choose_allreduce(&choices, size, network);
        break;
    case TUTTI_COLL_BCAST:
        choose(&choices, "dbt", size_max(long_vector, MIB), SIZE_MAX);
        choose_by_size(&choices, "knomial", long_vector, "sag_knomial");
        break;
    case TUTTI_COLL_REDUCE:
        choose_by_size(&choices, "knomial", long_vector, "srg");
        break;
    case TUTTI_COLL_ALLGATHER:
    case TUTTI_COLL_ALLGATHERV:
        choose(&choices, "knomial", 0, size <= 4 ? SIZE_MAX : 0);
        choose_by_size(&choices, "bruck", small_blocks, "ring");
        break;
    case TUTTI_COLL_REDUCE_SCATTER:
    case TUTTI_COLL_REDUCE_SCATTERV:
        if (size > 8) {
            choose(&choices, "knomial", 0, small_blocks);
            choose(&choices, "ring", small_blocks, network ? SIZE_MAX : 0);
        }
        choose(&choices, "pairwise", 0, SIZE_MAX);
        break;
    case TUTTI_COLL_ALLTOALL:
        choose_by_size(&choices, "bruck", size > 16 ? small_blocks / 16 : 0, "pairwise");
        break;
    case TUTTI_COLL_ALLTOALLV:
        choose(&choices, "pairwise", 0, SIZE_MAX);
        break;
    case TUTTI_COLL_GATHER:
    case TUTTI_COLL_SCATTER:
        choose_by_size(&choices, "knomial", size > 8 ? small_blocks / 2 : 0, "linear");
        break;
    case TUTTI_COLL_SCAN:
    case TUTTI_COLL_EXSCAN:
        /* A chain pays off once there is a fragment for each of its links. */
        choose_by_size(&choices, "doubling", size * (128 * KIB), "chain");
        break;
    case TUTTI_COLL_GATHERV:
    case TUTTI_COLL_SCATTERV:
        choose(&choices, "linear", 0, SIZE_MAX);
        break;
    default:
        choose(&choices, kind == TUTTI_COLL_BARRIER ? "dissemination" : "knomial", 0, SIZE_MAX);
    }
    return choices - defaults;
}
