/*
 * Making and attaching segments. They are System V segments, removed as soon as they are made:
 * Linux lets peers attach until the last user is gone. So nothing is left behind however ranks
 * end, no descriptor is held, and the size of /dev/shm does not matter.
 *
 * Of a peer's segment a rank keeps only the header. At the first message it grows that mapping to
 * the bounce buffers and its own pair. Unlike a second attach, that needs no permission, which the
 * process may have dropped by then.
 */
#include "components/tl/shm/channel.h"
#include "components/tl/shm/helped.h"
#include "utils/clock.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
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

static void *attach(int id)
{
    void *base = shmat(id, NULL, 0);
    return (intptr_t)base == -1 ? NULL : base;
}

void *shm_segment_attach(int id, size_t *bytes)
{
    struct shmid_ds facts;

    if (shmctl(id, IPC_STAT, &facts) != 0) {
        return NULL;
    }
    *bytes = facts.shm_segsz;
    return attach(id);
}

void *shm_segment_create(size_t bytes, int *id)
{
    *id = shmget(IPC_PRIVATE, bytes, IPC_CREAT | 0600);
    void *base = *id < 0 ? NULL : attach(*id);
    int error = errno;

    if (*id >= 0) {
        shmctl(*id, IPC_RMID, NULL);
    }
    errno = error;
    return base;
}

/* A window of bounce buffers should fit the L2 cache, and every peer in use maps all of them. */
static size_t choose_bounce_bytes(const shm_config_t *config, const tutti_tl_params_t *params)
{
    size_t bytes = config->bounce_bytes;

    if (bytes == TUTTI_CONFIG_SIZE_AUTO) {
        bytes = size_min(size_max(params->self->place.l2_kib * KIB / 16, SHM_SMALL_PIECE),
                         params->local_size <= 32 ? 64 * KIB : 32 * KIB);
        return (size_t)1 << (63 - __builtin_clzll(bytes));
    }
    return size_round_up(bytes, SHM_PAGE);
}

ucc_status_t shm_context_create(const tutti_tl_params_t *params, tutti_tl_context_t **tl)
{
    const shm_config_t *config = params->config;
    size_t piece_bytes = choose_bounce_bytes(config, params);
    size_t bounce_bytes = config->bounce_bytes == TUTTI_CONFIG_SIZE_AUTO
                              ? size_max(piece_bytes, shm_wide_bytes(params->local_size))
                              : piece_bytes;
    size_t n_pairs = size_min(params->local_size + SPARE_PAIRS, SHM_MAX_PEERS);
    shm_context_t *context = calloc(1, sizeof *context);

    if (!context) {
        return UCC_ERR_NO_MEMORY;
    }
    context->header =
        shm_segment_create(shm_segment_bytes(bounce_bytes, n_pairs), &context->segment_id);
    context->life = context->header ? shm_segment_create(SHM_PAGE, &context->life_id) : NULL;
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
    syscall(SYS_getcpu, NULL, &context->header->numa_node, NULL);
    context->bounces = shm_bounce_buffers(context->header);
    context->bounce_bytes = bounce_bytes;
    context->piece_bytes = piece_bytes;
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
    tutti_list_init(&context->unopened);
    tutti_list_init(&context->slot_rings);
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

/* A mapping's parts are whole pages of the system, which may be larger than SHM_PAGE. */
static size_t page_end(size_t offset)
{
    return size_round_up(offset, (size_t)getpagesize());
}

static void unmap_part(shm_header_t *header, size_t from, size_t to)
{
    if (from < to) {
        munmap((char *)header + from, to - from);
    }
}

static shm_header_t *attach_peer(const tutti_peer_t *peer, int segment_id)
{
    size_t bytes;
    shm_header_t *header = shm_segment_attach(segment_id, &bytes);

    if (!header) {
        log_info("cannot attach the segment of pid %d: %s", peer->place.pid, strerror(errno));
        return NULL;
    }
    if (bytes < sizeof *header || header->owner_id != peer->id || header->n_pairs > SHM_MAX_PEERS ||
        header->bounce_bytes % SHM_PAGE ||
        bytes < shm_segment_bytes(header->bounce_bytes, header->n_pairs)) {
        log_info("segment %d is not the one that pid %d made", segment_id, peer->place.pid);
        shmdt(header);
        return NULL;
    }
    unmap_part(header, page_end(sizeof *header), page_end(bytes));
    return header;
}

static shm_pair_t *pairs_of(shm_header_t *header)
{
    return (shm_pair_t *)(shm_bounce_buffers(header) +
                          (size_t)SHM_BOUNCE_BUFFERS * header->bounce_bytes);
}

/* Both ends find the same pair, whichever comes first: none is freed while addresses travel. */
static int claim_pair(shm_header_t *owner, uint64_t guest)
{
    for (unsigned i = 0; i < owner->n_pairs; i++) {
        uint64_t present = 0;
        if (atomic_compare_exchange_strong(&owner->guests[i], &present, guest) ||
            present == guest) {
            return (int)i;
        }
    }
    log_info("a segment has room for %u peers, and all are taken", owner->n_pairs);
    return -1;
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
    int pair =
        is_owner ? claim_pair(context->header, peer->id) : claim_pair(header, context->self->id);
    shm_endpoint_t *endpoint = pair >= 0 ? calloc(1, sizeof *endpoint) : NULL;
    if (!endpoint) {
        unmap_part(header, 0, page_end(sizeof *header));
        return UCC_ERR_NO_RESOURCE;
    }
    endpoint->pair = pair;
    endpoint->owns_pair = is_owner;
    endpoint->next_unused_eager = is_owner;
    endpoint->sleeps = address.may_sleep;
    endpoint->header = header;
    endpoint->bounce_bytes = header->bounce_bytes;
    endpoint->life_id = address.life_id;
    endpoint->id_address =
        context->config->single_copy && address.single_copy ? address.id_address : 0;
    tutti_list_init(&endpoint->sends);
    tutti_list_init(&endpoint->active_link);
    tutti_list_init(&endpoint->holder_link);
    tutti_list_append(&context->unopened, &endpoint->link);
    context->doorbell_seen = atomic_load(&context->header->doorbell) - 1; /* it may have rung */
    *made = &endpoint->base;
    return UCC_OK;
}

static shm_header_t *pair_header(const shm_endpoint_t *endpoint)
{
    return endpoint->owns_pair ? shm_context_of(endpoint)->header : endpoint->header;
}

/* What an open endpoint maps of the peer's segment: from 0 to `end`, but for a gap. */
typedef struct {
    size_t gap, gap_end, end;
} view_t;

static view_t view_of(const shm_endpoint_t *endpoint)
{
    size_t gap = page_end(shm_segment_bytes(endpoint->bounce_bytes, 0));
    size_t pair = shm_segment_bytes(endpoint->bounce_bytes, endpoint->pair);

    return endpoint->owns_pair ? (view_t){gap, gap, gap}
                               : (view_t){gap, size_max(gap, pair - pair % getpagesize()),
                                          page_end(pair + sizeof(shm_pair_t))};
}

/* Otherwise a page lies with whoever touches it first, as it does where mbind is forbidden. */
static void place_near(shm_channel_t *channel, const shm_header_t *reader)
{
    unsigned long nodes[16] = {0};
    const size_t bits = 8 * sizeof *nodes;
    size_t skipped = -(uintptr_t)channel % getpagesize();

    if (reader->numa_node < bits * ARRAY_LENGTH(nodes) && skipped < sizeof *channel) {
        nodes[reader->numa_node / bits] = 1UL << reader->numa_node % bits;
        syscall(SYS_mbind, (char *)channel + skipped,
                (sizeof *channel - skipped) / getpagesize() * getpagesize(), MPOL_PREFERRED, nodes,
                bits * ARRAY_LENGTH(nodes) + 1, 0);
    }
}

static bool are_numa_apart(const tutti_place_t *a, const tutti_place_t *b)
{
    return a->numa != b->numa && a->numa != TUTTI_PLACE_UNBOUND && b->numa != TUTTI_PLACE_UNBOUND;
}

COLD bool shm_endpoint_open(shm_endpoint_t *endpoint)
{
    const tutti_peer_t *peer = endpoint->base.peer;
    view_t view = view_of(endpoint);
    shm_header_t *header =
        mremap(endpoint->header, page_end(sizeof *header), view.end, MREMAP_MAYMOVE);

    if (header == MAP_FAILED) {
        log_error("cannot map the shared memory of pid %d: %s; see ulimit -v and vm.max_map_count",
                  peer->place.pid, strerror(errno));
        return false;
    }
    unmap_part(header, view.gap, view.gap_end);
    endpoint->header = header;
    endpoint->bounces = shm_bounce_buffers(header);
    shm_pair_t *pair = pairs_of(pair_header(endpoint)) + endpoint->pair;
    endpoint->out = &pair->channels[!endpoint->owns_pair];
    endpoint->in = &pair->channels[endpoint->owns_pair];
    endpoint->eager_buffers = pair->eager_buffers;
    if (are_numa_apart(&peer->place, &shm_context_of(endpoint)->self->place)) {
        place_near(endpoint->out, header);
        place_near(endpoint->in, shm_context_of(endpoint)->header);
    }
    if (endpoint->id_address && can_read_memory(peer->place.pid, endpoint->id_address, peer->id)) {
        atomic_store(&endpoint->in->can_pull, true);
    }
    tutti_list_remove(&endpoint->link);
    tutti_list_append(&shm_context_of(endpoint)->endpoints, &endpoint->link);
    if (!atomic_exchange(&pair_header(endpoint)->in_use[endpoint->pair], true)) {
        atomic_fetch_add(&header->doorbell, 1);
        shm_wake_owner(header);
    }
    return true;
}

void shm_open_awaited(shm_context_t *context)
{
    tutti_list_for_each_safe(link, &context->unopened) {
        shm_endpoint_t *endpoint = container_of(link, shm_endpoint_t, link);
        if (atomic_load(&pair_header(endpoint)->in_use[endpoint->pair])) {
            shm_endpoint_open(endpoint);
        }
    }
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
static void free_pair(shm_header_t *own, unsigned index)
{
    shm_pair_t *pair = pairs_of(own) + index;

    if (atomic_exchange(&own->in_use[index], false)) {
        for (unsigned i = 0; i < ARRAY_LENGTH(pair->channels); i++) {
            memset(&pair->channels[i], 0, offsetof(shm_channel_t, ring));
        }
    }
    atomic_store(&own->guests[index], 0);
}

void shm_endpoint_destroy(tutti_tl_endpoint_t *tl_endpoint)
{
    shm_endpoint_t *endpoint = (shm_endpoint_t *)tl_endpoint;
    shm_context_t *context = shm_context_of(endpoint);

    context->matcher->forget(context->matcher, tl_endpoint);
    if (endpoint->owns_pair && find_health(endpoint) != TUTTI_PEER_ALIVE) {
        free_pair(context->header, endpoint->pair);
    }
    context->eager_budget += endpoint->next_unused_eager / 2;
    tutti_list_remove(&endpoint->active_link);
    tutti_list_remove(&endpoint->holder_link);
    tutti_list_remove(&endpoint->link);
    view_t view = endpoint->in ? view_of(endpoint) : (view_t){page_end(sizeof(shm_header_t))};
    unmap_part(endpoint->header, 0, view.gap);
    unmap_part(endpoint->header, view.gap_end, view.end);
    free(endpoint);
}

tutti_peer_health_t shm_check(tutti_tl_endpoint_t *tl_endpoint)
{
    shm_endpoint_t *endpoint = (shm_endpoint_t *)tl_endpoint;
    shm_context_t *context = shm_context_of(endpoint);

    /* This rank is stuck, perhaps on one that waits for room in a channel that nothing reads. */
    if (clock_coarse() >= context->next_drain) {
        context->next_drain = clock_coarse() + DRAIN_PERIOD;
        shm_drain_all(context);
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
    void *segment = shm_segment_create(SHM_PAGE, &id);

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
