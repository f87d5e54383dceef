/* MPI's predefined datatypes and operations, in Tutti's terms. */
#pragma once

#include "interposer.h"

#define PREDEFINED_BITS 9

typedef ucc_status_t (*reduce_callback_t)(const ucc_reduce_cb_params_t *params);

typedef struct {
    MPI_Datatype handle;
    /* Zero until the type's first use, and for one with gaps. Published after the rest. */
    atomic_uint size;
    uint16_t ops;    /* a bit for each ucc_reduction_op_t that the standard allows on it */
    uint8_t group;   /* zero in an empty slot */
    bool is_logical; /* Fortran's, whose true is whatever the compiler chose */
    ucc_datatype_t datatype;
} predefined_t;

extern HIDDEN predefined_t predefined_types[1 << PREDEFINED_BITS];

void predefined_start(void);

/* Finds a type's slot, or an empty one. */
static ALWAYS_INLINE predefined_t *predefined_slot(MPI_Datatype type)
{
    unsigned index = HANDLE_HASH(type, PREDEFINED_BITS);

    while (unlikely(predefined_types[index].handle != type) && predefined_types[index].group) {
        index = (index + 1) % ARRAY_LENGTH(predefined_types);
    }
    return &predefined_types[index];
}

static ALWAYS_INLINE size_t predefined_size(const predefined_t *type)
{
    return atomic_load_explicit(&type->size, memory_order_acquire);
}

/* NULL unless it is a predefined type without gaps. */
const predefined_t *predefined_find(MPI_Datatype type);

/* UCC_OP_LAST for a user's operation, and for those that are not for reductions. */
static ALWAYS_INLINE ucc_reduction_op_t predefined_op(MPI_Op op)
{
    return likely(op == MPI_SUM) ? UCC_OP_SUM
           : op == MPI_MAX       ? UCC_OP_MAX
           : op == MPI_MIN       ? UCC_OP_MIN
           : op == MPI_PROD      ? UCC_OP_PROD
           : op == MPI_LAND      ? UCC_OP_LAND
           : op == MPI_LOR       ? UCC_OP_LOR
           : op == MPI_LXOR      ? UCC_OP_LXOR
           : op == MPI_BAND      ? UCC_OP_BAND
           : op == MPI_BOR       ? UCC_OP_BOR
           : op == MPI_BXOR      ? UCC_OP_BXOR
           : op == MPI_MAXLOC    ? UCC_OP_MAXLOC
           : op == MPI_MINLOC    ? UCC_OP_MINLOC
                                 : UCC_OP_LAST;
}

/* What Tutti runs for `op` on `type`, or UCC_OP_LAST. Bitwise operations keep any form of true. */
static ALWAYS_INLINE ucc_reduction_op_t predefined_reduction(const predefined_t *type,
                                                             ucc_reduction_op_t op)
{
    if (unlikely(!(type->ops >> op & 1))) {
        return UCC_OP_LAST;
    }
    return unlikely(type->is_logical) ? op - UCC_OP_LAND + UCC_OP_BAND : op;
}

/* MINLOC or MAXLOC on the packed form of a pair that Tutti has no datatype for; or NULL. */
reduce_callback_t predefined_pair_kernel(MPI_Datatype type, ucc_reduction_op_t op, size_t size);
