/*
 * The send or receive side of a collective, as bytes. Tutti works on the program's own memory if
 * all blocks are dense, and otherwise on a packed copy. That is each rank's own affair: only bytes
 * travel, so ranks may describe the same data with different datatypes.
 */
#pragma once

#include "call.h"
#include "layout.h"

typedef struct {
    char *elements;
    MPI_Count count;
    layout_t layout;
} block_t;

typedef struct {
    int n_blocks;
    block_t *blocks;
    /* What Tutti is given: block i is bytes[i] at data + offsets[i]. */
    char *data;
    uint64_t *bytes, *offsets, total;
    bool is_copy; /* data is not where the program has it */
    char *allocation;
    int n_retained;
    struct {
        block_t block;
        uint64_t bytes, offset;
    } only; /* spares a side of one block its arrays */
} side_t;

/* Both take a zeroed side, and give UCC_ERR_INVALID_PARAM for what MPI would refuse. */
ucc_status_t side_of_one_block(side_t *side, const void *base, MPI_Count count, MPI_Datatype type,
                               MPI_Comm self);
ucc_status_t side_of_blocks(side_t *side, const buffer_t *buffer, int n_blocks, MPI_Comm self);

/* Unless that has been done, gives a side that is not dense the memory for its packed copy. */
ucc_status_t side_allocate(side_t *side);

/* Makes `data`, which the caller owns, the packed copy of a side of one block. */
void side_borrow(side_t *side, char *data);

/* Keeps the datatypes alive until side_free. */
ucc_status_t side_retain(side_t *side);

/* Between the program's memory and the copy, if there is one. */
void side_pack(const side_t *side, MPI_Comm self);
void side_unpack(const side_t *side, MPI_Comm self);

/* Where the program has a side of one dense block; otherwise NULL. */
char *side_dense_home(const side_t *side);

void side_free(side_t *side);

static inline ucc_coll_buffer_info_t bytes_at(const void *data, uint64_t bytes)
{
    return (ucc_coll_buffer_info_t){(void *)data, bytes, UCC_DT_UINT8, UCC_MEMORY_TYPE_UNKNOWN};
}

static inline ucc_coll_buffer_info_v_t blocks_at(void *data, uint64_t *bytes, uint64_t *offsets)
{
    return (ucc_coll_buffer_info_v_t){data, bytes, offsets, UCC_DT_UINT8, UCC_MEMORY_TYPE_UNKNOWN};
}
