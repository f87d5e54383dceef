/*
 * A rank that has helper threads sends a large message in wide pieces, which are large enough for
 * the threads at either end to share. The sender alone chooses, and a reader takes any piece.
 */
#pragma once

#include "components/tl/shm/channel.h"
#include "utils/helped.h"

#include <sys/types.h>

/* Wide pieces of one message that a reader may hold: one to read while the next is written. */
#define SHM_WIDE_WINDOW 2
#define SHM_WIDE_LEAST_MESSAGE (2 * HELPED_LEAST_BYTES)

static inline bool shm_is_wide(const shm_context_t *context, size_t message_bytes)
{
    return unlikely(message_bytes >= SHM_WIDE_LEAST_MESSAGE) &&
           context->bounce_bytes >= HELPED_LEAST_BYTES && tutti_services->count_helpers() > 0;
}

/* The size of a bounce buffer for wide pieces, or 0 if this rank has no use for them. */
size_t shm_wide_bytes(tutti_rank_t local_size);
/* Whether every member's bounce buffers suit that many threads, or 2. Alike on all ranks. */
bool shm_team_is_wide(const shm_team_t *team, unsigned threads);

/* These have the calling thread do it all if there are no helpers. */
void shm_helped_copy(char *to, const char *from, size_t bytes, bool past_cache);
void shm_helped_reduce(const tutti_coll_t *coll, char *to, const void *const *sources, size_t bytes,
                       bool past_cache);
/* As process_vm_readv, for any size. */
ssize_t shm_helped_read(pid_t pid, char *to, uintptr_t from, size_t bytes);

/* `upcoming` is as for shm_copy_past_cache. */
static ALWAYS_INLINE void shm_copy_piece(char *to, const char *from, size_t bytes, bool past_cache,
                                         const char *upcoming)
{
    if (bytes >= HELPED_LEAST_BYTES) {
        shm_helped_copy(to, from, bytes, past_cache);
    } else if (past_cache && bytes) {
        shm_copy_past_cache(to, from, bytes, upcoming);
    } else {
        shm_copy(to, from, bytes);
    }
}
