/* The key-value stores that ranks can meet in. */
#pragma once

#include "bootstrap/channel.h"

#define STORE_KEY_SIZE 96

typedef struct {
    char text[STORE_KEY_SIZE];
} store_key_t;

typedef enum { HOLD_UNKNOWN, HOLD_KEPT, HOLD_DROPPED } hold_t;

typedef struct directory directory_t;

typedef struct {
    uccx_store_t values;
    directory_t *directory; /* if it is one; that outlives jobs, and its keys can be set again */
    bool has_one_launch;    /* no rank of an earlier launch can be waiting in it */
} store_t;

/* Jobs with different ids can use one directory at once. */
ucc_status_t store_open_directory(const char *path, uint64_t job_id, uint32_t size, store_t *store);
/* A held key shows, on every host that sees the directory's locks, that its writer still runs. */
ucc_status_t directory_write(directory_t *directory, const char *key, const void *value,
                             size_t size, bool held);
hold_t directory_hold(const directory_t *directory, const char *key);
void directory_remove_all(const directory_t *directory, const char *key_prefix);
/* For a rank that cannot write: the others can find it for as long as its store is open. */
void directory_mark_failed(const directory_t *directory, uint32_t rank);
bool directory_find_failed(const directory_t *directory, uint32_t *rank);
void directory_close(directory_t *directory); /* NULL is ignored */

/* Takes over the store, even if it fails. */
ucc_status_t channel_open_store(const store_t *store, uint32_t rank, uint32_t size,
                                channel_t **channel);
/* The caller's store, or for NULL the directory UCC_STORE. */
ucc_status_t launch_open_join_store(const uccx_store_t *values, store_t *store);
