#include "components/cl/basic/basic.h"

#define FIELD(name, fallback, doc, type, member, flags, least, most)                               \
    {                                                                                              \
        name, fallback, doc, type, offsetof(basic_config_t, member), flags, NULL, least, most      \
    }
#define RADIX(name, member, what)                                                                  \
    FIELD(name, "auto", "The radix of " what ".", TUTTI_CONFIG_UINT, member, TUTTI_CONFIG_SHARED,  \
          2, ALGORITHM_MAX_WIDTH)

const tutti_config_field_t basic_config_fields[] = {
    RADIX("KN_RADIX", radix, "every algorithm whose own radix is auto"),
    RADIX("ALLGATHER_KN_RADIX", radixes[TUTTI_COLL_ALLGATHER], "allgather(v)'s knomial and bruck"),
    RADIX("ALLREDUCE_KN_RADIX", radixes[TUTTI_COLL_ALLREDUCE], "allreduce's knomial"),
    RADIX("ALLREDUCE_SRA_KN_RADIX", split_radixes[TUTTI_COLL_ALLREDUCE], "allreduce's sra_knomial"),
    RADIX("BARRIER_KN_RADIX", radixes[TUTTI_COLL_BARRIER], "barrier's knomial and dissemination"),
    RADIX("BCAST_KN_RADIX", radixes[TUTTI_COLL_BCAST], "bcast's knomial"),
    RADIX("BCAST_SAG_KN_RADIX", split_radixes[TUTTI_COLL_BCAST], "bcast's sag_knomial"),
    RADIX("FANIN_KN_RADIX", radixes[TUTTI_COLL_FANIN], "fanin's knomial"),
    RADIX("FANOUT_KN_RADIX", radixes[TUTTI_COLL_FANOUT], "fanout's knomial"),
    RADIX("GATHER_KN_RADIX", radixes[TUTTI_COLL_GATHER], "gather's knomial"),
    RADIX("REDUCE_KN_RADIX", radixes[TUTTI_COLL_REDUCE], "reduce's knomial"),
    RADIX("REDUCE_SRG_KN_RADIX", split_radixes[TUTTI_COLL_REDUCE], "reduce's srg"),
    RADIX("REDUCE_SCATTER_KN_RADIX", radixes[TUTTI_COLL_REDUCE_SCATTER],
          "reduce_scatter(v)'s knomial"),
    RADIX("SCATTER_KN_RADIX", radixes[TUTTI_COLL_SCATTER], "scatter's knomial"),
    FIELD("PAIRWISE_WINDOW", "8",
          "How many peers the pairwise and linear algorithms serve at once.", TUTTI_CONFIG_UINT,
          pairwise_window, TUTTI_CONFIG_SHARED, 1, ALGORITHM_MAX_WIDTH),
    FIELD("FRAGMENT_SIZE", "512K", "The longest message. Larger collectives run in fragments.",
          TUTTI_CONFIG_SIZE, fragment_size, TUTTI_CONFIG_SHARED, 64, 1024 * MIB),
    FIELD("FRAGMENT_WINDOW", "4", "How many fragments of a collective are in flight at once.",
          TUTTI_CONFIG_UINT, fragment_window, TUTTI_CONFIG_SHARED, 1, 64),
    FIELD("HOST_REDUCE_SIZE", "16K",
          "With GPU-direct, device buffers up to this size are still reduced on the host.",
          TUTTI_CONFIG_SIZE, host_reduce_size, 0, 0, 1024 * MIB),
    {0},
};

static unsigned auto_radix(const algorithm_t *algorithm, const tutti_coll_t *coll)
{
    /* These send the whole vector to every partner, so a higher radix costs bandwidth. */
    bool repeats =
        algorithm->width == WIDTH_RADIX && tutti_coll_kind_in(coll->kind, COLLS_ONE_VECTOR);
    return repeats && coll->bytes > 8 * KIB ? 2 : 4;
}

unsigned basic_width(const basic_config_t *config, const algorithm_t *algorithm,
                     const tutti_coll_t *coll)
{
    if (algorithm->width == WIDTH_WINDOW) {
        return config->pairwise_window;
    }
    /* A vector form follows its plain one, and shares its setting. */
    bool vector = coll->kind == TUTTI_COLL_ALLGATHERV || coll->kind == TUTTI_COLL_REDUCE_SCATTERV;
    const unsigned *radixes =
        algorithm->width == WIDTH_RADIX ? config->radixes : config->split_radixes;
    unsigned radix = algorithm->width == WIDTH_TWO ? 2 : radixes[coll->kind - vector];
    radix = radix != TUTTI_CONFIG_AUTO ? radix : config->radix;
    return radix != TUTTI_CONFIG_AUTO ? radix : auto_radix(algorithm, coll);
}
