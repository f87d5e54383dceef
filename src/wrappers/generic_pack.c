/*
 * Collectives on datatypes that are not contiguous. Each such buffer gets a staging buffer that
 * holds its stream of packed bytes, at the same element positions, and the collective runs on
 * those.
 */
#include "core/generic.h"
#include "health/failure.h"
#include "plugin/device.h"
#include "wrappers/wrapper.h"

enum { SRC, DST, SIDES };

enum {
    VECTOR_SRC = UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_SCATTERV,
    VECTOR_DST = UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_GATHERV |
                 UCC_COLL_TYPE_REDUCE_SCATTERV,
    SCATTERS = UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV,
};

typedef struct {
    const ucc_dt_generic_t *type; /* NULL if the side needs no staging buffer */
    void *buffer;
    size_t count; /* elements from the buffer's start to the end of the last block */
    char *packed;
    size_t bytes;
    ucc_datatype_t packed_type; /* predefined unless it is this staging buffer's own */
} packed_side_t;

typedef struct {
    wrapper_t wrapper;
    packed_side_t sides[SIDES];
} packing_t;

static const char *const side_names[SIDES] = {"src", "dst"};

static packing_t *packing_of(tutti_task_t *task)
{
    return (packing_t *)task->state;
}

/* ---- Running ---- */

static void *start_stream(const packed_side_t *side, bool packs)
{
    const ucc_dt_generic_t *type = side->type;

    return packs ? type->ops.start_pack(type->context, side->buffer, side->count)
                 : type->ops.start_unpack(type->context, side->buffer, side->count);
}

static ucc_status_t pack_range(tutti_task_t *task, const packed_side_t *side, void *state,
                               tutti_block_t range)
{
    while (range.bytes > 0) {
        size_t bytes =
            side->type->ops.pack(state, range.offset, side->packed + range.offset, range.bytes);
        if (bytes == 0 || bytes > range.bytes) {
            return task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                             "the datatype's pack gave %zu bytes when asked for %zu", bytes,
                             range.bytes);
        }
        range = (tutti_block_t){range.offset + bytes, range.bytes - bytes};
    }
    return UCC_OK;
}

static ucc_status_t unpack_range(tutti_task_t *task, const packed_side_t *side, void *state,
                                 tutti_block_t range)
{
    ucc_status_t status =
        range.bytes
            ? side->type->ops.unpack(state, range.offset, side->packed + range.offset, range.bytes)
            : UCC_OK;
    return status == UCC_OK
               ? UCC_OK
               : task_fail(task, NULL, status < 0 ? status : UCC_ERR_NO_MESSAGE,
                           "the datatype's unpack failed: %s", ucc_status_string(status));
}

/* In place, a collective's src may lie in the staging buffer for dst, or the other way round. */
static const packed_side_t *find_packed_side(const packing_t *packing,
                                             const tutti_coll_buffer_t *buffer)
{
    for (const packed_side_t *side = packing->sides; side < packing->sides + SIDES; side++) {
        if ((uintptr_t)buffer->base - (uintptr_t)side->packed < side->bytes) {
            return side;
        }
    }
    return NULL;
}

/* Packs what the collective reads, or unpacks what it has written, and nothing between blocks. */
static ucc_status_t convert(tutti_task_t *task)
{
    bool packs = wrapper_of(task)->stage == WRAPPER_BEFORE;
    const tutti_coll_t *coll = &task->coll;
    const tutti_coll_buffer_t *buffer = packs ? &coll->src : &coll->dst;
    const packed_side_t *side = find_packed_side(packing_of(task), buffer);
    ucc_status_t status = UCC_OK;

    if (!side || (coll->kind == TUTTI_COLL_BCAST && packs != (coll->rank == coll->root)) ||
        (coll->kind == TUTTI_COLL_RECV && packs)) {
        return UCC_OK;
    }
    void *state = start_stream(side, packs);
    size_t bytes = side->type->ops.packed_size(state);
    if (bytes != side->bytes) {
        status =
            task_fail(task, NULL, UCC_ERR_INVALID_PARAM,
                      "the datatype's packed_size is %zu, and was %zu at init", bytes, side->bytes);
    }
    for (tutti_rank_t i = 0; i < tutti_side_count(coll, buffer) && status == UCC_OK; i++) {
        tutti_block_t range = tutti_coll_block(coll, buffer, i);
        range.offset += buffer->base - side->packed;
        range.bytes =
            coll->kind == TUTTI_COLL_RECV ? request_of(task->request)->message.bytes : range.bytes;
        status = (packs ? pack_range : unpack_range)(task, side, state, range);
    }
    side->type->ops.finish(state);
    return status;
}

static void packing_release(tutti_task_t *task)
{
    packing_t *packing = packing_of(task);

    for (packed_side_t *side = packing->sides; side < packing->sides + SIDES; side++) {
        scratch_put(&task->group->context->scratch, side->packed, side->bytes);
        ucc_dt_destroy(side->packed_type);
    }
}

/* ---- Init ---- */

/* The fields of any other side may hold garbage. */
static bool side_is_used(const tutti_coll_t *coll, const ucc_coll_args_t *args, int side)
{
    bool in_place = args_flags(args) & UCC_COLL_ARGS_FLAG_IN_PLACE;
    bool has_whole = tutti_coll_kind_in(coll->kind, TUTTI_COLLS_ROOTED)
                         ? coll->rank == coll->root
                         : tutti_coll_gets_result(coll);

    if (coll->kind == TUTTI_COLL_BCAST || tutti_coll_kind_is_message(coll->kind)) {
        return side == (coll->kind == TUTTI_COLL_RECV ? DST : SRC);
    }
    return side == (tutti_coll_kind_in(coll->kind, SCATTERS) ? SRC : DST)
               ? has_whole
               : !(has_whole && in_place);
}

/* SIZE_MAX if that overflows. Missing arrays are left for args_parse() to refuse. */
static size_t vector_span(const tutti_coll_t *coll, uint64_t flags,
                          const ucc_coll_buffer_info_v_t *info)
{
    bool scattered = coll->kind == TUTTI_COLL_REDUCE_SCATTERV;
    size_t span = 0;

    for (tutti_rank_t i = 0; info->counts && (scattered || info->displacements) && i < coll->size;
         i++) {
        size_t count = args_element(info->counts, i, flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT), end;
        size_t start = scattered ? span
                                 : args_element(info->displacements, i,
                                                flags & UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT);
        if (count == 0 ||
            (scattered && i != coll->rank && !(flags & UCC_COLL_ARGS_FLAG_IN_PLACE))) {
            continue;
        }
        if (__builtin_add_overflow(start, count, &end)) {
            return SIZE_MAX;
        }
        span = size_max(span, end);
    }
    return span;
}

/* Asks the datatype how long the side is when packed, and gives it that much memory. */
static ucc_status_t allocate_packed_side(tutti_task_t *task, const ucc_coll_args_t *args, int index)
{
    packed_side_t *side = &packing_of(task)->sides[index];

    if (side->count > PTRDIFF_MAX) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args, "%s has more elements than memory can hold",
                           side_names[index]);
    }
    if (side->count > 0) {
        bool receives =
            task->coll.kind == TUTTI_COLL_BCAST ? task->coll.rank != task->coll.root : index;
        void *state = start_stream(side, !receives);
        side->bytes = side->type->ops.packed_size(state);
        side->type->ops.finish(state);
    }
    if (side->bytes > 0 &&
        (side->bytes > PTRDIFF_MAX ||
         !(side->packed = scratch_get(&task->group->context->scratch, side->bytes)))) {
        return args_refuse(UCC_ERR_NO_MEMORY, args, "no memory for the %zu packed bytes of %s",
                           side->bytes, side_names[index]);
    }
    return UCC_OK;
}

/* The two sides of a reduction need the one type, so dst takes that of src where it can. */
static ucc_status_t choose_packed_type(tutti_task_t *task, const ucc_coll_args_t *args, int index,
                                       ucc_datatype_t *datatype)
{
    packed_side_t *sides = packing_of(task)->sides, *side = &sides[index];
    size_t size = side->count ? side->bytes / side->count : 1;

    if (size == 0 || size * side->count != side->bytes) {
        return args_refuse(UCC_ERR_NOT_SUPPORTED, args,
                           "the %zu elements of %s pack into %zu bytes, and here each must take "
                           "the same number",
                           side->count, side_names[index], side->bytes);
    }
    if (index == DST && sides[SRC].type == side->type && sides[SRC].packed_type &&
        (!side->count || size == generic_of(sides[SRC].packed_type)->ops.contig_size)) {
        *datatype = sides[SRC].packed_type;
        return UCC_OK;
    }
    if (generic_create_packed(side->type, size, &side->packed_type) != UCC_OK) {
        return args_refuse(UCC_ERR_NO_MEMORY, args, "no memory for the packed datatype");
    }
    *datatype = side->packed_type;
    return UCC_OK;
}

/* Changes one side of the arguments to describe its staging buffer, if it needs one. */
static ucc_status_t substitute(tutti_task_t *task, ucc_coll_args_t *args, int index)
{
    const tutti_coll_t *coll = &task->coll;
    packed_side_t *side = &packing_of(task)->sides[index];
    ucc_coll_buffer_info_t *info = index == SRC ? &args->src.info : &args->dst.info;
    ucc_coll_buffer_info_v_t *info_v = index == SRC ? &args->src.info_v : &args->dst.info_v;
    bool vector = tutti_coll_kind_in(coll->kind, index == SRC ? VECTOR_SRC : VECTOR_DST);
    ucc_datatype_t *datatype = vector ? &info_v->datatype : &info->datatype;
    size_t size;

    if (!side_is_used(coll, args, index) || datatype_size(*datatype, &size) != ARGS_NEED_PACKING) {
        return UCC_OK;
    }
    side->type = generic_of(*datatype);
    side->buffer = info->buffer;
    side->count = vector ? vector_span(coll, args_flags(args), info_v) : info->count;
    ucc_status_t status = allocate_packed_side(task, args, index);
    if (status != UCC_OK) {
        return status;
    }
    info->buffer = side->packed;
    *(vector ? &info_v->mem_type : &info->mem_type) = UCC_MEMORY_TYPE_HOST;
    if (!tutti_coll_kind_in(coll->kind,
                            TUTTI_COLLS_REDUCING |
                                (index == SRC ? TUTTI_COLLS_SRC_BLOCKS : TUTTI_COLLS_DST_BLOCKS))) {
        /* A single block is just bytes, so its elements may differ in length. */
        info->count = side->bytes;
        info->datatype = UCC_DT_UINT8;
        return UCC_OK;
    }
    return choose_packed_type(task, args, index, datatype);
}

static ucc_status_t prepare_inner(request_t *request, const ucc_coll_args_t *args)
{
    tutti_task_t *task = &request->task, *inner = task_new(task, task->group, &task->coll);

    if (!inner) {
        return args_refuse(UCC_ERR_NO_MEMORY, args, "no memory for the request");
    }
    wrapper_of(task)->inner = inner;
    ucc_status_t status = task_prepare_checked(inner);
    if (status != UCC_OK) {
        inner->offer = NULL;
        return args_refuse(status, args, "on its packed data: %s", ucc_status_string(status));
    }
    return UCC_OK;
}

ucc_status_t generic_build_packed(request_t *request, const ucc_coll_args_t *args)
{
    static const wrapper_steps_t steps = {0, convert, convert, NULL, packing_release};
    tutti_task_t *task = &request->task;
    ucc_coll_args_t packed = *args;

    *packing_of(task) = (packing_t){0};
    wrapper_begin(task, &steps, 0);
    ucc_status_t status = substitute(task, &packed, SRC);
    if (status == UCC_OK) {
        status = substitute(task, &packed, DST);
    }
    if (status == UCC_OK) {
        status = args_parse(request, &packed);
    }
    return wrapper_end(task, status == UCC_OK ? prepare_inner(request, args) : status);
}
