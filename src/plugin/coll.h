/* One call of a collective, normalised: bytes not elements, in-place resolved, no unused field. */
#pragma once

#include "datatype.h"

typedef uint32_t tutti_rank_t;

/* First the bit positions of ucc_coll_type_t, which are all that transports are asked to offer. */
typedef enum {
    TUTTI_COLL_ALLGATHER,
    TUTTI_COLL_ALLGATHERV,
    TUTTI_COLL_ALLREDUCE,
    TUTTI_COLL_ALLTOALL,
    TUTTI_COLL_ALLTOALLV,
    TUTTI_COLL_BARRIER,
    TUTTI_COLL_BCAST,
    TUTTI_COLL_FANIN,
    TUTTI_COLL_FANOUT,
    TUTTI_COLL_GATHER,
    TUTTI_COLL_GATHERV,
    TUTTI_COLL_REDUCE,
    TUTTI_COLL_REDUCE_SCATTER,
    TUTTI_COLL_REDUCE_SCATTERV,
    TUTTI_COLL_SCATTER,
    TUTTI_COLL_SCATTERV,
    TUTTI_COLL_SCAN, /* only a layer with TUTTI_COMPONENT_FLAG_SCANS is asked for these two */
    TUTTI_COLL_EXSCAN,
    TUTTI_COLL_KINDS,
    TUTTI_COLL_SEND = TUTTI_COLL_KINDS,
    TUTTI_COLL_RECV,
    TUTTI_COLL_NEIGHBORS,
    TUTTI_COLL_SETUP, /* the last step of making a team */
    TUTTI_COLL_ALL_KINDS
} tutti_coll_kind_t;

/* Sets of kinds, as masks of ucc_coll_type_t. */
enum {
    TUTTI_COLLS_ALL = (1 << TUTTI_COLL_SCAN) - 1, /* of UCC */
    TUTTI_COLLS_SCANS = 1 << TUTTI_COLL_SCAN | 1 << TUTTI_COLL_EXSCAN,
    TUTTI_COLLS_WITHOUT_DATA = UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT,
    TUTTI_COLLS_REDUCING = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE |
                           UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV |
                           TUTTI_COLLS_SCANS,
    TUTTI_COLLS_TO_ROOT =
        UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_REDUCE,
    TUTTI_COLLS_FROM_ROOT =
        UCC_COLL_TYPE_FANOUT | UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_BCAST,
    TUTTI_COLLS_ROOTED = TUTTI_COLLS_TO_ROOT | TUTTI_COLLS_FROM_ROOT,
    /* In a tutti_coll_t, their src, or their dst, has a block for each rank. */
    TUTTI_COLLS_SRC_BLOCKS = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV |
                             UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV |
                             UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV,
    TUTTI_COLLS_DST_BLOCKS = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV |
                             UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV |
                             UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
    /* Only the two ends of a message know its size, so even an empty one has to be sent. */
    TUTTI_COLLS_PAIRWISE_SIZES =
        UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_SCATTERV,
};

static inline bool tutti_coll_kind_in(tutti_coll_kind_t kind, unsigned kinds)
{
    return kinds >> kind & 1;
}

static inline bool tutti_coll_kind_is_message(tutti_coll_kind_t kind)
{
    return kind == TUTTI_COLL_SEND || kind == TUTTI_COLL_RECV;
}

/* A task's signature begins with the kind, and has room for 32. */
static inline tutti_coll_kind_t tutti_signature_kind(uint64_t signature)
{
    return (tutti_coll_kind_t)(signature % 32 < TUTTI_COLL_ALL_KINDS ? signature % 32
                                                                     : TUTTI_COLL_SETUP);
}

extern TUTTI_HIDDEN const char *const tutti_coll_kind_names[TUTTI_COLL_ALL_KINDS];
extern TUTTI_HIDDEN const char *const tutti_memory_type_names[UCC_MEMORY_TYPE_LAST];

typedef struct {
    int16_t type;   /* a ucc_memory_type_t, never UNKNOWN */
    int16_t device; /* 0 for host memory */
} tutti_memory_t;

#define TUTTI_MEMORY_HOST ((tutti_memory_t){UCC_MEMORY_TYPE_HOST, 0})

static inline bool tutti_memory_is_host(tutti_memory_t memory)
{
    return memory.type == UCC_MEMORY_TYPE_HOST;
}

static inline bool tutti_memory_equal(tutti_memory_t a, tutti_memory_t b)
{
    return a.type == b.type && a.device == b.device;
}

typedef struct {
    size_t offset, bytes;
} tutti_block_t;

typedef struct {
    char *base; /* may be NULL while blocks hold absolute addresses */
    const tutti_block_t
        *blocks; /* one for each rank in the vector forms; NULL where blocks are equal */
    tutti_memory_t memory;
} tutti_coll_buffer_t;

/* What the core has to put right first. No component sees a collective that has any of these. */
enum {
    TUTTI_COLL_OVERLAPS = 1 << 0,     /* src and dst share memory, and not by being in place */
    TUTTI_COLL_SHORT_SRC = 1 << 1,    /* a gathered src holds only short_src_bytes of its block */
    TUTTI_COLL_SPACED_DST = 1 << 2,   /* a gather's dst has an array of blocks, with gaps */
    TUTTI_COLL_LOOSE_COUNTS = 1 << 3, /* dst's sizes are upper bounds */
    TUTTI_COLL_BOUNCES = TUTTI_COLL_OVERLAPS | TUTTI_COLL_SHORT_SRC | TUTTI_COLL_SPACED_DST,
};

/*
 * With b = bytes and N = size; a side that this rank does not use is all zero:
 *
 *   kind               src                      dst                in place
 *   bcast              b                        the same buffer
 *   allreduce          b                        b                  src.base == dst.base
 *   reduce             b                        root: b            src.base == dst.base
 *   scan, exscan       b                        b (exscan: not 0)  src.base == dst.base
 *   allgather(v)       own block, b             N blocks           src is the own block of dst
 *   gather(v)          own block, b             root: N blocks     src is the own block of dst
 *   scatter(v)         root: N blocks           own block, b       dst is the own block of src
 *   reduce_scatter(v)  N packed blocks          own block, b       dst is the own block of src
 *   alltoall(v)        N blocks                 N blocks           src and dst are equal
 *   send (to root)     b
 *   recv (from root)                            b                  less than b may come
 *
 * in_place is a local fact, which must not change the messages that a rank exchanges. Even in
 * place, nothing outside dst is written. Fixed-size kinds never arrive with b = 0 from the caller.
 */
typedef struct {
    tutti_coll_kind_t kind;
    bool in_place;
    uint8_t detours;
    tutti_rank_t rank, size, root;
    size_t bytes;        /* 0 for alltoallv */
    size_t total_bytes;  /* the whole buffer, for selection: equal on all ranks, or else 0 */
    size_t element_size; /* a reduction may be cut only at multiples of this; 1 for other kinds */
    tutti_coll_buffer_t src, dst;
    tutti_reduction_t reduction;
    size_t short_src_bytes;
} tutti_coll_t;

/* Of a reduction: whether this rank has a dst. */
static inline bool tutti_coll_gets_result(const tutti_coll_t *coll)
{
    return coll->kind == TUTTI_COLL_REDUCE ? coll->rank == coll->root
                                           : coll->kind != TUTTI_COLL_EXSCAN || coll->rank > 0;
}

/* Block `index` of a side that has one for each rank. */
static inline tutti_block_t tutti_coll_block(const tutti_coll_t *coll,
                                             const tutti_coll_buffer_t *side, tutti_rank_t index)
{
    return side->blocks ? side->blocks[index] : (tutti_block_t){index * coll->bytes, coll->bytes};
}

/* In integers, since arithmetic on a NULL base is undefined. */
static inline char *tutti_coll_address(const tutti_coll_buffer_t *side, size_t offset)
{
    return (char *)((uintptr_t)side->base + offset); // NOLINT(performance-no-int-to-ptr)
}

/* Where a collective's intermediate results belong: on its device, if it has one. */
static inline tutti_memory_t tutti_coll_work_memory(const tutti_coll_t *coll)
{
    return tutti_memory_is_host(coll->dst.memory) ? coll->src.memory : coll->dst.memory;
}
