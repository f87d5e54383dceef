/*
 * One-sided alltoallv, in which each sender says where in the receiver's buffer its block goes.
 * Ranks first exchange those places, so that a receiver can check them against its mapped memory,
 * and so that no peer can write to a buffer whose request has failed. Then the data moves as usual.
 */
#include "core/generic.h"
#include "core/overlap.h"
#include "health/failure.h"
#include "wrappers/wrapper.h"

/* Its scratch has the place of this rank's block in each peer, then of each peer's block here. */
typedef struct {
    wrapper_t wrapper;
    size_t room; /* mapped bytes from the start of dst */
} one_sided_t;

static ucc_status_t prepare_transfer(tutti_task_t *task)
{
    one_sided_t *state = (one_sided_t *)task->state;
    tutti_coll_t coll = task->coll;

    coll.dst.blocks = (tutti_block_t *)state->wrapper.scratch + coll.size;
    for (tutti_rank_t rank = 0; rank < coll.size; rank++) {
        tutti_block_t place = coll.dst.blocks[rank];
        if (place.bytes &&
            (place.bytes > state->room || place.offset > state->room - place.bytes)) {
            return task_fail(task, tutti_task_peer(task, rank), UCC_ERR_INVALID_PARAM,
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
    coll.detours = overlap.src_with_dst ? TUTTI_COLL_OVERLAPS : 0;
    return wrapper_make(task, &coll, &state->wrapper.inner);
}

/* The dst counts are not read. Parsed as those of src, dst's blocks are the places in the peers. */
static ucc_status_t parse_places(request_t *request, const ucc_coll_args_t *args)
{
    size_t src_size, dst_size;
    ucc_coll_args_t changed = *args;
    static const wrapper_steps_t steps = {UINT64_C(0x706c61636573), prepare_transfer};
    tutti_task_t *task = &request->task;

    if (datatype_size(args->src.info_v.datatype, &src_size) != UCC_OK ||
        datatype_size(args->dst.info_v.datatype, &dst_size) != UCC_OK) {
        return args_refuse(UCC_ERR_NOT_SUPPORTED, args,
                           "a one-sided call takes contiguous datatypes");
    }
    changed.dst.info_v.counts = args->src.info_v.counts;
    changed.dst.info_v.datatype = args->src.info_v.datatype;
    ucc_status_t status = args_parse_unplaced(request, &changed);
    if (status != UCC_OK) {
        return status;
    }
    if (wrapper_begin(task, &steps, 2 * sizeof(tutti_block_t) * task->coll.size) != UCC_OK) {
        return args_refuse(UCC_ERR_NO_MEMORY, args, "no memory for the displacements");
    }
    tutti_block_t *places = wrapper_of(task)->scratch;
    for (tutti_rank_t rank = 0; rank < task->coll.size; rank++) {
        places[rank] = task->coll.dst.blocks[rank];
        places[rank].offset = places[rank].offset / src_size * dst_size;
    }
    task->coll.in_place = false;
    if (args->dst.info_v.mem_type != UCC_MEMORY_TYPE_HOST) {
        task->coll.dst.memory = memory_detect(args->dst.info_v.buffer);
    }
    return UCC_OK;
}

ucc_status_t one_sided_build(request_t *request, const ucc_coll_args_t *args, size_t room)
{
    static const tutti_method_t method = {"onesided", UCC_COLL_TYPE_ALLTOALLV,
                                          "senders choose the place"};
    tutti_task_t *task = &request->task;
    wrapper_t *wrapper = wrapper_of(task);
    ucc_status_t status = parse_places(request, args);

    if (status != UCC_OK) {
        return status;
    }
    tutti_coll_t exchange = wrapper_exchange(task, TUTTI_COLL_ALLTOALL, sizeof(tutti_block_t));
    exchange.src.base = wrapper->scratch;
    exchange.dst.base = exchange.src.base + exchange.total_bytes;
    status = wrapper_end(task, wrapper_make(task, &exchange, &wrapper->prelude));
    if (status != UCC_OK) {
        return args_refuse(status, args, "exchanging displacements: %s", ucc_status_string(status));
    }
    ((one_sided_t *)wrapper)->room = room;
    wrapper->offer.method = &method;
    wrapper->offer.provider = wrapper->prelude->offer->provider;
    return UCC_OK;
}
