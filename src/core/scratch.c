#include "core/scratch.h"

#include <stdlib.h>

#define SPARE_MAX_BYTES (64 * MIB)

static unsigned class_of(size_t bytes)
{
    size_t units = bytes ? (bytes - 1) >> SCRATCH_MIN_SHIFT : 0;
    return units ? 64 - (unsigned)__builtin_clzll(units) : 0;
}

static size_t class_bytes(unsigned size_class)
{
    return (size_t)1 << (size_class + SCRATCH_MIN_SHIFT);
}

void *scratch_get(scratch_pool_t *pool, size_t bytes)
{
    unsigned size_class = class_of(bytes);
    void *buffer;

    if (size_class < SCRATCH_CLASSES) {
        void **spare = pool->spare[size_class];
        bytes = class_bytes(size_class);
        if (spare) {
            pool->spare[size_class] = *spare;
            pool->spare_bytes -= bytes;
            return spare;
        }
    }
    return posix_memalign(&buffer, 64, bytes) == 0 ? buffer : NULL;
}

void scratch_put(scratch_pool_t *pool, void *buffer, size_t bytes)
{
    unsigned size_class = class_of(bytes);
    void **spare = buffer;

    if (!buffer || size_class >= SCRATCH_CLASSES ||
        pool->spare_bytes + class_bytes(size_class) > SPARE_MAX_BYTES) {
        free(buffer);
        return;
    }
    *spare = pool->spare[size_class];
    pool->spare[size_class] = spare;
    pool->spare_bytes += class_bytes(size_class);
}

void scratch_clear(scratch_pool_t *pool)
{
    for (unsigned size_class = 0; size_class < SCRATCH_CLASSES; size_class++) {
        while (pool->spare[size_class]) {
            void **spare = pool->spare[size_class];
            pool->spare[size_class] = *spare;
            free(spare);
        }
    }
    pool->spare_bytes = 0;
}
