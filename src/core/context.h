/* A context: open transports, known peers and pending requests, under one lock. */
#ifndef TUTTI_CORE_CONTEXT_H
#define TUTTI_CORE_CONTEXT_H

#include "core/lib.h"
#include "core/scratch.h"
#include "matching/matching.h"

#include <pthread.h>

#define CONTEXT_MAX_CLS 4
#define HISTORY_LENGTH 256
#define TOMBSTONES 16
#define REASON_BYTES 320
#define RANK_NONE UINT32_MAX

typedef struct ucc_team team_t;
typedef struct request request_t;

/* The core's view of a peer_t. */
typedef struct {
    peer_t peer;
    peer_health_t health;
    bool cut_elsewhere; /* another rank cannot reach it, so no survivors' team includes it */
    unsigned n_groups;  /* that it is a member of */
    uint64_t checked_tick;
    unsigned questions; /* asked in that tick */
} known_peer_t;

typedef struct {
    const component_t *component;
    const plugin_t *plugin;
    const component_config_t *config;
    tl_context_t *tl; /* NULL for a CL */
} open_component_t;

/* One posted collective. */
typedef struct {
    uint64_t team_key, operation, signature;
    uint64_t label; /* as request_t's */
} history_entry_t;

/* Why a team failed. It outlives the team, for peers that ask later. */
typedef struct {
    uint64_t team_key;
    ucc_status_t status;
    rank_t lost_rank; /* or RANK_NONE */
    peer_health_t lost_how;
    uint32_t was_ready; /* on the rank where it failed */
    char reason[REASON_BYTES];
} failure_t;

typedef struct ucc_context {
    /* What every collective touches comes first. */
    bool locking;
    bool inherited; /* this is a forked child's copy, and `locking` is set so that calls look */
    bool crowded;   /* this host has more ranks than CPUs for them */
    bool sleeps;    /* ucc_context_progress may sleep */
    atomic_uint n_pending;
    atomic_uint idle_calls;
    unsigned n_polled, n_awake, n_unswept;
    list_t pending, polled, awake; /* posted requests; see progress.c */
    list_t *sweep;                 /* the next of `polled` to have its turn */
    bool has_failed_requests;
    request_t *spare_request;
    uint64_t n_posts;
    unsigned n_pollers;
    tl_context_t *pollers[CONTEXT_MAX_TLS]; /* the transports that carry messages */
    unsigned polls, idle_polls;
    unsigned sleepers, sleeps_taken;
    uint64_t idle_since;  /* set once idle_polls has grown */
    uint64_t last_coarse; /* the clock when notices and deadlines were last looked at */
    uint64_t next_deadline;
    struct progress_thread *thread;
    pthread_mutex_t lock;
    scratch_pool_t scratch;
    table_t operations; /* pending requests */
    table_t team_marks; /* the teams that have members, until they are destroyed */
    matching_t matching;
    list_t early_messages; /* for teams that have yet to be made here */
    tl_context_t loopback_context;
    tl_endpoint_t loopback;

    lib_t *lib;
    settings_t *settings;
    const core_config_t *config;
    ucc_context_type_t type;
    ucc_coll_sync_type_t sync_type;
    bool destroyed; /* by the caller; it lingers while teams do */
    list_t link;    /* among the process's contexts */
    list_t teams;
    unsigned n_groups, n_teams_made;

    open_component_t cls[CONTEXT_MAX_CLS], tls[CONTEXT_MAX_TLS];
    unsigned n_cls, n_tls;
    uint32_t tls_tried;      /* by plug-in index */
    unsigned unserved_kinds; /* whose refusal has been logged */

    known_peer_t self;
    peer_t **peers; /* by the context's out-of-band rank, then any that teams brought */
    rank_t n_peers;
    rank_t rank, size; /* in the out-of-band channel; 0 of 1 without one */
    uint64_t job;      /* names that channel's members */
    uint64_t n_exchanges;
    unsigned n_open_exchanges;
    void *address; /* for ucc_context_get_attr */
    size_t address_bytes;
    struct counter_map *team_counts;
    struct segments *segments; /* from the context's memory parameters */

    uint64_t tick, next_tick;
    unsigned n_tombstones;
    failure_t tombstones[TOMBSTONES];
    history_entry_t history[HISTORY_LENGTH];
} context_t;

static inline known_peer_t *peer_known(const peer_t *peer)
{
    return container_of(peer, known_peer_t, peer);
}

static inline void context_lock(context_t *context)
{
    if (context->locking) {
        pthread_mutex_lock(&context->lock);
    }
}

static inline void context_unlock(context_t *context)
{
    if (context->locking) {
        pthread_mutex_unlock(&context->lock);
    }
}

/* context_lock for a call that may reach a peer. False, without the lock, in a forked child. */
static inline bool context_enter(context_t *context)
{
    if (context->locking) {
        if (unlikely(context->inherited)) {
            return false;
        }
        pthread_mutex_lock(&context->lock);
    }
    return true;
}

/* In a forked child everything still belongs to the parent, so cleaning up must do nothing. */
bool context_is_inherited(const context_t *context);
/* Logs that a forked child made this call, and returns the error for it. */
COLD ucc_status_t context_refuse_child(const char *call);
#define FORKED_CHILD "this process is a forked child, and the context belongs to its parent"

/* Unlocks, and frees as much of a destroyed context as nothing uses any more. */
void context_unlock_and_collect(context_t *context);

/* The best endpoint for the core's own messages; NULL if no transport reaches the peer. */
tl_endpoint_t *context_route(const context_t *context, const peer_t *peer);
const open_component_t *context_find_component(const context_t *context,
                                               const component_t *component);

/* The ranks on this host that the context is meeting. */
typedef struct {
    rank_t rank, size;
    const place_t **places; /* may be NULL */
} neighbours_t;

/* Opening transports; see transports.c. */
void transports_open_local(context_t *context, const neighbours_t *local);
/* Opens the next network transport that starts here. False if none is left. */
bool transports_open_network(context_t *context, const neighbours_t *local);
bool transports_have_more(context_t *context);
/* False if TLS or TUNE keeps some calls off a local transport, so that they need a network. */
bool transports_serves_all(const context_t *context, const tl_context_t *tl);
bool transports_network_is_tuned(context_t *context);
void transports_disconnect(peer_t *peer, unsigned index);
/* Lets go of the peers that are gone and in no group. No exchange of addresses may be under way. */
void transports_release_departed(context_t *context);
void transports_close(context_t *context);

#endif
