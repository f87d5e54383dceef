/*
 * One-sided alltoallv, in which each sender says where in the receiver's buffer its block goes.
 * Ranks first exchange those places, so that a receiver can check them against its mapped memory,
 * and so that no peer can write to a buffer whose request has failed. Then the data moves as usual.
 */
#include "core/args.h"
#include "core/failure/failure.h"
#include "core/generic.h"
#include "core/mem_map.h"
#include "core/memory.h"
#include "core/wrappers/overlap.h"
#include "core/wrappers/wrapper.h"

#define PLACES_LABEL UINT64_C(0x706c61636573)

typedef struct {
    wrapper_t wrapper;
    offer_t offer;
    task_t *exchange, *transfer;
    block_t *places; /* of this rank's block in each peer, then of each peer's block here */
    size_t room;     /* mapped bytes from the start of dst */
} one_sided_t;

static one_sided_t *one_sided_of(task_t *task)
{
    return (one_sided_t *)task->state;
}

static size_t places_bytes(const task_t *task)
{
    return 2 * sizeof(block_t) * task->coll.size;
}

static ucc_status_t start_transfer(task_t *task)
{
    one_sided_t *state = one_sided_of(task);
    coll_t coll = task->coll;

    coll.dst.blocks = state->places + coll.size;
    for (rank_t rank = 0; rank < coll.size; rank++) {
        block_t place = coll.dst.blocks[rank];
        if (place.bytes &&
            (place.bytes > state->room || place.offset > state->room - place.bytes)) {
            return task_fail(task, task_peer(task, rank), UCC_ERR_INVALID_PARAM,
                             "it puts %zu bytes at offset %zu of a dst with %zu bytes mapped",
                             place.bytes, place.offset, state->room);
        }
    }
    overlap_t overlap;
    if (!overlap_find(&coll, &task->group->context->scratch, &overlap)) {
        return UCC_ERR_NO_MEMORY;
    }
    if (overlap.dst_with_itself) {
        return task_fail(task, NULL, UCC_ERR_INVALID_PARAM, "blocks that are put in dst overlap");
    }
    coll.detours = overlap.src_with_dst ? COLL_OVERLAPS : 0;
    if (state->transfer) {
        task_destroy(state->transfer);
        state->transfer = NULL;
    }
    task_t *transfer;
    ucc_status_t status = task_create(task, task->group, &coll, &transfer);
    if (status != UCC_OK) {
        return status;
    }
    state->transfer = transfer;
    return wrapper_start(task, transfer, task->operation);
}

static ucc_status_t one_sided_start(task_t *task)
{
    uint64_t operation = hash_mix(task->operation, PLACES_LABEL);
    ucc_status_t status = wrapper_start(task, one_sided_of(task)->exchange, operation);
    return status == UCC_OK ? start_transfer(task) : status;
}

static ucc_status_t one_sided_advance(task_t *task)
{
    bool exchanging = wrapper_of(task)->running == one_sided_of(task)->exchange;
    ucc_status_t status = wrapper_advance(task);
    return status == UCC_OK && exchanging ? start_transfer(task) : status;
}

static void one_sided_release(task_t *task)
{
    one_sided_t *state = one_sided_of(task);

    if (state->transfer) {
        task_destroy(state->transfer);
    }
    if (state->exchange) {
        task_destroy(state->exchange);
    }
    scratch_put(&task->group->context->scratch, state->places, places_bytes(task));
}

/* 0 unless the datatype is contiguous. */
static size_t element_size(ucc_datatype_t datatype)
{
    size_t size = 0;

    if (datatype_is_predefined(datatype)) {
        return datatype_info[DATATYPE_INDEX(datatype)].size;
    }
    return generic_element_size(datatype, &size) == UCC_OK ? size : 0;
}

/* The dst counts are not read. Parsed as those of src, dst's blocks are the places in the peers. */
static ucc_status_t parse_places(request_t *request, const ucc_coll_args_t *args)
{
    size_t src_size = element_size(args->src.info_v.datatype);
    size_t dst_size = element_size(args->dst.info_v.datatype);
    ucc_coll_args_t changed = *args;
    task_t *task = &request->task;

    if (!src_size || !dst_size) {
        return args_refuse(UCC_ERR_NOT_SUPPORTED, args,
                           "a one-sided call takes contiguous datatypes");
    }
    changed.dst.info_v.counts = args->src.info_v.counts;
    changed.dst.info_v.datatype = args->src.info_v.datatype;
    ucc_status_t status = args_parse_unplaced(request, &changed);
    if (status != UCC_OK) {
        return status;
    }
    block_t *places = scratch_get(&task->group->context->scratch, places_bytes(task));
    if (!places) {
        return args_refuse(UCC_ERR_NO_MEMORY, args, "no memory for the displacements");
    }
    for (rank_t rank = 0; rank < task->coll.size; rank++) {
        places[rank] = task->coll.dst.blocks[rank];
        places[rank].offset = places[rank].offset / src_size * dst_size;
    }
    one_sided_of(task)->places = places;
    task->coll.in_place = false;
    if (args->dst.info_v.mem_type != UCC_MEMORY_TYPE_HOST) {
        task->coll.dst.memory = memory_detect(args->dst.info_v.buffer);
    }
    return UCC_OK;
}

ucc_status_t one_sided_build(request_t *request, const ucc_coll_args_t *args, size_t room)
{
    static const method_t method = {"onesided", UCC_COLL_TYPE_ALLTOALLV,
                                    "senders choose the place"};
    static const task_ops_t ops = {NULL,           one_sided_start,   one_sided_advance,
                                   wrapper_cancel, one_sided_release, wrapper_blockers};
    task_t *task = &request->task;
    one_sided_t *state = one_sided_of(task);

    *state = (one_sided_t){.offer = {.method = &method, .ops = &ops}, .room = room};
    ucc_status_t status = parse_places(request, args);
    if (status != UCC_OK) {
        return status;
    }
    coll_t exchange = {
        .kind = COLL_ALLTOALL,
        .rank = task->coll.rank,
        .size = task->coll.size,
        .bytes = sizeof(block_t),
        .total_bytes = sizeof(block_t) * task->coll.size,
        .element_size = 1,
        .src.base = (char *)state->places,
        .dst.base = (char *)(state->places + task->coll.size),
    };
    task_t *first;
    status = task_create(task, task->group, &exchange, &first);
    if (status != UCC_OK) {
        one_sided_release(task);
        return args_refuse(status, args, "exchanging displacements: %s", ucc_status_string(status));
    }
    state->exchange = first;
    state->offer.provider = first->offer->provider;
    task->offer = &state->offer;
    return UCC_OK;
}
