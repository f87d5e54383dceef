/* Staging buffers for data that is in the wrong memory, and the copies that fill and empty them. */
#pragma once

#include "core/context.h"
#include "plugin/device.h"

typedef struct {
    void *dst;
    const void *src;
    size_t bytes;
} staged_copy_t;

typedef struct {
    staged_copy_t *copies;
    size_t count;
} staged_copies_t;

/* All but staging_enqueue need the context's lock. */
typedef struct {
    context_t *context;
    const tutti_mc_iface_t *mc;
    tutti_memory_t device;
    bool on_host; /* the staging buffers are pinned, and not on the device */
    size_t own_bytes;
    staged_copies_t in, out;
    tutti_block_t *blocks;
    unsigned n_buffers;
    struct {
        void *address;
        size_t bytes;
    } buffers[2];
    tutti_coll_t coll; /* from staging_for_coll: the collective on the staging buffers */
} staging_t;

enum { STAGE_SRC = 1, STAGE_DST = 2 };

/* With room for this many copies each way. NULL without memory. */
staging_t *staging_new(context_t *context, tutti_memory_t device, bool on_host, size_t n_copies);
ucc_status_t staging_add_buffer(staging_t *staging, size_t bytes, char **buffer);
void staging_add_copy(staged_copies_t *list, void *dst, const void *src, size_t bytes);
void staging_free(staging_t *staging); /* NULL is ignored */

/* Stages the given sides. Only the bytes of their blocks are copied, never the gaps. */
ucc_status_t staging_for_coll(context_t *context, const tutti_coll_t *coll, unsigned sides,
                              tutti_memory_t device, bool on_host, staging_t **result);

ucc_status_t staging_enqueue(const staging_t *staging, const staged_copies_t *list,
                             tutti_mc_stream_t stream);

/* Ends *fence unless it is in progress, and then sets it to NULL. A NULL fence has ended. */
ucc_status_t fence_test(const tutti_mc_iface_t *mc, tutti_mc_fence_t **fence);
/* After a failure. False if the work did not end soon: its buffers must then never be reused. */
bool fence_abandon(const tutti_mc_iface_t *mc, tutti_mc_fence_t **fence);
