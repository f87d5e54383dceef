#include "utils/copy.h"

#if defined(__x86_64__)
#include <immintrin.h>

/* Beyond this the C library has loops of its own, and may write past the caches. */
#define SKEWED_MOST_BYTES MIB

typedef struct {
    __m256i vectors[4];
} group_t;

static ALWAYS_INLINE __attribute__((target("avx"))) group_t load(const char *from)
{
    const __m256i_u *at = (const __m256i_u *)from;
    return (group_t){{at[0], at[1], at[2], at[3]}};
}

static ALWAYS_INLINE __attribute__((target("avx"))) void store(char *to, group_t group)
{
    __m256i_u *at = (__m256i_u *)to;

    at[0] = group.vectors[0];
    at[1] = group.vectors[1];
    at[2] = group.vectors[2];
    at[3] = group.vectors[3];
}

/* Loads run a group ahead, as one waits for any earlier store to the same place in another page. */
static __attribute__((target("avx"))) void copy_groups(char *to, const char *from, size_t bytes)
{
    size_t at = 0, last = bytes - sizeof(group_t);
    group_t held = load(from);

    for (size_t next = sizeof(group_t) - (uintptr_t)to % COPY_VECTOR_BYTES; next < last;
         at = next, next += sizeof(group_t)) {
        group_t ahead = load(from + next);
        store(to + at, held);
        held = ahead;
    }
    store(to + at, held);
    store(to + last, load(from + last));
}

void copy_skewed(char *to, const char *from, size_t bytes)
{
    if (bytes <= SKEWED_MOST_BYTES && __builtin_cpu_supports("avx")) {
        copy_groups(to, from, bytes);
    } else {
        memcpy(to, from, bytes);
    }
}

#else

void copy_skewed(char *to, const char *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

#endif
