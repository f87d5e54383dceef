/*
 * A team as nested domains: hosts, and on a host with many ranks its sockets, NUMA domains and
 * caches. A domain with too many parts is divided into runs of them.
 */
#pragma once

#include "plugin/cl.h"
#include "utils/common.h"

#define HIERARCHY_MAX_LEVELS 8

/* The leaders of the parts of one domain. A domain's leader is its lowest rank, and member 0. */
typedef struct {
    tutti_group_t *group;
    tutti_rank_t *starts; /* member i speaks for the positions from starts[i] up to starts[i + 1] */
    bool top;             /* the domain is the whole team */
} level_t;

typedef struct {
    tutti_rank_t *order;     /* the rank at each position; every domain is a run of positions */
    tutti_rank_t *positions; /* the inverse */
    bool in_rank_order;
    /* Those that this rank is a member of, from the bottom. It leads all but the last. */
    level_t levels[HIERARCHY_MAX_LEVELS];
    unsigned n_levels;
    /*
     * From the bottom, for each level whose domains are equal: the ranks that have this one's place
     * in each part of its domain. There are none unless the largest domains are equal.
     */
    tutti_group_t *rails[HIERARCHY_MAX_LEVELS];
    unsigned n_rails;
} hierarchy_t;

/* Whether there is more than one level. Hosts with up to `flat_size` ranks are not divided. */
bool hierarchy_exists(const tutti_group_t *group, tutti_rank_t flat_size);
/* Whether some ranks are nearer than others, so that the levels are not merely runs. */
bool hierarchy_follows_machine(const tutti_group_t *group);
ucc_status_t hierarchy_create(const tutti_group_t *group, tutti_rank_t flat_size,
                              hierarchy_t **result);
void hierarchy_destroy(hierarchy_t *hierarchy);

/* The member on the way to the rank at a position: its leader, or ours if it lies outside. */
tutti_rank_t level_member_towards(const level_t *level, tutti_rank_t position);
