/* Copying past the caches: ordinary stores first read the line that they overwrite. */
#include "components/tl/shm/shm.h"

#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>

#define LINE 64

static __attribute__((target("avx"))) void stream_lines(char *to, const char *from, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += LINE) {
        __m256i low = _mm256_loadu_si256((const __m256i *)(from + i));
        __m256i high = _mm256_loadu_si256((const __m256i *)(from + i) + 1);
        _mm256_stream_si256((__m256i *)(to + i), low);
        _mm256_stream_si256((__m256i *)(to + i) + 1, high);
    }
    _mm_sfence();
}

void shm_copy_past_cache(char *to, const char *from, size_t bytes)
{
    size_t head = size_min(-(uintptr_t)to % LINE, bytes);
    size_t lines = __builtin_cpu_supports("avx") ? (bytes - head) / LINE * LINE : 0;

    memcpy(to, from, head);
    if (lines) {
        stream_lines(to + head, from + head, lines);
    }
    memcpy(to + head + lines, from + head + lines, bytes - head - lines);
}

#else

void shm_copy_past_cache(char *to, const char *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

#endif
