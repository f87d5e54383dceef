/*
 * A transport layer carries tagged messages, offers whole collectives, or both. Messages alone are
 * enough: cl/basic runs every algorithm over them. All calls are made under the context's lock,
 * from any thread, and none waits for another rank.
 */
#pragma once

#include "component.h"
#include "hash.h"
#include "list.h"

#define TUTTI_TL_ADDRESS_MAX_BYTES ((size_t)64 * 1024)

typedef struct tutti_tl_iface tutti_tl_iface_t;
typedef struct tutti_matcher tutti_matcher_t;

/* The first member of a transport's context. The core fills in all but memory_types. */
struct tutti_tl_context {
    const tutti_tl_iface_t *iface;
    unsigned index;        /* into tutti_peer_t.endpoints */
    unsigned memory_types; /* a mask of what send and recv take besides host memory */
};

/* The first member of a transport's endpoint, zeroed. The core fills it in. */
struct tutti_tl_endpoint {
    tutti_tl_context_t *context;
    const tutti_peer_t *peer;
    unsigned n_posted, n_unexpected; /* the matcher's receives from it, and messages from it */
    bool departed; /* at endpoint_destroy: the peer is gone for good, and is owed nothing */
};

typedef struct {
    ucc_context_h context;
    const void *config; /* the component's settings, which outlive its context */
    const tutti_peer_t *self;
    tutti_rank_t local_rank, local_size; /* among the ranks known so far on this host */
    const tutti_place_t *const
        *local_places;             /* theirs, by local rank, during context_create; or NULL */
    ucc_thread_mode_t thread_mode; /* MULTIPLE with a progress thread too */
    const char *net_devices;       /* "all", or the user's comma list */
    double link_timeout;           /* seconds until a silent link counts as cut; may be infinite */
    bool may_sleep;                /* wait will be called */
    bool for_team;                 /* always true */
    tutti_matcher_t *matcher;
    const struct tutti_network *network; /* for the built-in transports, during context_create */
    bool fabric_only;      /* do not start on sockets alone, which tl/tcp drives better */
    tutti_rank_t job_size; /* the ranks known so far; 0 if the context is only for a report */
} tutti_tl_params_t;

/*
 * One message. A receive matches a send from its peer with the same operation, signature and slot,
 * in the order of posting. A send may complete only once it is received. Either may be empty.
 */
typedef struct {
    const tutti_task_t *task; /* gives the operation and signature */
    tutti_tl_endpoint_t *endpoint;
    void *buffer;
    size_t bytes; /* receiving any other number is an error, and never overruns the buffer */
    uint32_t slot;
    tutti_memory_t memory;
    ucc_status_t status; /* the transport sets UCC_INPROGRESS, and later the outcome */
    tutti_list_t link;   /* for the transport */
    uint64_t state[6];   /* for the transport */
    tutti_keyed_link_t
        entry;       /* for the matcher while a receive is posted, and else for the transport */
    uint64_t serial; /* for the matcher */
} tutti_transfer_t;

/* What a message is matched by, and checked against. */
typedef struct {
    tutti_tl_endpoint_t *endpoint;
    uint64_t operation, signature;
    uint64_t slot; /* a transport may use the upper half for messages that no transfer matches */
    uint32_t team_mark;
    size_t bytes;
} tutti_envelope_t;

/* The first member of a transport's record of a message that came before its receive. */
typedef struct {
    tutti_envelope_t envelope;
    tutti_keyed_link_t by_source, by_tag; /* the rest is the matcher's */
    tutti_list_t by_age, by_team;
} tutti_unexpected_t;

/*
 * A context's queues of posted receives and unexpected messages, which its transports share. It
 * checks signatures and lengths, serves receives from any source, and drops what no team will
 * receive. A transport uses it by having deliver and discard.
 */
struct tutti_matcher {
    unsigned n_listeners; /* unless 0, every endpoint must be read, even with no receive posted */

    /*
     * For a receive whose link is initialised, or in a list of the transport's. It goes to deliver
     * at once if its message is there; otherwise it is posted, until `arrive` or `withdraw`.
     */
    void (*receive)(tutti_matcher_t *matcher, tutti_transfer_t *transfer);
    void (*withdraw)(tutti_matcher_t *matcher, tutti_transfer_t *transfer);
    /* The receive that takes this message, now with its endpoint and length; or NULL, to keep it.
     */
    tutti_transfer_t *(*arrive)(tutti_matcher_t *matcher, const tutti_envelope_t *envelope);
    /* Queues the message, or hands it to discard. */
    void (*keep)(tutti_matcher_t *matcher, tutti_unexpected_t *message);

    /* For a transport's own collectives, which read messages where they lie. */
    tutti_unexpected_t *(*find)(tutti_matcher_t *matcher, const tutti_tl_endpoint_t *endpoint,
                                uint64_t operation, uint64_t slot);
    void (*remove)(tutti_matcher_t *matcher, tutti_unexpected_t *message);
    /* Discards every message from an endpoint that is about to end. */
    void (*forget)(tutti_matcher_t *matcher, const tutti_tl_endpoint_t *endpoint);
};

/* The whole envelope in one word, for networks that match on 64 bits. */
static inline uint64_t tutti_transfer_tag(const tutti_transfer_t *transfer, uint64_t sender_id)
{
    uint64_t call = tutti_hash_mix(transfer->task->operation, transfer->task->signature);
    return tutti_hash_mix(tutti_hash_mix(call, transfer->slot), sender_id);
}

typedef enum {
    TUTTI_PEER_ALIVE, /* or slow, stopped, or not known to be otherwise */
    TUTTI_PEER_LEFT,  /* destroyed its context */
    TUTTI_PEER_DEAD,  /* its process is proven to have ended */
    /* The rest are out of reach, and may be alive. */
    TUTTI_PEER_CUT,      /* silent for longer than the link timeout */
    TUTTI_PEER_REFUSING, /* its ports refuse connections */
    TUTTI_PEER_BROKEN,   /* a connection to it has failed */
} tutti_peer_health_t;

struct tutti_tl_iface {
    tutti_component_t component;

    /* On failure, log the cause at info level: the core warns if the job is the worse for it. */
    ucc_status_t (*context_create)(const tutti_tl_params_t *params, tutti_tl_context_t **context);
    /* After all endpoints. Returns in bounded time, whatever the peers do. */
    void (*context_destroy)(tutti_tl_context_t *context);
    /* Optional; gives the address that peers pass to endpoint_create. */
    ucc_status_t (*context_attr)(tutti_tl_context_t *context, tutti_component_context_attr_t *attr);

    /*
     * With TUTTI_COMPONENT_FLAG_MESSAGES. Called for every other peer that has this transport
     * (without TUTTI_COMPONENT_FLAG_NETWORK, only on this host), so keep it cheap and connect on
     * first use. The address is untrusted, and gone after the call.
     */
    ucc_status_t (*endpoint_create)(tutti_tl_context_t *context, const tutti_peer_t *peer,
                                    const void *address, size_t address_bytes,
                                    tutti_tl_endpoint_t **endpoint);
    void (*endpoint_destroy)(tutti_tl_endpoint_t *endpoint);

    /* These set transfer->status, at once or from progress. Explain errors with task_fail. */
    void (*send)(tutti_transfer_t *transfer);
    void (*recv)(tutti_transfer_t *transfer);
    /* Ends a transfer in progress; after it, nothing touches the transfer or its buffer. */
    void (*cancel)(tutti_transfer_t *transfer);
    /* Called while requests are pending, and now and then otherwise. True if anything moved. */
    bool (*progress)(tutti_tl_context_t *context);

    /*
     * Sends a copy of up to TUTTI_NOTICE_MAX_BYTES that needs no receive, and is on its way on
     * return where possible. False if there is no room now. Notices carry failures and questions.
     */
    bool (*notify)(tutti_tl_endpoint_t *endpoint, const void *notice, size_t bytes);
    /* Passes the notices that have arrived to tutti_services->notice_deliver, which may call
     * notify. */
    void (*poll_notices)(tutti_tl_context_t *context);
    /* Called a few times a second for a peer that a request has been waiting for. */
    tutti_peer_health_t (*check)(tutti_tl_endpoint_t *endpoint);

    /*
     * Optional, for sleeping. After arm the core polls once more, and if nothing moved calls wait
     * WITHOUT the lock; wait returns when anything arrived since arm, on wake, or after the time.
     * arm returns false if there is work that no event will announce.
     */
    bool (*arm)(tutti_tl_context_t *context, uint64_t *ticket);
    void (*wait)(tutti_tl_context_t *context, uint64_t ticket, uint64_t nanoseconds);
    void (*wake)(tutti_tl_context_t *context);

    /*
     * Optional: whether the peer last waited on the CPU that the caller has, and so is unlikely to
     * act before the caller yields.
     */
    bool (*shares_cpu)(tutti_tl_endpoint_t *endpoint);

    /*
     * With TUTTI_COMPONENT_FLAG_COLLECTIVES. team_create is local, called where every member has
     * this transport, and may return UCC_ERR_NOT_SUPPORTED; a team uses it only if all ranks
     * succeed.
     */
    ucc_status_t (*team_create)(tutti_tl_context_t *context, const tutti_group_t *group,
                                void **team);
    void (*team_destroy)(void *team); /* optional */
    void (*offer)(void *team, tutti_coll_kind_t kind, tutti_offers_t *offers);

    /* Never called: context_create opens all that the address needs. */
    ucc_status_t (*open)(tutti_tl_context_t *context);

    /* With the matcher, which has given up the message: it goes to this receive, or to none. */
    void (*deliver)(tutti_transfer_t *transfer, tutti_unexpected_t *message);
    void (*discard)(tutti_unexpected_t *message);

    /*
     * Optional, for a transport that lets a device use the caller's buffers. When a request fails,
     * this asks it to stop that for all transfers whose task works for the request. It is called
     * between calls of progress until it returns true, which it must in bounded time. Only then are
     * the transfers cancelled, and does the request end.
     */
    bool (*stop)(tutti_tl_context_t *context, ucc_coll_req_h request);
};
