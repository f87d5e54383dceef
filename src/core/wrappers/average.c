/*
 * Algorithms pass partial sums on in the collective's datatype, where they may overflow although
 * the average fits. So an average of integers or of float16 runs on a copy in a wider type. Two
 * ranks need none: they take one step, and the kernels sum in a wider type within a step.
 */
#include "core/wrappers/average.h"

#include "core/memory.h"
#include "core/request.h"
#include "core/wrappers/wrapper.h"
#include "utils/half.h"

typedef void convert_t(char *to, const char *from, size_t count);

typedef struct {
    ucc_datatype_t wide;
    convert_t *widen, *narrow;
} widening_t;

#define WIDENINGS(X)                                                                               \
    X(INT8, int8_t, INT32, int32_t, (int32_t), (int8_t))                                           \
    X(INT16, int16_t, INT32, int32_t, (int32_t), (int16_t))                                        \
    X(INT32, int32_t, INT64, int64_t, (int64_t), (int32_t))                                        \
    X(INT64, int64_t, INT128, __int128, (__int128), (int64_t))                                     \
    X(UINT8, uint8_t, INT32, int32_t, (int32_t), (uint8_t))                                        \
    X(UINT16, uint16_t, UINT32, uint32_t, (uint32_t), (uint16_t))                                  \
    X(UINT32, uint32_t, INT64, int64_t, (int64_t), (uint32_t))                                     \
    X(UINT64, uint64_t, INT128, __int128, (__int128), (uint64_t))                                  \
    X(FLOAT16, uint16_t, FLOAT32, float, float16_widen, float16_narrow)

#define CONVERSION(name, to_t, from_t, convert)                                                    \
    static void name(char *to, const char *from, size_t count)                                     \
    {                                                                                              \
        for (size_t i = 0; i < count; i++) {                                                       \
            from_t value;                                                                          \
            memcpy(&value, from + i * sizeof value, sizeof value);                                 \
            memcpy(to + i * sizeof(to_t), &(to_t){convert(value)}, sizeof(to_t));                  \
        }                                                                                          \
    }
#define CONVERSIONS(TYPE, type_t, WIDE, wide_t, up, down)                                          \
    CONVERSION(widen_##TYPE, wide_t, type_t, up) CONVERSION(narrow_##TYPE, type_t, wide_t, down)
#define ENTRY(TYPE, type_t, WIDE, ...)                                                             \
    [DATATYPE_INDEX(UCC_DT_##TYPE)] = {UCC_DT_##WIDE, widen_##TYPE, narrow_##TYPE},

WIDENINGS(CONVERSIONS)
static const widening_t widenings[DATATYPE_COUNT + 1] = {WIDENINGS(ENTRY)};

typedef struct {
    wrapper_t wrapper;
    task_t *inner;
    void *scratch; /* a block for each rank, and then the wide copy */
    size_t scratch_bytes;
} average_t;

static average_t *average_of(const task_t *task)
{
    return (average_t *)task->state;
}

bool average_is_widened(const coll_t *coll)
{
    return coll->reduction.op == UCC_OP_AVG && coll->size > 2 &&
           widenings[coll->reduction.datatype].widen;
}

static ucc_status_t narrow_when_done(task_t *task, ucc_status_t status)
{
    const coll_t *coll = &task->coll;

    if (status == UCC_OK && coll->dst.base) {
        widenings[coll->reduction.datatype].narrow(coll->dst.base,
                                                   average_of(task)->inner->coll.dst.base,
                                                   coll->bytes / coll->element_size);
    }
    return status;
}

static ucc_status_t average_start(task_t *task)
{
    const coll_t *coll = &task->coll;
    task_t *inner = average_of(task)->inner;

    widenings[coll->reduction.datatype].widen(inner->coll.src.base, coll->src.base,
                                              coll->total_bytes / coll->element_size);
    return narrow_when_done(task, wrapper_start(task, inner, task->operation));
}

static ucc_status_t average_advance(task_t *task)
{
    return narrow_when_done(task, wrapper_advance(task));
}

static void average_release(task_t *task)
{
    average_t *average = average_of(task);

    if (average->inner) {
        task_destroy(average->inner);
    }
    scratch_put(&task->group->context->scratch, average->scratch, average->scratch_bytes);
}

static const task_ops_t average_ops = {NULL,           average_start,   average_advance,
                                       wrapper_cancel, average_release, wrapper_blockers};
static const offer_t average_offer = {.ops = &average_ops};

/* The collective in place on the wide copy. As a sum with a divisor, it is not widened again. */
static coll_t widened_coll(const coll_t *coll, unsigned type, block_t *blocks)
{
    const size_t factor = datatype_info[type].size / coll->element_size;
    coll_t wide = *coll;

    wide.bytes *= factor;
    wide.total_bytes *= factor;
    wide.element_size *= factor;
    wide.reduction = (reduction_t){memory_registry.host_kernels[type][UCC_OP_SUM], NULL,
                                   coll->reduction.divisor, type, UCC_OP_SUM};
    wide.src = (coll_buffer_t){(char *)(blocks + coll->size), coll->src.blocks ? blocks : NULL};
    for (rank_t i = 0; coll->src.blocks && i < coll->size; i++) {
        blocks[i] =
            (block_t){coll->src.blocks[i].offset * factor, coll->src.blocks[i].bytes * factor};
    }
    wide.in_place = coll->kind != COLL_REDUCE || coll->rank == coll->root;
    wide.dst.base = wide.in_place ? wide.src.base : NULL;
    if (coll_kind_in(coll->kind, COLLS_SRC_BLOCKS)) {
        wide.dst.base = coll_address(&wide.src, coll_block(&wide, &wide.src, coll->rank).offset);
    }
    return wide;
}

ucc_status_t average_prepare(task_t *task)
{
    const coll_t *coll = &task->coll;
    const unsigned type = DATATYPE_INDEX(widenings[coll->reduction.datatype].wide);
    request_t *request = request_of(task->request);
    average_t *average = average_of(task);
    size_t bytes;

    if (__builtin_mul_overflow(coll->total_bytes / coll->element_size, datatype_info[type].size,
                               &bytes) ||
        bytes > PTRDIFF_MAX) {
        return UCC_ERR_NO_MEMORY;
    }
    *average = (average_t){.scratch_bytes = coll->size * sizeof(block_t) + bytes};
    average->scratch = scratch_get(&task->group->context->scratch, average->scratch_bytes);
    if (!average->scratch) {
        return UCC_ERR_NO_MEMORY;
    }
    coll_t wide = widened_coll(coll, type, average->scratch);
    task_t *inner;
    ucc_status_t status = task_create(task, task->group, &wide, &inner);
    if (status != UCC_OK) {
        average_release(task);
        return status;
    }
    average->inner = inner;
    request->chosen = request->chosen ? request->chosen : inner->offer;
    task->offer = &average_offer;
    return UCC_OK;
}

const offer_t *average_inner_offer(const task_t *task)
{
    return task->offer == &average_offer ? average_of(task)->inner->offer : task->offer;
}
