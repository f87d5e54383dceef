#include "core/args.h"

#include "core/generic.h"
#include "core/memory.h"
#include "core/open_mpi.h"
#include "core/overlap.h"
#include "core/signature.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

/* Below this, a displacement from a NULL base cannot be an absolute address. */
#define LOWEST_ADDRESS 4096

/* One of src and dst, as the caller described it. */
typedef struct {
    size_t bytes; /* in all */
    size_t element_size;
    ucc_datatype_t datatype;
} side_t;

typedef struct {
    request_t *request;
    ucc_coll_args_t *args;
    tutti_coll_t *coll;
    uint64_t flags;
    uint64_t agreed_size; /* for the signature */
} parser_t;

#define REFUSE(parser, ...) args_refuse(UCC_ERR_INVALID_PARAM, (parser)->args, __VA_ARGS__)

/* The parser is a chain of steps that may each refuse the call. */
#define TRY(step)                                                                                  \
    do {                                                                                           \
        ucc_status_t tried = (step);                                                               \
        if (unlikely(tried != UCC_OK)) {                                                           \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

static _Thread_local char last_error[REASON_BYTES];

const char *uccx_last_error(void)
{
    return last_error;
}

ucc_status_t args_refuse_at(tutti_log_level_t level, ucc_status_t status,
                            const ucc_coll_args_t *args, const char *format, ...)
{
    bool named = args && __builtin_popcount(args->coll_type) == 1 &&
                 __builtin_ctz(args->coll_type) < TUTTI_COLL_SETUP;
    int used =
        snprintf(last_error, sizeof last_error, "%s refused: ",
                 named ? tutti_coll_kind_names[__builtin_ctz(args->coll_type)] : "collective");
    va_list list;

    va_start(list, format);
    vsnprintf(last_error + used, sizeof last_error - used, format, list);
    va_end(list);
    tutti_log_at(level, "%s", last_error);
    return status;
}

/* Leaves a call to the client's own implementation, which is no error. All ranks must do so. */
static NOINLINE ucc_status_t decline(tutti_coll_kind_t kind, const char *why)
{
    log_debug("%s is left to the caller: %s", tutti_coll_kind_names[kind], why);
    return UCC_ERR_NOT_SUPPORTED;
}

/* ---- One side ---- */

static COLD ucc_status_t read_other_datatype(const ucc_coll_args_t *args, const char *name,
                                             ucc_datatype_t datatype, size_t *size)
{
    ucc_status_t status = datatype_size(datatype, size);
    return status >= UCC_OK
               ? status
               : args_refuse(status, args, "%s.datatype %#" PRIx64 " is not a datatype", name,
                             datatype);
}

static ALWAYS_INLINE ucc_status_t read_datatype(const parser_t *parser, const char *name,
                                                ucc_datatype_t datatype, side_t *side)
{
    side->datatype = datatype;
    if (likely(tutti_datatype_is_predefined(datatype))) {
        side->element_size = tutti_datatype_info[TUTTI_DATATYPE_INDEX(datatype)].size;
        return UCC_OK;
    }
    size_t size = 0;
    ucc_status_t status = read_other_datatype(parser->args, name, datatype, &size);
    side->element_size = size;
    return status;
}

static NOINLINE ucc_status_t read_other_memory(const ucc_coll_args_t *args, const char *name,
                                               ucc_memory_type_t *declared, const void *address,
                                               tutti_memory_t *memory)
{
    ucc_memory_type_t type = *declared;

    if ((unsigned)type > UCC_MEMORY_TYPE_UNKNOWN) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "%s.mem_type %d is not a memory type", name,
                           (int)type);
    }
    if (type != UCC_MEMORY_TYPE_UNKNOWN && !memory_component(type)) {
        return args_refuse(UCC_ERR_NOT_SUPPORTED, args,
                           "%s.mem_type is %s, and no component for it is usable here (see "
                           "ucc_info --env)",
                           name, tutti_memory_type_names[type]);
    }
    /* A rank with no data still goes the way of its peers, on a device that device.c finds. */
    *memory = address || type == UCC_MEMORY_TYPE_UNKNOWN ? memory_detect(address)
                                                         : (tutti_memory_t){(int16_t)type, -1};
    if (type == UCC_MEMORY_TYPE_UNKNOWN) {
        *declared = (ucc_memory_type_t)memory->type;
    }
    return UCC_OK;
}

/* `address` is NULL for a side without data. */
static ALWAYS_INLINE ucc_status_t read_memory(const parser_t *parser, const char *name,
                                              ucc_memory_type_t *declared, const void *address,
                                              tutti_memory_t *memory)
{
    if (likely(*declared == UCC_MEMORY_TYPE_UNKNOWN && !memory_registry.detectors[0])) {
        *declared = UCC_MEMORY_TYPE_HOST;
    }
    return likely(*declared == UCC_MEMORY_TYPE_HOST)
               ? UCC_OK
               : read_other_memory(parser->args, name, declared, address, memory);
}

static ALWAYS_INLINE ucc_status_t read_plain(const parser_t *parser, const char *name,
                                             ucc_coll_buffer_info_t *info,
                                             tutti_coll_buffer_t *buffer, side_t *side)
{
    TRY(read_datatype(parser, name, info->datatype, side));
    if (unlikely(__builtin_mul_overflow(info->count, side->element_size, &side->bytes) ||
                 side->bytes > PTRDIFF_MAX)) {
        return REFUSE(parser, "%s.count %" PRIu64 " is more than memory can hold", name,
                      info->count);
    }
    if (unlikely(!info->buffer && side->bytes)) {
        return REFUSE(parser, "%s.buffer is NULL", name);
    }
    buffer->base = info->buffer;
    return read_memory(parser, name, &info->mem_type, info->buffer, &buffer->memory);
}

/* Room for two sides, of which dst has the second half. */
static tutti_block_t *new_blocks(const parser_t *parser, const tutti_coll_buffer_t *buffer)
{
    request_t *request = parser->request;
    tutti_rank_t size = parser->coll->size;

    if (!request->blocks) {
        request->blocks_bytes = 2 * sizeof(tutti_block_t) * size;
        request->blocks = scratch_get(&request->team->context->scratch, request->blocks_bytes);
    }
    return request->blocks && buffer == &parser->coll->dst ? request->blocks + size
                                                           : request->blocks;
}

static size_t read_displacement(const parser_t *parser, const void *displacements,
                                tutti_rank_t index)
{
    bool wide = parser->flags & UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    uint64_t displacement = args_element(displacements, index, wide);

    return wide ? displacement : widen_displacement(parser->request, (uint32_t)displacement);
}

/* With `packed`, the displacements are not read. */
static ucc_status_t read_vector(const parser_t *parser, const char *name,
                                ucc_coll_buffer_info_v_t *info, bool packed,
                                tutti_coll_buffer_t *buffer, side_t *side)
{
    bool wide_counts = parser->flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT;
    const void *first_address = NULL;

    TRY(read_datatype(parser, name, info->datatype, side));
    if (!info->counts || (!packed && !info->displacements)) {
        return REFUSE(parser, "%s.%s is NULL", name, info->counts ? "displacements" : "counts");
    }
    tutti_block_t *blocks = new_blocks(parser, buffer);
    if (!blocks) {
        return args_refuse(UCC_ERR_NO_MEMORY, parser->args, "no memory to copy %s.counts", name);
    }
    buffer->base = info->buffer;
    buffer->blocks = blocks;
    side->bytes = 0;
    for (tutti_rank_t i = 0; i < parser->coll->size; i++) {
        tutti_block_t *block = &blocks[i];
        block->offset =
            packed ? side->bytes
                   : read_displacement(parser, info->displacements, i) * side->element_size;
        if (__builtin_mul_overflow(args_element(info->counts, i, wide_counts), side->element_size,
                                   &block->bytes) ||
            __builtin_add_overflow(side->bytes, block->bytes, &side->bytes) ||
            side->bytes > PTRDIFF_MAX) {
            return REFUSE(parser, "%s.counts[%u] is more than memory can hold", name, i);
        }
        /* Out of place, reduce_scatterv's buffer holds only this rank's block. */
        bool held =
            !packed || i == parser->coll->rank || parser->flags & UCC_COLL_ARGS_FLAG_IN_PLACE;
        if (held && block->bytes && !info->buffer && (packed || block->offset < LOWEST_ADDRESS)) {
            return REFUSE(parser, "%s.buffer is NULL", name);
        }
        if (held && block->bytes && !first_address) {
            first_address = packed ? info->buffer : tutti_coll_address(buffer, block->offset);
        }
    }
    return read_memory(parser, name, &info->mem_type, first_address ? first_address : info->buffer,
                       &buffer->memory);
}

static uint64_t hash_counts(const tutti_block_t *blocks, tutti_rank_t size)
{
    uint64_t hash = 0;

    for (tutti_rank_t i = 0; i < size; i++) {
        hash = tutti_hash_mix(hash, blocks[i].bytes);
    }
    return hash;
}

/* ---- What the sides must have in common ---- */

static ALWAYS_INLINE ucc_status_t expect_bytes(const parser_t *parser, const char *name,
                                               const side_t *side, size_t bytes)
{
    return likely(side->bytes == bytes)
               ? UCC_OK
               : REFUSE(parser, "%s.count makes %zu bytes, where the other arguments need %zu",
                        name, side->bytes, bytes);
}

/* A side of one equal block for each rank. */
static ALWAYS_INLINE ucc_status_t read_equal_blocks(parser_t *parser, const char *name,
                                                    ucc_coll_buffer_info_t *info,
                                                    tutti_coll_buffer_t *buffer, side_t *side)
{
    tutti_coll_t *coll = parser->coll;

    TRY(read_plain(parser, name, info, buffer, side));
    /* A 64-bit division takes several times as long. */
    size_t count =
        info->count <= UINT32_MAX ? (uint32_t)info->count / coll->size : info->count / coll->size;
    if (unlikely(count * coll->size != info->count)) {
        return REFUSE(parser, "%s.count %" PRIu64 " is not a multiple of the %u ranks", name,
                      info->count, coll->size);
    }
    coll->total_bytes = side->bytes;
    parser->agreed_size = coll->bytes = count * side->element_size;
    return UCC_OK;
}

static ALWAYS_INLINE ucc_status_t read_reduction(const parser_t *parser, const side_t *side,
                                                 const side_t *other_side)
{
    tutti_reduction_t *reduction = &parser->coll->reduction;
    unsigned op = parser->args->op, index = TUTTI_DATATYPE_INDEX(side->datatype);

    if (unlikely(side->datatype != other_side->datatype)) {
        return REFUSE(parser, "src.datatype differs from dst.datatype");
    }
    parser->coll->element_size = side->element_size;
    if (unlikely(!tutti_datatype_is_predefined(side->datatype))) {
        *reduction = (tutti_reduction_t){generic_kernel(side->datatype), generic_of(side->datatype),
                                         1, TUTTI_DATATYPE_GENERIC, UCC_OP_SUM};
        return reduction->host_kernel ? UCC_OK : REFUSE(parser, "the datatype has no reduction");
    }
    if (unlikely(op >= UCC_OP_LAST)) {
        return REFUSE(parser, "op %d is not a reduction", (int)op);
    }
    if (is_ambiguous(parser->request, side->datatype, side->element_size)) {
        return decline(parser->coll->kind, "its 16-byte reals may be in either of two formats");
    }
    reduction->host_kernel = memory_registry.host_kernels[index][op];
    if (unlikely(!reduction->host_kernel)) {
        return args_refuse(UCC_ERR_NOT_SUPPORTED, parser->args,
                           "op %s has no meaning for datatype %s", tutti_reduction_op_names[op],
                           tutti_datatype_info[index].name);
    }
    reduction->divisor = op == UCC_OP_AVG ? parser->coll->size : 1;
    reduction->datatype = (uint8_t)index;
    reduction->op = (uint8_t)op;
    return UCC_OK;
}

static ALWAYS_INLINE bool asks_in_place(const parser_t *parser)
{
    return parser->flags & UCC_COLL_ARGS_FLAG_IN_PLACE;
}

static ALWAYS_INLINE void set_whole_size(parser_t *parser, size_t bytes)
{
    parser->agreed_size = parser->coll->bytes = parser->coll->total_bytes = bytes;
}

/* The collective has a dst on this rank, and is of fixed size. */
static ALWAYS_INLINE void note_overlap(tutti_coll_t *coll, size_t src_bytes, size_t dst_bytes)
{
    uintptr_t src = (uintptr_t)coll->src.base, dst = (uintptr_t)coll->dst.base;

    if (!coll->in_place && unlikely(dst - src < src_bytes || src - dst < dst_bytes)) {
        coll->detours |= TUTTI_COLL_OVERLAPS;
    }
}

/* The root's counts for a gather leave more room than its own block fills, so presumably any. */
static ucc_status_t space_blocks(parser_t *parser, size_t bytes)
{
    tutti_coll_t *coll = parser->coll;
    tutti_block_t *blocks = new_blocks(parser, &coll->dst);

    if (!blocks) {
        return args_refuse(UCC_ERR_NO_MEMORY, parser->args, "no memory for the block sizes");
    }
    for (tutti_rank_t i = 0; i < coll->size; i++) {
        blocks[i] = (tutti_block_t){i * coll->bytes, bytes};
    }
    coll->dst.blocks = blocks;
    coll->detours |= TUTTI_COLL_SPACED_DST;
    coll->total_bytes = bytes * coll->size;
    parser->agreed_size = coll->bytes = bytes;
    return UCC_OK;
}

/*
 * This rank's own buffer and its block of the whole differ in size. MPI programs often receive into
 * more room than is sent, and a refusal would make this rank alone fall back.
 */
static COLD ucc_status_t fit_own_block(parser_t *parser, const char *name, const side_t *own)
{
    tutti_coll_t *coll = parser->coll;
    bool gathers = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_DST_BLOCKS);
    bool fits = gathers ? own->bytes < coll->bytes : own->bytes > coll->bytes;

    if (!fits || !has_roomy_counts(parser->request, parser->args)) {
        return expect_bytes(parser, name, own, coll->bytes);
    }
    if (!gathers) {
        return UCC_OK;
    }
    if (coll->kind == TUTTI_COLL_GATHERV) {
        parser->request->blocks[coll->size + coll->rank].bytes = coll->bytes = own->bytes;
        return UCC_OK;
    }
    if (coll->kind == TUTTI_COLL_GATHER && own->bytes && tutti_memory_is_host(coll->dst.memory)) {
        return space_blocks(parser, own->bytes);
    }
    if (tutti_memory_is_host(coll->src.memory)) {
        coll->detours |= TUTTI_COLL_SHORT_SRC;
        coll->short_src_bytes = own->bytes;
        return UCC_OK;
    }
    return expect_bytes(parser, name, own, coll->bytes);
}

/* ---- The collectives ---- */

static ALWAYS_INLINE ucc_status_t parse_bcast(parser_t *parser)
{
    side_t src;

    TRY(read_plain(parser, "src", &parser->args->src.info, &parser->coll->src, &src));
    parser->coll->dst = parser->coll->src;
    set_whole_size(parser, src.bytes);
    return UCC_OK;
}

/* A send has src, and a receive dst, which is in place if less may come. The root is the peer. */
static ucc_status_t parse_message(parser_t *parser, bool sends)
{
    ucc_coll_args_t *args = parser->args;
    tutti_coll_t *coll = parser->coll;
    side_t side;

    TRY(read_plain(parser, "buffer", sends ? &args->src.info : &args->dst.info,
                   sends ? &coll->src : &coll->dst, &side));
    coll->root = (tutti_rank_t)args->root;
    coll->in_place = asks_in_place(parser);
    coll->src = coll->in_place ? coll->dst : coll->src;
    set_whole_size(parser, side.bytes);
    return UCC_OK;
}

static ALWAYS_INLINE ucc_status_t parse_reduce(parser_t *parser, bool gets_result)
{
    tutti_coll_t *coll = parser->coll;
    side_t src, dst;

    if (!gets_result) {
        TRY(read_plain(parser, "src", &parser->args->src.info, &coll->src, &src));
        dst = src;
    } else {
        TRY(read_plain(parser, "dst", &parser->args->dst.info, &coll->dst, &dst));
        if (asks_in_place(parser)) {
            coll->src = coll->dst;
            src = dst;
        } else {
            TRY(read_plain(parser, "src", &parser->args->src.info, &coll->src, &src));
        }
        coll->in_place = coll->src.base == coll->dst.base;
        note_overlap(coll, dst.bytes, dst.bytes);
    }
    TRY(read_reduction(parser, &dst, &src));
    set_whole_size(parser, dst.bytes);
    return expect_bytes(parser, "src", &src, dst.bytes);
}

/* A rank on its own gets its input, or in an exscan nothing. */
static ucc_status_t parse_scan(parser_t *parser)
{
    tutti_coll_t *coll = parser->coll;
    bool gets_result = tutti_coll_gets_result(coll);

    TRY(parse_reduce(parser, gets_result));
    if (coll->reduction.op == UCC_OP_AVG) {
        return args_refuse(UCC_ERR_NOT_SUPPORTED, parser->args, "a scan takes no average");
    }
    if (coll->size == 1) {
        coll->kind = TUTTI_COLL_ALLREDUCE;
        set_whole_size(parser, gets_result ? coll->bytes : 0);
    }
    return UCC_OK;
}

/* The gathers and scatters: `whole` has a block for each rank, and `own` is this rank's. */
static ALWAYS_INLINE ucc_status_t parse_blocks(parser_t *parser, bool gathers, bool vector,
                                               bool has_whole)
{
    ucc_coll_args_t *args = parser->args;
    tutti_coll_t *coll = parser->coll;
    tutti_coll_buffer_t *whole = gathers ? &coll->dst : &coll->src,
                        *own = gathers ? &coll->src : &coll->dst;
    const char *whole_name = gathers ? "dst" : "src", *own_name = gathers ? "src" : "dst";
    ucc_coll_buffer_info_t *own_info = gathers ? &args->src.info : &args->dst.info;
    side_t side;

    if (!has_whole) {
        TRY(read_plain(parser, own_name, own_info, own, &side));
        coll->bytes = side.bytes;
        parser->agreed_size = vector ? 0 : side.bytes;
        coll->total_bytes = vector ? 0 : side.bytes * coll->size;
        return UCC_OK;
    }
    if (vector) {
        TRY(read_vector(parser, whole_name, gathers ? &args->dst.info_v : &args->src.info_v, false,
                        whole, &side));
        coll->bytes = whole->blocks[coll->rank].bytes;
        if (coll->kind == TUTTI_COLL_ALLGATHERV) {
            coll->total_bytes = side.bytes;
            parser->agreed_size = hash_counts(whole->blocks, coll->size);
        }
    } else {
        TRY(read_equal_blocks(parser, whole_name, gathers ? &args->dst.info : &args->src.info,
                              whole, &side));
    }
    char *home = tutti_coll_address(whole, tutti_coll_block(coll, whole, coll->rank).offset);
    if (asks_in_place(parser)) {
        *own = (tutti_coll_buffer_t){home, NULL, whole->memory};
    } else {
        TRY(read_plain(parser, own_name, own_info, own, &side));
        if (unlikely(side.bytes != coll->bytes)) {
            side_t unequal = side;
            parser_t copy = *parser; /* so that the usual path keeps these in registers */
            TRY(fit_own_block(&copy, own_name, &unequal));
            parser->agreed_size = copy.agreed_size;
        }
    }
    coll->in_place = own->base == home;
    if (!vector) {
        note_overlap(coll, gathers ? coll->bytes : coll->total_bytes,
                     gathers ? coll->total_bytes : coll->bytes);
    }
    return UCC_OK;
}

static ALWAYS_INLINE ucc_status_t parse_alltoall(parser_t *parser, bool vector)
{
    ucc_coll_args_t *args = parser->args;
    tutti_coll_t *coll = parser->coll;
    side_t src, dst;

    TRY(vector ? read_vector(parser, "dst", &args->dst.info_v, false, &coll->dst, &dst)
               : read_equal_blocks(parser, "dst", &args->dst.info, &coll->dst, &dst));
    if (asks_in_place(parser)) {
        coll->src = coll->dst;
        coll->in_place = true;
        return UCC_OK;
    }
    if (!vector) {
        TRY(read_plain(parser, "src", &args->src.info, &coll->src, &src));
        coll->in_place = coll->src.base == coll->dst.base;
        note_overlap(coll, dst.bytes, dst.bytes);
        return expect_bytes(parser, "src", &src, dst.bytes);
    }
    TRY(read_vector(parser, "src", &args->src.info_v, false, &coll->src, &src));
    coll->in_place =
        coll->src.base == coll->dst.base &&
        memcmp(coll->src.blocks, coll->dst.blocks, coll->size * sizeof(tutti_block_t)) == 0;
    size_t sent = coll->src.blocks[coll->rank].bytes, kept = coll->dst.blocks[coll->rank].bytes;
    return sent == kept ? UCC_OK
                        : REFUSE(parser, "src.counts[%u] makes %zu bytes, and dst.counts[%u] %zu",
                                 coll->rank, sent, coll->rank, kept);
}

/* In place, a total that does not divide gives the first ranks one element more. */
static ucc_status_t split_unevenly(parser_t *parser, const side_t *side)
{
    tutti_coll_t *coll = parser->coll;
    tutti_block_t *blocks = new_blocks(parser, &coll->src);
    size_t count = side->bytes / side->element_size, offset = 0;

    if (!blocks) {
        return args_refuse(UCC_ERR_NO_MEMORY, parser->args, "no memory for the block sizes");
    }
    for (tutti_rank_t i = 0; i < coll->size; offset += blocks[i++].bytes) {
        blocks[i] = (tutti_block_t){offset, (count / coll->size + (i < count % coll->size)) *
                                                side->element_size};
    }
    coll->kind = TUTTI_COLL_REDUCE_SCATTERV;
    coll->dst.blocks = blocks;
    return UCC_OK;
}

static ALWAYS_INLINE ucc_status_t parse_reduce_scatter(parser_t *parser, bool vector)
{
    ucc_coll_args_t *args = parser->args;
    tutti_coll_t *coll = parser->coll;
    bool in_place = asks_in_place(parser);
    side_t src, dst;

    TRY(vector ? read_vector(parser, "dst", &args->dst.info_v, true, &coll->dst, &dst)
               : read_plain(parser, "dst", &args->dst.info, &coll->dst, &dst));
    if (!vector && in_place && dst.bytes && args->dst.info.count % coll->size) {
        TRY(split_unevenly(parser, &dst));
    }
    const tutti_block_t *blocks = coll->dst.blocks;
    coll->dst.blocks = NULL;
    coll->total_bytes = blocks || in_place ? dst.bytes : dst.bytes * coll->size;
    coll->bytes = blocks ? blocks[coll->rank].bytes : in_place ? dst.bytes / coll->size : dst.bytes;
    parser->agreed_size = blocks ? hash_counts(blocks, coll->size) : coll->bytes;
    if (in_place) {
        coll->src = coll->dst;
        src = dst;
    } else {
        TRY(read_plain(parser, "src", &args->src.info, &coll->src, &src));
    }
    TRY(read_reduction(parser, &dst, &src));
    TRY(expect_bytes(parser, "src", &src, coll->total_bytes));
    coll->src.blocks = blocks;
    char *home =
        tutti_coll_address(&coll->src, tutti_coll_block(coll, &coll->src, coll->rank).offset);
    coll->dst.base = in_place ? home : coll->dst.base;
    coll->in_place = coll->dst.base == home;
    if (coll->bytes) {
        note_overlap(coll, coll->total_bytes, coll->bytes);
    }
    return UCC_OK;
}

static ALWAYS_INLINE ucc_status_t parse_buffers(parser_t *parser, tutti_coll_kind_t kind)
{
    bool is_root = parser->coll->rank == parser->coll->root;

    switch (kind) {
    case TUTTI_COLL_BCAST:
        return parse_bcast(parser);
    case TUTTI_COLL_ALLREDUCE:
    case TUTTI_COLL_REDUCE:
        return parse_reduce(parser, kind == TUTTI_COLL_ALLREDUCE || is_root);
    case TUTTI_COLL_ALLGATHER:
    case TUTTI_COLL_GATHER:
        return parse_blocks(parser, true, false, kind == TUTTI_COLL_ALLGATHER || is_root);
    case TUTTI_COLL_ALLGATHERV:
    case TUTTI_COLL_GATHERV:
        return parse_blocks(parser, true, true, kind == TUTTI_COLL_ALLGATHERV || is_root);
    case TUTTI_COLL_SCATTER:
    case TUTTI_COLL_SCATTERV:
        return parse_blocks(parser, false, kind == TUTTI_COLL_SCATTERV, is_root);
    case TUTTI_COLL_ALLTOALL:
    case TUTTI_COLL_ALLTOALLV:
        return parse_alltoall(parser, kind == TUTTI_COLL_ALLTOALLV);
    case TUTTI_COLL_REDUCE_SCATTER:
    case TUTTI_COLL_REDUCE_SCATTERV:
        return parse_reduce_scatter(parser, kind == TUTTI_COLL_REDUCE_SCATTERV);
    case TUTTI_COLL_SCAN:
    case TUTTI_COLL_EXSCAN:
        return parse_scan(parser);
    case TUTTI_COLL_SEND:
    case TUTTI_COLL_RECV:
        return parse_message(parser, kind == TUTTI_COLL_SEND);
    default:
        return UCC_OK;
    }
}

/* ---- Who takes part ---- */

/* The position of a team rank in the task's active set, or RANK_NONE. */
static tutti_rank_t set_position(const tutti_task_t *task, uint64_t team_rank)
{
    int64_t distance = (int64_t)team_rank - task->first, position = distance / task->stride;

    return team_rank < task->group->size && distance % task->stride == 0 && position >= 0 &&
                   position < task->coll.size
               ? (tutti_rank_t)position
               : RANK_NONE;
}

static NOINLINE ucc_status_t parse_active_set(const ucc_coll_args_t *args, tutti_task_t *task)
{
    int64_t team_size = task->group->size, stride = args->active_set.stride;
    uint64_t start = args->active_set.start, size = args->active_set.size;

    stride = size == 1 ? 1 : stride;
    if (start >= (uint64_t)team_size || size == 0 || size > (uint64_t)team_size || stride == 0 ||
        stride > team_size || stride < -team_size ||
        (uint64_t)((int64_t)start + (int64_t)(size - 1) * stride) >= (uint64_t)team_size) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args,
                           "active_set (start %" PRIu64 ", stride %" PRId64 ", size %" PRIu64
                           ") does not lie within the team of %u ranks",
                           start, args->active_set.stride, size, task->group->size);
    }
    task->first = (tutti_rank_t)start;
    task->stride = (int32_t)stride;
    task->coll.size = (tutti_rank_t)size;
    task->coll.rank = set_position(task, task->group->rank);
    if (task->coll.rank == RANK_NONE) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "active_set does not include rank %u",
                           task->group->rank);
    }
    if (tutti_coll_kind_in(task->coll.kind, TUTTI_COLLS_ROOTED)) {
        task->coll.root = set_position(task, args->root);
    }
    return task->coll.root != RANK_NONE
               ? UCC_OK
               : args_refuse(UCC_ERR_INVALID_PARAM, args,
                             "root %" PRIu64 " is not in the active_set", args->root);
}

static ALWAYS_INLINE ucc_status_t parse(request_t *request, ucc_coll_args_t *args,
                                        tutti_coll_kind_t kind)
{
    tutti_task_t *task = &request->task;
    tutti_coll_t *coll = &task->coll;
    parser_t parser = {request, args, coll, args_flags(args), 0};

    coll->kind = kind;
    coll->in_place = false;
    coll->detours = 0;
    coll->rank = task->group->rank;
    coll->size = task->group->size;
    coll->root = 0;
    coll->bytes = coll->total_bytes = 0;
    coll->element_size = 1;
    coll->src = coll->dst = (tutti_coll_buffer_t){NULL, NULL, TUTTI_MEMORY_HOST};
    coll->reduction = (tutti_reduction_t){.divisor = 1};
    task->first = 0;
    task->stride = 1;

    if (unlikely(args->mask & UCC_COLL_ARGS_FIELD_ACTIVE_SET)) {
        TRY(parse_active_set(args, task));
    } else if (tutti_coll_kind_in(kind, TUTTI_COLLS_ROOTED)) {
        if (unlikely(args->root >= coll->size)) {
            return REFUSE(&parser, "root %" PRIu64 " is not a rank of this team of %u", args->root,
                          coll->size);
        }
        coll->root = (tutti_rank_t)args->root;
    }
    TRY(parse_buffers(&parser, kind));
    if (may_mix_datatypes(request, kind, asks_in_place(&parser))) {
        return decline(kind, "see UCC_MPI_DERIVED_TYPES");
    }
    task->signature = signature_pack(coll, parser.agreed_size);
    return UCC_OK;
}

/* Each kind of fixed size gets a copy, from which the compiler drops what it does not need. */
#define FIXED_KINDS(each)                                                                          \
    each(ALLGATHER) each(ALLREDUCE) each(ALLTOALL) each(BARRIER) each(BCAST) each(GATHER)          \
        each(REDUCE) each(REDUCE_SCATTER) each(SCATTER)

#define DEFINE_PARSER(kind)                                                                        \
    static ucc_status_t parse_##kind(request_t *request, ucc_coll_args_t *args)                    \
    {                                                                                              \
        return parse(request, args, TUTTI_COLL_##kind);                                            \
    }
#define LIST_PARSER(kind) [TUTTI_COLL_##kind] = parse_##kind,

FIXED_KINDS(DEFINE_PARSER)

NOINLINE ucc_status_t args_parse_unplaced(request_t *request, ucc_coll_args_t *args)
{
    return parse(request, args, (tutti_coll_kind_t)__builtin_ctz(args->coll_type));
}

/*
 * Blocks of dst must not overlap. In MPI programs they do so harmlessly, where counts are upper
 * bounds or senders agree on the shared bytes; but not if we pad the blocks.
 */
static ucc_status_t check_places(request_t *request, const ucc_coll_args_t *args)
{
    tutti_coll_t *coll = &request->task.coll;
    overlap_t overlap;

    if (!overlap_find(coll, &request->team->context->scratch, &overlap)) {
        return args_refuse(UCC_ERR_NO_MEMORY, args, "no memory to compare the displacements");
    }
    if (overlap.dst_with_itself &&
        (!has_roomy_counts(request, args) || coll->detours & TUTTI_COLL_SHORT_SRC)) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "dst.displacements make blocks overlap");
    }
    coll->detours |= overlap.src_with_dst ? TUTTI_COLL_OVERLAPS : 0;
    return UCC_OK;
}

static NOINLINE ucc_status_t parse_any_kind(request_t *request, ucc_coll_args_t *args)
{
    tutti_coll_t *coll = &request->task.coll;

    TRY(args_parse_unplaced(request, args));
    if (has_loose_counts(request, args)) {
        coll->detours |= TUTTI_COLL_LOOSE_COUNTS;
    }
    return coll->src.blocks || coll->dst.blocks ? check_places(request, args) : UCC_OK;
}

ucc_status_t args_parse(request_t *request, ucc_coll_args_t *args)
{
    static ucc_status_t (*const parsers[TUTTI_COLL_KINDS])(request_t *, ucc_coll_args_t *) = {
        FIXED_KINDS(LIST_PARSER)};
    unsigned type = args->coll_type;

    if (unlikely(!(type & TUTTI_COLLS_ALL) || type & (type - 1))) {
        return request->flags & REQUEST_OWN_KIND
                   ? parse_any_kind(request, args)
                   : args_refuse(UCC_ERR_INVALID_PARAM, args, "coll_type %#x is not one collective",
                                 type);
    }
    return parsers[__builtin_ctz(type)] ? parsers[__builtin_ctz(type)](request, args)
                                        : parse_any_kind(request, args);
}
