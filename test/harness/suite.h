/* The collective suite: hundreds of checked cases in one launch, for any transport or memory.
 *
 *     test_suite_t suite = {.job = {.ranks = 4, .hosts = 2, .env = {"UCC_TLS=ucp",
 * "UCC_STATS=y"}}}; CHECK_CONTAINS(test_suite(&suite), "tl/ucp allreduce ran");
 *
 * Every case gives each rank a different value at every index, poisons outputs, gaps and unused
 * arguments, guards both ends of each buffer, checks that sources are unchanged, and compares with
 * arithmetic of its own. Any refusal is a failure. */
#ifndef TEST_HARNESS_SUITE_H
#define TEST_HARNESS_SUITE_H

#include "harness/harness.h"

BEGIN_C_DECLS

typedef enum {
    SUITE_SIZES = UCC_BIT(0),       /* Zero to past 1 MiB, in and out of place, moving roots. */
    SUITE_TYPES = UCC_BIT(1),       /* Every datatype with every operation that suits it. */
    SUITE_SAME_BITS = UCC_BIT(2),   /* Sums that round agree on all ranks and on a repeat. */
    SUITE_PERSISTENT = UCC_BIT(3),  /* Reposts with new data, and callbacks. */
    SUITE_OUTSTANDING = UCC_BIT(4), /* Many at once; persistent and tagged ones in any order. */
    SUITE_ACTIVE_SETS = UCC_BIT(5), /* Broadcasts among some ranks. */
    SUITE_RANDOM = UCC_BIT(6),      /* Seeded mixtures of the above, at odd addresses. */
} suite_part_t;

/* Buffers that the host cannot touch. All three are called in the ranks; `copy` goes either way and
 * has finished when it returns. */
typedef struct {
    ucc_memory_type_t type;
    void *(*alloc)(size_t bytes);
    void (*release)(void *buffer);
    void (*copy)(void *to, const void *from, size_t bytes);
} suite_memory_t;

/* Zero means all, or the default, in every field. */
typedef struct {
    test_job_t job;
    unsigned parts;       /* Bits of suite_part_t. */
    uint64_t collectives; /* Bits of ucc_coll_type_t. */
    uint32_t datatypes;   /* SUITE_DATATYPE() bits. Others are replaced by float32. */
    size_t max_bytes;     /* Of a rank's largest buffer. */
    const suite_memory_t *memory;
    uint64_t host_ranks; /* A bit for each rank that keeps to host memory nonetheless. */
    /* In place of ucc_collective_post(). */
    ucc_status_t (*post)(const test_rank_t *self, ucc_coll_req_h request);
} test_suite_t;

#define SUITE_DATATYPE(datatype) (1u << ((datatype) >> UCC_DATATYPE_SHIFT))

/* Launches `suite->job`, and returns the ranks' stderr. */
const char *test_suite(const test_suite_t *suite);

/* The same cases on a team of the caller's, for which `self` gives rank, size and OOB. */
void test_suite_on(const test_suite_t *suite, const test_rank_t *self);

/* One case. All ranks pass the same one. */
typedef struct {
    ucc_coll_type_t collective;
    ucc_datatype_t datatype; /* Zero is int8. */
    ucc_reduction_op_t op;
    size_t count; /* Of one block. Those of a vector collective vary around it, and some are 0. */
    int root;
    bool in_place;
    bool wide_counts, wide_displacements;
    bool packed;     /* Vector blocks lie in rank order without gaps, and the flags say so. */
    bool absolute;   /* Vector buffers are NULL, and displacements are addresses (bytes only). */
    bool bytes_in;   /* The source is described as bytes, where nothing is reduced. */
    bool detect;     /* The memory type is UNKNOWN. */
    bool misaligned; /* Buffers begin at odd addresses, different on each rank. */
    bool callback;   /* Has one, which must run once for each post. */
    bool rounding;   /* Real sums round, so they are checked to a tolerance and for equal bits. */
    int reposts;     /* If non-zero, it is persistent. */
    int tag;         /* If non-zero. */
    unsigned seed;   /* Of the values and the vector layouts. */
    struct {
        int start, stride, size;
    } active_set;
} suite_case_t;

/* `suite` may be NULL. */
void test_suite_case(const test_suite_t *suite, const test_rank_t *self, const suite_case_t *spec);

END_C_DECLS

#endif
