/* Inputs of arbitrary bits, rich in the values on which implementations tend to differ. */
#ifndef TEST_MEMORY_NOISE_H
#define TEST_MEMORY_NOISE_H

#include "harness/reference.h"

#include <ucc/api/uccx.h>

/* The values of UCC_MC_CPU_VECTORS that this architecture has. */
#ifdef __aarch64__
#define VECTOR_SETS "portable", "neon"
#else
#define VECTOR_SETS "portable", "avx2", "avx512"
#endif

static inline size_t noise_element_size(ucc_datatype_t datatype)
{
    if (datatype < UCCX_DT_INT32_INDEX) {
        return reference_size(datatype);
    }
    return datatype == UCCX_DT_INT32_INDEX || datatype == UCCX_DT_FLOAT32_INDEX ? 8 : 16;
}

static inline bool noise_suits(ucc_datatype_t datatype, ucc_reduction_op_t op)
{
    return datatype < UCCX_DT_INT32_INDEX ? reference_suits(datatype, op)
                                          : op == UCC_OP_MINLOC || op == UCC_OP_MAXLOC;
}

/* Words that are zeros, infinities, NaNs and subnormals in one floating type or another. */
static inline void noise_fill(uint64_t seed, size_t bytes, void *out)
{
    static const uint64_t special[] = {0,
                                       0,
                                       0x8000000000000000,
                                       0x8000000080000000,
                                       0x8000800080008000,
                                       0x7ff0000000000000,
                                       0xff8000007f800000,
                                       0xfc007c007f80ff80,
                                       0xffffffffffffffff,
                                       0x0001000200030001,
                                       0x3c003c013f803f81,
                                       0x3ff0000000000001};

    for (size_t at = 0; at < bytes; at += 8) {
        uint64_t word = reference_hash(seed, at), pick = reference_hash(word, 1) % 24;
        word = pick < TEST_LENGTH(special) ? special[pick] : word;
        memcpy((char *)out + at, &word, bytes - at < 8 ? bytes - at : 8);
    }
}

#endif
