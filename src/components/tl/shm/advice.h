/*
 * At medium sizes, reading the sender's buffer beats two copies if that buffer has hardly changed,
 * and takes twice as long if it is freshly written. Only the reader can tell, so it times both now
 * and then, and advises the sender for each power of two of size.
 */
#pragma once

#include "components/tl/shm/shm.h"
#include "utils/clock.h"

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

/*
 * For larger blocks the sender has work of its own, so only the time of the whole call tells which
 * way is faster, and processors differ in that by a factor of three. Ranks time a few calls each
 * way in every 256, in the same calls, and each then sends in the way that was faster for it.
 */
/* The mean size of this rank's messages. */
size_t race_bytes(const tutti_coll_t *coll);
shm_race_t *race_find(shm_context_t *context, const tutti_coll_t *coll,
                      size_t least_bytes); /* or NULL */
void race_timed(shm_race_t *race, bool way, size_t bytes, uint64_t nanoseconds);

/* A call's or a piece's part in a race. */
typedef struct {
    shm_race_t *race; /* NULL unless it is timed */
    uint64_t start;
    size_t bytes;
    bool way;
} shm_lap_t;

/* Returns which way to take: in race_find's races, whether to copy once. */
bool lap_begin(shm_lap_t *lap, shm_race_t *race, size_t bytes);

static inline void lap_end(const shm_lap_t *lap)
{
    if (unlikely(lap->race)) {
        race_timed(lap->race, lap->way, lap->bytes, clock_now() - lap->start);
    }
}

/*
 * How much of the last-level cache a job gets is not known beforehand, and a result that fits takes
 * twice as long past it. So up to four times the threshold, calls without a root race both ways.
 * Returns whether to write a result of at least `bypass_min` past the caches.
 */
bool bypass_begin(shm_lap_t *lap, const tutti_task_t *task, size_t bytes);

/*
 * To fill a bounce buffer, a core must take its lines back from the last reader. If that lies under
 * another cache, writing past the caches can be six times as fast. But the reader then has to fetch
 * from memory, so that way wins only if it is twice as fast. Returns whether to use the caches.
 */
bool fill_begin(shm_race_t *race, bool *timed);
