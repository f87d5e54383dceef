#include "components/cl/hier/hierarchy.h"

#include <stdlib.h>
#include <string.h>

enum {
    KEY_HOST,
    KEY_SOCKET,
    KEY_NUMA,
    KEY_RUN_OF_CACHES,
    KEY_CACHE,
    KEY_RUN_OF_RUNS,
    KEY_RUN,
    KEY_RANK,
    KEYS
};
enum { LABEL_RAIL = KEYS };

_Static_assert(KEYS == HIERARCHY_MAX_LEVELS, "each key may make a level");

/* Entries that agree in their first `depth` keys form a domain of that depth. */
typedef struct {
    uint64_t keys[KEYS];
} entry_t;

typedef struct {
    const tutti_group_t *group;
    entry_t *entries;
    tutti_rank_t *members; /* room for any subgroup's ranks */
    tutti_rank_t position;
} builder_t;

static bool same_cache(const tutti_place_t *a, const tutti_place_t *b)
{
    return a->socket == b->socket && a->numa == b->numa && a->l3 == b->l3;
}

/* Where ranks take turns on the CPUs, each level waits for a turn. */
static size_t most_parts(const tutti_group_t *group, tutti_rank_t flat_size)
{
    return (size_t)flat_size * (group->crowded ? 8 : 2);
}

bool hierarchy_follows_machine(const tutti_group_t *group)
{
    bool apart = false, together = false;

    for (tutti_rank_t i = 1; i < group->size && group->n_hosts == 1; i++) {
        apart |= !same_cache(&group->peers[i]->place, &group->peers[0]->place);
        for (tutti_rank_t j = 0; j < i && !together; j++) {
            together = same_cache(&group->peers[i]->place, &group->peers[j]->place);
        }
    }
    return group->n_hosts > 1 || (apart && together);
}

bool hierarchy_exists(const tutti_group_t *group, tutti_rank_t flat_size)
{
    if (group->n_hosts > 1 || group->size <= flat_size) {
        return group->n_hosts > 1 && group->n_hosts < group->size;
    }
    return group->size > most_parts(group, flat_size) || hierarchy_follows_machine(group);
}

static int entry_compare(const void *left, const void *right)
{
    const entry_t *a = left, *b = right;
    unsigned key = 0;
    while (key < KEY_RANK && a->keys[key] == b->keys[key]) {
        key++;
    }
    return (a->keys[key] > b->keys[key]) - (a->keys[key] < b->keys[key]);
}

static bool same_domain(const builder_t *builder, tutti_rank_t a, tutti_rank_t b, unsigned depth)
{
    return memcmp(&builder->entries[a], &builder->entries[b], depth * sizeof(uint64_t)) == 0;
}

static tutti_rank_t domain_start(const builder_t *builder, tutti_rank_t position, unsigned depth)
{
    while (position > 0 && same_domain(builder, position - 1, position, depth)) {
        position--;
    }
    return position;
}

static tutti_rank_t domain_end(const builder_t *builder, tutti_rank_t position, unsigned depth)
{
    tutti_rank_t end = position + 1;
    while (end < builder->group->size && same_domain(builder, position, end, depth)) {
        end++;
    }
    return end;
}

/* Renames each domain after its lowest rank, so that sorting keeps rank order where it can. */
static void name_domains(builder_t *builder, unsigned key, tutti_rank_t flat_size)
{
    entry_t *entries = builder->entries;
    for (tutti_rank_t start = 0, end; start < builder->group->size; start = end) {
        end = domain_end(builder, start, key + 1);
        uint64_t lowest = UINT64_MAX;
        for (tutti_rank_t i = start; i < end; i++) {
            lowest = size_min(lowest, entries[i].keys[KEY_RANK]);
        }
        for (tutti_rank_t i = start; i < end; i++) {
            entries[i].keys[key] = lowest;
            if (key == KEY_HOST && end - start <= flat_size) {
                memset(&entries[i].keys[KEY_SOCKET], 0, (KEY_RANK - KEY_SOCKET) * sizeof(uint64_t));
            }
        }
    }
}

/* Equal runs can have rails, which is worth a few more of them. */
static size_t count_runs(size_t n_parts, size_t most)
{
    size_t least = size_div_up(n_parts, most);

    for (size_t n_runs = least; n_runs < 2 * least; n_runs++) {
        if (n_parts % n_runs == 0) {
            return n_runs;
        }
    }
    return least;
}

/* Fills in a key that names runs of the parts which the next key names. */
static void divide_into_runs(builder_t *builder, unsigned key, size_t most)
{
    for (tutti_rank_t start = 0, end; start < builder->group->size; start = end) {
        size_t n_parts = 0, index = 0;
        end = domain_end(builder, start, key);
        for (tutti_rank_t part = start; part < end; part = domain_end(builder, part, key + 2)) {
            n_parts++;
        }
        size_t n_runs = count_runs(n_parts, most);
        for (tutti_rank_t position = start; position < end; index++) {
            for (tutti_rank_t next = domain_end(builder, position, key + 2); position < next;
                 position++) {
                builder->entries[position].keys[key] = index * n_runs / n_parts;
            }
        }
    }
}

static void sort_ranks(builder_t *builder, tutti_rank_t flat_size, hierarchy_t *hierarchy)
{
    const tutti_group_t *group = builder->group;
    for (tutti_rank_t rank = 0; rank < group->size; rank++) {
        const tutti_place_t *place = &group->peers[rank]->place;
        builder->entries[rank] = (entry_t){{[KEY_HOST] = place->host,
                                            [KEY_SOCKET] = place->socket,
                                            [KEY_NUMA] = place->numa,
                                            [KEY_CACHE] = place->l3,
                                            [KEY_RANK] = rank}};
    }
    qsort(builder->entries, group->size, sizeof(entry_t), entry_compare);
    for (unsigned key = KEY_RANK; key-- > 0;) {
        name_domains(builder, key, flat_size);
    }
    qsort(builder->entries, group->size, sizeof(entry_t), entry_compare);
    divide_into_runs(builder, KEY_RUN, most_parts(group, flat_size));
    divide_into_runs(builder, KEY_RUN_OF_RUNS, most_parts(group, flat_size));
    divide_into_runs(builder, KEY_RUN_OF_CACHES, most_parts(group, flat_size));

    hierarchy->in_rank_order = true;
    for (tutti_rank_t position = 0; position < group->size; position++) {
        tutti_rank_t rank = builder->entries[position].keys[KEY_RANK];
        hierarchy->order[position] = rank;
        hierarchy->positions[rank] = position;
        hierarchy->in_rank_order &= rank == position;
    }
    builder->position = hierarchy->positions[group->rank];
}

static ucc_status_t add_level(const builder_t *builder, unsigned depth, hierarchy_t *hierarchy)
{
    tutti_rank_t start = domain_start(builder, builder->position, depth);
    tutti_rank_t end = domain_end(builder, builder->position, depth);
    tutti_rank_t size = 0;
    for (tutti_rank_t part = start; part < end; part = domain_end(builder, part, depth + 1)) {
        builder->members[size++] = hierarchy->order[part];
    }
    if (size < 2) {
        return UCC_OK;
    }

    level_t *level = &hierarchy->levels[hierarchy->n_levels++];
    level->top = end - start == builder->group->size;
    level->starts = malloc((size + 1) * sizeof(tutti_rank_t));
    if (!level->starts) {
        return UCC_ERR_NO_MEMORY;
    }
    for (tutti_rank_t i = 0; i < size; i++) {
        level->starts[i] = hierarchy->positions[builder->members[i]];
    }
    level->starts[size] = end;
    uint64_t label = tutti_hash_mix(depth, start);
    return tutti_services->group_create(builder->group, builder->members, size, label,
                                        &level->group);
}

/* The size of the domains of a depth, or 0 if they differ. */
static tutti_rank_t equal_size(const builder_t *builder, unsigned depth)
{
    tutti_rank_t size = domain_end(builder, 0, depth);

    for (tutti_rank_t start = size; start < builder->group->size; start += size) {
        if (domain_end(builder, start, depth) != start + size) {
            return 0;
        }
    }
    return size;
}

static ucc_status_t add_rail(const builder_t *builder, tutti_rank_t part, tutti_rank_t whole,
                             hierarchy_t *hierarchy)
{
    tutti_rank_t first = builder->position / whole * whole + builder->position % part;

    for (tutti_rank_t i = 0; i < whole / part; i++) {
        builder->members[i] = hierarchy->order[first + i * part];
    }
    return tutti_services->group_create(builder->group, builder->members, whole / part,
                                        tutti_hash_mix(LABEL_RAIL + part, first),
                                        &hierarchy->rails[hierarchy->n_rails++]);
}

static ucc_status_t add_rails(const builder_t *builder, hierarchy_t *hierarchy)
{
    unsigned top = 1;
    ucc_status_t status = UCC_OK;

    while (same_domain(builder, 0, builder->group->size - 1, top)) {
        top++;
    }
    if (!equal_size(builder, top)) {
        return UCC_OK;
    }
    for (tutti_rank_t depth = KEYS, part = 1; depth-- > 0 && status == UCC_OK;) {
        tutti_rank_t whole = equal_size(builder, depth);
        if (whole > part) {
            status = add_rail(builder, part, whole, hierarchy);
            part = whole;
        }
    }
    return status;
}

static ucc_status_t build(builder_t *builder, tutti_rank_t flat_size, hierarchy_t *hierarchy)
{
    sort_ranks(builder, flat_size, hierarchy);
    ucc_status_t status = add_rails(builder, hierarchy);
    for (unsigned depth = KEYS; depth-- > 0 && status == UCC_OK;) {
        if (domain_start(builder, builder->position, depth + 1) != builder->position) {
            break;
        }
        status = add_level(builder, depth, hierarchy);
    }
    return status;
}

ucc_status_t hierarchy_create(const tutti_group_t *group, tutti_rank_t flat_size,
                              hierarchy_t **result)
{
    size_t size = group->size;
    hierarchy_t *hierarchy = calloc(1, sizeof(*hierarchy) + 2 * size * sizeof(tutti_rank_t));
    entry_t *entries = malloc(size * (sizeof(entry_t) + sizeof(tutti_rank_t)));
    ucc_status_t status = UCC_ERR_NO_MEMORY;
    if (hierarchy && entries) {
        hierarchy->order = (tutti_rank_t *)(hierarchy + 1);
        hierarchy->positions = hierarchy->order + size;
        builder_t builder = {group, entries, (tutti_rank_t *)(entries + size), 0};
        status = build(&builder, flat_size, hierarchy);
    }
    free(entries);
    if (status != UCC_OK) {
        hierarchy_destroy(hierarchy);
        return status;
    }
    log_debug("rank %u of %u is a member of %u levels and %u rails", group->rank, group->size,
              hierarchy->n_levels, hierarchy->n_rails);
    *result = hierarchy;
    return UCC_OK;
}

static void subgroup_destroy(tutti_group_t *group)
{
    if (group) {
        tutti_services->group_destroy(group);
    }
}

void hierarchy_destroy(hierarchy_t *hierarchy)
{
    if (!hierarchy) {
        return;
    }
    for (unsigned i = 0; i < hierarchy->n_levels; i++) {
        subgroup_destroy(hierarchy->levels[i].group);
        free(hierarchy->levels[i].starts);
    }
    for (unsigned i = 0; i < hierarchy->n_rails; i++) {
        subgroup_destroy(hierarchy->rails[i]);
    }
    free(hierarchy);
}

tutti_rank_t level_member_towards(const level_t *level, tutti_rank_t position)
{
    tutti_rank_t low = 0, high = level->group->size;
    if (position >= level->starts[high]) {
        return 0;
    }
    while (high - low > 1) {
        tutti_rank_t middle = low + (high - low) / 2;
        *(level->starts[middle] <= position ? &low : &high) = middle;
    }
    return low;
}
