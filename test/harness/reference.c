#include "harness/reference.h"

#include <math.h>

/* A reduction's inputs repeat after this many elements, so that the reference costs little at any
 * size. It is prime, so that no slice or fragment of a buffer can stand in for another. */
enum { PERIOD = 509 };

typedef unsigned __int128 uint128_t;
typedef enum { SIGNED, UNSIGNED, REAL, COMPLEX } family_t;

typedef struct {
    const char *name;
    size_t size;
    family_t family;
    int digits; /* Of a significand. */
} type_t;

typedef struct {
    uint128_t integer; /* Sign-extended. */
    long double re, im;
} number_t;

static const type_t types[UCC_DT_PREDEFINED_LAST] = {
    {"int8", 1, SIGNED, 0},
    {"int16", 2, SIGNED, 0},
    {"int32", 4, SIGNED, 0},
    {"int64", 8, SIGNED, 0},
    {"int128", 16, SIGNED, 0},
    {"uint8", 1, UNSIGNED, 0},
    {"uint16", 2, UNSIGNED, 0},
    {"uint32", 4, UNSIGNED, 0},
    {"uint64", 8, UNSIGNED, 0},
    {"uint128", 16, UNSIGNED, 0},
    {"float16", 2, REAL, 11},
    {"float32", 4, REAL, 24},
    {"float64", 8, REAL, 53},
    {"bfloat16", 2, REAL, 8},
    {"float128", sizeof(long double), REAL, 62},
    {"float32_complex", 8, COMPLEX, 24},
    {"float64_complex", 16, COMPLEX, 53},
    {"float128_complex", 2 * sizeof(long double), COMPLEX, 62},
};

static const type_t *type_of(ucc_datatype_t datatype)
{
    return &types[datatype >> UCC_DATATYPE_SHIFT];
}

size_t reference_size(ucc_datatype_t datatype)
{
    return type_of(datatype)->size;
}

const char *reference_name(ucc_datatype_t datatype)
{
    return type_of(datatype)->name;
}

bool reference_suits(ucc_datatype_t datatype, ucc_reduction_op_t op)
{
    family_t family = type_of(datatype)->family;
    if (op == UCC_OP_SUM || op == UCC_OP_PROD || op == UCC_OP_AVG) {
        return true;
    }
    if (op == UCC_OP_MAX || op == UCC_OP_MIN) {
        return family != COMPLEX;
    }
    return op != UCC_OP_MAXLOC && op != UCC_OP_MINLOC && family < REAL;
}

uint64_t reference_hash(uint64_t a, uint64_t b)
{
    uint128_t product = (uint128_t)(a ^ 0x9e3779b97f4a7c15u) * (2 * b + 0xd6e8feb86659fd93u);
    uint64_t folded = ((uint64_t)product ^ (uint64_t)(product >> 64)) * 0xd6e8feb86659fd93u;
    return folded ^ folded >> 32;
}

void reference_bytes(uint64_t key, size_t bytes, void *out)
{
    size_t at = 0;
    uint64_t word = reference_hash(key, 0), step = reference_hash(key, 1) | 0x0101010101010101u;
    for (; at + sizeof(word) <= bytes; at += sizeof(word), word += step) {
        memcpy((char *)out + at, &word, sizeof(word));
    }
    memcpy((char *)out + at, &word, bytes - at);
}

/* Both 16-bit formats, for zero and normal numbers. */

static int half_bias(int digits)
{
    return (1 << (15 - digits)) - 1;
}

static uint16_t half_encode(double value, int digits)
{
    if (value == 0) {
        return 0;
    }
    int exponent;
    int significand = (int)rint(ldexp(frexp(fabs(value), &exponent), digits));
    /* The significand's leading bit, and any carry out of it, add to the exponent. */
    return (value < 0 ? 0x8000 : 0) |
           (((exponent - 2 + half_bias(digits)) << (digits - 1)) + significand);
}

static double half_decode(uint16_t bits, int digits)
{
    int one = 1 << (digits - 1), exponent = (bits & 0x7fff) / one;
    double value = ldexp(bits % one + (exponent ? one : 0),
                         (exponent ? exponent : 1) - half_bias(digits) - (digits - 1));
    return bits & 0x8000 ? -value : value;
}

typedef union {
    uint16_t half;
    float single;
    double twice;
    long double extended;
} real_t;

static void real_store(long double value, int digits, size_t size, char *out)
{
    real_t real;
    memset(&real, 0, sizeof(real));
    if (size == 2) {
        real.half = half_encode((double)value, digits);
    } else if (size == 4) {
        real.single = (float)value;
    } else if (size == 8) {
        real.twice = (double)value;
    } else {
        real.extended = value;
    }
    memcpy(out, &real, size);
}

static long double real_load(const char *in, int digits, size_t size)
{
    real_t real;
    memcpy(&real, in, size);
    return size == 2   ? half_decode(real.half, digits)
           : size == 4 ? real.single
           : size == 8 ? real.twice
                       : real.extended;
}

static uint128_t integer_wrap(const type_t *type, uint128_t value)
{
    int spare = 128 - 8 * (int)type->size;
    return type->family == SIGNED ? (uint128_t)((__int128)(value << spare) >> spare)
                                  : value << spare >> spare;
}

static void number_store(const type_t *type, number_t number, char *out)
{
    size_t part = type->family == COMPLEX ? type->size / 2 : type->size;
    if (type->family < REAL) {
        memcpy(out, &number.integer, type->size); /* Little-endian. */
        return;
    }
    real_store(number.re, type->digits, part, out);
    if (type->family == COMPLEX) {
        real_store(number.im, type->digits, part, out + part);
    }
}

static number_t number_load(const type_t *type, const char *in)
{
    size_t part = type->family == COMPLEX ? type->size / 2 : type->size;
    number_t number = {0};
    if (type->family < REAL) {
        memcpy(&number.integer, in, type->size);
        number.integer = integer_wrap(type, number.integer);
        return number;
    }
    number.re = real_load(in, type->digits, part);
    number.im = type->family == COMPLEX ? real_load(in + part, type->digits, part) : 0;
    return number;
}

static uint128_t integer_divide(const type_t *type, uint128_t value, int divisor)
{
    return type->family == SIGNED ? (uint128_t)((__int128)value / divisor) : value / divisor;
}

static uint128_t random_bits(uint64_t key, int which)
{
    return (uint128_t)reference_hash(key, 2 * which) << 64 | reference_hash(key, 2 * which + 1);
}

/* Each operation gets inputs whose results vary, however many ranks there are. */
static uint128_t integer_input(const reference_t *reference, const type_t *type, uint64_t key)
{
    uint128_t bits = random_bits(key, 0);
    bool rare = (uint64_t)bits % (reference->ranks + 1) == 0;
    /* Any bit means true; but a rank on its own has nothing to combine, and may just copy. */
    uint128_t truth = reference->ranks == 1 ? 1 : (uint128_t)1 << key % (8 * type->size);
    switch (reference->op) {
    case UCC_OP_PROD:
        return bits | 1;
    case UCC_OP_LAND:
        return rare ? 0 : truth;
    case UCC_OP_LOR:
        return rare ? truth : 0;
    case UCC_OP_LXOR:
        return bits & 1 ? truth : 0;
    case UCC_OP_BAND:
        return bits | random_bits(key, 1) | random_bits(key, 2);
    case UCC_OP_BOR:
        return bits & random_bits(key, 1) & random_bits(key, 2);
    case UCC_OP_AVG:
        return reference->overflowing && type->size < 16
                   ? bits
                   : integer_divide(type, integer_wrap(type, bits), reference->ranks);
    default:
        return bits;
    }
}

static long double real_input(const reference_t *reference, const type_t *type, uint64_t key)
{
    int64_t limit = (int64_t)1 << type->digits;
    if (!reference->rounding) {
        limit /= reference->ranks;
    }
    long double whole = (int64_t)(key % (2 * (uint64_t)limit - 1)) - (limit - 1);
    if (reference->overflowing && reference->op == UCC_OP_AVG &&
        reference->datatype == UCC_DT_FLOAT16 && !reference->rounding) {
        return ldexpl(whole, 5 + ilogb(reference->ranks)); /* Up to 65504. */
    }
    return reference->rounding ? whole / (8 << (key >> 62)) : whole;
}

/* At most four ranks give more than a sign, so that a product fits in eight bits. */
static number_t factor_input(const type_t *type, bool unit, uint64_t key)
{
    static const float sizes[] = {2, 3, 0.5f, 1.5f};
    long double re = unit ? 1 : sizes[key % 4], im = unit || type->family == REAL ? 0 : 1;
    re = key & 4 ? -re : re;
    return type->family == COMPLEX && key & 8 ? (number_t){0, im, re} : (number_t){0, re, im};
}

static number_t input_at(const reference_t *reference, int rank, size_t index)
{
    const type_t *type = type_of(reference->datatype);
    uint64_t key = reference_hash(reference_hash(reference->seed, rank), index % PERIOD);
    if (type->family < REAL) {
        return (number_t){.integer = integer_wrap(type, integer_input(reference, type, key))};
    }
    if (reference->op == UCC_OP_PROD) {
        return factor_input(type, (index % PERIOD + rank) % reference->ranks >= 4, key);
    }
    return (number_t){0, real_input(reference, type, key),
                      type->family == COMPLEX ? real_input(reference, type, reference_hash(key, 1))
                                              : 0};
}

static bool is_less(const type_t *type, number_t a, number_t b)
{
    return type->family == SIGNED     ? (__int128)a.integer < (__int128)b.integer
           : type->family == UNSIGNED ? a.integer < b.integer
                                      : a.re < b.re;
}

static number_t combine(const type_t *type, ucc_reduction_op_t op, number_t a, number_t b)
{
    switch (op) {
    case UCC_OP_PROD:
        return (number_t){a.integer * b.integer, a.re * b.re - a.im * b.im,
                          a.re * b.im + a.im * b.re};
    case UCC_OP_MAX:
        return is_less(type, a, b) ? b : a;
    case UCC_OP_MIN:
        return is_less(type, a, b) ? a : b;
    case UCC_OP_LAND:
        return (number_t){.integer = a.integer && b.integer};
    case UCC_OP_LOR:
        return (number_t){.integer = a.integer || b.integer};
    case UCC_OP_LXOR:
        return (number_t){.integer = !a.integer != !b.integer};
    case UCC_OP_BAND:
        return (number_t){.integer = a.integer & b.integer};
    case UCC_OP_BOR:
        return (number_t){.integer = a.integer | b.integer};
    case UCC_OP_BXOR:
        return (number_t){.integer = a.integer ^ b.integer};
    default:
        return (number_t){a.integer + b.integer, a.re + b.re, a.im + b.im};
    }
}

/* The result as its type would hold it, and how far off another order of operations may be. */
static number_t result_at(const reference_t *reference, size_t index, long double *tolerance)
{
    const type_t *type = type_of(reference->datatype);
    int ranks = reference->ranks;
    number_t result = input_at(reference, 0, index);
    long double magnitude = fabsl(result.re) + fabsl(result.im);
    for (int rank = 1; rank < ranks; rank++) {
        number_t next = input_at(reference, rank, index);
        magnitude += fabsl(next.re) + fabsl(next.im);
        result = combine(type, reference->op, result, next);
    }
    long double epsilon = 2.0L / (uint64_t)((uint64_t)1 << type->digits);
    /* Two ranks round once, so their sum is known exactly: to nearest, ties to even. */
    *tolerance = reference->rounding && ranks > 2 ? ranks * epsilon * magnitude : 0;
    if (reference->op == UCC_OP_AVG) {
        result = (number_t){integer_divide(type, result.integer, ranks), result.re / ranks,
                            result.im / ranks};
        if (ranks & (ranks - 1)) {
            *tolerance += epsilon * (reference->scale_first ? magnitude
                                                            : fabsl(result.re) + fabsl(result.im));
        }
    }
    char stored[2 * sizeof(long double)];
    number_store(type, result, stored);
    return number_load(type, stored);
}

void reference_input(const reference_t *reference, int rank, size_t first, size_t count, void *out)
{
    const type_t *type = type_of(reference->datatype);
    char *bytes = out;
    for (size_t i = 0; i < count && i < PERIOD; i++) {
        number_store(type, input_at(reference, rank, first + i), bytes + i * type->size);
    }
    for (size_t done = PERIOD; done < count; done *= 2) {
        memcpy(bytes + done * type->size, bytes,
               (done < count - done ? done : count - done) * type->size);
    }
}

void reference_check(const reference_t *reference, size_t first, size_t count, const void *got)
{
    const type_t *type = type_of(reference->datatype);
    const char *bytes = got;
    size_t size = type->size;
    /* If the result repeats as its inputs do, one period stands for the rest. */
    if (count > PERIOD && memcmp(bytes, bytes + PERIOD * size, (count - PERIOD) * size) == 0) {
        count = PERIOD;
    }
    for (size_t phase = 0; phase < count && phase < PERIOD; phase++) {
        long double tolerance;
        number_t want = result_at(reference, first + phase, &tolerance);
        for (size_t i = phase; i < count; i += PERIOD) {
            number_t have = number_load(type, bytes + i * size);
            CHECKF(have.integer == want.integer, "element %zu is %#lx:%016lx, not %#lx:%016lx", i,
                   (uint64_t)(have.integer >> 64), (uint64_t)have.integer,
                   (uint64_t)(want.integer >> 64), (uint64_t)want.integer);
            CHECKF(fabsl(have.re - want.re) <= tolerance && fabsl(have.im - want.im) <= tolerance,
                   "element %zu is %.20Lg%+.20Lgi, not %.20Lg%+.20Lgi", i, have.re, have.im,
                   want.re, want.im);
        }
    }
}
