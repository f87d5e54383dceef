/*
 * Algorithms pass partial sums on in the collective's datatype, where they may overflow although
 * the average fits. So an average of integers or of float16 runs on a copy in a wider type. Two
 * ranks need none: they take one step, and the kernels sum in a wider type within a step.
 */
#include "utils/half.h"
#include "wrappers/wrapper.h"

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
    [TUTTI_DATATYPE_INDEX(UCC_DT_##TYPE)] = {UCC_DT_##WIDE, widen_##TYPE, narrow_##TYPE},

WIDENINGS(CONVERSIONS)
static const widening_t widenings[TUTTI_DATATYPE_COUNT + 1] = {WIDENINGS(ENTRY)};

static ucc_status_t widen(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;

    widenings[coll->reduction.datatype].widen(wrapper_of(task)->inner->coll.src.base,
                                              coll->src.base,
                                              coll->total_bytes / coll->element_size);
    return UCC_OK;
}

static ucc_status_t narrow(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;

    widenings[coll->reduction.datatype].narrow(
        coll->dst.base, wrapper_of(task)->inner->coll.dst.base,
        coll->dst.base ? coll->bytes / coll->element_size : 0);
    return UCC_OK;
}

/* The collective in place on the wide copy. As a sum with a divisor, it is not widened again. */
static tutti_coll_t widened_coll(const tutti_coll_t *coll, unsigned type, tutti_block_t *blocks)
{
    const size_t factor = tutti_datatype_info[type].size / coll->element_size;
    tutti_coll_t wide = *coll;

    wide.bytes *= factor;
    wide.total_bytes *= factor;
    wide.element_size *= factor;
    wide.reduction = (tutti_reduction_t){memory_registry.host_kernels[type][UCC_OP_SUM], NULL,
                                         coll->reduction.divisor, type, UCC_OP_SUM};
    wide.src =
        (tutti_coll_buffer_t){(char *)(blocks + coll->size), coll->src.blocks ? blocks : NULL};
    for (tutti_rank_t i = 0; coll->src.blocks && i < coll->size; i++) {
        blocks[i] = (tutti_block_t){coll->src.blocks[i].offset * factor,
                                    coll->src.blocks[i].bytes * factor};
    }
    wide.in_place = coll->kind != TUTTI_COLL_REDUCE || coll->rank == coll->root;
    wide.dst.base = wide.in_place ? wide.src.base : NULL;
    if (tutti_coll_kind_in(coll->kind, TUTTI_COLLS_SRC_BLOCKS)) {
        wide.dst.base =
            tutti_coll_address(&wide.src, tutti_coll_block(&wide, &wide.src, coll->rank).offset);
    }
    return wide;
}

ucc_status_t average_prepare(tutti_task_t *task)
{
    const tutti_coll_t *coll = &task->coll;
    const unsigned type = TUTTI_DATATYPE_INDEX(widenings[coll->reduction.datatype].wide);
    static const wrapper_steps_t steps = {.before = widen, .after = narrow};
    size_t bytes;

    if (__builtin_mul_overflow(coll->total_bytes / coll->element_size,
                               tutti_datatype_info[type].size, &bytes) ||
        bytes > PTRDIFF_MAX ||
        wrapper_begin(task, &steps, coll->size * sizeof(tutti_block_t) + bytes) != UCC_OK) {
        return UCC_ERR_NO_MEMORY;
    }
    tutti_coll_t wide = widened_coll(coll, type, wrapper_of(task)->scratch);
    return wrapper_end(task, wrapper_make(task, &wide, &wrapper_of(task)->inner));
}
