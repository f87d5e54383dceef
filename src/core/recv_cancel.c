/* Taking back a receive, so that a caller can listen to several ranks and keep only one. */
#include "core/counter_map.h"
#include "core/failure/failure.h"
#include "core/failure/history.h"
#include "core/progress.h"

/* A transport takes a message this short in one step, or else says that it has begun. */
#define CANCEL_MAX_BYTES 64

static bool is_pending(const request_t *request)
{
    list_for_each(link, &request->team->context->pending) {
        if (link == &request->link) {
            return true;
        }
    }
    return false;
}

/* Gives its place in the order of its tag to the next receive, unless a later one has a place. */
static bool give_up_turn(const request_t *request)
{
    counter_map_t **counts = &request->team->tag_counts;
    uint64_t posts;

    if (!counter_map_next(counts, request->identity, &posts)) {
        return false;
    }
    counter_map_undo(*counts, request->identity);
    uint64_t latest = posts > 1 ? hash_mix(request->identity, posts - 1) : request->identity;
    if (request->task.operation != latest) {
        return false;
    }
    counter_map_undo(*counts, request->identity);
    return true;
}

static ucc_status_t cancel_locked(request_t *request, list_t *ended)
{
    task_t *task = &request->task;

    if (!is_pending(request) || request->team->status < 0) {
        return UCC_ERR_NOT_FOUND;
    }
    ucc_status_t status = task_advance(task);
    if (status != UCC_INPROGRESS) {
        progress_end(request, status == UCC_OK ? UCC_OK : request_abandon(request, status), ended);
        return UCC_ERR_NOT_FOUND;
    }
    if (request->flags & REQUEST_MATCHED) {
        return UCC_ERR_NOT_FOUND;
    }
    if (!give_up_turn(request)) {
        log_error("uccx_recv_cancel: a later receive from that rank has the same tag");
        return UCC_ERR_INVALID_PARAM;
    }
    task_cancel(task);
    history_forget(request->team->context, task->operation);
    progress_end(request, UCC_ERR_NOT_FOUND, ended);
    return UCC_OK;
}

ucc_status_t uccx_recv_cancel(ucc_coll_req_h request)
{
    request_t *receive = request ? request_of(request) : NULL;
    const coll_t *coll = receive ? &receive->task.coll : NULL;
    list_t ended;

    if (!receive || !(receive->flags & REQUEST_TAGGED) || coll->kind != COLL_BCAST ||
        coll->size != 2 || coll->rank == coll->root || coll->bytes > CANCEL_MAX_BYTES ||
        !task_is_on_host(&receive->task)) {
        log_error("uccx_recv_cancel: that is not a receive of up to %d bytes of host memory",
                  CANCEL_MAX_BYTES);
        return UCC_ERR_INVALID_PARAM;
    }
    if (receive->flags & REQUEST_CHECKED) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    context_t *context = receive->team->context;

    list_init(&ended);
    if (!context_enter(context)) {
        return context_refuse_child(__func__);
    }
    ucc_status_t status = cancel_locked(receive, &ended);
    context_unlock(context);
    progress_announce(&ended);
    return status;
}
