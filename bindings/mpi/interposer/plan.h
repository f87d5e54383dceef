/* Turns a call into an operation. Planning is local, and changes nothing that other ranks see. */
#pragma once

#include "operation.h"

#define TRY(step)                                                                                  \
    do {                                                                                           \
        ucc_status_t tried = (step);                                                               \
        if (tried != UCC_OK) {                                                                     \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

/*
 * Each gives UCC_ERR_INVALID_PARAM for a call that MPI would refuse. A reduction may also give
 * UCC_ERR_NOT_SUPPORTED, for REASON_REDUCTION, or UCC_ERR_NO_RESOURCE, for too many operands.
 */
ucc_status_t plan_movement(operation_t *op, const call_t *call);
ucc_status_t plan_neighbors(operation_t *op, const call_t *call);
ucc_status_t plan_reduction(operation_t *op, const call_t *call);

/* Reads a side of `n_blocks` blocks, be they equal or not, and gives it its memory. */
ucc_status_t plan_side(operation_t *op, side_t *side, const buffer_t *buffer, int n_blocks,
                       bool is_vector);
