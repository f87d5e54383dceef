/* 64-bit hashing for identifiers that ranks derive separately and must agree on. */
#pragma once

#include "base.h"

/* For a fixed seed, different values never give the same result. */
static inline uint64_t tutti_hash_mix(uint64_t seed, uint64_t value)
{
    uint64_t x = (seed + value * 0x9e3779b97f4a7c15u + 1) * 0xd6e8feb86659fd93u;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93u;
    return x ^ x >> 32;
}

static inline uint64_t tutti_hash_text(uint64_t seed, const char *text)
{
    for (; *text; text++) {
        seed = tutti_hash_mix(seed, (unsigned char)*text);
    }
    return tutti_hash_mix(seed, 0);
}
