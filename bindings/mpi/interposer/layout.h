/* Where a datatype's bytes lie in memory, and packing those that are not in one piece. */
#pragma once

#include "interposer.h"

typedef struct {
    MPI_Datatype type;
    MPI_Count size, extent, true_lb, true_extent;
    bool is_solid; /* one element is `size` bytes in a row, in the order of the type's signature */
    bool is_predefined;
} layout_t;

void layout_start(void);

/* `self` is a private communicator of one rank, here and below. False if it is no datatype. */
bool layout_read(MPI_Datatype type, MPI_Comm self, layout_t *layout);

bool datatype_is_derived(MPI_Datatype type);

/* The C type with the numbers of an MPI_Type_create_f90_* type, if there is one; else the type. */
MPI_Datatype layout_arithmetic_type(const layout_t *layout);

/* Whether `count` elements in memory are the same bytes as their packed form. */
static inline bool layout_is_dense(const layout_t *layout, MPI_Count count)
{
    return count == 0 || layout->size == 0 ||
           (layout->is_solid && (count == 1 || layout->extent == layout->size));
}

void layout_pack(const layout_t *layout, const void *elements, MPI_Count count, char *packed,
                 MPI_Comm self);
void layout_unpack(const layout_t *layout, void *elements, MPI_Count count, const char *packed,
                   MPI_Comm self);
