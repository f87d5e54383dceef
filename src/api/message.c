/* The calls for sends and receives. */
#include "core/message.h"
#include "api/collective.h"
#include "core/progress.h"

#define MESSAGE_LABEL UINT64_C(0x6d657373616765)
/* A transport with its own matching takes this much in one step, or else says that it has begun. */
#define UNMATCHED_CANCEL_BYTES 64

static const uint64_t request_flags = UCC_COLL_ARGS_FLAG_PERSISTENT | UCC_COLL_ARGS_FLAG_TIMEOUT |
                                      UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY;

static ucc_status_t check_peer(const team_t *team, const ucc_coll_args_t *args)
{
    const context_t *context = team->context;
    bool all_match = true;

    if (args->root != UCCX_ANY_SOURCE || args->coll_type == 1 << TUTTI_COLL_SEND) {
        return args->root < team->size ? UCC_OK
                                       : args_refuse(UCC_ERR_INVALID_PARAM, args,
                                                     "peer %u is not a rank of this team of %u",
                                                     (tutti_rank_t)args->root, team->size);
    }
    for (unsigned i = 0; i < context->n_pollers; i++) {
        all_match &= context->pollers[i]->iface->deliver != NULL;
    }
    for (tutti_rank_t rank = 0; !all_match && rank < team->size; rank++) {
        const tutti_component_t *transport = message_find_unmatched(&team->group->group, rank);
        if (transport) {
            return args_refuse(UCC_ERR_NOT_SUPPORTED, args,
                               "%s, which reaches rank %u, cannot receive from any source",
                               transport->name, rank);
        }
    }
    return UCC_OK;
}

/* A length is checked when it arrives, so UCC_CHECK has nothing to add. */
static ucc_status_t build_message(request_t *request, ucc_coll_args_t *args, void *tag)
{
    ucc_status_t status = check_peer(request->team, args);

    request->flags =
        (request->flags | REQUEST_MESSAGE | REQUEST_TAGGED | REQUEST_OWN_KIND) & ~REQUEST_CHECKED;
    request->label = *(const uint64_t *)tag;
    request->identity =
        tutti_hash_mix(tutti_hash_mix(request->team->key, MESSAGE_LABEL), request->label);
    return status == UCC_OK ? request_build(request, args) : status;
}

static ucc_status_t message_init(tutti_coll_kind_t kind, const uccx_message_t *message,
                                 ucc_coll_req_h *handle, team_t *team)
{
    ucc_coll_args_t args = {.coll_type = (ucc_coll_type_t)(1 << kind)};

    if (!message) {
        return args_refuse(UCC_ERR_INVALID_PARAM, &args, "the message is NULL");
    }
    if (message->flags & ~(request_flags | UCCX_MESSAGE_FLAG_EXACT)) {
        return args_refuse(UCC_ERR_INVALID_PARAM, &args,
                           "flags has a bit that is not for messages");
    }
    bool open_ended = kind == TUTTI_COLL_RECV && !(message->flags & UCCX_MESSAGE_FLAG_EXACT);
    uint64_t tag = message->tag;
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS | UCC_COLL_ARGS_FIELD_CB | UCC_COLL_ARGS_FIELD_TAG;
    args.flags = (message->flags & request_flags) | (open_ended ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0);
    args.src.info = args.dst.info = message->buffer;
    args.root = message->peer;
    args.timeout = message->timeout;
    args.cb = message->cb;
    return request_create(team, &args, build_message, &tag, handle);
}

ucc_status_t uccx_message_send_init(const uccx_message_t *message, ucc_coll_req_h *request,
                                    ucc_team_h team)
{
    return message_init(TUTTI_COLL_SEND, message, request, team);
}

ucc_status_t uccx_message_recv_init(const uccx_message_t *message, ucc_coll_req_h *request,
                                    ucc_team_h team)
{
    return message_init(TUTTI_COLL_RECV, message, request, team);
}

ucc_status_t uccx_send_init(const ucc_coll_buffer_info_t *buffer, uint32_t peer, ucc_coll_id_t tag,
                            ucc_coll_req_h *request, ucc_team_h team)
{
    return message_init(TUTTI_COLL_SEND, buffer ? &(uccx_message_t){*buffer, peer, tag} : NULL,
                        request, team);
}

ucc_status_t uccx_recv_init(const ucc_coll_buffer_info_t *buffer, uint32_t peer, ucc_coll_id_t tag,
                            ucc_coll_req_h *request, ucc_team_h team)
{
    return message_init(TUTTI_COLL_RECV,
                        buffer ? &(uccx_message_t){*buffer, peer, tag, UCCX_MESSAGE_FLAG_EXACT}
                               : NULL,
                        request, team);
}

bool message_is_broadcast(const ucc_coll_args_t *args, const team_t *team)
{
    uint64_t from = args->active_set.start, to = from + args->active_set.stride;

    return args->coll_type == UCC_COLL_TYPE_BCAST && args->mask & UCC_COLL_ARGS_FIELD_TAG &&
           args->active_set.size == 2 && args->root == from && from != to && from < team->size &&
           to < team->size && (team->rank == from || team->rank == to);
}

ucc_status_t message_init_broadcast(ucc_coll_args_t *args, ucc_coll_req_h *request, team_t *team)
{
    bool sends = args->root == team->rank;
    uccx_message_t message = {
        args->src.info, (uint32_t)(args->root + (sends ? args->active_set.stride : 0)), args->tag,
        (args_flags(args) & request_flags) | UCCX_MESSAGE_FLAG_EXACT};

    message.timeout = message.flags & UCC_COLL_ARGS_FLAG_TIMEOUT ? args->timeout : 0;
    message.cb = args->mask & UCC_COLL_ARGS_FIELD_CB ? args->cb : message.cb;
    return message_init(sends ? TUTTI_COLL_SEND : TUTTI_COLL_RECV, &message, request, team);
}

ucc_status_t uccx_recv_result(ucc_coll_req_h request, uint32_t *source, size_t *bytes)
{
    const request_t *receive = request ? request_of(request) : NULL;

    if (!receive || receive->task.coll.kind != TUTTI_COLL_RECV ||
        ucc_collective_test(request) != UCC_OK) {
        return log_invalid("uccx_recv_result: that is not a receive that has ended with UCC_OK");
    }
    if (source) {
        *source = receive->message.source;
    }
    if (bytes) {
        *bytes = receive->message.bytes;
    }
    return UCC_OK;
}

static ucc_status_t cancel_locked(request_t *request, tutti_list_t *ended)
{
    tutti_task_t *task = &request->task;
    tutti_rank_t peer = task->coll.root;

    if (!(request->flags & REQUEST_PENDING) || request->team->status < 0) {
        return UCC_ERR_NOT_FOUND;
    }
    if (request->placement || (task->coll.bytes > UNMATCHED_CANCEL_BYTES && peer != RANK_NONE &&
                               message_find_unmatched(task->group, peer))) {
        return log_invalid("uccx_recv_cancel: %s",
                           request->placement ? "a stream is waiting for that receive"
                                              : "its transport cancels no more than 64 bytes");
    }
    if (progress_advance(request, ended) || request->team->status < 0 ||
        request->flags & REQUEST_MATCHED || request->message.source != RANK_NONE) {
        return UCC_ERR_NOT_FOUND;
    }
    request_cancel(request);
    progress_end(request, UCC_ERR_NOT_FOUND, ended);
    return UCC_OK;
}

ucc_status_t uccx_recv_cancel(ucc_coll_req_h request)
{
    tutti_list_t ended;

    if (!request || request_of(request)->task.coll.kind != TUTTI_COLL_RECV) {
        return log_invalid("uccx_recv_cancel: that is not a receive");
    }
    context_t *context = request_of(request)->team->context;
    if (!context_enter(context)) {
        return context_refuse_child(__func__);
    }
    tutti_list_init(&ended);
    ucc_status_t status = cancel_locked(request_of(request), &ended);
    context_unlock(context);
    progress_announce(&ended);
    return status;
}
