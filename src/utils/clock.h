/* Monotonic time in nanoseconds, read without a system call. */
#pragma once

#include <stdint.h>
#include <string.h>
#include <time.h>

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)
#define TIME_NEVER UINT64_MAX

static inline uint64_t clock_read(clockid_t source)
{
    struct timespec now;
    clock_gettime(source, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* Several times cheaper, and up to one scheduler tick behind clock_now(). */
static inline uint64_t clock_coarse(void)
{
    return clock_read(CLOCK_MONOTONIC_COARSE);
}

static inline struct timespec clock_timespec(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / NS_PER_SECOND),
                             (long)(nanoseconds % NS_PER_SECOND)};
}

/* In integers, since a caller may have asked for a trap on any arithmetic that rounds. */
static inline uint64_t clock_nanoseconds(double seconds)
{
    const uint64_t leading_bit = UINT64_C(1) << 52;
    uint64_t bits;

    memcpy(&bits, &seconds, sizeof bits);
    unsigned shift = 1023 + 52 - (unsigned)(bits >> 52 & 0x7ff);
    unsigned __int128 mantissa = leading_bit | (bits & (leading_bit - 1));
    return shift < 128 ? (uint64_t)(mantissa * NS_PER_SECOND >> shift) : 0;
}

/* Spans too long to represent, infinity included, never end. */
static inline uint64_t clock_after(uint64_t start, double seconds)
{
    return seconds < 1e9 ? start + clock_nanoseconds(seconds) : TIME_NEVER;
}
