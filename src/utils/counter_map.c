#include "utils/counter_map.h"

#include <stdlib.h>

typedef struct {
    uint64_t key;
    uint64_t next; /* the number of uses plus 1; 0 in a free place */
} counter_t;

struct counter_map {
    size_t capacity, used;
    counter_t counters[];
};

static counter_t *find_counter(counter_map_t *map, uint64_t key)
{
    for (size_t i = key;; i++) {
        counter_t *counter = &map->counters[i & (map->capacity - 1)];
        if (counter->next == 0 || counter->key == key) {
            return counter;
        }
    }
}

static counter_map_t *grow(counter_map_t *old)
{
    size_t capacity = old ? 2 * old->capacity : 16;
    counter_map_t *map = calloc(1, sizeof *map + capacity * sizeof(counter_t));

    if (!map) {
        return NULL;
    }
    map->capacity = capacity;
    for (size_t i = 0; old && i < old->capacity; i++) {
        if (old->counters[i].next) {
            *find_counter(map, old->counters[i].key) = old->counters[i];
            map->used++;
        }
    }
    free(old);
    return map;
}

bool counter_map_next(counter_map_t **map, uint64_t key, uint64_t *earlier)
{
    if (!*map || 2 * (*map)->used >= (*map)->capacity) {
        counter_map_t *larger = grow(*map);
        if (!larger) {
            return false;
        }
        *map = larger;
    }
    counter_t *counter = find_counter(*map, key);
    if (counter->next == 0) {
        *counter = (counter_t){key, 1};
        (*map)->used++;
    }
    *earlier = counter->next++ - 1;
    return true;
}
