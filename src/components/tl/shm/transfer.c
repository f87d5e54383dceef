/* Tagged send and receive, for the algorithms that are written once for all transports. */
#include "components/tl/shm/channel.h"

#define PIECES_PER_TURN 8

typedef struct {
    size_t cursor;
    bool sends;
    bool queued; /* perhaps behind another with the same envelope */
} transfer_state_t;

_Static_assert(sizeof(transfer_state_t) <= sizeof(((transfer_t *)NULL)->state), "it must fit");

static transfer_state_t *state_of(transfer_t *transfer)
{
    return (transfer_state_t *)transfer->state;
}

static shm_endpoint_t *endpoint_of(const transfer_t *transfer)
{
    return (shm_endpoint_t *)transfer->endpoint;
}

static shm_message_t message_of(const transfer_t *transfer)
{
    const shm_context_t *context = shm_context_of(endpoint_of(transfer));

    return (shm_message_t){.task = transfer->task,
                           .data = transfer->buffer,
                           .bytes = transfer->bytes,
                           .slot = transfer->slot,
                           .single_copy = transfer->bytes >= context->single_copy_min,
                           .past_cache = transfer->bytes >= context->bypass_min};
}

static bool has_twin_ahead(transfer_t *transfer)
{
    list_for_each(link, &shm_context_of(endpoint_of(transfer))->transfers) {
        transfer_t *other = container_of(link, transfer_t, link);
        if (other == transfer) {
            break;
        }
        if (other->endpoint == transfer->endpoint && other->slot == transfer->slot &&
            other->task->operation == transfer->task->operation &&
            state_of(other)->sends == state_of(transfer)->sends) {
            return true;
        }
    }
    return false;
}

static ucc_status_t take_turn(transfer_t *transfer)
{
    transfer_state_t *state = state_of(transfer);
    shm_endpoint_t *endpoint = endpoint_of(transfer);
    shm_message_t message = message_of(transfer);
    ucc_status_t status = UCC_OK;

    if (state->queued && (state->queued = has_twin_ahead(transfer))) {
        return UCC_INPROGRESS;
    }
    for (unsigned i = 0; i < PIECES_PER_TURN && status == UCC_OK && state->cursor != SHM_DONE;
         i++) {
        if (state->sends) {
            status = shm_send(&message, &endpoint, 1, SIZE_MAX, &state->cursor) ? UCC_OK
                                                                                : UCC_INPROGRESS;
        } else {
            status = shm_recv(&message, endpoint, SIZE_MAX, &state->cursor);
        }
    }
    return status == UCC_OK && state->cursor != SHM_DONE ? UCC_INPROGRESS : status;
}

static void post(transfer_t *transfer, bool sends)
{
    shm_endpoint_t *endpoint = endpoint_of(transfer);

    *state_of(transfer) = (transfer_state_t){0, sends, endpoint->n_transfers[sends] > 0};
    transfer->status = take_turn(transfer);
    if (transfer->status == UCC_INPROGRESS) {
        endpoint->n_transfers[sends]++;
        list_append(&shm_context_of(endpoint)->transfers, &transfer->link);
    }
}

static void end(transfer_t *transfer, ucc_status_t status)
{
    endpoint_of(transfer)->n_transfers[state_of(transfer)->sends]--;
    list_remove(&transfer->link);
    transfer->status = status;
}

void shm_transfer_send(transfer_t *transfer)
{
    post(transfer, true);
}

void shm_transfer_recv(transfer_t *transfer)
{
    post(transfer, false);
}

void shm_transfer_cancel(transfer_t *transfer)
{
    shm_message_t message = message_of(transfer);

    if (state_of(transfer)->sends) {
        shm_withdraw(shm_context_of(endpoint_of(transfer)), &message);
    }
    end(transfer, UCC_ERR_NO_MESSAGE);
}

static NOINLINE void advance_transfers(shm_context_t *context)
{
    list_for_each_safe(link, &context->transfers) {
        transfer_t *transfer = container_of(link, transfer_t, link);
        ucc_status_t status = take_turn(transfer);
        if (status != UCC_INPROGRESS) {
            end(transfer, status);
            context->moved = true;
        }
    }
}

bool shm_progress(tl_context_t *tl)
{
    shm_context_t *context = (shm_context_t *)tl;

    if (!list_is_empty(&context->transfers)) {
        advance_transfers(context);
    }
    bool moved = context->moved;
    context->moved = false;
    return moved;
}
