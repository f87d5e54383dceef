/* Conversions between float32 and the 16-bit floating types, rounding to nearest even. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t float_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static inline uint32_t shift_to_nearest_even(uint32_t bits, unsigned shift)
{
    return (bits + (1u << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static inline float bfloat16_widen(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

/* A NaN must be the default one, whose low bits cannot carry. */
static inline uint16_t bfloat16_narrow(float value)
{
    return shift_to_nearest_even(float_to_bits(value), 16);
}

#define FLOAT16_REBIAS ((127u - 15) << 23)

static inline float float16_widen(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t magnitude = half & 0x7fff;
    if (magnitude < 0x400) {
        return float_from_bits(sign | float_to_bits((float)magnitude * 0x1p-24f));
    }
    uint32_t rebias = magnitude >= 0x7c00 ? 2 * FLOAT16_REBIAS : FLOAT16_REBIAS;
    return float_from_bits(sign | ((magnitude << 13) + rebias));
}

static inline uint16_t float16_narrow(float value)
{
    uint32_t sign = float_to_bits(value) >> 16 & 0x8000;
    uint32_t magnitude = float_to_bits(value) & 0x7fffffff;
    if (magnitude >= float_to_bits(0x1p16f)) {
        return sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
    }
    if (magnitude >= float_to_bits(0x1p-14f)) {
        return sign | shift_to_nearest_even(magnitude - FLOAT16_REBIAS, 13);
    }
    if (magnitude < float_to_bits(0x1p-25f)) {
        return sign;
    }
    return sign | shift_to_nearest_even((magnitude & 0x7fffff) | 0x800000, 126 - (magnitude >> 23));
}
