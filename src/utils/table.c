#include "utils/table.h"

#include <stdlib.h>

static void use_buckets(table_t *table, tutti_list_t *buckets, size_t count)
{
    table->buckets = buckets;
    table->n_buckets = count;
    for (size_t i = 0; i < count; i++) {
        tutti_list_init(&buckets[i]);
    }
}

void table_init(table_t *table)
{
    table->count = 0;
    use_buckets(table, table->own_buckets, TABLE_LEAST_BUCKETS);
}

void table_clear(table_t *table)
{
    free(table->buckets == table->own_buckets ? NULL : table->buckets);
    table_init(table);
}

void table_grow(table_t *table)
{
    size_t n_old = table->n_buckets;
    tutti_list_t *old = table->buckets, *buckets = reallocarray(NULL, 4 * n_old, sizeof *buckets);

    if (!buckets) {
        return;
    }
    use_buckets(table, buckets, 4 * n_old);
    for (size_t i = 0; i < n_old; i++) {
        tutti_list_for_each_safe(link, &old[i]) {
            tutti_list_append(
                table_bucket(table, container_of(link, tutti_keyed_link_t, link)->key), link);
        }
    }
    free(old == table->own_buckets ? NULL : old);
}
