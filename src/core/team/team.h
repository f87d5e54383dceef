/* A team: a group with a sequence of collectives and, perhaps, a failure. */
#ifndef TUTTI_CORE_TEAM_TEAM_H
#define TUTTI_CORE_TEAM_TEAM_H

#include "core/team/group.h"

#define TEAM_MAX_SIZE (1u << 24)
#define TEAM_MAX_REQUESTS (1u << 20)

typedef enum { TEAM_EXCHANGING, TEAM_SPLITTING, TEAM_AGREEING, TEAM_READY } team_stage_t;

struct ucc_team {
    context_t *context;
    core_group_t *group; /* NULL until the members are known, and once the context is gone */
    uint64_t key;
    uint64_t sequence;   /* of the next collective without a tag */
    ucc_status_t status; /* UCC_OK when it is ready and has not failed */
    unsigned holds;      /* live requests and engines */
    unsigned watched;    /* REQUEST_* flags that every request gets */
    rank_t rank, size;
    team_stage_t stage;
    bool destroyed; /* by the caller; it lingers while it is held */
    bool peers_told, history_logged;
    bool shrunk;
    bool tentative;  /* an attempt at shrinking, whose failure is no news */
    unsigned number; /* how messages name it */
    unsigned n_pending;
    list_t link;
    keyed_link_t by_mark;
    list_t unexpected;      /* messages that came before their receives */
    list_t queued_messages; /* requests that are posted, but not yet with a transport */

    ucc_post_ordering_t ordering;
    ucc_coll_sync_type_t sync_type;
    ucc_ep_range_type_t ep_range;
    uint64_t ep;
    uint64_t *eps; /* by rank; NULL while they equal the ranks and nobody has asked */
    ucc_mem_map_params_t segments;

    struct wireup *wireup;
    struct split *split;
    uint64_t n_splits;
    uint64_t parent_key; /* of the team that this one is split from, or 0 */
    request_t *setup;    /* the request that creation waits for */
    uint64_t setup_deadline, next_check, next_agreement_check;
    abilities_t allowed;
    uint64_t lineage;    /* the key of the team that this one was shrunk from, in the end */
    unsigned generation; /* shrinks in a row that lost nobody */
    struct counter_map *tag_counts;

    uint64_t host_until; /* for collectives on device memory */

    failure_t *failure; /* NULL until it fails */
};

/* Under the lock. A held team, and its group, outlive ucc_team_destroy and ucc_context_destroy. */
static inline void team_hold(team_t *team)
{
    team->holds++;
}

void team_unlock_and_collect(team_t *team);

/* Gives up a hold and the lock. The team and its context may be gone afterwards. */
static inline void team_drop_and_unlock(team_t *team)
{
    if (unlikely(--team->holds == 0 && (team->destroyed || team->context->destroyed))) {
        team_unlock_and_collect(team);
    } else {
        context_unlock(team->context);
    }
}

/* The rest is for making teams, under the lock. */
team_t *team_new(context_t *context);
team_t *team_new_child(const team_t *parent);
/* Logs why this call cannot make a team from that one. Needs no lock. */
ucc_status_t team_check_parent(const char *call, const team_t *parent, const void *result);
/* Gives the team its members (as for group_new), and starts the agreement among them. */
ucc_status_t team_form(team_t *team, peer_t *const *peers, const rank_t *ranks, rank_t size,
                       uint64_t key);
/* Ends the team's pending requests, and frees what its creation holds. */
void team_halt(team_t *team, const char *why, list_t *ended);
/* Frees as much as nothing holds any more, but never the context. */
void team_collect(team_t *team);
team_t *team_find(const context_t *context, uint64_t key);
/* A team with this short name that can still receive; or NULL. */
team_t *team_find_marked(const context_t *context, uint32_t mark);

/* What ucc_team_create_post was told about the members. Reads no more than the mask names. */
ucc_status_t team_params_apply(team_t *team, const ucc_team_params_t *params);
ucc_status_t team_params_members(const team_t *team, const ucc_team_params_t *params,
                                 rank_t *context_ranks);

ucc_status_t agreement_post(team_t *team);
void split_advance(team_t *team);
void split_halt(team_t *team, list_t *ended);

#endif
