/* Intrusive hash tables. Keys are hashes already; entries with one key are found oldest first. */
#ifndef TUTTI_UTILS_TABLE_H
#define TUTTI_UTILS_TABLE_H

#include "utils/list.h"

#define TABLE_LEAST_BUCKETS 64
#define TABLE_KEPT_BUCKETS 4096 /* a larger table shrinks when it is empty */

typedef struct {
    list_t *buckets;
    size_t n_buckets, count;
    list_t own_buckets[TABLE_LEAST_BUCKETS];
} table_t;

void table_init(table_t *table);
/* Forgets any entries, frees the memory, and leaves the table as new. */
void table_clear(table_t *table);
/* Without memory the table stays as it is, and only gets slower. */
void table_grow(table_t *table);

static inline list_t *table_bucket(const table_t *table, uint64_t key)
{
    return &table->buckets[key & (table->n_buckets - 1)];
}

static inline void table_insert(table_t *table, keyed_link_t *entry, uint64_t key)
{
    if (unlikely(table->count++ == table->n_buckets)) {
        table_grow(table);
    }
    entry->key = key;
    list_append(table_bucket(table, key), &entry->link);
}

static inline void table_remove(table_t *table, keyed_link_t *entry)
{
    list_remove(&entry->link);
    if (--table->count == 0 && unlikely(table->n_buckets > TABLE_KEPT_BUCKETS)) {
        table_clear(table);
    }
}

/* The next entry with this key after `previous`, or the first for NULL. */
static inline keyed_link_t *table_find(const table_t *table, uint64_t key,
                                       const keyed_link_t *previous)
{
    list_t *bucket = table_bucket(table, key);

    for (list_t *link = previous ? previous->link.next : bucket->next; link != bucket;
         link = link->next) {
        if (container_of(link, keyed_link_t, link)->key == key) {
            return container_of(link, keyed_link_t, link);
        }
    }
    return NULL;
}

#endif
