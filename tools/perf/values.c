#include "values.h"

#include <math.h>
#include <string.h>

#define OWNERS_THAT_DOUBLE 3

/* A complex element has two parts, and any other one. */
static size_t part_size(const datatype_t *datatype)
{
    return datatype->kind == NUMBER_COMPLEX ? datatype->size / 2 : datatype->size;
}

static double input_part(const values_t *values, uint64_t owner, size_t part)
{
    const datatype_t *datatype = values->datatype;
    uint64_t random = scramble(scramble(values->seed, owner), part);
    uint64_t largest = (UINT64_C(1) << datatype->exact_bits) - 1;
    double sign = datatype->kind != NUMBER_UNSIGNED && random >> 63 ? -1 : 1;

    if (values->op == UCC_OP_PROD) {
        bool doubles = (owner + part) % values->n_owners < OWNERS_THAT_DOUBLE && random & 1;
        return datatype->kind == NUMBER_COMPLEX && part % 2 ? 0 : doubles ? 2 * sign : sign;
    }
    if (values->op == UCC_OP_MIN || values->op == UCC_OP_MAX) {
        return sign * (double)(random & largest);
    }
    if (values->n_owners > largest) { /* too many for all to add something */
        return (owner + part) % values->n_owners < largest ? sign : 0;
    }
    return sign * (double)(random % (largest / values->n_owners + 1));
}

static double result_part(const values_t *values, size_t part)
{
    double result = input_part(values, values->first_owner, part);

    for (uint64_t i = 1; i < values->n_owners; i++) {
        double next = input_part(values, values->first_owner + i, part);
        result = values->op == UCC_OP_PROD  ? result * next
                 : values->op == UCC_OP_MIN ? fmin(result, next)
                 : values->op == UCC_OP_MAX ? fmax(result, next)
                                            : result + next;
    }
    if (values->op == UCC_OP_AVG) {
        result /= (double)values->n_owners;
    }
    return values->datatype->kind < NUMBER_REAL ? trunc(result) : result;
}

/* Both half types have a sign, an exponent, and exact_bits - 1 bits of fraction. */
static uint16_t half_from_whole(const datatype_t *datatype, double value)
{
    int fraction_bits = (int)datatype->exact_bits - 1, bias = (1 << (14 - fraction_bits)) - 1;
    if (value == 0) {
        return 0;
    }
    int exponent = ilogb(value);
    int fraction = (int)ldexp(fabs(value), fraction_bits - exponent) - (1 << fraction_bits);
    return (value < 0) << 15 | (exponent + bias) << fraction_bits | fraction;
}

static double half_to_double(const datatype_t *datatype, uint16_t half)
{
    int fraction_bits = (int)datatype->exact_bits - 1, bias = (1 << (14 - fraction_bits)) - 1;
    int exponent = (half & 0x7fff) >> fraction_bits, fraction = half & ((1 << fraction_bits) - 1);
    double size = exponent ? ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits)
                           : ldexp(fraction, 1 - bias - fraction_bits);
    return half >> 15 ? -size : size;
}

typedef union {
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    __int128 i128;
    float f32;
    double f64;
    long double f128;
} part_t;

static void encode(const datatype_t *datatype, double value, char *bytes)
{
    size_t size = part_size(datatype);
    bool is_whole = datatype->kind < NUMBER_REAL;
    int64_t whole = (int64_t)value;
    part_t part;

    memset(&part, 0, sizeof part);
    if (size == 1) {
        part.i8 = (int8_t)whole;
    } else if (size == 2) {
        part.i16 = (int16_t)(is_whole ? whole : half_from_whole(datatype, value));
    } else if (size == 4) {
        is_whole ? (void)(part.i32 = (int32_t)whole) : (void)(part.f32 = (float)value);
    } else if (size == 8) {
        is_whole ? (void)(part.i64 = whole) : (void)(part.f64 = value);
    } else {
        is_whole ? (void)(part.i128 = whole) : (void)(part.f128 = value);
    }
    memcpy(bytes, &part, size);
}

static double decode(const datatype_t *datatype, const char *bytes)
{
    size_t size = part_size(datatype);
    part_t part;

    memcpy(&part, bytes, size);
    if (datatype->kind >= NUMBER_REAL) {
        return size == 2   ? half_to_double(datatype, part.i16)
               : size == 4 ? part.f32
               : size == 8 ? part.f64
                           : (double)part.f128;
    }
    double value = (double)(size == 1   ? part.i8
                            : size == 2 ? part.i16
                            : size == 4 ? part.i32
                            : size == 8 ? part.i64
                                        : part.i128);
    return value < 0 && datatype->kind == NUMBER_UNSIGNED ? value + ldexp(1, 8 * (int)size) : value;
}

void values_write(const values_t *values, uint64_t owner, size_t first, size_t count, char *bytes)
{
    const datatype_t *datatype = values->datatype;
    size_t size = values->are_numbers ? part_size(datatype) : 1, parts = datatype->size / size;
    uint64_t seed = scramble(values->seed, owner);

    for (size_t i = 0; i < count * parts; i++) {
        if (values->are_numbers) {
            encode(datatype, input_part(values, owner, first * parts + i), bytes + i * size);
        } else {
            bytes[i] = (char)(scramble(seed, first * parts + i) >> 32);
        }
    }
}

size_t values_find_wrong_result(const values_t *values, size_t first, size_t count,
                                const char *bytes, double *found, double *expected)
{
    const datatype_t *datatype = values->datatype;
    size_t size = part_size(datatype), parts = datatype->size / size;
    bool rounds = values->op == UCC_OP_AVG && datatype->kind >= NUMBER_REAL;
    double tolerance = rounds ? ldexp(1, 1 - (int)datatype->exact_bits) : 0;

    for (size_t i = 0; i < count * parts; i++) {
        *found = decode(datatype, bytes + i * size);
        *expected = result_part(values, first * parts + i);
        if (!(fabs(*found - *expected) <= tolerance * fabs(*expected))) {
            return i / parts;
        }
    }
    return count;
}
