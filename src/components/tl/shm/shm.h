/* tl/shm: tagged messages between the contexts of one host, and collectives built right on them. */
#pragma once

#include "components/tl/shm/room.h"
#include "plugin/tl.h"

typedef struct {
    size_t bounce_bytes;
    unsigned window;
    bool single_copy;
    size_t single_copy_min;
    size_t bypass_min;
} shm_config_t;

#define SHM_RACE_CLASSES 12
#define SHM_BYPASS_CLASSES 2

typedef struct shm_endpoint shm_endpoint_t;

/* An eager buffer that this end may fill. */
typedef struct {
    uint32_t buffer : 8;
    uint32_t warm_bytes : 24; /* last read from it, less those that have since passed it by */
} shm_spare_t;

/* What a reader has learnt about messages of one size. */
typedef struct {
    unsigned messages, misses;
    uint32_t copy_rate; /* bytes in a microsecond; 0 if unknown */
} shm_trial_t;

/* The best rates of two ways to do the same thing; see advice.h. */
typedef struct {
    unsigned calls;
    uint32_t rates[2];
} shm_race_t;

typedef struct {
    tutti_tl_context_t base;
    bool moved; /* since progress was last called */
    tutti_matcher_t *matcher;
    tutti_list_t active;  /* endpoints that may have queued sends or posted receives */
    tutti_list_t streams; /* transfers that are under way, and hold up no other */
    uint32_t n_streams;
    char *bounces;
    size_t bounce_bytes, piece_bytes;   /* they differ if some pieces are wide; see helped.h */
    unsigned window;                    /* bounce buffers that one peer may hold of one message */
    uint64_t busy;                      /* bounce buffers that peers held when last looked at */
    uint64_t users[SHM_BOUNCE_BUFFERS]; /* the message that each was last used for */
    uint64_t due[SHM_BOUNCE_BUFFERS];   /* when an optional rendezvous is withdrawn */
    tutti_list_t holders;               /* endpoints that may hold bounce buffers */
    tutti_list_t endpoints, unopened;
    tutti_list_t slot_rings;
    unsigned eager_budget;
    size_t single_copy_min, bypass_min;
    shm_race_t races[TUTTI_COLL_KINDS][2][SHM_RACE_CLASSES]; /* out of place, and in place */
    shm_race_t bypass_races[TUTTI_COLL_KINDS][SHM_BYPASS_CLASSES];
    shm_race_t fill_races[3]; /* for small, large and wide pieces */

    ucc_context_h core;
    const shm_config_t *config;
    const tutti_peer_t *self;
    shm_header_t *header;
    void *life;
    int segment_id, life_id;
    bool may_sleep;
    uint32_t doorbell_seen;
    uint64_t next_drain;
} shm_context_t;

struct shm_endpoint {
    tutti_tl_endpoint_t base;
    shm_channel_t *out, *in; /* NULL until it is opened */
    uint32_t read;
    bool sleeps;           /* the peer may be asleep */
    bool gone;             /* it will never read again */
    uint64_t handed, held; /* by bounce buffer: flips with each use; out when last looked at */
    char (*eager_buffers)[SHM_EAGER_BYTES];
    shm_spare_t spare_eager[2 * SHM_EAGER_BUFFERS]; /* the last is the warmest */
    uint8_t n_spare_eager;
    uint8_t next_unused_eager; /* one end starts with the even ones, the other with the odd */
    shm_room_t room;
    tutti_list_t sends; /* transfers that wait for room, in order */
    shm_trial_t trials[SHM_SIZE_CLASSES];
    shm_race_t whether_to_fetch, how_to_fetch;

    shm_header_t *header;
    const char *bounces;
    size_t bounce_bytes;
    int life_id;
    unsigned pair;
    bool owns_pair;      /* it lies in this context's segment */
    uint64_t id_address; /* in the peer's memory; 0 if either end forbids single copy */
    tutti_list_t link, holder_link, active_link;
};

typedef struct {
    shm_context_t *context;
    const tutti_group_t *group;
    struct shm_slots *slots; /* NULL until it has earned a slot ring */
    unsigned calls;          /* that could have used one */
    bool slots_failed;
    bool is_open;                /* so are all its endpoints */
    shm_endpoint_t *endpoints[]; /* by rank; NULL for this one */
} shm_team_t;

extern TUTTI_HIDDEN const tutti_tl_iface_t shm_iface;

static inline shm_context_t *shm_context_of(const shm_endpoint_t *endpoint)
{
    return (shm_context_t *)endpoint->base.context;
}

static inline bool shm_doorbell_has_rung(const shm_context_t *context)
{
    return atomic_load_explicit(&context->header->doorbell, memory_order_acquire) !=
           context->doorbell_seen;
}

static inline shm_endpoint_t *shm_task_endpoint(const tutti_task_t *task, tutti_rank_t rank)
{
    const shm_team_t *team = task->offer->owner;
    return team->endpoints[task->first + rank * (tutti_rank_t)task->stride];
}

/* The sizes that the settings of the same names have with "auto". */
static inline size_t shm_single_copy_min(const tutti_place_t *place)
{
    return place->l2_kib * KIB / 4;
}

/* More than 16 ranks are taken to have several last-level caches. */
static inline size_t shm_bypass_min(const tutti_place_t *place, tutti_rank_t local_size)
{
    return place->l3_kib * KIB / 4 / size_min(local_size, 16);
}

/* The size of an element is a power of two. */
static ALWAYS_INLINE ucc_status_t shm_reduce_some(const tutti_coll_t *coll, void *to,
                                                  const void *const *sources, unsigned n_sources,
                                                  size_t bytes, unsigned divisor)
{
    return coll->reduction.host_kernel(to, sources, n_sources,
                                       bytes >> __builtin_ctzll(coll->element_size), divisor,
                                       &coll->reduction);
}

/* From one source for each rank. */
static ALWAYS_INLINE ucc_status_t shm_reduce(const tutti_coll_t *coll, void *to,
                                             const void *const *sources, size_t bytes)
{
    return shm_reduce_some(coll, to, sources, coll->size, bytes, coll->reduction.divisor);
}

/* segment.c. A segment goes when its last user detaches it. These return NULL, with errno. */
void *shm_segment_create(size_t bytes, int *id);
void *shm_segment_attach(int id, size_t *bytes);
ucc_status_t shm_context_create(const tutti_tl_params_t *params, tutti_tl_context_t **tl);
void shm_context_destroy(tutti_tl_context_t *tl);
ucc_status_t shm_context_attr(tutti_tl_context_t *tl, tutti_component_context_attr_t *attr);
ucc_status_t shm_endpoint_create(tutti_tl_context_t *tl, const tutti_peer_t *peer,
                                 const void *packed, size_t packed_bytes,
                                 tutti_tl_endpoint_t **made);
/* Maps the channels, at their first use. Logs a failure. */
bool shm_endpoint_open(shm_endpoint_t *endpoint);
/* Opens those that the other end has opened. */
void shm_open_awaited(shm_context_t *context);
void shm_endpoint_destroy(tutti_tl_endpoint_t *tl_endpoint);
tutti_peer_health_t shm_check(tutti_tl_endpoint_t *tl_endpoint);
ucc_status_t shm_report(const void *settings, FILE *stream);

/*
 * bypass.c. Meanwhile as many bytes are prefetched from `upcoming`, so that memory is read and
 * written at once. A reduction may move its sources on.
 */
void shm_copy_past_cache(char *to, const char *from, size_t bytes, const char *upcoming);
ucc_status_t shm_reduce_past_cache(const tutti_coll_t *coll, char *to, const void **sources,
                                   size_t bytes, const char *upcoming);

/* prefetch.c. As shm_reduce, for two ranks, with the peer's source in shared memory. */
ucc_status_t shm_reduce_pair(const tutti_coll_t *coll, shm_endpoint_t *peer, char *to,
                             const void *const *sources, size_t bytes);

/* transfer.c */
void shm_transfer_send(tutti_transfer_t *transfer);
void shm_transfer_recv(tutti_transfer_t *transfer);
/* A receive has matched this record. `data` is its whole message, unless that is only announced. */
void shm_transfer_matched(tutti_transfer_t *transfer, const shm_record_t *record, const char *data);
void shm_transfer_cancel(tutti_transfer_t *transfer);
/* Takes all that has arrived from anyone. */
void shm_drain_all(shm_context_t *context);
bool shm_progress(tutti_tl_context_t *tl);

/* receive.c */
void shm_deliver(tutti_transfer_t *transfer, tutti_unexpected_t *message);
void shm_discard(tutti_unexpected_t *message);

/* signal.c */
bool shm_notify(tutti_tl_endpoint_t *tl_endpoint, const void *notice, size_t bytes);
void shm_poll_notices(tutti_tl_context_t *tl);
bool shm_arm(tutti_tl_context_t *tl, uint64_t *ticket);
void shm_wait(tutti_tl_context_t *tl, uint64_t ticket, uint64_t nanoseconds);
void shm_wake(tutti_tl_context_t *tl);
bool shm_shares_cpu(tutti_tl_endpoint_t *tl_endpoint);
void shm_wake_owner(shm_header_t *header);

/* offers.c */
const tutti_method_t *shm_method(unsigned index);
ucc_status_t shm_team_create(tutti_tl_context_t *context, const tutti_group_t *group, void **made);
void shm_team_destroy(void *owner);
ucc_status_t shm_team_open(shm_team_t *team);
void shm_offer(void *owner, tutti_coll_kind_t kind, tutti_offers_t *offers);
