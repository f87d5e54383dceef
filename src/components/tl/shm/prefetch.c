/*
 * The processor's own prefetching stops at each page, which holds up a single stream from a distant
 * core. Fetching its lines for writing also readies the buffer to carry a reply. But some
 * processors have far more lines on their way if these go only to the L2 cache. Both ways are
 * timed, and the second has to win by an eighth. Under one cache either only costs time, so that
 * the winner in turn races against no prefetching.
 */
#include "components/tl/shm/advice.h"

#define STRIP_BYTES (SHM_PAGE / 2)
#define INTO_L2 2 /* as __builtin_prefetch names it */

static ALWAYS_INLINE ucc_status_t reduce_strips(const tutti_coll_t *coll, char *to,
                                                const void *const *sources, size_t bytes,
                                                bool to_write)
{
    const size_t ahead = to_write ? SHM_PAGE : 2 * SHM_PAGE;
    const char *distant = sources[!coll->rank];
    ucc_status_t status = UCC_OK;

    for (size_t at = 0, fetched = 0; at < bytes && status == UCC_OK; at += STRIP_BYTES) {
        const void *parts[] = {(const char *)sources[0] + at, (const char *)sources[1] + at};
        for (; fetched < size_min(at + ahead, bytes); fetched += SHM_LINE) {
            if (to_write) {
                cpu_prefetch_to_write(distant + fetched);
            } else {
                __builtin_prefetch(distant + fetched, 0, INTO_L2);
            }
        }
        status = shm_reduce(coll, to + at, parts, size_min(STRIP_BYTES, bytes - at));
    }
    return status;
}

static ucc_status_t reduce_prefetched(const tutti_coll_t *coll, shm_race_t *race, char *to,
                                      const void *const *sources, size_t bytes)
{
    shm_lap_t lap = {0};
    bool to_write = lap_begin(&lap, race, bytes);
    ucc_status_t status = to_write ? reduce_strips(coll, to, sources, bytes, true)
                                   : reduce_strips(coll, to, sources, bytes, false);

    lap.bytes = to_write ? bytes : bytes * 8 / 9;
    lap_end(&lap);
    return status;
}

ucc_status_t shm_reduce_pair(const tutti_coll_t *coll, shm_endpoint_t *peer, char *to,
                             const void *const *sources, size_t bytes)
{
    shm_lap_t lap = {0};

    if (bytes < SHM_RING_PIECE) {
        return reduce_strips(coll, to, sources, bytes, true);
    }
    ucc_status_t status = lap_begin(&lap, &peer->whether_to_fetch, bytes)
                              ? reduce_prefetched(coll, &peer->how_to_fetch, to, sources, bytes)
                              : shm_reduce(coll, to, sources, bytes);
    lap_end(&lap);
    return status;
}
