/* Inputs that differ by owner and index, and whose reductions are exact in any order. */
#ifndef TUTTI_PERF_VALUES_H
#define TUTTI_PERF_VALUES_H

#include "catalog.h"

typedef struct {
    const datatype_t *datatype;
    bool are_numbers; /* else arbitrary bytes */
    ucc_reduction_op_t op;
    uint64_t first_owner, n_owners; /* whose values a reduction combines */
    uint64_t seed;
} values_t;

/* The elements of an owner's input from `first` on. */
void values_write(const values_t *values, uint64_t owner, size_t first, size_t count, char *bytes);

/* The index in `bytes` of the first element that is not the reduction's, or `count`. */
size_t values_find_wrong_result(const values_t *values, size_t first, size_t count,
                                const char *bytes, double *found, double *expected);

#endif
