/*
 * The thread's floating-point mode: rounding, flushing of subnormals, traps, and the precision of
 * x87. It belongs to the caller, so the library's arithmetic switches to the default and back.
 */
#pragma once

#include "utils/common.h"

#include <fpu_control.h>

#ifdef __x86_64__

#define MXCSR_DEFAULT 0x1f80u
#define MXCSR_EXCEPTION_FLAGS 0x3fu

/* All of x87's environment, since a flag that we raise would trap once its mask is restored. */
typedef struct {
    uint32_t mxcsr, x87[7];
} fp_mode_t;

static ALWAYS_INLINE bool x87_is_default(void)
{
    fpu_control_t control;
    _FPU_GETCW(control);
    return control == _FPU_DEFAULT;
}

static ALWAYS_INLINE bool fp_mode_is_default(void)
{
    return (__builtin_ia32_stmxcsr() & ~MXCSR_EXCEPTION_FLAGS) == MXCSR_DEFAULT && x87_is_default();
}

static inline fp_mode_t fp_mode_reset(void)
{
    fp_mode_t saved = {__builtin_ia32_stmxcsr(), {_FPU_DEFAULT}};
    uint32_t mxcsr = MXCSR_DEFAULT | (saved.mxcsr & MXCSR_EXCEPTION_FLAGS);

    if (!x87_is_default()) {
        __asm__ volatile("fnstenv %0; fninit" : "=m"(saved.x87) : : "memory");
    }
    __asm__ volatile("ldmxcsr %0" : : "m"(mxcsr) : "memory");
    return saved;
}

static inline void fp_mode_restore(const fp_mode_t *saved)
{
    if ((fpu_control_t)saved->x87[0] != _FPU_DEFAULT) {
        __asm__ volatile("fldenv %0" : : "m"(saved->x87) : "memory");
    }
    __asm__ volatile("ldmxcsr %0" : : "m"(saved->mxcsr) : "memory");
}

#else

typedef fpu_control_t fp_mode_t; /* FPCR on aarch64 */

static ALWAYS_INLINE fp_mode_t fp_mode_read(void)
{
    fp_mode_t mode;
    _FPU_GETCW(mode);
    return mode;
}

static ALWAYS_INLINE bool fp_mode_is_default(void)
{
    return fp_mode_read() == _FPU_DEFAULT;
}

static inline void fp_mode_restore(const fp_mode_t *saved)
{
    __asm__ volatile("" : : : "memory");
    if (fp_mode_read() != *saved) { /* a write may drain the pipeline */
        _FPU_SETCW(*saved);
    }
    __asm__ volatile("" : : : "memory");
}

static inline fp_mode_t fp_mode_reset(void)
{
    fp_mode_t saved = fp_mode_read();
    fp_mode_restore(&(fp_mode_t){_FPU_DEFAULT});
    return saved;
}

#endif

/*
 * Until the end of the block. The compiler keeps calls and memory accesses inside it, but may move
 * arithmetic on values that are already in registers.
 */
#define USE_DEFAULT_FP_MODE()                                                                      \
    __attribute__((cleanup(fp_mode_restore), unused)) const fp_mode_t callers_fp_mode =            \
        fp_mode_reset()
