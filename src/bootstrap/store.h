/* The key-value stores that ranks can meet in. */
#pragma once

#include "bootstrap/channel.h"

#define STORE_KEY_SIZE 96

typedef enum { HOLD_UNKNOWN, HOLD_KEPT, HOLD_DROPPED } hold_t;

typedef struct {
    uccx_store_t values;
    /*
     * The rest is for a store that outlives jobs, where keys can be set again; all NULL otherwise.
     * A held key shows, on every host that sees the store's locks, that its writer still runs.
     */
    ucc_status_t (*set_held)(void *data, const char *key, const void *value, size_t size);
    hold_t (*hold)(void *data, const char *key);
    void (*remove_all)(void *data, const char *key_prefix);
    /* For a rank that cannot write: the others can find it for as long as its store is open. */
    void (*mark_failed)(void *data, uint32_t rank);
    bool (*find_failed)(void *data, uint32_t *rank);
    void (*close)(void *data);
    bool has_one_launch; /* no rank of an earlier launch can be waiting in it */
} store_t;

/* Jobs with different ids can use one directory at once. */
ucc_status_t store_open_directory(const char *path, uint64_t job_id, uint32_t size, store_t *store);

/* Takes over the store, even if it fails. */
ucc_status_t channel_open_store(const store_t *store, uint32_t rank, uint32_t size,
                                channel_t **channel);
