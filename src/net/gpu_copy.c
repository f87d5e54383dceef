/*
 * Copies between a transfer's GPU memory and an operation's buffer. Nothing waits for one, or for
 * the memory that it needs: the operation stays in the backlog until its copy has ended, and is
 * then sent or, as a NET_STORE, done. A packet's data passes through pinned memory, since a copy of
 * any other would block.
 */
#include "net/transfer.h"

#include "plugin/stream.h"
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

void gpu_copy_plan(tutti_transfer_t *transfer, net_op_t *op, size_t offset, const void *arrived,
                   size_t bytes)
{
    op->copy = (net_copy_t){.request = transfer->task->request,
                            .memory = transfer->memory,
                            .place = transfer_at(transfer, offset),
                            .bytes = bytes,
                            .stores = arrived != NULL};
    if (arrived && tutti_memory_is_host(op->memory)) {
        memcpy(op_payload(op), arrived, bytes);
    }
}

static ucc_status_t copy_begin(net_op_t *op)
{
    net_copy_t *copy = &op->copy;
    void *own = op->data;

    if (tutti_memory_is_host(op->memory)) {
        ucc_status_t status =
            mc_of(copy)->streams->try_alloc(copy->memory, true, copy->bytes, &own);
        if (status != UCC_OK) {
            return status;
        }
        copy->pinned = copy->stores ? memcpy(own, op_payload(op), copy->bytes) : own;
    }
    copy->has_begun = true;
    return mc_of(copy)->copy(copy->memory, copy->stores ? copy->place : own,
                             copy->stores ? own : copy->place, copy->bytes, &copy->fence);
}

/* The operation is not in the backlog meanwhile, so its transfer must not look for it there. */
static void op_fail(net_op_t *op, ucc_status_t status)
{
    tutti_transfer_t *transfer = op->transfer;

    op->transfer = NULL;
    op->own_tag = 0;
    state_of(transfer)->n_ops--;
    transfer_fail(transfer, status,
                  op->copy.has_begun ? "a copy of GPU memory failed"
                                     : "no memory for a network buffer");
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
    ucc_status_t status = op->transfer && !op->data ? op_find_gpu_data(op) : UCC_OK;

    if (status == UCC_OK && op->transfer && copy->bytes && !copy->has_begun) {
        status = copy_begin(op);
    }
    if (status == UCC_OK && copy->fence) {
        status = mc_of(copy)->test(copy->fence, false);
    }
    if (status == UCC_INPROGRESS) {
        return GPU_COPY_RUNS;
    }
    if (status != UCC_OK && op->transfer) {
        op_fail(op, status);
    }
    /* Without its transfer, what was read may be anything. */
    if (op->action == NET_SEND_PACKET && op->transfer) {
        memcpy(op_payload(op), copy->pinned, copy->bytes);
    } else if (op->action == NET_SEND_PACKET) {
        packet_void(op);
    }
    copy_end(copy);
    return op->action == NET_SEND_PACKET || (op->action != NET_STORE && op->transfer)
               ? GPU_COPY_POST
               : GPU_COPY_DONE;
}

bool gpu_copies_stop(net_context_t *context, ucc_coll_req_h request)
{
    bool stopped = true;

    tutti_list_for_each(queue, &context->backlog) {
        net_copy_t *copy = &container_of(queue, net_op_t, queue)->copy;
        if (copy->has_begun && copy->request == request) {
            copy->deadline = copy->deadline ? copy->deadline : clock_coarse() + STOP_WAIT_NS;
            stopped &= clock_coarse() > copy->deadline;
        }
    }
    return stopped;
}
