/*
 * Copies between a transfer's GPU memory and an operation's buffer. Nothing waits for one: the
 * operation stays in the backlog until its copy has ended, and is then sent or, as a NET_STORE,
 * done. A packet's data passes through pinned memory, since a copy of any other would block.
 */
#include "net/transfer.h"

#include "utils/clock.h"

#include <string.h>

/* The copy may be queued behind a stream that only the end of its request releases. */
#define STOP_WAIT_NS NS_PER_SECOND
#define NO_OPERATION UINT64_MAX

static const tutti_mc_iface_t *mc_of(const net_copy_t *copy)
{
    return tutti_services->mc_find(copy->memory.type);
}

static void copy_end(net_copy_t *copy)
{
    if (copy->pinned) {
        mc_of(copy)->free(copy->memory, true, copy->bytes, copy->pinned);
    }
    *copy = (net_copy_t){0};
}

bool gpu_copy_start(tutti_transfer_t *transfer, net_op_t *op, size_t offset, const void *arrived,
                    size_t bytes)
{
    net_copy_t *copy = &op->copy;
    void *place = transfer_at(transfer, offset), *own = op->data;
    ucc_status_t status = UCC_OK;

    *copy = (net_copy_t){transfer->task->request, transfer->memory, bytes};
    if (tutti_memory_is_host(op->memory) &&
        (status = mc_of(copy)->alloc(copy->memory, true, bytes, &own)) == UCC_OK) {
        copy->pinned = arrived ? memcpy(own, arrived, bytes) : own;
    }
    if (status == UCC_OK) {
        status = mc_of(copy)->copy(copy->memory, arrived ? place : own, arrived ? own : place,
                                   bytes, &copy->fence);
    }
    if (status != UCC_OK) {
        copy_end(copy);
        transfer_fail(transfer, status, "a copy of GPU memory failed");
    }
    return status == UCC_OK;
}

/* The peer still needs the credit that a packet returns, and the number of a message's first. */
static void packet_void(net_op_t *op)
{
    packet_header_t *header = op->data;

    if (header->kind == PACKET_DATA) {
        *header = (packet_header_t){
            .kind = op->kind = PACKET_PONG, .sender = header->sender, .credit = header->credit};
        op->bytes = sizeof *header;
    } else {
        header->operation = NO_OPERATION;
        memset(op_payload(op), 0, op->bytes - sizeof *header);
    }
}

gpu_copy_outcome_t gpu_copy_test(net_op_t *op)
{
    net_copy_t *copy = &op->copy;
    ucc_status_t status = copy->fence ? mc_of(copy)->test(copy->fence, false) : UCC_OK;

    if (status == UCC_INPROGRESS) {
        return GPU_COPY_RUNS;
    }
    if (status != UCC_OK && op->transfer) {
        transfer_fail(op->transfer, status, "a copy of GPU memory failed");
    }
    /* Without its transfer, what was read may be anything. */
    if (op->action == NET_SEND_PACKET && op->transfer) {
        memcpy(op_payload(op), copy->pinned, copy->bytes);
    } else if (op->action == NET_SEND_PACKET) {
        packet_void(op);
    }
    copy_end(copy);
    return op->action == NET_SEND_PACKET || (op->action == NET_SEND_PIECE && op->transfer)
               ? GPU_COPY_SEND
               : GPU_COPY_DONE;
}

bool gpu_copies_stop(net_context_t *context, ucc_coll_req_h request)
{
    bool stopped = true;

    tutti_list_for_each(queue, &context->backlog) {
        net_copy_t *copy = &container_of(queue, net_op_t, queue)->copy;
        if (copy->bytes && copy->request == request) {
            copy->deadline = copy->deadline ? copy->deadline : clock_coarse() + STOP_WAIT_NS;
            stopped &= clock_coarse() > copy->deadline;
        }
    }
    return stopped;
}
