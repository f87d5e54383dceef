/*
 * Says that a rank will not start, where nothing can be written: by a lock on one byte of the
 * store's directory. That needs no disk space, and ends when the descriptor is closed.
 */
#ifndef TUTTI_UTILS_FAILED_RANKS_H
#define TUTTI_UTILS_FAILED_RANKS_H

#include "utils/hash.h"

#include <fcntl.h>

/* Each job has a range of bytes, with one for each rank. A job that has no id has 0. */
static inline off_t failed_ranks_range(uint64_t job_id, uint32_t size)
{
    return (off_t)(hash_mix(job_id, size) >> 2);
}

static inline void failed_ranks_add(int directory, off_t range, uint32_t rank)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = range + rank, .l_len = 1};
    fcntl(directory, F_OFD_SETLK, &lock);
}

static inline bool failed_ranks_find(int directory, off_t range, uint32_t size, uint32_t *rank)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = range, .l_len = size};
    if (fcntl(directory, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) {
        return false;
    }
    *rank = (uint32_t)(lock.l_start - range);
    return lock.l_start >= range;
}

#endif
