/* Shorthands for the whole tree, which plug-ins outside it need not share. */
#pragma once

#ifdef HAVE_CONFIG_H
#include <config.h>
#endif

#include "plugin/list.h"
#include "plugin/log.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define COLD __attribute__((cold, noinline))
#define NOINLINE __attribute__((noinline))
#define ALWAYS_INLINE inline __attribute__((always_inline))

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define container_of TUTTI_CONTAINER_OF

#define log_error(...) tutti_log_at(TUTTI_LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warn(...) tutti_log_at(TUTTI_LOG_LEVEL_WARN, __VA_ARGS__)
#define log_info(...) tutti_log_at(TUTTI_LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) tutti_log_at(TUTTI_LOG_LEVEL_DEBUG, __VA_ARGS__)

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

static inline size_t size_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t size_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t size_div_up(size_t value, size_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline size_t size_round_up(size_t value, size_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

/* Starts to take a cache line from the other cores. Compilers emit this on x86 only if told to. */
static inline void cpu_prefetch_to_write(const void *address)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Tells the processor that this is a polling loop. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* most cores take no time over "yield" */
#endif
}
