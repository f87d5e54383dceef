#include "net/rig.h"

#include "plugin/stream.h"

#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

rig_counts_t rig_counts;
ucc_status_t rig_gpu_status, rig_gpu_alloc_status;
static const tutti_group_t group = {.team_mark = 77};

static ucc_status_t task_fail(const tutti_task_t *task, const tutti_peer_t *peer,
                              ucc_status_t status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(rig_counts.last_failure, sizeof rig_counts.last_failure, format, args);
    va_end(args);
    return status;
}

static ucc_status_t wrong_length(const tutti_task_t *task, const tutti_peer_t *peer, size_t sent,
                                 size_t expected)
{
    return task_fail(task, peer, UCC_ERR_INVALID_PARAM, "sent %zu, expected %zu", sent, expected);
}

static ucc_status_t scratch_alloc(ucc_context_h context, size_t bytes, void **buffer)
{
    rig_counts.scratch_bytes += bytes;
    CHECK((*buffer = malloc(bytes)));
    return UCC_OK;
}

static void scratch_free(ucc_context_h context, void *buffer, size_t bytes)
{
    rig_counts.scratch_bytes -= bytes;
    free(buffer);
}

static ucc_status_t gpu_try_alloc(tutti_memory_t memory, bool staging, size_t bytes, void **buffer)
{
    static uint64_t n_tries;
    ucc_status_t status = tutti_hash_mix(3, n_tries++) % 3 ? rig_gpu_alloc_status : UCC_INPROGRESS;
    return status == UCC_OK ? scratch_alloc(NULL, bytes, buffer) : status;
}

static void gpu_free(tutti_memory_t memory, bool staging, size_t bytes, void *buffer)
{
    scratch_free(NULL, buffer, bytes);
}

/* A copy happens only when it is seen to end, after a few looks. */
struct tutti_mc_fence {
    void *to;
    const void *from;
    size_t bytes;
    unsigned looks_left;
};

static ucc_status_t gpu_copy(tutti_memory_t memory, void *to, const void *from, size_t bytes,
                             tutti_mc_fence_t **fence)
{
    CHECK_OK(scratch_alloc(NULL, sizeof **fence, (void **)fence));
    **fence = (tutti_mc_fence_t){to, from, bytes, tutti_hash_mix(2, rig_counts.gpu_copies++) % 12};
    return UCC_OK;
}

static ucc_status_t gpu_test(tutti_mc_fence_t *fence, bool block)
{
    CHECK(!block);
    if (rig_gpu_status == UCC_INPROGRESS || fence->looks_left-- > 0) {
        return UCC_INPROGRESS;
    }
    if (rig_gpu_status == UCC_OK) {
        memcpy(fence->to, fence->from, fence->bytes);
    }
    scratch_free(NULL, fence, sizeof *fence);
    return rig_gpu_status;
}

static const tutti_mc_iface_t *mc_find(ucc_memory_type_t type)
{
    static const tutti_mc_stream_ops_t streams = {.try_alloc = gpu_try_alloc};
    static const tutti_mc_iface_t gpu = {
        .free = gpu_free, .copy = gpu_copy, .test = gpu_test, .streams = &streams};
    return &gpu;
}

static void notice_deliver(ucc_context_h context, const void *notice, size_t bytes)
{
    rig_counts.notices++;
}

static tutti_list_t *admit(matching_t *matching, const tutti_envelope_t *envelope)
{
    static tutti_list_t messages = {&messages, &messages};
    CHECK_EQ(envelope->team_mark, group.team_mark);
    return envelope->operation >= RIG_STALE_OPERATIONS ? NULL : &messages;
}

static void task_wake(const tutti_task_t *task)
{
}

static void count_bytes(const tutti_component_t *component, size_t copied, size_t zero_copy)
{
    rig_counts.copied += copied;
    rig_counts.zero_copy += zero_copy;
}

const tutti_services_t rig_services = {.task_wake = task_wake,
                                       .count_bytes = count_bytes,
                                       .task_fail = task_fail,
                                       .task_wrong_length = wrong_length,
                                       .scratch_alloc = scratch_alloc,
                                       .scratch_free = scratch_free,
                                       .mc_find = mc_find,
                                       .notice_deliver = notice_deliver};

/* For the copy of the shared layer that this program links. */
const tutti_services_t *tutti_services = &rig_services;
tutti_log_channel_t tutti_log_channel;

tutti_tl_params_t rig_init(rig_t *rig, const tutti_tl_iface_t *tl, int rank)
{
    *rig = (rig_t){
        .tl = tl,
        .rank = rank,
        .config = {.keepalive = true, .packet_bytes = 256 * KIB, .zero_copy_from = SIZE_MAX},
        .peers = {{.id = 101}, {.id = 202}}};
    matching_init(&rig->matching, admit);
    return (tutti_tl_params_t){.config = &rig->config,
                               .matcher = &rig->matching.matcher,
                               .self = &rig->peers[rank],
                               .local_size = 1,
                               .net_devices = "all",
                               .link_timeout = 2};
}

size_t rig_address(const rig_t *rig, void *address)
{
    tutti_component_context_attr_t attr = {.mask = TUTTI_COMPONENT_ATTR_ADDRESS,
                                           .address = address};
    CHECK_OK(rig->tl->context_attr(rig->context, &attr));
    return attr.address_bytes;
}

void rig_connect(rig_t *rig, const void *address, size_t bytes)
{
    const tutti_peer_t *peer = &rig->peers[!rig->rank];
    CHECK_OK(rig->tl->endpoint_create(rig->context, peer, address, bytes, &rig->endpoint));
    rig->context->iface = rig->tl;
    rig->endpoint->context = rig->context;
    rig->endpoint->peer = peer;
}

static unsigned char content(unsigned seed, size_t index)
{
    return (index * 2654435761u + seed * 40503u) >> 13 ^ index ^ seed;
}

/* The buffer ends where an inaccessible page begins. */
static size_t mapped_bytes(size_t bytes)
{
    return size_round_up(bytes, getpagesize());
}

static message_t *message_create(rig_t *rig, uint64_t operation, size_t bytes, unsigned seed,
                                 tutti_memory_t memory)
{
    message_t *message = calloc(1, sizeof *message);
    size_t mapped = mapped_bytes(bytes);
    char *pages = mmap(NULL, mapped + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(message && pages != MAP_FAILED && mprotect(pages, mapped, PROT_READ | PROT_WRITE) == 0);
    message->seed = seed;
    message->task.operation = operation;
    message->task.group = &group;
    message->task.request = (ucc_coll_req_h)message;
    message->transfer =
        (tutti_transfer_t){.task = &message->task,
                           .endpoint = rig->endpoint,
                           .buffer = memset(pages + mapped - bytes, TEST_POISON, bytes),
                           .bytes = bytes,
                           .memory = memory};
    return message;
}

message_t *rig_send(rig_t *rig, uint64_t operation, size_t bytes, unsigned seed,
                    tutti_memory_t memory)
{
    message_t *message = message_create(rig, operation, bytes, seed, memory);
    unsigned char *buffer = message->transfer.buffer;
    for (size_t i = 0; i < bytes; i++) {
        buffer[i] = content(seed, i);
    }
    rig->tl->send(&message->transfer);
    return message;
}

message_t *rig_recv(rig_t *rig, uint64_t operation, size_t bytes, unsigned seed,
                    tutti_memory_t memory)
{
    message_t *message = message_create(rig, operation, bytes, seed, memory);
    rig->tl->recv(&message->transfer);
    return message;
}

ucc_status_t message_end(message_t *message)
{
    ucc_status_t status = message->transfer.status;
    unsigned char *buffer = message->transfer.buffer;
    size_t bytes = message->transfer.bytes, mapped = mapped_bytes(bytes);
    for (size_t i = 0; status == UCC_OK && i < bytes; i++) {
        CHECKF(buffer[i] == content(message->seed, i), "byte %zu of %zu is wrong", i, bytes);
    }
    CHECK(mmap(buffer + bytes - mapped, mapped + 1, PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    explicit_bzero(message, sizeof *message);
    free(message);
    return status;
}

void message_cancel(rig_t *rig, message_t *message)
{
    if (message->transfer.status == UCC_INPROGRESS) {
        rig->tl->cancel(&message->transfer);
    }
    message_end(message);
}
