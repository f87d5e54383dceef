#include "components/tl/shm/helped.h"

#include "components/tl/shm/pattern.h"

#include <errno.h>
#include <sys/uio.h>

#define WIDE_BYTES_PER_THREAD (128 * KIB)
#define WIDE_MOST_BYTES (2 * MIB)

size_t shm_wide_bytes(tutti_rank_t local_size)
{
    size_t threads = tutti_services->count_helpers() + 1, bytes = HELPED_LEAST_BYTES;

    /* A power of two, so that the pieces of unlike ranks end together. */
    while (bytes < size_min(threads * WIDE_BYTES_PER_THREAD, WIDE_MOST_BYTES)) {
        bytes *= 2;
    }
    return threads > 1 && local_size <= SHM_STREAMED_MAX_RANKS ? bytes : 0;
}

bool shm_team_is_wide(const shm_team_t *team, unsigned threads)
{
    size_t least = size_max(threads * WIDE_BYTES_PER_THREAD, HELPED_LEAST_BYTES);
    bool is_wide = team->context->bounce_bytes >= least;

    for (tutti_rank_t rank = 0; rank < team->group->size && is_wide; rank++) {
        is_wide = !team->endpoints[rank] || team->endpoints[rank]->bounce_bytes >= least;
    }
    return is_wide;
}

typedef struct {
    char *to;
    const void *const *sources;
    const tutti_coll_t *coll;
} operands_t;

static void copy_past_cache(void *argument, size_t offset, size_t bytes)
{
    const operands_t *operands = argument;
    const char *from = (const char *)operands->sources[0] + offset;

    shm_copy_past_cache(operands->to + offset, from, bytes, from);
}

void shm_helped_copy(char *to, const char *from, size_t bytes, bool past_cache)
{
    if (past_cache) {
        tutti_services->share_work(copy_past_cache, &(operands_t){to, (const void *[]){from}},
                                   bytes);
    } else {
        helped_copy_large(to, from, bytes);
    }
}

static void reduce_past_cache(void *argument, size_t offset, size_t bytes)
{
    const operands_t *operands = argument;
    const tutti_coll_t *coll = operands->coll;
    const void *sources[TUTTI_REDUCE_MAX_SOURCES];

    for (tutti_rank_t rank = 0; rank < coll->size; rank++) {
        sources[rank] = (const char *)operands->sources[rank] + offset;
    }
    shm_reduce_past_cache(coll, operands->to + offset, sources, bytes,
                          (const char *)operands->sources[coll->rank] + offset);
}

void shm_helped_reduce(const tutti_coll_t *coll, char *to, const void *const *sources, size_t bytes,
                       bool past_cache)
{
    if (past_cache) {
        tutti_services->share_work(reduce_past_cache, &(operands_t){to, sources, coll}, bytes);
    } else {
        helped_reduce_large(to, sources, coll->size, bytes / coll->element_size,
                            coll->reduction.divisor, &coll->reduction);
    }
}

typedef struct {
    pid_t pid;
    char *to;
    uintptr_t from;
    atomic_int error;
} reading_t;

static void read_slice(void *argument, size_t offset, size_t bytes)
{
    reading_t *reading = argument;
    struct iovec local = {reading->to + offset, bytes};
    struct iovec remote = {(void *)(reading->from + offset), bytes}; // NOLINT(performance-*)
    ssize_t got = process_vm_readv(reading->pid, &local, 1, &remote, 1, 0);

    if (got != (ssize_t)bytes) {
        reading->error = got < 0 ? errno : EFAULT;
    }
}

ssize_t shm_helped_read(pid_t pid, char *to, uintptr_t from, size_t bytes)
{
    reading_t reading = {pid, to, from};

    if (bytes < HELPED_LEAST_BYTES) {
        read_slice(&reading, 0, bytes);
    } else {
        tutti_services->share_work(read_slice, &reading, bytes);
    }
    errno = reading.error;
    return reading.error ? -1 : (ssize_t)bytes;
}
