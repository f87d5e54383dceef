/* A group's transports, layers and selection table. */
#pragma once

#include "core/context.h"

/* What a rank can do with a component in a team. Ranks AND these when the team is made. */
enum { ABLE_PRESENT = 1, ABLE_TEAM = 2, ABLE_REACH = 4, ABLE_ALL = 7 };

typedef struct {
    uint8_t cls[CONTEXT_MAX_CLS], tls[TUTTI_CONTEXT_MAX_TLS];
} abilities_t;

/* A stretch of sizes, from the end of the one before, with one winner. */
typedef struct {
    size_t last_bytes;
    const tutti_offer_t *offer; /* NULL if nothing serves it */
} choice_t;

typedef struct {
    tutti_group_t group;
    const choice_t *choices[TUTTI_COLL_ALL_KINDS]; /* for host memory; NULL until first used */
    struct selection *selections[TUTTI_COLL_KINDS];
    unsigned team_number;
    abilities_t able;
    tutti_cl_transport_t transports[TUTTI_CONTEXT_MAX_TLS];
    struct {
        void *team;
        tutti_cl_transport_t *transports;
    } layers[CONTEXT_MAX_CLS];
    tutti_peer_t *peers[];
} core_group_t;

static inline core_group_t *group_core(const tutti_group_t *group)
{
    return container_of(group, core_group_t, group);
}

/* A team's group, which nothing serves yet. Its members are the given ranks of `peers`, or all for
 * NULL. */
core_group_t *group_new(context_t *context, tutti_peer_t *const *peers, const tutti_rank_t *ranks,
                        tutti_rank_t size, uint64_t key);
/*
 * Makes the teams of the components that `allowed` leaves, and records in `able` what worked.
 * Returns the last error other than UCC_ERR_NOT_SUPPORTED; the group is usable all the same.
 */
ucc_status_t group_open(core_group_t *group, const abilities_t *allowed);
void group_close(core_group_t *group);
void group_free(core_group_t *group);

ucc_status_t group_create_part(const tutti_group_t *parent, const tutti_rank_t *ranks,
                               tutti_rank_t size, uint64_t label, tutti_group_t **part);
/* RANK_NONE if the peer is no member. */
tutti_rank_t group_rank_of(const tutti_group_t *group, const tutti_peer_t *peer);
