/*
 * A transport layer carries tagged messages, offers whole collectives, or both. Messages alone are
 * enough: cl/basic runs every algorithm over them. All calls are made under the context's lock,
 * from any thread, and none waits for another rank.
 */
#ifndef TUTTI_COMPONENTS_TL_TL_H
#define TUTTI_COMPONENTS_TL_TL_H

#include "components/component.h"
#include "utils/hash.h"
#include "utils/list.h"

#define TL_ADDRESS_MAX_BYTES (64 * KIB)

typedef struct tl_iface tl_iface_t;
typedef struct matcher matcher_t;

/* The first member of a transport's context. The core fills in all but memory_types. */
struct tl_context {
    const tl_iface_t *iface;
    unsigned index;        /* into peer_t.endpoints */
    unsigned memory_types; /* a mask of what send and recv take besides host memory */
};

/* The first member of a transport's endpoint, zeroed. The core fills it in. */
struct tl_endpoint {
    tl_context_t *context;
    const peer_t *peer;
    unsigned n_posted, n_unexpected; /* the matcher's receives from it, and messages from it */
};

typedef struct {
    ucc_context_h context;
    const void *config; /* the component's settings, which outlive its context */
    const peer_t *self;
    rank_t local_rank, local_size;      /* among the ranks known so far on this host */
    const place_t *const *local_places; /* theirs, by local rank, during context_create; or NULL */
    ucc_thread_mode_t thread_mode;      /* MULTIPLE with a progress thread too */
    const char *net_devices;            /* "all", or the user's comma list */
    double link_timeout; /* seconds until a silent link counts as cut; may be infinite */
    bool may_sleep;      /* wait will be called */
    bool for_team;       /* always true */
    matcher_t *matcher;
} tl_params_t;

/*
 * One message. A receive matches a send from its peer with the same operation, signature and slot,
 * in the order of posting. A send may complete only once it is received. Either may be empty.
 */
typedef struct {
    const task_t *task; /* gives the operation and signature */
    tl_endpoint_t *endpoint;
    void *buffer;
    size_t bytes; /* receiving any other number is an error, and never overruns the buffer */
    uint32_t slot;
    memory_t memory;
    ucc_status_t status; /* the transport sets UCC_INPROGRESS, and later the outcome */
    list_t link;         /* for the transport */
    uint64_t state[6];   /* for the transport */
    keyed_link_t entry;  /* for the matcher while a receive is posted, and else for the transport */
    uint64_t serial;     /* for the matcher */
} transfer_t;

/* What a message is matched by, and checked against. */
typedef struct {
    tl_endpoint_t *endpoint;
    uint64_t operation, signature;
    uint64_t slot; /* a transport may use the upper half for messages that no transfer matches */
    uint32_t team_mark;
    size_t bytes;
} envelope_t;

/* The first member of a transport's record of a message that came before its receive. */
typedef struct {
    envelope_t envelope;
    keyed_link_t by_source, by_tag; /* the rest is the matcher's */
    list_t by_age, by_team;
} unexpected_t;

/*
 * A context's queues of posted receives and unexpected messages, which its transports share. It
 * checks signatures and lengths, serves receives from any source, and drops what no team will
 * receive. A transport uses it by having deliver and discard.
 */
struct matcher {
    unsigned n_listeners; /* unless 0, every endpoint must be read, even with no receive posted */

    /*
     * For a receive whose link is initialised, or in a list of the transport's. It goes to deliver
     * at once if its message is there; otherwise it is posted, until `arrive` or `withdraw`.
     */
    void (*receive)(matcher_t *matcher, transfer_t *transfer);
    void (*withdraw)(matcher_t *matcher, transfer_t *transfer);
    /* The receive that takes this message, now with its endpoint and length; or NULL, to keep it.
     */
    transfer_t *(*arrive)(matcher_t *matcher, const envelope_t *envelope);
    /* Queues the message, or hands it to discard. */
    void (*keep)(matcher_t *matcher, unexpected_t *message);

    /* For a transport's own collectives, which read messages where they lie. */
    unexpected_t *(*find)(matcher_t *matcher, const tl_endpoint_t *endpoint, uint64_t operation,
                          uint64_t slot);
    void (*remove)(matcher_t *matcher, unexpected_t *message);
    /* Discards every message from an endpoint that is about to end. */
    void (*forget)(matcher_t *matcher, const tl_endpoint_t *endpoint);
};

/* The whole envelope in one word, for networks that match on 64 bits. */
static inline uint64_t transfer_tag(const transfer_t *transfer, uint64_t sender_id)
{
    uint64_t call = hash_mix(transfer->task->operation, transfer->task->signature);
    return hash_mix(hash_mix(call, transfer->slot), sender_id);
}

typedef enum {
    PEER_ALIVE, /* or slow, stopped, or not known to be otherwise */
    PEER_LEFT,  /* destroyed its context */
    PEER_DEAD,  /* its process ended, or its connection closed */
    PEER_CUT,   /* silent for longer than the link timeout */
} peer_health_t;

struct tl_iface {
    component_t component;

    /* On failure, log the cause at info level: the core warns if the job is the worse for it. */
    ucc_status_t (*context_create)(const tl_params_t *params, tl_context_t **context);
    /* After all endpoints. Returns in bounded time, whatever the peers do. */
    void (*context_destroy)(tl_context_t *context);
    /* Optional; gives the address that peers pass to endpoint_create. */
    ucc_status_t (*context_attr)(tl_context_t *context, component_context_attr_t *attr);

    /*
     * With COMPONENT_FLAG_MESSAGES. Called for every other peer that has this transport (without
     * COMPONENT_FLAG_NETWORK, only on this host), so keep it cheap and connect on first use. The
     * address is untrusted, and gone after the call.
     */
    ucc_status_t (*endpoint_create)(tl_context_t *context, const peer_t *peer, const void *address,
                                    size_t address_bytes, tl_endpoint_t **endpoint);
    void (*endpoint_destroy)(tl_endpoint_t *endpoint);

    /* These set transfer->status, at once or from progress. Explain errors with task_fail. */
    void (*send)(transfer_t *transfer);
    void (*recv)(transfer_t *transfer);
    /* Ends a transfer in progress; after it, nothing touches the transfer or its buffer. */
    void (*cancel)(transfer_t *transfer);
    /* Called while requests are pending, and now and then otherwise. True if anything moved. */
    bool (*progress)(tl_context_t *context);

    /*
     * Sends a copy of up to NOTICE_MAX_BYTES that needs no receive, and is on its way on return
     * where possible. False if there is no room now. Notices carry failures and questions.
     */
    bool (*notify)(tl_endpoint_t *endpoint, const void *notice, size_t bytes);
    /* Passes the notices that have arrived to services->notice_deliver, which may call notify. */
    void (*poll_notices)(tl_context_t *context);
    /* Called a few times a second for a peer that a request has been waiting for. */
    peer_health_t (*check)(tl_endpoint_t *endpoint);

    /*
     * Optional, for sleeping. After arm the core polls once more, and if nothing moved calls wait
     * WITHOUT the lock; wait returns when anything arrived since arm, on wake, or after the time.
     * arm returns false if there is work that no event will announce.
     */
    bool (*arm)(tl_context_t *context, uint64_t *ticket);
    void (*wait)(tl_context_t *context, uint64_t ticket, uint64_t nanoseconds);
    void (*wake)(tl_context_t *context);

    /*
     * Optional: whether the peer last waited on the CPU that the caller has, and so is unlikely to
     * act before the caller yields.
     */
    bool (*shares_cpu)(tl_endpoint_t *endpoint);

    /*
     * With COMPONENT_FLAG_COLLECTIVES. team_create is local, called where every member has this
     * transport, and may return UCC_ERR_NOT_SUPPORTED; a team uses it only if all ranks succeed.
     */
    ucc_status_t (*team_create)(tl_context_t *context, const group_t *group, void **team);
    void (*team_destroy)(void *team); /* optional */
    void (*offer)(void *team, coll_kind_t kind, offers_t *offers);

    /* Never called: context_create opens all that the address needs. */
    ucc_status_t (*open)(tl_context_t *context);

    /* With the matcher, which has given up the message: it goes to this receive, or to none. */
    void (*deliver)(transfer_t *transfer, unexpected_t *message);
    void (*discard)(unexpected_t *message);

    /*
     * Optional, for a transport that lets a device use the caller's buffers. When a request fails,
     * this asks it to stop that for all transfers whose task works for the request. It is called
     * between calls of progress until it returns true, which it must in bounded time. Only then are
     * the transfers cancelled, and does the request end.
     */
    bool (*stop)(tl_context_t *context, ucc_coll_req_h request);
};

#endif
