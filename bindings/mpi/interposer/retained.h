/*
 * A program may free a datatype or an operation that a pending or persistent collective still
 * needs. Such a free is put off until the last of them lets go.
 */
#pragma once

#include "interposer.h"

/* False without memory. */
bool retain_type(MPI_Datatype type);
bool retain_op(MPI_Op op);

void release_type(MPI_Datatype type);
void release_op(MPI_Op op);
