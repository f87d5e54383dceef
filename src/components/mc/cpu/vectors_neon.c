/* The kernels for NEON, which every aarch64 processor has. */
#ifdef __aarch64__

#include <arm_neon.h>

#define VECTOR_BYTES 16
#define VECTOR_TABLE vectors_neon
#define TARGET
#define FLOAT16_WIDEN(halves) vcvt_f32_f16((float16x4_t)(halves))
#define FLOAT16_NARROW(floats) vcvt_f16_f32(floats)
#define BFLOAT16_WIDEN(halves) vshll_n_u16(halves, 16)
/* Unlike x86's, these let a NaN win and put -0 below +0. */
#define FLOAT_LESSER(bits, a, b) vminq_f##bits(a, b)
#define FLOAT_GREATER(bits, a, b) vmaxq_f##bits(a, b)

#include "components/mc/cpu/vectors.h"

#endif
