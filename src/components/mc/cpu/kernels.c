/* The kernels that callers get. They do short arrays themselves, and the ends of long ones. */
#include "components/mc/cpu/kernels.h"

#include "utils/fp_mode.h"
#include "utils/half.h"

#include <float.h>
#include <math.h>

/* No vector is wider, so what a vector kernel leaves over is shorter. */
#define BULK_BYTES 64

const vector_table_t *vectors_in_use = &vectors_portable;

static const tutti_reduce_kernel_t kernels[TUTTI_DATATYPE_COUNT][UCC_OP_LAST];

static NOINLINE ucc_status_t reduce_bulk(char *dst, const void *const *sources, unsigned n_sources,
                                         size_t count, unsigned divisor, unsigned entry)
{
    unsigned datatype = entry / UCC_OP_LAST;
    unsigned op = entry % UCC_OP_LAST;
    size_t done = vectors_in_use->kernels[datatype][op](dst, sources, n_sources, count, divisor);
    if (done == count) {
        return UCC_OK;
    }
    size_t offset = done * tutti_datatype_info[datatype].size;
    const void *rest[TUTTI_REDUCE_MAX_SOURCES];
    for (unsigned s = 0; s < n_sources; s++) {
        rest[s] = (const char *)sources[s] + offset;
    }
    return kernels[datatype][op](dst + offset, rest, n_sources, count - done, divisor, NULL);
}

static NOINLINE ucc_status_t reduce_in_default_mode(void *dst, const void *const *sources,
                                                    unsigned n_sources, size_t count,
                                                    unsigned divisor, unsigned entry)
{
    USE_DEFAULT_FP_MODE();
    return kernels[entry / UCC_OP_LAST][entry % UCC_OP_LAST](dst, sources, n_sources, count,
                                                             divisor, NULL);
}

static ALWAYS_INLINE bool is_floating(ucc_datatype_t datatype)
{
    return datatype > UCC_DT_UINT128 && datatype != UCCX_DT_INT32_INDEX &&
           datatype != UCCX_DT_INT64_INDEX;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): types are parameters. */

/* An element is widened to an accumulator, combined with the others, and finished for storing. */
#define KERNEL(name, datatype, op, vectorised, element_t, widen, combine, finish)                  \
    static ucc_status_t name(void *dst, const void *const *sources, unsigned n_sources,            \
                             size_t count, unsigned divisor, const tutti_reduction_t *reduction)   \
    {                                                                                              \
        const unsigned entry = TUTTI_DATATYPE_INDEX(datatype) * UCC_OP_LAST + UCC_OP_##op;         \
        if (is_floating(datatype) && unlikely(!fp_mode_is_default())) {                            \
            return reduce_in_default_mode(dst, sources, n_sources, count, divisor, entry);         \
        }                                                                                          \
        if (count >= BULK_BYTES / sizeof(element_t) && (vectorised)) {                             \
            return reduce_bulk(dst, sources, n_sources, count, divisor, entry);                    \
        }                                                                                          \
        for (size_t at = 0; at < count * sizeof(element_t); at += sizeof(element_t)) {             \
            element_t element;                                                                     \
            memcpy(&element, (const char *)sources[0] + at, sizeof(element));                      \
            __auto_type total = widen(element);                                                    \
            for (unsigned s = 1; s < n_sources; s++) {                                             \
                memcpy(&element, (const char *)sources[s] + at, sizeof(element));                  \
                total = combine(total, widen(element));                                            \
            }                                                                                      \
            finish(element, total, divisor);                                                       \
            memcpy((char *)dst + at, &element, sizeof(element));                                   \
        }                                                                                          \
        return UCC_OK;                                                                             \
    }

#define AS_IS(x) (x)
#define TRUTH(x) ((x) != 0)
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
#define LESSER(a, b) ((b) < (a) ? (b) : (a))
#define GREATER(a, b) ((b) > (a) ? (b) : (a))
#define STORE(element, total, divisor) element = (total)

/* Integers wrap around, which C promises only for unsigned arithmetic. */
typedef __int128 int128_t;
typedef unsigned __int128 uint128_t;

#define WRAPPING_MULTIPLY(a, b) (1u * (a) * (b))
#define WRAPPING_ADD(a, b) ((uint128_t)(a) + (uint128_t)(b))
/* An average's sum must not wrap. */
#define WIDE(x) ((x) + __builtin_choose_expr(sizeof(x) < 8, (int64_t)0, (int128_t)0))
#define STORE_QUOTIENT(element, total, divisor)                                                    \
    element = likely((divisor) == 1) ? (total) : (__typeof__(total))((total) / (int64_t)(divisor))

#define ORDERED_INTEGER_KERNELS(type, TYPE, vectorised)                                            \
    KERNEL(type##_sum, UCC_DT_##TYPE, SUM, (vectorised) && divisor == 1, type##_t, WIDE,           \
           WRAPPING_ADD, STORE_QUOTIENT)                                                           \
    KERNEL(type##_min, UCC_DT_##TYPE, MIN, vectorised, type##_t, AS_IS, LESSER, STORE)             \
    KERNEL(type##_max, UCC_DT_##TYPE, MAX, vectorised, type##_t, AS_IS, GREATER, STORE)

#define SIGNLESS_KERNEL(bits, name, op, widen, combine)                                            \
    KERNEL(uint##bits##_##name, UCC_DT_UINT##bits, op, (bits) < 128, uint##bits##_t, widen,        \
           combine, STORE)

#define INTEGER_KERNELS(bits)                                                                      \
    ORDERED_INTEGER_KERNELS(int##bits, INT##bits, (bits) < 128)                                    \
    ORDERED_INTEGER_KERNELS(uint##bits, UINT##bits, (bits) < 128)                                  \
    SIGNLESS_KERNEL(bits, prod, PROD, AS_IS, WRAPPING_MULTIPLY)                                    \
    SIGNLESS_KERNEL(bits, land, LAND, TRUTH, AND)                                                  \
    SIGNLESS_KERNEL(bits, lor, LOR, TRUTH, OR)                                                     \
    SIGNLESS_KERNEL(bits, lxor, LXOR, TRUTH, XOR)                                                  \
    SIGNLESS_KERNEL(bits, band, BAND, AS_IS, AND)                                                  \
    SIGNLESS_KERNEL(bits, bor, BOR, AS_IS, OR)                                                     \
    SIGNLESS_KERNEL(bits, bxor, BXOR, AS_IS, XOR)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
INTEGER_KERNELS(128)

/* x87 numbers fill 10 of their bytes. The rest is kept zero, so that results compare equal. */
#define FLOAT128_VALUE_BYTES (LDBL_MANT_DIG == 64 ? 10 : sizeof(long double))

typedef struct {
    unsigned char bytes[sizeof(long double)];
} float128_t;

static inline long double float128_widen(float128_t element)
{
    long double value;
    memcpy(&value, &element, sizeof(value));
    return value;
}

static inline float128_t float128_narrow(long double value)
{
    float128_t element = {{0}};
    memcpy(&element, &value, FLOAT128_VALUE_BYTES);
    return element;
}

#define FLOAT_LESSER(a, b) (isnan(b) || (b) < (a) || ((b) == (a) && signbit(b)) ? (b) : (a))
#define FLOAT_GREATER(a, b) (isnan(b) || (b) > (a) || ((b) == (a) && signbit(a)) ? (b) : (a))

#define FLOAT_KERNELS(type, TYPE, vectorised, element_t, real_t, widen, narrow)                    \
    static inline element_t type##_finish(real_t total, unsigned divisor)                          \
    {                                                                                              \
        if (unlikely(divisor != 1)) {                                                              \
            total /= (real_t)divisor;                                                              \
        }                                                                                          \
        return narrow(unlikely(isnan(total)) ? (real_t)NAN : total);                               \
    }                                                                                              \
    KERNEL(type##_sum, UCC_DT_##TYPE, SUM, vectorised, element_t, widen, ADD, STORE_##TYPE)        \
    KERNEL(type##_prod, UCC_DT_##TYPE, PROD, vectorised, element_t, widen, MULTIPLY, STORE_##TYPE) \
    KERNEL(type##_min, UCC_DT_##TYPE, MIN, vectorised, element_t, widen, FLOAT_LESSER,             \
           STORE_##TYPE)                                                                           \
    KERNEL(type##_max, UCC_DT_##TYPE, MAX, vectorised, element_t, widen, FLOAT_GREATER,            \
           STORE_##TYPE)

#define STORE_FLOAT16(element, total, divisor) element = float16_finish(total, divisor)
#define STORE_BFLOAT16(element, total, divisor) element = bfloat16_finish(total, divisor)
#define STORE_FLOAT32(element, total, divisor) element = float32_finish(total, divisor)
#define STORE_FLOAT64(element, total, divisor) element = float64_finish(total, divisor)
#define STORE_FLOAT128(element, total, divisor) element = float128_finish(total, divisor)

FLOAT_KERNELS(float16, FLOAT16, true, uint16_t, float, float16_widen, float16_narrow)
FLOAT_KERNELS(bfloat16, BFLOAT16, true, uint16_t, float, bfloat16_widen, bfloat16_narrow)
FLOAT_KERNELS(float32, FLOAT32, true, float, float, AS_IS, AS_IS)
FLOAT_KERNELS(float64, FLOAT64, true, double, double, AS_IS, AS_IS)
FLOAT_KERNELS(float128, FLOAT128, false, float128_t, long double, float128_widen, float128_narrow)

/* The product is the textbook one: C's own treats infinities differently in each library. */
#define COMPLEX_KERNELS(type, TYPE, part_t, real_t, widen)                                         \
    typedef struct {                                                                               \
        part_t re, im;                                                                             \
    } type##_complex_t;                                                                            \
    static inline type##_complex_t type##_multiply(type##_complex_t a, type##_complex_t b)         \
    {                                                                                              \
        real_t re = widen(a.re) * widen(b.re) - widen(a.im) * widen(b.im);                         \
        real_t im = widen(a.re) * widen(b.im) + widen(a.im) * widen(b.re);                         \
        return (type##_complex_t){type##_finish(re, 1), type##_finish(im, 1)};                     \
    }                                                                                              \
    static inline type##_complex_t type##_settle(type##_complex_t a)                               \
    {                                                                                              \
        return (type##_complex_t){type##_finish(widen(a.re), 1), type##_finish(widen(a.im), 1)};   \
    }                                                                                              \
    KERNEL(type##_complex_prod, UCC_DT_##TYPE##_COMPLEX, PROD, false, type##_complex_t,            \
           type##_settle, type##_multiply, STORE)                                                  \
    static ucc_status_t type##_complex_sum(void *dst, const void *const *sources,                  \
                                           unsigned n_sources, size_t count, unsigned divisor,     \
                                           const tutti_reduction_t *reduction)                     \
    {                                                                                              \
        return type##_sum(dst, sources, n_sources, 2 * count, divisor, reduction);                 \
    }

COMPLEX_KERNELS(float32, FLOAT32, float, float, AS_IS)
COMPLEX_KERNELS(float64, FLOAT64, double, double, AS_IS)
COMPLEX_KERNELS(float128, FLOAT128, float128_t, long double, float128_widen)

/* A NaN beats any number, and equals another NaN. */
#define NEVER(x) false
#define PAIR_KERNEL(type, TYPE, name, op, beats, is_nan)                                           \
    static inline uccx_##type##_t type##_pick_##name(uccx_##type##_t a, uccx_##type##_t b)         \
    {                                                                                              \
        bool a_wins = a.value beats b.value || (is_nan(a.value) && !is_nan(b.value));              \
        bool b_wins = b.value beats a.value || (is_nan(b.value) && !is_nan(a.value));              \
        return b_wins || (!a_wins && b.index < a.index) ? b : a;                                   \
    }                                                                                              \
    KERNEL(type##_##name, UCCX_DT_##TYPE, op, false, uccx_##type##_t, AS_IS, type##_pick_##name,   \
           STORE)

#define PAIR_KERNELS(type, TYPE, is_nan)                                                           \
    PAIR_KERNEL(type, TYPE, minloc, MINLOC, <, is_nan)                                             \
    PAIR_KERNEL(type, TYPE, maxloc, MAXLOC, >, is_nan)

PAIR_KERNELS(int32_index, INT32_INDEX, NEVER)
PAIR_KERNELS(int64_index, INT64_INDEX, NEVER)
PAIR_KERNELS(float32_index, FLOAT32_INDEX, isnan)
PAIR_KERNELS(float64_index, FLOAT64_INDEX, isnan)

/* NOLINTEND(bugprone-macro-parentheses) */

#define INTEGER_ROW(type, signless)                                                                \
    {                                                                                              \
        [UCC_OP_SUM] = type##_sum, [UCC_OP_MIN] = type##_min, [UCC_OP_MAX] = type##_max,           \
        [UCC_OP_PROD] = signless##_prod, [UCC_OP_LAND] = signless##_land,                          \
        [UCC_OP_LOR] = signless##_lor, [UCC_OP_LXOR] = signless##_lxor,                            \
        [UCC_OP_BAND] = signless##_band, [UCC_OP_BOR] = signless##_bor,                            \
        [UCC_OP_BXOR] = signless##_bxor                                                            \
    }
#define INTEGER_ROWS(bits)                                                                         \
    [TUTTI_DATATYPE_INDEX(UCC_DT_INT##bits)] = INTEGER_ROW(int##bits, uint##bits),                 \
    [TUTTI_DATATYPE_INDEX(UCC_DT_UINT##bits)] = INTEGER_ROW(uint##bits, uint##bits)
#define FLOAT_ROW(type, TYPE)                                                                      \
    KERNEL_ENTRY(TYPE, SUM, type##_sum), KERNEL_ENTRY(TYPE, PROD, type##_prod),                    \
        KERNEL_ENTRY(TYPE, MIN, type##_min), KERNEL_ENTRY(TYPE, MAX, type##_max)
#define COMPLEX_ROW(type, TYPE)                                                                    \
    KERNEL_ENTRY(TYPE, SUM, type##_sum), KERNEL_ENTRY(TYPE, PROD, type##_prod)
#define PAIR_ROW(type, datatype)                                                                   \
    [TUTTI_DATATYPE_INDEX(datatype)] = {                                                           \
        [UCC_OP_MINLOC] = type##_minloc, [UCC_OP_MAXLOC] = type##_maxloc}

static const tutti_reduce_kernel_t kernels[TUTTI_DATATYPE_COUNT][UCC_OP_LAST] = {
    INTEGER_ROWS(8),
    INTEGER_ROWS(16),
    INTEGER_ROWS(32),
    INTEGER_ROWS(64),
    INTEGER_ROWS(128),
    FLOAT_ROW(float16, FLOAT16),
    FLOAT_ROW(bfloat16, BFLOAT16),
    FLOAT_ROW(float32, FLOAT32),
    FLOAT_ROW(float64, FLOAT64),
    FLOAT_ROW(float128, FLOAT128),
    COMPLEX_ROW(float32_complex, FLOAT32_COMPLEX),
    COMPLEX_ROW(float64_complex, FLOAT64_COMPLEX),
    COMPLEX_ROW(float128_complex, FLOAT128_COMPLEX),
    PAIR_ROW(int32_index, UCCX_DT_INT32_INDEX),
    PAIR_ROW(int64_index, UCCX_DT_INT64_INDEX),
    PAIR_ROW(float32_index, UCCX_DT_FLOAT32_INDEX),
    PAIR_ROW(float64_index, UCCX_DT_FLOAT64_INDEX),
};

tutti_reduce_kernel_t kernel_find(unsigned datatype, ucc_reduction_op_t op)
{
    if (datatype >= TUTTI_DATATYPE_COUNT || (unsigned)op >= UCC_OP_LAST) {
        return NULL;
    }
    return kernels[datatype][op == UCC_OP_AVG ? UCC_OP_SUM : op];
}
