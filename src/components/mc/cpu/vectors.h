/*
 * The vector kernels, once for each instruction set. The including file defines VECTOR_BYTES,
 * VECTOR_TABLE, TARGET and the conversions of 16-bit lanes, and may define the order of floats. The
 * defaults are portable.
 */
#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#define VECTOR_TABLE vectors_portable
#define TARGET
#define EACH_LANE(vector_t, convert, v)                                                            \
    ((vector_t){convert((v)[0]), convert((v)[1]), convert((v)[2]), convert((v)[3])})
#define FLOAT16_WIDEN(halves) EACH_LANE(float32_v, float16_widen, halves)
#define FLOAT16_NARROW(floats) EACH_LANE(halves_v, float16_narrow, floats)
#define BFLOAT16_WIDEN(halves) (__builtin_convertvector(halves, uint32_v) << 16)
#endif

#include "components/mc/cpu/kernels.h"
#include "utils/half.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): types are parameters. */

#define VECTOR_OF(element_t) element_t __attribute__((vector_size(VECTOR_BYTES)))
#define HELPER static ALWAYS_INLINE TARGET

/* Several vectors at a time hide the loop over the sources, and keep loads in flight. */
#define UNROLL 4

#define KERNEL_STEP(vectors, vector_t, load, combine, store)                                       \
    for (; bytes - at >= (vectors)*step; at += (vectors)*step) {                                   \
        vector_t totals[vectors];                                                                  \
        _Pragma("GCC unroll 4") for (unsigned v = 0; v < (vectors); v++)                           \
        {                                                                                          \
            totals[v] = load((const char *)sources[0] + at + v * step);                            \
        }                                                                                          \
        for (unsigned s = 1; s < n_sources; s++) {                                                 \
            _Pragma("GCC unroll 4") for (unsigned v = 0; v < (vectors); v++)                       \
            {                                                                                      \
                vector_t next = load((const char *)sources[s] + at + v * step);                    \
                totals[v] = combine(totals[v], next);                                              \
            }                                                                                      \
        }                                                                                          \
        _Pragma("GCC unroll 4") for (unsigned v = 0; v < (vectors); v++)                           \
        {                                                                                          \
            store(dst + at + v * step, totals[v], divisor);                                        \
        }                                                                                          \
    }

#define KERNEL(name, element_bytes, vector_t, load, combine, store)                                \
    static TARGET size_t name(char *dst, const void *const *sources, unsigned n_sources,           \
                              size_t count, unsigned divisor)                                      \
    {                                                                                              \
        const size_t step = sizeof(vector_t) / sizeof((vector_t){0}[0]) * (element_bytes);         \
        size_t bytes = count * (element_bytes);                                                    \
        size_t at = 0;                                                                             \
        KERNEL_STEP(UNROLL, vector_t, load, combine, store)                                        \
        KERNEL_STEP(1, vector_t, load, combine, store)                                             \
        return at / (element_bytes);                                                               \
    }

#define VECTOR_TYPE(type, element_t)                                                               \
    typedef VECTOR_OF(element_t) type##_v;                                                         \
    HELPER type##_v type##_load(const char *from)                                                  \
    {                                                                                              \
        type##_v vector;                                                                           \
        memcpy(&vector, from, sizeof(vector));                                                     \
        return vector;                                                                             \
    }

#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
#define SELECT(mask, a, b) (((a) & (__typeof__(a))(mask)) | ((b) & ~(__typeof__(a))(mask)))
#define LESSER(a, b) SELECT((a) < (b), a, b)
#define GREATER(a, b) SELECT((a) > (b), a, b)
#define STORE(to, vector, divisor) memcpy(to, &(vector), sizeof(vector))

#define INTEGER_KERNEL(type, bits, name, load, combine)                                            \
    KERNEL(type##bits##_##name, (bits) / 8, type##bits##_v, type##bits##_##load, combine, STORE)

#define INTEGER_KERNELS(bits)                                                                      \
    VECTOR_TYPE(int##bits, int##bits##_t)                                                          \
    VECTOR_TYPE(uint##bits, uint##bits##_t)                                                        \
    HELPER uint##bits##_v uint##bits##_truth(const char *from)                                     \
    {                                                                                              \
        return (uint##bits##_v)(uint##bits##_load(from) != 0) & 1;                                 \
    }                                                                                              \
    INTEGER_KERNEL(int, bits, min, load, LESSER)                                                   \
    INTEGER_KERNEL(int, bits, max, load, GREATER)                                                  \
    INTEGER_KERNEL(uint, bits, min, load, LESSER)                                                  \
    INTEGER_KERNEL(uint, bits, max, load, GREATER)                                                 \
    INTEGER_KERNEL(uint, bits, sum, load, ADD)                                                     \
    INTEGER_KERNEL(uint, bits, prod, load, MULTIPLY)                                               \
    INTEGER_KERNEL(uint, bits, land, truth, AND)                                                   \
    INTEGER_KERNEL(uint, bits, lor, truth, OR)                                                     \
    INTEGER_KERNEL(uint, bits, lxor, truth, XOR)                                                   \
    INTEGER_KERNEL(uint, bits, band, load, AND)                                                    \
    INTEGER_KERNEL(uint, bits, bor, load, OR)                                                      \
    INTEGER_KERNEL(uint, bits, bxor, load, XOR)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)

#ifndef FLOAT_LESSER
/* Where neither is less, the union of their bits is -0 for two zeros, and a NaN for any NaN. */
#define UNLESS(bits, condition, a) ((uint##bits##_v)(a) & ~(uint##bits##_v)(condition))
#define FLOAT_LESSER(bits, a, b)                                                                   \
    ((float##bits##_v)(UNLESS(bits, (b) < (a), a) | UNLESS(bits, (a) < (b), b)))
#define FLOAT_GREATER(bits, a, b) (-FLOAT_LESSER(bits, -(a), -(b)))
#endif

#define FLOAT_HELPERS(type, bits, real_t, default_nan)                                             \
    VECTOR_TYPE(type, real_t)                                                                      \
    HELPER type##_v type##_lesser(type##_v a, type##_v b)                                          \
    {                                                                                              \
        return FLOAT_LESSER(bits, a, b);                                                           \
    }                                                                                              \
    HELPER type##_v type##_greater(type##_v a, type##_v b)                                         \
    {                                                                                              \
        return FLOAT_GREATER(bits, a, b);                                                          \
    }                                                                                              \
    HELPER type##_v type##_finish(type##_v total, unsigned divisor)                                \
    {                                                                                              \
        if (unlikely(divisor != 1)) {                                                              \
            total /= (real_t)divisor;                                                              \
        }                                                                                          \
        uint##bits##_v nan = (uint##bits##_v){0} + (default_nan);                                  \
        return (type##_v)SELECT(total == total, (uint##bits##_v)total, nan);                       \
    }                                                                                              \
    HELPER void type##_store(char *to, type##_v total, unsigned divisor)                           \
    {                                                                                              \
        total = type##_finish(total, divisor);                                                     \
        memcpy(to, &total, sizeof(total));                                                         \
    }

FLOAT_HELPERS(float32, 32, float, 0x7fc00000u)
FLOAT_HELPERS(float64, 64, double, 0x7ff8000000000000u)

typedef uint16_t halves_v __attribute__((vector_size(VECTOR_BYTES / 2)));

HELPER float32_v float16_load(const char *from)
{
    halves_v halves;
    memcpy(&halves, from, sizeof(halves));
    return FLOAT16_WIDEN(halves);
}

HELPER void float16_store(char *to, float32_v total, unsigned divisor)
{
    total = float32_finish(total, divisor);
    halves_v halves = (halves_v)FLOAT16_NARROW(total);
    memcpy(to, &halves, sizeof(halves));
}

HELPER float32_v bfloat16_load(const char *from)
{
    halves_v halves;
    memcpy(&halves, from, sizeof(halves));
    return (float32_v)BFLOAT16_WIDEN(halves);
}

HELPER void bfloat16_store(char *to, float32_v total, unsigned divisor)
{
    uint32_v bits = (uint32_v)float32_finish(total, divisor);
    halves_v halves = __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, halves_v);
    memcpy(to, &halves, sizeof(halves));
}

#define FLOAT_KERNELS(type, element_bytes, real)                                                   \
    KERNEL(type##_sum, element_bytes, real##_v, type##_load, ADD, type##_store)                    \
    KERNEL(type##_prod, element_bytes, real##_v, type##_load, MULTIPLY, type##_store)              \
    KERNEL(type##_min, element_bytes, real##_v, type##_load, real##_lesser, type##_store)          \
    KERNEL(type##_max, element_bytes, real##_v, type##_load, real##_greater, type##_store)

FLOAT_KERNELS(float16, 2, float32)
FLOAT_KERNELS(bfloat16, 2, float32)
FLOAT_KERNELS(float32, 4, float32)
FLOAT_KERNELS(float64, 8, float64)

/* NOLINTEND(bugprone-macro-parentheses) */

#define ORDER_ENTRIES(type, TYPE)                                                                  \
    KERNEL_ENTRY(TYPE, MIN, type##_min), KERNEL_ENTRY(TYPE, MAX, type##_max)
#define NUMBER_ENTRIES(type, TYPE)                                                                 \
    ORDER_ENTRIES(type, TYPE), KERNEL_ENTRY(TYPE, SUM, type##_sum),                                \
        KERNEL_ENTRY(TYPE, PROD, type##_prod)
#define INTEGER_ENTRIES(bits)                                                                      \
    ORDER_ENTRIES(int##bits, INT##bits), KERNEL_ENTRY(INT##bits, SUM, uint##bits##_sum),           \
        NUMBER_ENTRIES(uint##bits, UINT##bits), KERNEL_ENTRY(UINT##bits, LAND, uint##bits##_land), \
        KERNEL_ENTRY(UINT##bits, LOR, uint##bits##_lor),                                           \
        KERNEL_ENTRY(UINT##bits, LXOR, uint##bits##_lxor),                                         \
        KERNEL_ENTRY(UINT##bits, BAND, uint##bits##_band),                                         \
        KERNEL_ENTRY(UINT##bits, BOR, uint##bits##_bor),                                           \
        KERNEL_ENTRY(UINT##bits, BXOR, uint##bits##_bxor)

const vector_table_t VECTOR_TABLE = {{
    INTEGER_ENTRIES(8),
    INTEGER_ENTRIES(16),
    INTEGER_ENTRIES(32),
    INTEGER_ENTRIES(64),
    NUMBER_ENTRIES(float16, FLOAT16),
    NUMBER_ENTRIES(bfloat16, BFLOAT16),
    NUMBER_ENTRIES(float32, FLOAT32),
    NUMBER_ENTRIES(float64, FLOAT64),
}};
