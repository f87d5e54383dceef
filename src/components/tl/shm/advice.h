/*
 * At medium sizes, reading the sender's buffer beats two copies if that buffer has hardly changed,
 * and takes twice as long if it is freshly written. Only the reader can tell, so it times both now
 * and then, and advises the sender for each power of two of size.
 */
#pragma once

#include "components/tl/shm/shm.h"

#define ADVICE_LEAST_BYTES (32 * KIB)

static inline bool advice_covers(size_t bytes)
{
    return bytes >= ADVICE_LEAST_BYTES && bytes < ADVICE_LEAST_BYTES << SHM_SIZE_CLASSES;
}

static inline unsigned advice_class(size_t bytes)
{
    return 63 - __builtin_clzll(bytes / ADVICE_LEAST_BYTES);
}

/* For the sender. */
static inline bool advice_is_single_copy(const shm_endpoint_t *endpoint, size_t bytes)
{
    return atomic_load_explicit(&endpoint->out->advice[advice_class(bytes)], memory_order_relaxed);
}

/* For the reader, as a message of `total` bytes begins. Returns whether to time its first piece. */
bool advice_begin(shm_endpoint_t *endpoint, size_t total, bool pulls);
void advice_timed(shm_endpoint_t *endpoint, size_t total, bool pulled, size_t bytes,
                  uint64_t nanoseconds);
/* The sender waited in vain, and withdrew its offer. */
void advice_missed(shm_endpoint_t *endpoint, size_t total);
