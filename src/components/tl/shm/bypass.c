/* Writing past the caches: ordinary stores first read the line that they overwrite. */
#include "components/tl/shm/shm.h"

#include <string.h>

/* Small enough that one strip's stores drain while the next one's loads are on their way. */
#define STRIP_BYTES 512

#if defined(__x86_64__)
#include <immintrin.h>

static __attribute__((target("avx"))) void stream_lines(char *to, const char *from, size_t bytes,
                                                        const char *upcoming)
{
    for (size_t i = 0; i < bytes; i += SHM_LINE) {
        _mm_prefetch(upcoming + i, _MM_HINT_T1);
        __m256i low = _mm256_loadu_si256((const __m256i *)(from + i));
        __m256i high = _mm256_loadu_si256((const __m256i *)(from + i) + 1);
        _mm256_stream_si256((__m256i *)(to + i), low);
        _mm256_stream_si256((__m256i *)(to + i) + 1, high);
    }
}

static void stream(char *to, const char *from, size_t bytes, const char *upcoming)
{
    size_t head = size_min(-(uintptr_t)to % SHM_LINE, bytes);
    size_t lines = __builtin_cpu_supports("avx") ? (bytes - head) / SHM_LINE * SHM_LINE : 0;

    if (head) {
        memcpy(to, from, head);
    }
    if (lines) {
        stream_lines(to + head, from + head, lines, upcoming);
    }
    if (head + lines < bytes) {
        memcpy(to + head + lines, from + head + lines, bytes - head - lines);
    }
}

void shm_copy_past_cache(char *to, const char *from, size_t bytes, const char *upcoming)
{
    stream(to, from, bytes, upcoming);
    _mm_sfence();
}

ucc_status_t shm_reduce_past_cache(const tutti_coll_t *coll, char *to, const void **sources,
                                   size_t bytes, const char *upcoming)
{
    alignas(SHM_APART) char strip[STRIP_BYTES];
    /* Strips end with lines of the result, where whole elements allow it. */
    size_t step = STRIP_BYTES - ((uintptr_t)to % SHM_LINE & -coll->element_size);
    ucc_status_t status = UCC_OK;

    for (; bytes && status == UCC_OK; to += step, bytes -= step, step = STRIP_BYTES) {
        step = size_min(step, bytes);
        status = shm_reduce(coll, strip, sources, step);
        stream(to, strip, step, upcoming);
        upcoming += step;
        for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
            sources[rank] = (const char *)sources[rank] + step;
        }
    }
    _mm_sfence();
    return status;
}

#else

/* Arm's cores stop reading lines by themselves, once they see a run of them being overwritten. */
void shm_copy_past_cache(char *to, const char *from, size_t bytes, const char *upcoming)
{
    memcpy(to, from, bytes);
}

ucc_status_t shm_reduce_past_cache(const tutti_coll_t *coll, char *to, const void **sources,
                                   size_t bytes, const char *upcoming)
{
    return shm_reduce(coll, to, sources, bytes);
}

#endif
