/* Guarded buffers, and memory shared between a test and its ranks. */
#include "harness/internal.h"

#include <sys/mman.h>

enum { GUARD_BYTES = 64, GUARD = 0x5c };

/* Lies just below the lower guard, at any alignment. */
typedef struct {
    void *allocation;
    size_t bytes;
} header_t;

void *test_alloc_misaligned(size_t bytes, size_t offset)
{
    header_t header = {.bytes = bytes};
    size_t lead = 2 * GUARD_BYTES + offset;
    CHECK(posix_memalign(&header.allocation, 64, lead + bytes + GUARD_BYTES) == 0);
    unsigned char *buffer = (unsigned char *)header.allocation + lead;
    memcpy(buffer - GUARD_BYTES - sizeof(header), &header, sizeof(header));
    memset(buffer - GUARD_BYTES, GUARD, GUARD_BYTES);
    memset(buffer, TEST_POISON, bytes);
    memset(buffer + bytes, GUARD, GUARD_BYTES);
    return buffer;
}

void *test_alloc(size_t bytes)
{
    return test_alloc_misaligned(bytes, 0);
}

void test_free(void *buffer)
{
    if (!buffer) {
        return;
    }
    const unsigned char *start = buffer;
    header_t header;
    memcpy(&header, start - GUARD_BYTES - sizeof(header), sizeof(header));
    for (int i = 0; i < GUARD_BYTES; i++) {
        CHECKF(start[-1 - i] == GUARD, "the byte %d before a buffer was written", i + 1);
    }
    for (int i = 0; i < GUARD_BYTES; i++) {
        CHECKF(start[header.bytes + i] == GUARD, "byte %zu of a buffer of %zu was written",
               header.bytes + i, header.bytes);
    }
    free(header.allocation);
}

void *test_shared(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECKF(memory != MAP_FAILED, "mmap of %zu bytes: %s", bytes, strerror(errno));
    return memory;
}
