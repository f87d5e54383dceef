/* Staging buffers for data that is in the wrong memory, and the copies that fill and empty them. */
#pragma once

#include "core/context.h"
#include "plugin/device.h"
#include "schedule/fence.h"

typedef struct {
    void *dst;
    const void *src;
    size_t bytes;
} staged_copy_t;

typedef struct {
    staged_copy_t *copies;
    size_t count;
} staged_copies_t;

typedef struct staging_buffer staging_buffer_t;

/*
 * The work on one stream runs in order, so it can all use the same buffers, however far the host
 * runs ahead. They go back to the pool when no work is left.
 */
typedef struct {
    staging_buffer_t *latest[2]; /* on the device, and on the host */
    tutti_mc_stream_t stream;
    pthread_t thread;
} staging_reuse_t;

typedef struct {
    context_t *context;
    tutti_memory_t device;
    bool on_host;           /* pinned, and not on the device */
    staging_reuse_t *reuse; /* optional */
} staging_place_t;

/* All but staging_enqueue need the context's lock. */
typedef struct staging {
    context_t *context;
    const tutti_mc_iface_t *mc;
    size_t own_bytes;
    staging_buffer_t *buffer;
    char *room;
    staged_copies_t in, out;
    tutti_block_t *blocks;
    tutti_coll_t coll;    /* from staging_for_coll: the collective on the staging buffer */
    struct staging *next; /* for its owner */
} staging_t;

enum { STAGE_SRC = 1, STAGE_DST = 2 };

static inline unsigned staging_host_sides(const tutti_coll_t *coll)
{
    return (tutti_memory_is_host(coll->src.memory) ? STAGE_SRC : 0) |
           (tutti_memory_is_host(coll->dst.memory) ? STAGE_DST : 0);
}

/* For the work that is about to be put on this stream. */
void staging_reuse_for(staging_reuse_t *reuse, tutti_mc_stream_t stream);
void staging_reuse_end(staging_reuse_t *reuse);

/*
 * With `bytes` of room, and for this many copies each way. While the room is being allocated it
 * does nothing but return UCC_INPROGRESS.
 */
ucc_status_t staging_new(const staging_place_t *place, size_t bytes, size_t n_copies,
                         staging_t **result);
void staging_add_copy(staged_copies_t *list, void *dst, const void *src, size_t bytes);
void staging_free(staging_t *staging); /* NULL is ignored */
/* For one whose buffer the device may yet touch, and that is therefore lost. */
void staging_abandon(staging_t *staging);

/* Likewise for the given sides. Only the bytes of their blocks are copied, never the gaps. */
ucc_status_t staging_for_coll(const staging_place_t *place, const tutti_coll_t *coll,
                              unsigned sides, staging_t **result);

ucc_status_t staging_enqueue(const staging_t *staging, const staged_copies_t *list,
                             tutti_mc_stream_t stream);
void staging_copy_on_host(const staged_copies_t *list);
