/*
 * Making and attaching segments. They are System V segments, removed as soon as they are made:
 * Linux lets peers attach until the last user is gone. So nothing is left behind however ranks
 * end, no descriptor is held, and the size of /dev/shm does not matter.
 */
#include "components/tl/shm/channel.h"
#include "utils/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <unistd.h>

/* Room for peers that later teams introduce. */
#define SPARE_PAIRS 64
/* An eager buffer takes memory once it is used, so with many peers most pairs must do without. */
#define EAGER_BUDGET (16 * SHM_EAGER_BUFFERS)
#define DRAIN_PERIOD (50 * NS_PER_MS)

typedef struct {
    int32_t segment_id;
    /* Only its owner attaches it, so peers know by its disappearance that the owner has died. */
    int32_t life_id;
    uint64_t id_address; /* where the owner keeps its id, to try process_vm_readv on */
    uint8_t may_sleep, single_copy;
    uint8_t unused[6];
} shm_address_t;

static void *segment_attach(int id)
{
    void *base = shmat(id, NULL, 0);
    return (intptr_t)base == -1 ? NULL : base;
}

static void *segment_create(size_t bytes, int *id)
{
    *id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | 0600);
    void *base = *id < 0 ? NULL : segment_attach(*id);
    int error = errno;

    if (*id >= 0) {
        shmctl(*id, IPC_RMID, NULL);
    }
    errno = error;
    return base;
}

/* A few windows of bounce buffers, and the data that passes through, should fit the L2 cache. */
static size_t choose_bounce_bytes(const shm_config_t *config, const tutti_place_t *place)
{
    size_t bytes = config->bounce_bytes;

    if (bytes == TUTTI_CONFIG_SIZE_AUTO) {
        bytes = size_min(size_max(place->l2_kib * KIB / 64, 16 * KIB), 64 * KIB);
        return (size_t)1 << (63 - __builtin_clzll(bytes));
    }
    return size_round_up(bytes, SHM_PAGE);
}

ucc_status_t shm_context_create(const tutti_tl_params_t *params, tutti_tl_context_t **tl)
{
    const shm_config_t *config = params->config;
    size_t bounce_bytes = choose_bounce_bytes(config, &params->self->place);
    size_t n_pairs = size_min(params->local_size + SPARE_PAIRS, SHM_MAX_PEERS);
    shm_context_t *context = calloc(1, sizeof *context);

    if (!context) {
        return UCC_ERR_NO_MEMORY;
    }
    context->header =
        segment_create(shm_segment_bytes(bounce_bytes, n_pairs), &context->segment_id);
    context->life = context->header ? segment_create(SHM_PAGE, &context->life_id) : NULL;
    if (!context->life || madvise(context->life, SHM_PAGE, MADV_DONTFORK) != 0) {
        log_info("cannot make a System V shared memory segment: %s", strerror(errno));
        shmdt(context->life);
        shmdt(context->header);
        free(context);
        return UCC_ERR_NO_RESOURCE;
    }
    context->header->owner_id = params->self->id;
    context->header->bounce_bytes = (uint32_t)bounce_bytes;
    context->header->n_pairs = (uint32_t)n_pairs;
    context->bounces = shm_bounce_buffers(context->header);
    context->bounce_bytes = bounce_bytes;
    context->window = config->window;
    context->single_copy_min = config->single_copy_min == TUTTI_CONFIG_SIZE_AUTO
                                   ? shm_single_copy_min(&params->self->place)
                                   : config->single_copy_min;
    context->bypass_min = config->bypass_min == TUTTI_CONFIG_SIZE_AUTO
                              ? shm_bypass_min(&params->self->place, params->local_size)
                              : config->bypass_min;
    context->eager_budget = EAGER_BUDGET;
    context->core = params->context;
    context->config = config;
    context->self = params->self;
    context->may_sleep = params->may_sleep;
    context->matcher = params->matcher;
    tutti_list_init(&context->active);
    tutti_list_init(&context->streams);
    tutti_list_init(&context->holders);
    tutti_list_init(&context->endpoints);
    *tl = &context->base;
    return UCC_OK;
}

void shm_context_destroy(tutti_tl_context_t *tl)
{
    shm_context_t *context = (shm_context_t *)tl;

    atomic_store(&context->header->left, true);
    shmdt(context->life);
    shmdt(context->header);
    free(context);
}

ucc_status_t shm_context_attr(tutti_tl_context_t *tl, tutti_component_context_attr_t *attr)
{
    const shm_context_t *context = (const shm_context_t *)tl;
    shm_address_t address = {context->segment_id,           context->life_id,
                             (uintptr_t)&context->self->id, context->may_sleep,
                             context->config->single_copy,  {0}};

    attr->address_bytes = sizeof address;
    if (attr->mask & TUTTI_COMPONENT_ATTR_ADDRESS) {
        memcpy(attr->address, &address, sizeof address);
    }
    return UCC_OK;
}

static shm_header_t *attach_peer(const tutti_peer_t *peer, int segment_id)
{
    struct shmid_ds facts;
    shm_header_t *header =
        shmctl(segment_id, IPC_STAT, &facts) == 0 ? segment_attach(segment_id) : NULL;

    if (!header) {
        log_info("cannot attach the segment of pid %d: %s", peer->place.pid, strerror(errno));
        return NULL;
    }
    if (facts.shm_segsz < sizeof *header || header->owner_id != peer->id ||
        header->n_pairs > SHM_MAX_PEERS || header->bounce_bytes % SHM_PAGE ||
        facts.shm_segsz < shm_segment_bytes(header->bounce_bytes, header->n_pairs)) {
        log_info("segment %d is not the one that pid %d made", segment_id, peer->place.pid);
        shmdt(header);
        return NULL;
    }
    return header;
}

static shm_pair_t *pairs_of(shm_header_t *header)
{
    return (shm_pair_t *)(shm_bounce_buffers(header) +
                          (size_t)SHM_BOUNCE_BUFFERS * header->bounce_bytes);
}

/* Both ends find the same pair, whichever comes first: none is freed while addresses travel. */
static shm_pair_t *claim_pair(shm_header_t *owner, uint64_t guest)
{
    for (size_t i = 0; i < owner->n_pairs; i++) {
        uint64_t present = 0;
        if (atomic_compare_exchange_strong(&owner->guests[i], &present, guest) ||
            present == guest) {
            return pairs_of(owner) + i;
        }
    }
    log_info("a segment has room for %u peers, and all are taken", owner->n_pairs);
    return NULL;
}

/* Finding the peer's id there also proves that its pid means the same process here. */
static bool can_read_memory(pid_t pid, uint64_t address, uint64_t expected)
{
    uint64_t found = ~expected;
    struct iovec local = {&found, sizeof found};
    struct iovec remote = {(void *)(uintptr_t)address, sizeof found}; // NOLINT(performance-*)

    return process_vm_readv(pid, &local, 1, &remote, 1, 0) == sizeof found && found == expected;
}

ucc_status_t shm_endpoint_create(tutti_tl_context_t *tl, const tutti_peer_t *peer,
                                 const void *packed, size_t packed_bytes,
                                 tutti_tl_endpoint_t **made)
{
    shm_context_t *context = (shm_context_t *)tl;
    bool is_owner = context->self->id < peer->id;
    shm_address_t address;

    if (packed_bytes != sizeof address) {
        log_info("pid %d sent an address of %zu bytes", peer->place.pid, packed_bytes);
        return UCC_ERR_INVALID_PARAM;
    }
    memcpy(&address, packed, sizeof address);
    shm_header_t *header = attach_peer(peer, address.segment_id);
    if (!header) {
        return UCC_ERR_NO_RESOURCE;
    }
    shm_pair_t *pair =
        is_owner ? claim_pair(context->header, peer->id) : claim_pair(header, context->self->id);
    shm_endpoint_t *endpoint = pair ? calloc(1, sizeof *endpoint) : NULL;
    if (!endpoint) {
        shmdt(header);
        return UCC_ERR_NO_RESOURCE;
    }
    endpoint->out = &pair->channels[!is_owner];
    endpoint->in = &pair->channels[is_owner];
    endpoint->eager_buffers = pair->eager_buffers;
    endpoint->next_unused_eager = is_owner;
    endpoint->sleeps = address.may_sleep;
    endpoint->header = header;
    endpoint->bounces = shm_bounce_buffers(header);
    endpoint->bounce_bytes = header->bounce_bytes;
    endpoint->life_id = address.life_id;
    if (context->config->single_copy && address.single_copy &&
        can_read_memory(peer->place.pid, address.id_address, peer->id)) {
        atomic_store(&endpoint->in->can_pull, true);
    }
    tutti_list_init(&endpoint->sends);
    tutti_list_init(&endpoint->active_link);
    tutti_list_init(&endpoint->holder_link);
    tutti_list_append(&context->endpoints, &endpoint->link);
    *made = &endpoint->base;
    return UCC_OK;
}

static tutti_peer_health_t find_health(const shm_endpoint_t *endpoint)
{
    struct shmid_ds facts;
    bool ended =
        shmctl(endpoint->life_id, IPC_STAT, &facts) != 0 && (errno == EINVAL || errno == EIDRM);

    return atomic_load(&endpoint->header->left) ? TUTTI_PEER_LEFT
                                                : (ended ? TUTTI_PEER_DEAD : TUTTI_PEER_ALIVE);
}

/* By its owner, once the other end is gone. */
static void free_pair(shm_header_t *own, shm_pair_t *pair)
{
    for (unsigned i = 0; i < ARRAY_LENGTH(pair->channels); i++) {
        memset(&pair->channels[i], 0, offsetof(shm_channel_t, ring));
    }
    atomic_store(&own->guests[pair - pairs_of(own)], 0);
}

void shm_endpoint_destroy(tutti_tl_endpoint_t *tl_endpoint)
{
    shm_endpoint_t *endpoint = (shm_endpoint_t *)tl_endpoint;
    shm_context_t *context = shm_context_of(endpoint);

    context->matcher->forget(context->matcher, tl_endpoint);
    if (endpoint->out < endpoint->in && find_health(endpoint) != TUTTI_PEER_ALIVE) {
        free_pair(context->header, container_of(endpoint->out, shm_pair_t, channels));
    }
    context->eager_budget += endpoint->next_unused_eager / 2;
    tutti_list_remove(&endpoint->active_link);
    tutti_list_remove(&endpoint->holder_link);
    tutti_list_remove(&endpoint->link);
    shmdt(endpoint->header);
    free(endpoint);
}

tutti_peer_health_t shm_check(tutti_tl_endpoint_t *tl_endpoint)
{
    shm_endpoint_t *endpoint = (shm_endpoint_t *)tl_endpoint;
    shm_context_t *context = shm_context_of(endpoint);

    /* This rank is stuck, perhaps on one that waits for room in a channel that nothing reads. */
    if (clock_coarse() >= context->next_drain) {
        context->next_drain = clock_coarse() + DRAIN_PERIOD;
        tutti_list_for_each(link, &context->endpoints) {
            shm_drain(container_of(link, shm_endpoint_t, link));
        }
    }
    tutti_peer_health_t health = find_health(endpoint);
    endpoint->gone = health != TUTTI_PEER_ALIVE;
    return health;
}

ucc_status_t shm_report(const void *settings, FILE *stream)
{
    const shm_config_t *config = settings;
    uint64_t word = 1;
    int id;
    void *segment = segment_create(SHM_PAGE, &id);

    if (!segment) {
        fprintf(stream, "no System V shared memory: %s\n", strerror(errno));
        return UCC_ERR_NO_RESOURCE;
    }
    shmdt(segment);
    fprintf(stream, "System V shared memory works\nsingle copy: %s\n",
            !config->single_copy ? "turned off"
            : can_read_memory(getpid(), (uintptr_t)&word, word)
                ? "used between ranks that may read each other's memory"
                : "process_vm_readv is forbidden, so data is copied twice");
    return UCC_OK;
}
