/* A context: open transports, known peers and pending requests, under one lock. */
#pragma once

#include "core/lib.h"
#include "core/scratch.h"
#include "matching/matching.h"
#include "topo/network.h"

#include <pthread.h>

#define CONTEXT_MAX_CLS 4
#define REASON_BYTES 320
#define RANK_NONE UINT32_MAX

typedef struct ucc_team team_t;
typedef struct request request_t;

/* The core's view of a tutti_peer_t. */
typedef struct {
    tutti_peer_t peer;
    tutti_peer_health_t health;
    unsigned n_holds;  /* groups that it is in, and others that need it */
    bool dropped;      /* a team has gone on without it */
    uint64_t watch[2]; /* for the context's watcher */
} known_peer_t;

typedef struct {
    const tutti_component_t *component;
    const plugin_t *plugin;
    const component_config_t *config;
    tutti_tl_context_t *tl; /* NULL for a CL */
} open_component_t;

typedef struct ucc_context {
    /* What every collective touches comes first. */
    bool locking;
    bool inherited; /* this is a forked child's copy, and `locking` is set so that calls look */
    bool crowded;   /* this host has more ranks than CPUs for them */
    bool sleeps;    /* ucc_context_progress may sleep */
    atomic_uint n_pending;
    atomic_uint idle_calls;
    unsigned n_polled, n_awake, n_unswept, n_queued;
    tutti_list_t pending, polled, awake; /* posted requests; see progress.c */
    tutti_list_t *sweep;                 /* the next of `polled` to have its turn */
    bool has_failed_requests;
    request_t *spare_request;
    struct health *health;
    unsigned n_pollers;
    tutti_tl_context_t *pollers[TUTTI_CONTEXT_MAX_TLS]; /* the transports that carry messages */
    unsigned polls, idle_polls;
    unsigned sleepers, sleeps_taken;
    uint64_t idle_since;  /* set once idle_polls has grown */
    uint64_t last_coarse; /* the clock when notices and deadlines were last looked at */
    /* Progress calls the watcher from this time on, which a request's deadline brings forward. */
    uint64_t next_watch;
    void (*watch)(struct ucc_context *context, uint64_t now);
    void (*unwatch)(request_t *request);
    void (*idle_watch)(struct ucc_context *context); /* optional; even with nothing pending */
    struct progress_thread *thread;
    pthread_mutex_t lock;
    scratch_pool_t scratch;
    table_t operations; /* pending requests */
    table_t team_marks; /* the teams that have members, until they are destroyed */
    matching_t matching;
    tutti_list_t early_messages;    /* for teams that have yet to be made here */
    tutti_list_t unplaced_messages; /* in device memory, with work that is on no stream yet */
    tutti_tl_context_t loopback_context;
    tutti_tl_endpoint_t loopback;

    lib_t *lib;
    settings_t *settings;
    const core_config_t *config;
    ucc_context_type_t type;
    ucc_coll_sync_type_t sync_type;
    bool destroyed;    /* by the caller; it lives on while it has teams */
    tutti_list_t link; /* among the process's contexts */
    tutti_list_t teams;
    unsigned n_groups, n_teams_made;

    open_component_t cls[CONTEXT_MAX_CLS], tls[TUTTI_CONTEXT_MAX_TLS];
    unsigned n_cls, n_tls;
    uint32_t tls_tried;      /* by plug-in index */
    unsigned unserved_kinds; /* whose refusal has been logged */

    known_peer_t self;
    tutti_peer_t **peers; /* by the context's out-of-band rank, then any that teams brought */
    tutti_rank_t n_peers;
    tutti_rank_t rank, size; /* in the out-of-band channel; 0 of 1 without one */
    void *address;           /* for ucc_context_get_attr */
    size_t address_bytes;
    ucc_mem_map_params_t segments; /* from the context's memory parameters */
} context_t;

static inline known_peer_t *peer_known(const tutti_peer_t *peer)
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

/* In zeroed memory. Opens the layers; the transports wait until the context meets its peers. */
ucc_status_t context_init(context_t *context, lib_t *lib, const settings_t *settings);
/* Also after a failed init. Releasing leaves only what a team that outlives it may look at. */
void context_release(context_t *context);
void context_cleanup(context_t *context);

/* The best endpoint for the core's own messages; NULL if no transport reaches the peer. */
tutti_tl_endpoint_t *context_route(const context_t *context, const tutti_peer_t *peer);
const open_component_t *context_find_component(const context_t *context,
                                               const tutti_component_t *component);

/* The ranks on this host that the context is meeting. */
typedef struct {
    tutti_rank_t rank, size;
    const tutti_place_t **places; /* may be NULL */
    network_t network;            /* what leads to the other ranks */
} neighbours_t;

/* Opening transports; see transports.c. */
void transports_open_local(context_t *context, const neighbours_t *local);
/* Opens the next network transport that starts here. False if none is left. */
bool transports_open_network(context_t *context, const neighbours_t *local);
bool transports_have_more(context_t *context);
/* False if TLS or TUNE keeps some calls off a local transport, so that they need a network. */
bool transports_serves_all(const context_t *context, const tutti_tl_context_t *tl);
bool transports_network_is_tuned(context_t *context);
void transports_disconnect(tutti_peer_t *peer, unsigned index);
/* Lets go of the peers that are gone and in no group. No exchange of addresses may be under way. */
void transports_release_departed(context_t *context);
void transports_close(context_t *context);
