/* The way of a rank's messages to itself. A send is buffered, so it never waits for its receive. */
#include "core/message.h"

#include <string.h>

typedef struct {
    tutti_unexpected_t base;
    char data[];
} buffered_t;

static context_t *context_of(const tutti_tl_endpoint_t *endpoint)
{
    return container_of(endpoint, context_t, loopback);
}

static void store(tutti_transfer_t *receive, const void *data)
{
    if (receive->bytes) {
        memmove(receive->buffer, data, receive->bytes);
    }
    receive->status = UCC_OK;
    tutti_services->task_wake(receive->task);
}

static void loopback_send(tutti_transfer_t *send)
{
    context_t *context = context_of(send->endpoint);
    tutti_matcher_t *matcher = &context->matching.matcher;
    const tutti_task_t *task = send->task;
    tutti_envelope_t envelope = {send->endpoint, task->operation,        task->signature,
                                 send->slot,     task->group->team_mark, send->bytes};
    tutti_transfer_t *receive = matcher->arrive(matcher, &envelope);
    buffered_t *buffered;

    send->status = UCC_OK;
    if (receive) {
        store(receive, send->buffer);
    } else if ((buffered = scratch_get(&context->scratch, sizeof *buffered + send->bytes))) {
        buffered->base.envelope = envelope;
        memcpy(buffered->data, send->bytes ? send->buffer : "", send->bytes);
        matcher->keep(matcher, &buffered->base);
    } else {
        send->status = UCC_ERR_NO_MEMORY;
    }
}

static void loopback_discard(tutti_unexpected_t *message)
{
    scratch_put(&context_of(message->envelope.endpoint)->scratch, message,
                sizeof(buffered_t) + message->envelope.bytes);
}

static void loopback_deliver(tutti_transfer_t *receive, tutti_unexpected_t *message)
{
    store(receive, ((buffered_t *)message)->data);
    loopback_discard(message);
}

tutti_tl_endpoint_t *loopback_endpoint(context_t *context)
{
    static const tutti_tl_iface_t iface = {.component = {.layer = TUTTI_LAYER_TL, .name = "core"},
                                           .send = loopback_send,
                                           .deliver = loopback_deliver,
                                           .discard = loopback_discard};

    context->loopback_context.iface = &iface;
    context->loopback.context = &context->loopback_context;
    context->loopback.peer = &context->self.peer;
    return &context->loopback;
}
