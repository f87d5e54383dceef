/* A collective layer turns a group's transports into offers. */
#ifndef TUTTI_COMPONENTS_CL_CL_H
#define TUTTI_COMPONENTS_CL_CL_H

#include "components/tl/tl.h"

/* A transport that all members of a group have, and that the layer's TLS setting allows. */
typedef struct {
    tl_context_t *context;
    void *team;       /* from tl_iface_t.team_create, if has_team */
    bool has_team;    /* tl_iface_t.offer may be called */
    bool reaches_all; /* every other member has an endpoint: algorithms can run over it */
    /* In a group on several hosts, the transport that takes over within a host; or NULL. */
    tl_context_t *shortcut;
} cl_transport_t;

/* The endpoint for messages to a peer; both ends choose alike. */
static inline tl_endpoint_t *cl_transport_endpoint(const cl_transport_t *transport,
                                                   const peer_t *peer)
{
    tl_endpoint_t *near = transport->shortcut ? peer->endpoints[transport->shortcut->index] : NULL;
    return near ? near : peer->endpoints[transport->context->index];
}

/* Everything here outlives the layer's team. */
typedef struct {
    const group_t *group;
    const void *config;
    const cl_transport_t *transports; /* highest score first */
    unsigned n_transports;
} cl_params_t;

typedef struct {
    component_t component;
    /* Local. May return UCC_ERR_NOT_SUPPORTED; a team uses the layer only if all ranks succeed. */
    ucc_status_t (*team_create)(const cl_params_t *params, void **team);
    void (*team_destroy)(void *team);
    /* Called once for each kind, when it is first used. */
    void (*offer)(void *team, coll_kind_t kind, offers_t *offers);
} cl_iface_t;

#endif
