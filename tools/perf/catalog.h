/* The operations and datatypes that can be measured. */
#ifndef TUTTI_PERF_CATALOG_H
#define TUTTI_PERF_CATALOG_H

#include "common.h"

enum {
    OPERATION_NO_DATA = 1 << 0,
    OPERATION_REDUCES = 1 << 1,
    OPERATION_SPLITS = 1 << 2,    /* its input has a block for each rank */
    OPERATION_COLLECTS = 1 << 3,  /* its output has a block from each rank */
    OPERATION_TO_ROOT = 1 << 4,   /* only the root has an output */
    OPERATION_FROM_ROOT = 1 << 5, /* only the root has an input */
    OPERATION_SRC_VECTOR = 1 << 6,
    OPERATION_DST_VECTOR = 1 << 7,
    OPERATION_LOCAL = 1 << 8, /* involves no other rank */
    OPERATION_STRIDED = 1 << 9,
    OPERATION_EXCHANGE = 1 << 10,
};

typedef struct {
    const char *name;
    ucc_coll_type_t coll_type; /* 0 unless it is a collective */
    unsigned traits;
} operation_t;

typedef enum { NUMBER_SIGNED, NUMBER_UNSIGNED, NUMBER_REAL, NUMBER_COMPLEX } number_kind_t;

typedef struct {
    const char *name;
    ucc_datatype_t type;
    size_t size;
    number_kind_t kind;
    unsigned exact_bits; /* whole numbers below 2 to this power are exact */
} datatype_t;

/* Each ends with a NULL name. */
extern const operation_t operations[];
extern const datatype_t datatypes[];

/* These ignore case, and refuse an unknown name. */
const operation_t *operation_named(const char *name);
const datatype_t *datatype_named(const char *name);
/* The index of a name in a table of rows that start with one, and that ends with a NULL name. */
size_t choose(const char *what, const char *name, const void *table, size_t row_size);

bool datatype_has_op(const datatype_t *datatype, ucc_reduction_op_t op);

#endif
