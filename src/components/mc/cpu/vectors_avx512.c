/* The kernels for AVX-512. */
#ifdef __x86_64__

#include <immintrin.h>

#define VECTOR_BYTES 64
#define VECTOR_TABLE vectors_avx512
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define FLOAT16_WIDEN(halves) _mm512_cvtph_ps((__m256i)(halves))
#define FLOAT16_NARROW(floats) _mm512_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT)
#define BFLOAT16_WIDEN(halves) ((uint32_v)_mm512_cvtepu16_epi32((__m256i)(halves)) << 16)

#include "components/mc/cpu/vectors.h"

#endif
