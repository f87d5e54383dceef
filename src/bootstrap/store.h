/* The key-value stores that ranks can meet in. */
#ifndef TUTTI_BOOTSTRAP_STORE_H
#define TUTTI_BOOTSTRAP_STORE_H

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
    void (*close)(void *data);
} store_t;

/* Jobs with different ids can use one directory at once. */
ucc_status_t store_open_directory(const char *path, const char *job_id, store_t *store);

/* Takes over the store, even if it fails. */
ucc_status_t channel_open_store(const store_t *store, uint32_t rank, uint32_t size,
                                channel_t **channel);

#endif
