/*
 * A route is a way to run a collective on device memory other than the host's protocol. A group
 * agrees on its routes once, when it first meets device memory. All under the lock.
 */
#pragma once

#include "device/agreement.h"
#include "device/staging.h"

/* The routes that the settings allow for a call, whatever the agreement. */
typedef struct {
    const tutti_offer_t *offers[DEVICE_MAX_TRANSPORTS]; /* for device memory only; best first */
    unsigned count;
    const tutti_offer_t *general; /* after those: one that takes host memory too; or NULL */
} route_list_t;

typedef struct {
    tutti_list_t link;
    team_t *team;
    const tutti_group_t *group;
    uint64_t
        label; /* not 0 for a part of the team that was made for this: an active set or a pair */

    device_transports_t transports;
    agreement_t *agreement; /* while it is under way */
    bool agreed;
    int device;

    /* Runs that have yet to reach a transport. They do so in order, which NCCL relies on. */
    tutti_list_t line;
    struct {
        size_t from, last_bytes; /* the sizes that the list is for; `from` is 0 at first */
        route_list_t list;
    } latest[TUTTI_COLL_KINDS];

    /* For the messages from one rank of a pair to the other. */
    uint32_t n_transfers;
    unsigned n_on_stream;
    tutti_mc_stream_t stream;
    struct stream_job *stream_job; /* while it is being made */
    staging_reuse_t reuse;
} routes_t;

/* What a team has for device memory. */
typedef struct {
    team_device_t hooks;
    const tutti_mc_iface_t *mc;
    tutti_list_t routes;
    tutti_list_t retired, captured; /* see placement.h */
    uint64_t host_until;            /* see device.c */
    bool overtakes;                 /* see overtaking.h */
    uint32_t n_offers;              /* see message.c */
    uint64_t next_watch, cancels_from;
    unsigned lost_watches;
} device_team_t;

/* These give NULL without memory. */
device_team_t *device_team_of(team_t *team);
routes_t *routes_of_task(const tutti_task_t *task);
routes_t *routes_of_pair(team_t *team, tutti_rank_t sender, tutti_rank_t receiver);

/* UCC_OK once a pair has its stream. */
ucc_status_t routes_open_stream(routes_t *pair, int device);

ucc_status_t routes_list(routes_t *routes, const tutti_task_t *task, ucc_memory_type_t type,
                         route_list_t *list);
/* Starts the agreement, or goes on with it. The device counts only the first time. */
ucc_status_t routes_agree(routes_t *routes, int device);
/* Whether all ranks are known to have started it, so that it will end. */
bool routes_have_everyone(const routes_t *routes);
/* Goes on with agreements whose collectives have left for the host. */
void routes_continue(team_t *team);
/* For a post that blocks: takes part in the agreements that other ranks' posts are blocked in. */
void routes_join_others(context_t *context, int device);
/* After the agreement: the next of the list's offers that the group has. *cursor starts as 0. */
const tutti_offer_t *routes_next(const routes_t *routes, const route_list_t *list,
                                 unsigned *cursor);
/* False once it is known that only the host's protocol is left. */
bool routes_may_exist(const routes_t *routes);
/* Calls watch_graphs; false if a transport says that another rank has given the team up. */
bool routes_watch_graphs(team_t *team);

/* NULL for an offer that takes host memory too. */
static inline const tutti_device_ops_t *offer_device_ops(const tutti_offer_t *offer)
{
    return offer->memory_types & 1u << UCC_MEMORY_TYPE_HOST
               ? NULL
               : container_of(offer->ops, tutti_device_ops_t, task);
}
