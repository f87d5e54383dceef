/* The buffers that the wire moves: their pools, and the queue for when it has no room. */
#include "net/internal.h"
#include "plugin/stream.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define RECEIVES_PER_PEER 4

static const unsigned pool_limits[NET_POOLS] = {
    [NET_POOL_SMALL] = 256, [NET_POOL_LARGE] = 32, [NET_POOL_PIECES] = 16};

static void op_free_data(net_op_t *op)
{
    if (tutti_memory_is_host(op->memory) && op->context->setup.pins) {
        munmap(op->data, op->capacity);
    } else if (tutti_memory_is_host(op->memory)) {
        free(op->data);
    } else if (op->data) {
        tutti_services->mc_find(op->memory.type)->free(op->memory, false, op->capacity, op->data);
    }
}

/* It frees the data if the wire cannot use it. */
static bool op_register(net_op_t *op)
{
    const net_wire_t *wire = op->context->setup.wire;
    if (wire->register_buffer && !wire->register_buffer(op)) {
        op_free_data(op);
        op->data = NULL;
    }
    return op->data != NULL;
}

static bool op_find_host_data(net_op_t *op)
{
    /* A forked child may lack the pages that were registered, so nothing else may lie in them. */
    if (op->context->setup.pins) {
        op->data =
            mmap(NULL, op->capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        return op->data != MAP_FAILED && op_register(op);
    }
    return posix_memalign(&op->data, 64, op->capacity) == 0 && op_register(op);
}

ucc_status_t op_find_gpu_data(net_op_t *op)
{
    void *data;
    ucc_status_t status = tutti_services->mc_find(op->memory.type)
                              ->streams->try_alloc(op->memory, false, op->capacity, &data);
    op->data = status == UCC_OK ? data : NULL;
    return status != UCC_OK || op_register(op) ? status : UCC_ERR_NO_MEMORY;
}

static COLD net_op_t *op_create(net_context_t *context, net_pool_t pool, tutti_memory_t memory)
{
    const size_t capacities[NET_POOLS] = {
        [NET_POOL_SMALL] = sizeof(packet_header_t) + PACKET_LEAST_BYTES,
        [NET_POOL_LARGE] = sizeof(packet_header_t) + context->setup.packet_bytes,
        [NET_POOL_PIECES] = NET_PIECE_BYTES,
    };
    net_op_t *op = malloc(sizeof *op);
    if (!op) {
        return NULL;
    }
    *op = (net_op_t){
        .context = context, .pool = pool, .capacity = capacities[pool], .memory = memory};
    if (tutti_memory_is_host(memory) && !op_find_host_data(op)) {
        free(op);
        return NULL;
    }
    tutti_list_init(&op->queue);
    tutti_list_append(&context->ops, &op->member);
    return op;
}

void op_destroy(net_op_t *op)
{
    if (op->context->setup.wire->deregister_buffer) {
        op->context->setup.wire->deregister_buffer(op);
    }
    tutti_list_remove(&op->member);
    op_free_data(op);
    free(op);
}

void net_op_abandon(net_op_t *op)
{
    static tutti_list_t abandoned = {&abandoned, &abandoned};
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    tutti_list_remove(&op->member);
    pthread_mutex_lock(&lock);
    tutti_list_append(&abandoned, &op->member);
    pthread_mutex_unlock(&lock);
}

/* The last one used is the most likely to be in the cache. */
static net_op_t *op_get(net_context_t *context, net_pool_t pool, tutti_memory_t memory,
                        net_link_t *link)
{
    const tutti_list_t *spare = &context->pools[pool];
    net_op_t *op = NULL;
    for (tutti_list_t *queue = spare->prev; queue != spare && !op; queue = queue->prev) {
        net_op_t *candidate = container_of(queue, net_op_t, queue);
        if (tutti_memory_equal(candidate->memory, memory)) {
            op = candidate;
        }
    }
    if (op) {
        tutti_list_remove(&op->queue);
        context->pool_sizes[pool]--;
    } else if (!(op = op_create(context, pool, memory))) {
        return NULL;
    }
    op->link = link;
    return op;
}

net_op_t *op_get_packet(net_link_t *link, size_t payload_bytes)
{
    net_pool_t pool = payload_bytes <= PACKET_LEAST_BYTES ? NET_POOL_SMALL : NET_POOL_LARGE;
    net_op_t *op = op_get(link->context, pool, TUTTI_MEMORY_HOST, link);
    if (op) {
        op->bytes = sizeof(packet_header_t) + payload_bytes;
    }
    return op;
}

net_op_t *op_get_piece(net_link_t *link, tutti_memory_t memory)
{
    return op_get(link->context, NET_POOL_PIECES, memory, link);
}

net_op_t *net_op_for_packet(net_context_t *context)
{
    net_op_t *op = op_get(context, NET_POOL_LARGE, TUTTI_MEMORY_HOST, NULL);
    if (op) {
        op->action = NET_RECV_PACKET;
        op->bytes = op->capacity;
    }
    return op;
}

void op_put(net_op_t *op)
{
    net_context_t *context = op->context;
    op->transfer = NULL;
    if (context->pool_sizes[op->pool] == pool_limits[op->pool] || !op->data) {
        op_destroy(op);
        return;
    }
    context->pool_sizes[op->pool]++;
    tutti_list_append(&context->pools[op->pool], &op->queue);
}

void op_submit(net_op_t *op, net_action_t action)
{
    op->action = action;
    if (net_op_is_send(op)) {
        op->link->n_ops++;
    } else if (action != NET_RECV_PACKET) {
        op->link->n_piece_receives++;
    }
    tutti_list_append(&op->context->backlog, &op->queue);
}

bool receives_post(net_context_t *context)
{
    size_t wanted =
        size_min(context->setup.n_receives, RECEIVES_PER_PEER * ((size_t)context->n_met + 1));
    for (; context->n_receives < wanted; context->n_receives++) {
        net_op_t *op = net_op_for_packet(context);
        if (!op) {
            return false;
        }
        op->tag = context->receives_epoch;
        op_submit(op, NET_RECV_PACKET);
    }
    return true;
}

void receives_renew(net_context_t *context)
{
    unsigned n_earlier = context->n_receives;
    context->lost_peer = false;
    context->n_receives = 0;
    context->receives_epoch++;
    if (!receives_post(context) && context->n_receives == 0) {
        context->n_receives = n_earlier;
        context->receives_epoch--;
    }
}

void op_send_packet(net_op_t *op, packet_header_t header)
{
    net_link_t *link = op->link;
    header.sender = op->context->id;
    header.credit = link->credit_owed;
    link->credit_owed = 0;
    if (unlikely(!link->met)) {
        net_link_meet(link);
    }
    op->kind = header.kind;
    memcpy(op->data, &header, sizeof header);
    op_submit(op, NET_SEND_PACKET);
}

void op_send_header(net_link_t *link, packet_header_t header)
{
    net_op_t *op = op_get_packet(link, 0);
    if (op) {
        op_send_packet(op, header);
    } else {
        net_link_break(link, "out of memory for a message");
    }
}

static void op_packet_received(net_op_t *op, const char *error)
{
    net_context_t *context = op->context;
    if (!error) {
        net_receive(context, op->data, op->bytes);
    } else if (!context->closing) {
        log_debug("a packet was lost: %s", error);
    }
    if (context->setup.n_receives == 0 || context->closing || op->tag != context->receives_epoch) {
        op_put(op);
    } else {
        op->bytes = op->capacity;
        op_submit(op, NET_RECV_PACKET);
    }
}

void net_op_done(net_op_t *op, const char *error)
{
    op->posted = false;
    if (op->action == NET_RECV_PACKET) {
        op_packet_received(op, error);
        return;
    }
    if (unlikely(!op->link)) {
        op_destroy(op);
        return;
    }
    if (net_op_is_send(op)) {
        op->link->n_ops--;
        op->link->n_notices -= op->action == NET_SEND_PACKET && op->kind == PACKET_NOTICE;
    } else {
        op->link->n_piece_receives--;
    }
    /* A piece that nobody waits for may fail because it was cancelled. */
    if (error && (op->transfer || op->action == NET_SEND_PACKET)) {
        net_link_break(op->link, error);
    }
    if (op->transfer) {
        transfer_op_done(op, !error);
    } else {
        op_put(op);
    }
}

/* Why nothing more is sent on this link, or NULL. Connects it on first use. */
static const char *link_obstacle(net_link_t *link, const net_op_t *op)
{
    if (link->broken) {
        return link->broken;
    }
    bool is_reply = op->action == NET_SEND_PACKET && op->kind == PACKET_BYE_SEEN;
    /* If a cut heals, the peer has to be told that the job has gone on. */
    bool crosses_cut = link->health >= TUTTI_PEER_CUT && op->action == NET_SEND_PACKET &&
                       op->kind == PACKET_NOTICE;
    if ((link->health != TUTTI_PEER_ALIVE && !crosses_cut) || (link->left && !is_reply)) {
        return "the peer is gone";
    }
    if (unlikely(!link->connected)) {
        const char *reason = link->context->setup.wire->connect(link);
        link->connected = !reason;
        return reason;
    }
    return NULL;
}

static bool op_post(net_op_t *op)
{
    net_context_t *context = op->context;
    gpu_copy_outcome_t outcome =
        unlikely(op->copy.bytes || !op->data) ? gpu_copy_test(op) : GPU_COPY_POST;
    if (unlikely(outcome != GPU_COPY_POST)) {
        if (outcome == GPU_COPY_DONE) {
            net_op_done(op, NULL);
        }
        return outcome == GPU_COPY_DONE;
    }
    net_link_t *link = net_op_is_send(op) ? op->link : NULL;
    const char *obstacle = link ? link_obstacle(link, op) : NULL;
    if (unlikely(obstacle)) {
        net_op_done(op, obstacle);
        return true;
    }
    if (link && link->refused_in_round == context->round) {
        return false;
    }
    op->posted = true;
    if (context->setup.wire->post(op)) {
        return true;
    }
    op->posted = false;
    if (link) {
        link->refused_in_round = context->round;
    }
    return false;
}

bool ops_flush(net_context_t *context)
{
    if (context->busy || tutti_list_is_empty(&context->backlog)) {
        return false;
    }
    /* What is refused or submitted meanwhile goes behind this mark, for the next call. */
    tutti_list_t end;
    tutti_list_append(&context->backlog, &end);
    context->busy = true;
    context->round++;
    bool moved = false;
    for (tutti_list_t *queue = context->backlog.next, *next; queue != &end; queue = next) {
        net_op_t *op = container_of(queue, net_op_t, queue);
        next = queue->next;
        tutti_list_remove(queue);
        if (op_post(op)) {
            moved = true;
        } else {
            tutti_list_append(&context->backlog, &op->queue);
        }
    }
    tutti_list_remove(&end);
    context->busy = false;
    return moved;
}

arrival_t *arrival_create(net_link_t *link, const packet_t *packet)
{
    void *memory;
    if (tutti_services->scratch_alloc(link->context->owner, sizeof(arrival_t) + packet->bytes,
                                      &memory) != UCC_OK) {
        net_link_break(link, "out of memory for a message");
        return NULL;
    }
    arrival_t *arrival = memory;
    arrival->packet = *packet;
    tutti_list_init(&arrival->member);
    arrival->packet.payload = memcpy(arrival->payload, packet->payload, packet->bytes);
    return arrival;
}

void arrival_destroy(net_context_t *context, arrival_t *arrival)
{
    tutti_list_remove(&arrival->member);
    tutti_services->scratch_free(context->owner, arrival, sizeof *arrival + arrival->packet.bytes);
}
