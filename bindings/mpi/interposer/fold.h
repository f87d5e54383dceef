/*
 * Reductions with a user's operation, in rank order, with MPI_Reduce_local. A rank gathers one
 * operand from every rank, and replaces each with the reduction of it and those before it, which
 * serves scans as well. Where a blocking call's operands would be large, each rank does that for
 * one slice of the vector, and a second exchange hands out the results.
 */
#pragma once

#include "operation.h"

/* Takes an operation with its sides, and the layout and op of its fold. */
ucc_status_t fold_plan(operation_t *op, const call_t *call);

/* After the exchange. If the fold is sliced, op->args then describes the second one. */
ucc_status_t fold_operands(operation_t *op);

/* Lets Tutti reduce with a user's commutative operation; its context is the operation_t. */
ucc_status_t fold_callback(const ucc_reduce_cb_params_t *params);
