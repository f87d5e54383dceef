#include "serve.h"

#include "fold.h"
#include "plan.h"
#include "progress.h"
#include "request.h"
#include "retained.h"
#include "stats.h"
#include "team.h"

#include <stdlib.h>

static ucc_status_t plan(operation_t *op, const call_t *call)
{
    if (call->root < 0 || call->root >= op->comm->size) {
        return UCC_ERR_INVALID_PARAM;
    }
    op->args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    op->args.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT |
                     (op->form == FORM_PERSISTENT ? UCC_COLL_ARGS_FLAG_PERSISTENT : 0) |
                     (op->form == FORM_BLOCKING ? UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY : 0);
    op->args.root = call->root;
    if (call->kind >= KIND_REDUCE) {
        return plan_reduction(op, call);
    }
    return call->kind >= KIND_NEIGHBOR_ALLGATHER ? plan_neighbors(op, call)
                                                 : plan_movement(op, call);
}

static reason_t reason_for(ucc_status_t planned)
{
    return planned == UCC_ERR_INVALID_PARAM   ? REASON_INVALID
           : planned == UCC_ERR_NOT_SUPPORTED ? REASON_REDUCTION
           : planned == UCC_ERR_NO_RESOURCE   ? REASON_OPERANDS_TOO_LARGE
                                              : REASON_NONE;
}

static ucc_status_t run(operation_t *op)
{
    progress_await_team(op->comm);
    operation_pack(op);
    TRY(progress_run(op));
    if (op->fold.is_used) {
        TRY(fold_operands(op));
    }
    if (op->fold.is_sliced) {
        TRY(progress_run(op));
    }
    return operation_unpack(op);
}

static ucc_status_t retain_handles(operation_t *op)
{
    if (op->fold.is_used && !(op->fold.is_retained = retain_op(op->fold.op))) {
        return UCC_ERR_NO_MEMORY;
    }
    if (op->send.is_copy || op->fold.is_used) {
        TRY(side_retain(&op->send));
    }
    return op->recv.is_copy ? side_retain(&op->recv) : UCC_OK;
}

/* Tutti matches persistent collectives by the order of their inits, as MPI does. */
static ucc_status_t init_persistent(operation_t *op)
{
    progress_await_team(op->comm);
    progress_lock();
    ucc_status_t status = operation_init(op);
    progress_unlock();
    if (status == UCC_OK && (status = request_create(op)) != UCC_OK) {
        progress_lock();
        operation_finalize_request(op);
        progress_unlock();
    }
    return status;
}

/* After UCC_OK the operation belongs to its request. */
static ucc_status_t hand_over(operation_t *op, MPI_Request *request)
{
    TRY(retain_handles(op));
    TRY(op->form == FORM_PERSISTENT ? init_persistent(op) : request_create(op));
    communicator_hold(op->comm);
    *request = op->handle;
    if (op->form == FORM_NONBLOCKING) {
        operation_pack(op);
        progress_start(op);
    }
    return UCC_OK;
}

int serve_failure(communicator_t *comm, ucc_status_t status, const char *why)
{
    progress_await_team(comm);
    progress_lock();
    if (comm->team && !uccx_team_error(comm->team)) {
        uccx_team_abort(comm->team, why ? why : ucc_status_string(status));
    }
    progress_unlock();
    return communicator_raise(comm, status);
}

static int serve_on(communicator_t *comm, entry_point_t entry, const call_t *call, form_t form,
                    MPI_Request *request)
{
    operation_t blocking, *op = form == FORM_BLOCKING ? &blocking : malloc(sizeof *op);

    if (!op) {
        return serve_failure(comm, UCC_ERR_NO_MEMORY, NULL);
    }
    *op = (operation_t){.comm = comm, .kind = call->kind, .form = form};
    ucc_status_t status = plan(op, call);
    reason_t reason = reason_for(status);
    stats_count(entry, reason);
    if (reason == REASON_NONE) {
        team_form(comm);
    }
    if (status == UCC_OK) {
        status = op == &blocking ? run(op) : hand_over(op, request);
    }
    if (op == &blocking || status != UCC_OK) {
        operation_clear(op);
        free(op == &blocking ? NULL : op);
    }
    if (reason != REASON_NONE) {
        return LEFT_TO_MPI;
    }
    return status == UCC_OK ? MPI_SUCCESS : serve_failure(comm, status, NULL);
}

int serve(entry_point_t entry, const call_t *call, form_t form, MPI_Request *request)
{
    communicator_t *comm = NULL;
    reason_t reason =
        form != FORM_BLOCKING && !request ? REASON_INVALID : team_prepare(call->comm, form, &comm);

    if (reason != REASON_NONE) {
        stats_count(entry, reason);
        return LEFT_TO_MPI;
    }
    return serve_on(comm, entry, call, form, request);
}
