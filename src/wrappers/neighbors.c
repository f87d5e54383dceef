/*
 * An exchange between neighbours. Each edge is a child task: a scatterv from its sender over the
 * two ranks, which is named by how many edges in that direction came before it. So an edge may be
 * in any memory, and lengths that differ are noticed. An edge from a rank to itself is a local
 * copy.
 */
#include "core/memory.h"
#include "utils/counter_map.h"
#include "wrappers/prepare.h"

#include <stdlib.h>

typedef struct {
    tutti_task_t *task;
    uint64_t name;
    tutti_block_t blocks[2];
    bool is_running;
} edge_t;

typedef struct {
    edge_t *edges;
    size_t count, capacity, first_running;
} exchange_t;

static exchange_t *exchange_of(tutti_task_t *task)
{
    return (exchange_t *)task->state;
}

static ucc_status_t step_edges(tutti_task_t *task, bool starts)
{
    exchange_t *exchange = exchange_of(task);

    for (size_t i = exchange->first_running; i < exchange->count; i++) {
        edge_t *edge = &exchange->edges[i];
        ucc_status_t status =
            starts ? tutti_task_start(edge->task, tutti_hash_mix(task->operation, edge->name))
            : edge->is_running ? tutti_task_advance(edge->task)
                               : UCC_OK;
        edge->is_running = status != UCC_OK;
        if (status < 0) {
            return status;
        }
        exchange->first_running += status == UCC_OK && i == exchange->first_running;
    }
    return exchange->first_running == exchange->count ? UCC_OK : UCC_INPROGRESS;
}

static ucc_status_t exchange_start(tutti_task_t *task)
{
    exchange_of(task)->first_running = 0;
    return step_edges(task, true);
}

static ucc_status_t exchange_advance(tutti_task_t *task)
{
    return step_edges(task, false);
}

static void exchange_cancel(tutti_task_t *task)
{
    const exchange_t *exchange = exchange_of(task);

    for (size_t i = 0; i < exchange->count; i++) {
        if (exchange->edges[i].is_running) {
            tutti_task_cancel(exchange->edges[i].task);
        }
    }
}

static void exchange_blockers(tutti_task_t *task, tutti_blocker_visitor_t visitor, void *visit)
{
    const exchange_t *exchange = exchange_of(task);

    for (size_t i = 0; i < exchange->count; i++) {
        if (exchange->edges[i].is_running) {
            tutti_task_blockers(exchange->edges[i].task, visitor, visit);
        }
    }
}

static void exchange_release(tutti_task_t *task)
{
    const exchange_t *exchange = exchange_of(task);

    for (size_t i = 0; i < exchange->count; i++) {
        task_destroy(exchange->edges[i].task);
    }
    scratch_put(&task->group->context->scratch, exchange->edges,
                exchange->capacity * sizeof(edge_t));
}

static tutti_coll_buffer_t buffer_of(const uccx_edge_t *edge)
{
    return (tutti_coll_buffer_t){edge->buffer, NULL,
                                 memory_detect(edge->bytes ? edge->buffer : NULL)};
}

/* One of `send` and `recv` is NULL, unless both ends are this rank. */
static ucc_status_t add_edge(tutti_task_t *task, const uccx_edge_t *send, const uccx_edge_t *recv,
                             counter_map_t **earlier_edges)
{
    exchange_t *exchange = exchange_of(task);
    edge_t *edge = &exchange->edges[exchange->count];
    tutti_rank_t me = task->group->rank, peer = (send ? send : recv)->peer;
    tutti_coll_t coll = {.kind = TUTTI_COLL_SCATTERV,
                         .rank = me > peer,
                         .size = 1 + (me != peer),
                         .root = send ? me > peer : me < peer,
                         .bytes = recv ? recv->bytes : 0,
                         .element_size = 1};
    uint64_t direction = tutti_hash_mix(send ? me : peer, send ? peer : me), earlier;

    if (!counter_map_next(earlier_edges, direction, &earlier)) {
        return UCC_ERR_NO_MEMORY;
    }
    *edge = (edge_t){.name = direction + earlier};
    if (send) {
        edge->blocks[me < peer].bytes = send->bytes;
        coll.src = buffer_of(send);
        coll.src.blocks = edge->blocks;
    }
    coll.dst = recv ? buffer_of(recv) : coll.dst;
    if (!(edge->task = task_new(task, task->group, &coll))) {
        return UCC_ERR_NO_MEMORY;
    }
    exchange->count++;
    edge->task->first = size_min(me, peer);
    edge->task->stride = me == peer ? 1 : abs((int)me - (int)peer);
    ucc_status_t status = task_prepare(edge->task);
    edge->task->offer = status == UCC_OK ? edge->task->offer : NULL;
    return status;
}

/* Receives go first, so that no message comes before its receive on their account. */
static ucc_status_t add_edges(tutti_task_t *task, const uccx_neighborhood_t *edges)
{
    const uccx_edge_t *own = edges->recvs;
    tutti_rank_t me = task->group->rank;
    counter_map_t *earlier = NULL;
    ucc_status_t status = UCC_OK;

    for (uint32_t i = 0; i < edges->n_recvs && status == UCC_OK; i++) {
        status =
            edges->recvs[i].peer == me ? UCC_OK : add_edge(task, NULL, &edges->recvs[i], &earlier);
    }
    for (uint32_t i = 0; i < edges->n_sends && status == UCC_OK; i++) {
        while (edges->sends[i].peer == me && own->peer != me) {
            own++;
        }
        status =
            add_edge(task, &edges->sends[i], edges->sends[i].peer == me ? own++ : NULL, &earlier);
    }
    free(earlier);
    return status;
}

/* Gives a checksum of the lengths of the rank's edges to itself. */
static ucc_status_t check_edges(const tutti_group_t *group, const ucc_coll_args_t *args,
                                const char *name, const uccx_edge_t *edges, uint32_t count,
                                uint64_t *own)
{
    for (uint32_t i = 0; i < count; i++) {
        const char *fault = !edges                               ? "is missing"
                            : edges[i].peer >= group->size       ? "has a peer outside the team"
                            : edges[i].bytes > PTRDIFF_MAX       ? "is longer than memory"
                            : edges[i].bytes && !edges[i].buffer ? "has no buffer"
                                                                 : NULL;
        if (fault) {
            return args_refuse(UCC_ERR_INVALID_PARAM, args, "%s[%u] %s", name, i, fault);
        }
        *own = edges[i].peer == group->rank ? tutti_hash_mix(*own, edges[i].bytes + 1) : *own;
    }
    return UCC_OK;
}

ucc_status_t neighbors_build(request_t *request, ucc_coll_args_t *args, void *neighborhood)
{
    static const tutti_method_t method = {"edges", 0, "a scatterv along each edge"};
    static const tutti_task_ops_t ops = {NULL,
                                         exchange_start,
                                         exchange_advance,
                                         exchange_cancel,
                                         exchange_release,
                                         exchange_blockers};
    static const tutti_offer_t offer = {.method = &method, .ops = &ops};
    const uccx_neighborhood_t *edges = neighborhood;
    tutti_task_t *task = &request->task;
    size_t capacity = (size_t)edges->n_sends + edges->n_recvs + 1;
    uint64_t sent = 1, received = 1;
    ucc_status_t status;

    if ((status = check_edges(task->group, args, "sends", edges->sends, edges->n_sends, &sent)) ||
        (status =
             check_edges(task->group, args, "recvs", edges->recvs, edges->n_recvs, &received))) {
        return status;
    }
    if (sent != received) {
        return args_refuse(UCC_ERR_INVALID_PARAM, args,
                           "what rank %u sends itself is not what it receives from itself",
                           task->group->rank);
    }
    args_parse_unplaced(request, args);
    request->chosen = &offer;
    *exchange_of(task) = (exchange_t){
        scratch_get(&task->group->context->scratch, capacity * sizeof(edge_t)), 0, capacity};
    status = exchange_of(task)->edges ? add_edges(task, edges) : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK) {
        exchange_release(task);
        return refuse_unserved(args, task, status);
    }
    task->offer = &offer;
    return UCC_OK;
}
