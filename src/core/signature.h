/* The arguments that all ranks must agree on, in one word that travels with every message. */
#pragma once

#include "plugin/coll.h"
#include "utils/common.h"

#include <float.h>

enum {
    SIGNATURE_DATATYPE_SHIFT = 5,
    SIGNATURE_OP_SHIFT = 10,
    SIGNATURE_ROOT_SHIFT = 14,
    SIGNATURE_SIZE_SHIFT = 29,
};

_Static_assert(TUTTI_DATATYPE_GENERIC < 28, "codes 28 and 31 are for IEEE's float128");

/* float128 is x87's format on x86-64 and IEEE's on aarch64, so each has codes of its own. */
static inline uint64_t signature_datatype_code(unsigned datatype)
{
    bool is_ieee_quad =
        LDBL_MANT_DIG == 113 && (datatype == TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT128) ||
                                 datatype == TUTTI_DATATYPE_INDEX(UCC_DT_FLOAT128_COMPLEX));
    return datatype + (is_ieee_quad ? 14 : 0);
}

/* The size is in bytes, or a hash of the counts. A larger root or size is folded into its field. */
static inline uint64_t signature_pack(const tutti_coll_t *coll, uint64_t size)
{
    uint64_t root = (coll->root ^ coll->root >> 15) & 0x7fff;

    return coll->kind |
           signature_datatype_code(coll->reduction.datatype) << SIGNATURE_DATATYPE_SHIFT |
           (uint64_t)coll->reduction.op << SIGNATURE_OP_SHIFT | root << SIGNATURE_ROOT_SHIFT |
           (size ^ size >> 35) << SIGNATURE_SIZE_SHIFT;
}

/* "allreduce of 16 float32 (sum)". Any word is safe to pass. */
void signature_describe(uint64_t signature, char *text, size_t room);
/* "the count differs: rank 0 passed 16 float32, rank 1 passed 15 float32". */
void signature_compare(tutti_rank_t rank_a, uint64_t a, tutti_rank_t rank_b, uint64_t b, char *text,
                       size_t room);
