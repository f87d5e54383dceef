/*
 * Who is in a context and in a team: how each is made, and how it ends. The core's objects are the
 * first members of these structs. All is under the lock, unless it says otherwise.
 */
#pragma once

#include "health/failure.h"
#include "health/watchdog.h"

typedef struct {
    context_t context;
    uint64_t job; /* names the members of the context's out-of-band channel */
    uint64_t n_exchanges;
    unsigned n_open_exchanges;
    struct counter_map *team_counts;
    tutti_list_t decisions; /* see shrink.c */
} membership_t;

/* A team first learns its members, by an exchange or a split, and then they agree on its set-up. */
typedef struct {
    team_t team;
    team_health_t health;
    struct wireup *wireup;
    struct split *split;
    request_t *agreement;
    uint64_t deadline, next_check, next_agreement_check;
    abilities_t allowed;
    uint64_t n_splits;
    uint64_t parent_key; /* of the team that this one is split from, or 0 */
    uint64_t lineage;    /* the key of the team that this one was shrunk from, in the end */
    tutti_rank_t *seats; /* by rank: its rank in that team, or the one it joined with; or NULL */
    bool shrunk;
} formation_t;

static inline membership_t *membership_of(const context_t *context)
{
    return container_of(context, membership_t, context);
}

static inline formation_t *formation_of(const team_t *team)
{
    return container_of(team, formation_t, team);
}

static inline tutti_rank_t team_seat(const team_t *team, tutti_rank_t rank)
{
    return formation_of(team)->seats ? formation_of(team)->seats[rank] : rank;
}

/* lifetime.c, without the lock. A new context is for context_init; NULL without memory. */
context_t *membership_new_context(void);
ucc_status_t membership_meet(context_t *context, const ucc_oob_coll_t *oob);
void membership_end_context(context_t *context);
void team_destroy(team_t *team);

/* Ends the team's pending requests, and frees what its creation holds. */
void team_halt(team_t *team, const char *why, tutti_list_t *ended);
/* Frees as much as nothing holds any more. Only the second may free the context. */
void team_collect(team_t *team);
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

/* team.c */
team_t *team_new(context_t *context);
team_t *team_new_child(const team_t *parent);
ucc_status_t team_begin(team_t *team, const ucc_team_params_t *params);
/* Gives the team its members (as for group_new), and starts the agreement among them. */
ucc_status_t team_form(team_t *team, tutti_peer_t *const *peers, const tutti_rank_t *ranks,
                       tutti_rank_t size, uint64_t key);
/* Makes the team ready, or failed, if its agreement has ended. */
void team_settle(team_t *team);
/* Without the lock. The first is UCC_OK for NULL; the second logs what is wrong. */
ucc_status_t team_read_status(const team_t *team);
ucc_status_t team_check_parent(const char *call, const team_t *parent, const void *result);
/* Without the lock: ucc_team_create_test. */
ucc_status_t team_advance(team_t *team);
/* A request on the whole team, limited by the connect timeout: a barrier that has no offer yet. */
request_t *internal_request_new(team_t *team, uint64_t number);
void internal_request_post(request_t *request);

/* params.c: what ucc_team_create_post was told. Reads no more than the mask names. */
ucc_status_t team_params_apply(team_t *team, const ucc_team_params_t *params);
ucc_status_t team_params_members(const team_t *team, const ucc_team_params_t *params,
                                 tutti_rank_t *context_ranks);

ucc_status_t agreement_post(team_t *team);
ucc_status_t split_begin(team_t *team, team_t *parent, uint64_t ep, bool included);
void split_advance(team_t *team);
void split_halt(team_t *team, tutti_list_t *ended);

/* shrink.c. Without the lock; logs why not. */
ucc_status_t team_check_shrinkable(const char *call, const team_t *team, const void *result);
/*
 * Without the lock: agrees on the next team. If no member is lost and all pass the same `wish`,
 * that is granted, and the next team is a copy of it. Otherwise it has the members that are left.
 */
ucc_status_t team_succeed(team_t *team, const team_t *wish, team_t **next, bool *granted);
/* Without the lock: one round of a wait, since `start`, that no request stands for. */
void membership_pause(context_t *context, uint64_t start);
/* Starts to make a team of the members that a consensus has chosen, or of all for NULL. */
team_t *team_new_successor(const team_t *source, const uint8_t *flags);
void membership_deliver_notice(ucc_context_h context, const void *bytes, size_t length);
void shrink_forget_team(const team_t *team);
void shrink_forget_all(context_t *context);
