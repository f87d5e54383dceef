/* A collective layer turns a group's transports into offers. */
#pragma once

#include "tl.h"

/* A transport that all members of a group have, and that the layer's TLS setting allows. */
typedef struct {
    tutti_tl_context_t *context;
    void *team;       /* from tutti_tl_iface_t.team_create, if has_team */
    bool has_team;    /* tutti_tl_iface_t.offer may be called */
    bool reaches_all; /* every other member has an endpoint: algorithms can run over it */
    /* In a group on several hosts, the transport that takes over within a host; or NULL. */
    tutti_tl_context_t *shortcut;
} tutti_cl_transport_t;

/* The endpoint for messages to a peer; both ends choose alike. */
static inline tutti_tl_endpoint_t *
tutti_cl_transport_endpoint(const tutti_cl_transport_t *transport, const tutti_peer_t *peer)
{
    tutti_tl_endpoint_t *near =
        transport->shortcut ? peer->endpoints[transport->shortcut->index] : NULL;
    return near ? near : peer->endpoints[transport->context->index];
}

/* Everything here outlives the layer's team. */
typedef struct {
    const tutti_group_t *group;
    const void *config;
    const tutti_cl_transport_t *transports; /* highest score first */
    unsigned n_transports;
} tutti_cl_params_t;

typedef struct {
    tutti_component_t component;
    /* Local. May return UCC_ERR_NOT_SUPPORTED; a team uses the layer only if all ranks succeed. */
    ucc_status_t (*team_create)(const tutti_cl_params_t *params, void **team);
    void (*team_destroy)(void *team);
    /* Called once for each kind, when it is first used. */
    void (*offer)(void *team, tutti_coll_kind_t kind, tutti_offers_t *offers);
} tutti_cl_iface_t;
