/*
 * Tagged send and receive. Sends to one peer start in order. A message of up to 8 KiB is one
 * record. A longer one is announced by a record, which is what its receive matches, and its pieces
 * follow as a stream with a slot of its own. Once it holds a bounce buffer it depends on that
 * receive, so it steps aside and later sends go ahead. Only those streams and the first of each
 * queue are ever polled.
 */
#include "components/tl/shm/slots.h"

#define PIECES_PER_TURN 8

typedef struct {
    size_t cursor;
    uint32_t stream; /* 0 for one record */
    bool sends, announced;
} transfer_state_t;

_Static_assert(sizeof(transfer_state_t) <= sizeof(((tutti_transfer_t *)NULL)->state),
               "it must fit");

static transfer_state_t *state_of(tutti_transfer_t *transfer)
{
    return (transfer_state_t *)transfer->state;
}

static shm_endpoint_t *endpoint_of(const tutti_transfer_t *transfer)
{
    return (shm_endpoint_t *)transfer->endpoint;
}

static shm_message_t message_of(tutti_transfer_t *transfer)
{
    const shm_context_t *context = shm_context_of(endpoint_of(transfer));
    uint64_t stream = state_of(transfer)->stream;

    return (shm_message_t){.task = transfer->task,
                           .data = transfer->buffer,
                           .bytes = transfer->bytes,
                           .slot = stream << 32 | transfer->slot,
                           .single_copy = stream && transfer->bytes >= context->single_copy_min,
                           .past_cache = transfer->bytes >= context->bypass_min};
}

static void finish(tutti_transfer_t *transfer, ucc_status_t status)
{
    tutti_list_remove(&transfer->link);
    transfer->status = status;
    shm_context_of(endpoint_of(transfer))->moved = true;
    tutti_services->task_wake(transfer->task);
}

/* Returns whether the transfer has ended. */
static bool take_turn(tutti_transfer_t *transfer)
{
    transfer_state_t *state = state_of(transfer);
    shm_endpoint_t *endpoint = endpoint_of(transfer);
    shm_message_t message = message_of(transfer);
    ucc_status_t status = UCC_OK;

    if (!state->announced && !(state->announced = shm_announce(&message, endpoint))) {
        return false;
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
    if (status < 0 || state->cursor == SHM_DONE) {
        finish(transfer, status);
    }
    return transfer->status != UCC_INPROGRESS;
}

static void advance_sends(shm_endpoint_t *endpoint)
{
    while (!tutti_list_is_empty(&endpoint->sends)) {
        tutti_transfer_t *first = container_of(endpoint->sends.next, tutti_transfer_t, link);
        if (take_turn(first)) {
            continue;
        }
        shm_message_t message = message_of(first);
        if (!state_of(first)->stream || !shm_holds_bounce(&message, endpoint)) {
            return;
        }
        tutti_list_remove(&first->link);
        tutti_list_append(&shm_context_of(endpoint)->streams, &first->link);
    }
}

/* What no receive is waiting for stays in the channel, where it holds its sender back. */
static void advance_receives(shm_endpoint_t *endpoint)
{
    for (unsigned i = 0; i < SHM_RECORDS && endpoint->base.n_posted && shm_take_front(endpoint);
         i++) {
    }
}

static bool is_idle(const shm_endpoint_t *endpoint)
{
    return tutti_list_is_empty(&endpoint->sends) && endpoint->base.n_posted == 0;
}

static void activate(shm_endpoint_t *endpoint)
{
    if (!is_idle(endpoint) && tutti_list_is_empty(&endpoint->active_link)) {
        tutti_list_append(&shm_context_of(endpoint)->active, &endpoint->active_link);
    }
}

static bool has_channels(tutti_transfer_t *transfer)
{
    if (likely(endpoint_of(transfer)->in) || shm_endpoint_open(endpoint_of(transfer))) {
        return true;
    }
    transfer->status =
        tutti_services->task_fail(transfer->task, transfer->endpoint->peer, UCC_ERR_NO_RESOURCE,
                                  "its shared memory cannot be mapped");
    return false;
}

void shm_transfer_send(tutti_transfer_t *transfer)
{
    shm_endpoint_t *endpoint = endpoint_of(transfer);
    bool streams = transfer->bytes > SHM_RING_PIECE;
    uint32_t stream = streams ? shm_context_of(endpoint)->n_streams++ % UINT32_MAX + 1 : 0;

    if (!has_channels(transfer)) {
        return;
    }
    *state_of(transfer) = (transfer_state_t){0, stream, true, !streams};
    transfer->status = UCC_INPROGRESS;
    tutti_list_append(&endpoint->sends, &transfer->link);
    advance_sends(endpoint);
    activate(endpoint);
}

void shm_transfer_recv(tutti_transfer_t *transfer)
{
    shm_endpoint_t *endpoint = endpoint_of(transfer);
    tutti_matcher_t *matcher = shm_context_of(endpoint)->matcher;

    if (!has_channels(transfer)) {
        return;
    }
    tutti_list_init(&transfer->link);
    matcher->receive(matcher, transfer);
    advance_receives(endpoint);
    activate(endpoint);
}

void shm_transfer_matched(tutti_transfer_t *transfer, const shm_record_t *record, const char *data)
{
    if (record->where == SHM_ANNOUNCED) {
        *state_of(transfer) = (transfer_state_t){0, (uint32_t)record->position, false, true};
        tutti_list_append(&shm_context_of(endpoint_of(transfer))->streams, &transfer->link);
    } else {
        shm_copy(transfer->buffer, data, record->bytes);
        finish(transfer, UCC_OK);
    }
}

void shm_transfer_cancel(tutti_transfer_t *transfer)
{
    shm_context_t *context = shm_context_of(endpoint_of(transfer));

    if (tutti_list_is_empty(&transfer->link)) {
        context->matcher->withdraw(context->matcher, transfer);
    } else if (state_of(transfer)->sends && state_of(transfer)->stream) {
        shm_message_t message = message_of(transfer);
        shm_cancel_send(context, &message);
    }
    tutti_list_remove(&transfer->link);
    transfer->status = UCC_ERR_NO_MESSAGE;
}

static NOINLINE void advance_transfers(shm_context_t *context)
{
    tutti_list_for_each_safe(link, &context->active) {
        shm_endpoint_t *endpoint = container_of(link, shm_endpoint_t, active_link);
        advance_sends(endpoint);
        advance_receives(endpoint);
        if (is_idle(endpoint)) {
            tutti_list_remove(link);
        }
    }
    tutti_list_for_each_safe(link, &context->streams) {
        take_turn(container_of(link, tutti_transfer_t, link));
    }
    if (context->matcher->n_listeners) {
        shm_drain_all(context);
    }
}

void shm_drain_all(shm_context_t *context)
{
    if (shm_doorbell_has_rung(context)) {
        shm_open_awaited(context);
    }
    tutti_list_for_each(link, &context->endpoints) {
        shm_drain(container_of(link, shm_endpoint_t, link));
    }
    slots_drain_all(context);
}

bool shm_progress(tutti_tl_context_t *tl)
{
    shm_context_t *context = (shm_context_t *)tl;

    if (!tutti_list_is_empty(&context->active) || !tutti_list_is_empty(&context->streams) ||
        context->matcher->n_listeners) {
        advance_transfers(context);
    }
    bool moved = context->moved;
    context->moved = false;
    return moved;
}
