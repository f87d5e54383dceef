/* The kernels for AVX2 with F16C. */
#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 32
#define VECTOR_TABLE vectors_avx2
#define TARGET __attribute__((target("avx2,f16c")))
#define FLOAT16_WIDEN(halves) _mm256_cvtph_ps((__m128i)(halves))
#define FLOAT16_NARROW(floats) _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT)
#define BFLOAT16_WIDEN(halves) ((uint32_v)_mm256_cvtepu16_epi32((__m128i)(halves)) << 16)

#include "components/mc/cpu/vectors.h"

#endif
