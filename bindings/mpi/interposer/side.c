#include "side.h"

#include "retained.h"

#include <stdlib.h>

static char *first_byte(const block_t *block)
{
    return address_at(block->elements, block->layout.true_lb);
}

/* Dense blocks are counted from the lowest, since displacements may be negative. */
static ucc_status_t locate_blocks(side_t *side)
{
    uintptr_t lowest = UINTPTR_MAX;

    for (int i = 0; i < side->n_blocks; i++) {
        const block_t *block = &side->blocks[i];
        if (block->count < 0 ||
            __builtin_mul_overflow(block->count, block->layout.size, &side->bytes[i]) ||
            __builtin_add_overflow(side->total, side->bytes[i], &side->total) ||
            (side->bytes[i] && !first_byte(block))) {
            return UCC_ERR_INVALID_PARAM;
        }
        side->offsets[i] = side->total - side->bytes[i];
        side->is_copy |= !layout_is_dense(&block->layout, block->count);
        if (side->bytes[i] && (uintptr_t)first_byte(block) < lowest) {
            lowest = (uintptr_t)first_byte(block);
        }
    }
    if (!side->is_copy && side->total) {
        side->data = address_at(NULL, lowest);
        for (int i = 0; i < side->n_blocks; i++) {
            side->offsets[i] = side->bytes[i] ? first_byte(&side->blocks[i]) - side->data : 0;
        }
    }
    return UCC_OK;
}

ucc_status_t side_of_one_block(side_t *side, const void *base, MPI_Count count, MPI_Datatype type,
                               MPI_Comm self)
{
    side->n_blocks = 1;
    side->blocks = &side->only.block;
    side->bytes = &side->only.bytes;
    side->offsets = &side->only.offset;
    side->only.block.elements = (char *)base;
    side->only.block.count = count;
    if (count && (base == MPI_IN_PLACE || !layout_read(type, self, &side->only.block.layout))) {
        return UCC_ERR_INVALID_PARAM;
    }
    return locate_blocks(side);
}

ucc_status_t side_of_blocks(side_t *side, const buffer_t *buffer, int n_blocks, MPI_Comm self)
{
    layout_t layout = {MPI_DATATYPE_NULL};

    if (n_blocks == 0) {
        return UCC_OK;
    }
    if (!buffer->counts.values || !buffer->displacements.values || buffer->base == MPI_IN_PLACE ||
        (buffer->is_typed_by_block && !buffer->types)) {
        return UCC_ERR_INVALID_PARAM;
    }
    side->blocks = reallocarray(NULL, n_blocks, sizeof(block_t) + 2 * sizeof(uint64_t));
    if (!side->blocks) {
        return UCC_ERR_NO_MEMORY;
    }
    side->n_blocks = n_blocks;
    side->bytes = (uint64_t *)(side->blocks + n_blocks);
    side->offsets = side->bytes + n_blocks;
    for (int i = 0; i < n_blocks; i++) {
        MPI_Datatype type = buffer->is_typed_by_block ? buffer->types[i] : buffer->type;
        MPI_Count count = integer_at(buffer->counts, i);

        /* The datatype of an empty block may be anything. */
        if (count && (type == MPI_DATATYPE_NULL ||
                      (type != layout.type && !layout_read(type, self, &layout)))) {
            return UCC_ERR_INVALID_PARAM;
        }
        MPI_Count unit = buffer->is_typed_by_block ? 1 : layout.extent;
        MPI_Count offset = count ? integer_at(buffer->displacements, i) * unit : 0;
        side->blocks[i] = (block_t){address_at(buffer->base, offset), count, layout};
    }
    return locate_blocks(side);
}

ucc_status_t side_allocate(side_t *side)
{
    if (side->is_copy && !side->data && !(side->data = side->allocation = malloc(side->total))) {
        return UCC_ERR_NO_MEMORY;
    }
    return UCC_OK;
}

char *side_dense_home(const side_t *side)
{
    const block_t *block = side->blocks;
    return side->n_blocks == 1 && side->total && layout_is_dense(&block->layout, block->count)
               ? first_byte(block)
               : NULL;
}

void side_borrow(side_t *side, char *data)
{
    side->is_copy = side->total && data != side_dense_home(side);
    side->data = data;
}

static bool needs_retaining(const block_t *block)
{
    return block->count > 0 && !block->layout.is_predefined;
}

ucc_status_t side_retain(side_t *side)
{
    for (; side->n_retained < side->n_blocks; side->n_retained++) {
        const block_t *block = &side->blocks[side->n_retained];
        if (needs_retaining(block) && !retain_type(block->layout.type)) {
            return UCC_ERR_NO_MEMORY;
        }
    }
    return UCC_OK;
}

void side_pack(const side_t *side, MPI_Comm self)
{
    for (int i = 0; side->is_copy && i < side->n_blocks; i++) {
        const block_t *block = &side->blocks[i];
        layout_pack(&block->layout, block->elements, block->count, side->data + side->offsets[i],
                    self);
    }
}

void side_unpack(const side_t *side, MPI_Comm self)
{
    for (int i = 0; side->is_copy && i < side->n_blocks; i++) {
        const block_t *block = &side->blocks[i];
        layout_unpack(&block->layout, block->elements, block->count, side->data + side->offsets[i],
                      self);
    }
}

void side_free(side_t *side)
{
    for (int i = 0; i < side->n_retained; i++) {
        if (needs_retaining(&side->blocks[i])) {
            release_type(side->blocks[i].layout.type);
        }
    }
    if (side->blocks != &side->only.block) {
        free(side->blocks);
    }
    free(side->allocation);
}
