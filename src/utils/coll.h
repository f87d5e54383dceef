/* One call of a collective, normalised: bytes not elements, in-place resolved, no unused field. */
#ifndef TUTTI_UTILS_COLL_H
#define TUTTI_UTILS_COLL_H

#include "utils/datatype.h"

typedef uint32_t rank_t;

/* First the bit positions of ucc_coll_type_t, which are all that components are asked to offer. */
typedef enum {
    COLL_ALLGATHER,
    COLL_ALLGATHERV,
    COLL_ALLREDUCE,
    COLL_ALLTOALL,
    COLL_ALLTOALLV,
    COLL_BARRIER,
    COLL_BCAST,
    COLL_FANIN,
    COLL_FANOUT,
    COLL_GATHER,
    COLL_GATHERV,
    COLL_REDUCE,
    COLL_REDUCE_SCATTER,
    COLL_REDUCE_SCATTERV,
    COLL_SCATTER,
    COLL_SCATTERV,
    COLL_KINDS,
    COLL_SEND = COLL_KINDS,
    COLL_RECV,
    COLL_SETUP, /* the last step of making a team */
    COLL_ALL_KINDS
} coll_kind_t;

/* Sets of kinds, as masks of ucc_coll_type_t. */
enum {
    COLLS_ALL = (1 << COLL_KINDS) - 1,
    COLLS_WITHOUT_DATA = UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT,
    COLLS_REDUCING = UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE | UCC_COLL_TYPE_REDUCE_SCATTER |
                     UCC_COLL_TYPE_REDUCE_SCATTERV,
    COLLS_TO_ROOT =
        UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_REDUCE,
    COLLS_FROM_ROOT =
        UCC_COLL_TYPE_FANOUT | UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_BCAST,
    COLLS_ROOTED = COLLS_TO_ROOT | COLLS_FROM_ROOT,
    /* In a coll_t, their src, or their dst, has a block for each rank. */
    COLLS_SRC_BLOCKS = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_SCATTER |
                       UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_REDUCE_SCATTER |
                       UCC_COLL_TYPE_REDUCE_SCATTERV,
    COLLS_DST_BLOCKS = UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHER |
                       UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_ALLGATHERV,
    /* Only the two ends of a message know its size, so even an empty one has to be sent. */
    COLLS_PAIRWISE_SIZES = UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_SCATTERV,
};

static inline bool coll_kind_in(coll_kind_t kind, unsigned kinds)
{
    return kinds >> kind & 1;
}

static inline bool coll_kind_is_message(coll_kind_t kind)
{
    return kind == COLL_SEND || kind == COLL_RECV;
}

/* A task's signature begins with the kind, and has room for 32. */
static inline coll_kind_t signature_kind(uint64_t signature)
{
    return (coll_kind_t)size_min(signature % 32, COLL_ALL_KINDS - 1);
}

extern HIDDEN const char *const coll_kind_names[COLL_ALL_KINDS];
extern HIDDEN const char *const memory_type_names[UCC_MEMORY_TYPE_LAST];

typedef struct {
    int16_t type;   /* a ucc_memory_type_t, never UNKNOWN */
    int16_t device; /* 0 for host memory */
} memory_t;

#define MEMORY_HOST ((memory_t){UCC_MEMORY_TYPE_HOST, 0})

static inline bool memory_is_host(memory_t memory)
{
    return memory.type == UCC_MEMORY_TYPE_HOST;
}

static inline bool memory_equal(memory_t a, memory_t b)
{
    return a.type == b.type && a.device == b.device;
}

typedef struct {
    size_t offset, bytes;
} block_t;

typedef struct {
    char *base;            /* may be NULL while blocks hold absolute addresses */
    const block_t *blocks; /* one for each rank in the vector forms; NULL where blocks are equal */
    memory_t memory;
} coll_buffer_t;

/* What the core has to put right first. No component sees a collective that has any of these. */
enum {
    COLL_OVERLAPS = 1 << 0,     /* src and dst share memory, and not by being in place */
    COLL_SHORT_SRC = 1 << 1,    /* a gathered src holds only short_src_bytes of its block */
    COLL_SPACED_DST = 1 << 2,   /* a gather's dst has an array of blocks, with gaps */
    COLL_LOOSE_COUNTS = 1 << 3, /* dst's sizes are upper bounds */
    COLL_BOUNCES = COLL_OVERLAPS | COLL_SHORT_SRC | COLL_SPACED_DST,
};

/*
 * With b = bytes and N = size; a side that this rank does not use is all zero:
 *
 *   kind               src                      dst                in place
 *   bcast              b                        the same buffer
 *   allreduce          b                        b                  src.base == dst.base
 *   reduce             b                        root: b            src.base == dst.base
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
    coll_kind_t kind;
    bool in_place;
    uint8_t detours;
    rank_t rank, size, root;
    size_t bytes;        /* 0 for alltoallv */
    size_t total_bytes;  /* the whole buffer, for selection: equal on all ranks, or else 0 */
    size_t element_size; /* a reduction may be cut only at multiples of this; 1 for other kinds */
    coll_buffer_t src, dst;
    reduction_t reduction;
    size_t short_src_bytes;
} coll_t;

/* Block `index` of a side that has one for each rank. */
static inline block_t coll_block(const coll_t *coll, const coll_buffer_t *side, rank_t index)
{
    return side->blocks ? side->blocks[index] : (block_t){index * coll->bytes, coll->bytes};
}

/* In integers, since arithmetic on a NULL base is undefined. */
static inline char *coll_address(const coll_buffer_t *side, size_t offset)
{
    return (char *)((uintptr_t)side->base + offset); // NOLINT(performance-no-int-to-ptr)
}

/* Where a collective's intermediate results belong: on its device, if it has one. */
static inline memory_t coll_work_memory(const coll_t *coll)
{
    return memory_is_host(coll->dst.memory) ? coll->src.memory : coll->dst.memory;
}

#endif
