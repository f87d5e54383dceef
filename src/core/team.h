/* A team: a group with a sequence of collectives and, perhaps, a failure. */
#pragma once

#include "core/group.h"

#define TEAM_MAX_SIZE (1u << 24)
#define TEAM_MAX_REQUESTS (1u << 20)

struct ucc_team {
    context_t *context;
    core_group_t *group; /* NULL until the members are known, and once the context is gone */
    uint64_t key;
    uint64_t sequence;   /* of the next collective without a tag */
    ucc_status_t status; /* UCC_OK when it is ready and has not failed */
    unsigned holds;      /* requests and engines, for which it and its group outlive destruction */
    unsigned watched;    /* REQUEST_* flags that every request gets */
    tutti_rank_t rank, size;
    bool ready;      /* it has been made, whether or not it has failed since */
    bool destroyed;  /* by the caller; it lives on while it is held */
    unsigned number; /* how messages name it */
    unsigned n_pending;
    tutti_list_t link;
    tutti_keyed_link_t by_mark;
    tutti_list_t unexpected;      /* messages that came before their receives */
    tutti_list_t queued_messages; /* requests that are posted, but not yet with a transport */

    ucc_post_ordering_t ordering;
    ucc_coll_sync_type_t sync_type;
    ucc_ep_range_type_t ep_range;
    uint64_t ep;
    uint64_t *eps; /* by rank; NULL while they equal the ranks and nobody has asked */
    ucc_mem_map_params_t segments;

    struct counter_map *tag_counts;
    struct team_health *health;
    struct team_device *device; /* NULL until it meets device memory */
};

/* The first member of a team's state for device memory. */
typedef struct team_device {
    void (*halt)(team_t *team);                   /* after its requests have ended */
    void (*release)(team_t *team);                /* before its group goes */
    bool (*may_cancel)(const request_t *request); /* once it has failed; it is asked again */
} team_device_t;

/* All under the lock. A team starts as zeroed memory. */
void team_init(team_t *team, context_t *context);
/* Once it has its key; and when it is destroyed, which drops its messages from then on. */
void team_list(team_t *team);
void team_unlist(team_t *team);
team_t *team_find(const context_t *context, uint64_t key);
/* A team with this short name that can still receive; or NULL. */
team_t *team_find_marked(const context_t *context, uint32_t mark);
