/* Intrusive hash tables. Keys are hashes already; entries with one key are found oldest first. */
#pragma once

#include "plugin/list.h"
#include "utils/common.h"

#define TABLE_LEAST_BUCKETS 64
#define TABLE_KEPT_BUCKETS 4096 /* a larger table shrinks when it is empty */

typedef struct {
    tutti_list_t *buckets;
    size_t n_buckets, count;
    tutti_list_t own_buckets[TABLE_LEAST_BUCKETS];
} table_t;

void table_init(table_t *table);
/* Forgets any entries, frees the memory, and leaves the table as new. */
void table_clear(table_t *table);
/* Without memory the table stays as it is, and only gets slower. */
void table_grow(table_t *table);

static inline tutti_list_t *table_bucket(const table_t *table, uint64_t key)
{
    return &table->buckets[key & (table->n_buckets - 1)];
}

static inline void table_insert(table_t *table, tutti_keyed_link_t *entry, uint64_t key)
{
    if (unlikely(table->count++ == table->n_buckets)) {
        table_grow(table);
    }
    entry->key = key;
    tutti_list_append(table_bucket(table, key), &entry->link);
}

static inline void table_remove(table_t *table, tutti_keyed_link_t *entry)
{
    tutti_list_remove(&entry->link);
    if (--table->count == 0 && unlikely(table->n_buckets > TABLE_KEPT_BUCKETS)) {
        table_clear(table);
    }
}

/* The next entry with this key after `previous`, or the first for NULL. */
static inline tutti_keyed_link_t *table_find(const table_t *table, uint64_t key,
                                             const tutti_keyed_link_t *previous)
{
    tutti_list_t *bucket = table_bucket(table, key);

    for (tutti_list_t *link = previous ? previous->link.next : bucket->next; link != bucket;
         link = link->next) {
        if (container_of(link, tutti_keyed_link_t, link)->key == key) {
            return container_of(link, tutti_keyed_link_t, link);
        }
    }
    return NULL;
}
