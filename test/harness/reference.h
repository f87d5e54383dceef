/* The suite's inputs and expected results. Shares no code with the library. */
#ifndef TEST_HARNESS_REFERENCE_H
#define TEST_HARNESS_REFERENCE_H

#include "harness/harness.h"

typedef struct {
    ucc_datatype_t datatype;
    ucc_reduction_op_t op;
    int ranks;
    uint64_t seed;
    bool rounding;    /* Otherwise every partial result is exact, in any order. */
    bool scale_first; /* AVG may divide its inputs, as NCCL does. */
    bool overflowing; /* An average's sum may be too large for float16, or an integer to 64 bits. */
} reference_t;

uint64_t reference_hash(uint64_t a, uint64_t b);
size_t reference_size(ucc_datatype_t datatype);
const char *reference_name(ucc_datatype_t datatype);
bool reference_suits(ucc_datatype_t datatype, ucc_reduction_op_t op);

/* A stream of bytes that depends on `key`, for collectives that only move data. */
void reference_bytes(uint64_t key, size_t bytes, void *out);

/* Elements `first` onwards of one rank's input to a reduction. */
void reference_input(const reference_t *reference, int rank, size_t first, size_t count, void *out);

/* Fails the test unless `got` holds elements `first` onwards of the result. */
void reference_check(const reference_t *reference, size_t first, size_t count, const void *got);

#endif
