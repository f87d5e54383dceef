#include "operation.h"

#include "lock.h"
#include "retained.h"

#include <stdlib.h>

void operation_pack(operation_t *op)
{
    side_pack(&op->send, op->comm->self);
    if (op->packs_recv) {
        side_pack(&op->recv, op->comm->self);
    }
}

/* The other ranks would wait for this one for ever. */
static ucc_status_t fail_team(const operation_t *op, ucc_status_t status)
{
    if (!uccx_team_error(op->comm->team)) {
        uccx_team_abort(op->comm->team, uccx_last_error());
    }
    return status;
}

static ucc_status_t init_request(operation_t *op)
{
    ucc_team_h team = op->comm->team;

    if (op->edges) {
        return uccx_neighbor_exchange_init(&op->neighborhood, &op->args, &op->request, team);
    }
    if (op->kind >= KIND_SCAN && !op->fold.is_used) {
        return (op->kind == KIND_SCAN ? uccx_scan_init : uccx_exscan_init)(&op->args, &op->request,
                                                                           team);
    }
    return ucc_collective_init(&op->args, &op->request, team);
}

ucc_status_t operation_init(operation_t *op)
{
    if (!op->comm->team) {
        return UCC_ERR_NO_MEMORY;
    }
    ucc_status_t status = init_request(op);
    return status == UCC_OK ? UCC_OK : fail_team(op, status);
}

void operation_post(operation_t *op)
{
    op->status = ucc_collective_post(op->request);
}

void operation_finalize_request(operation_t *op)
{
    if (op->request) {
        ucc_collective_finalize(op->request);
        op->request = NULL;
    }
}

bool operation_has_ended(operation_t *op)
{
    ucc_status_t status = op->status == UCC_OK ? ucc_collective_test(op->request) : op->status;

    if (status == UCC_INPROGRESS) {
        return false;
    }
    op->status = status;
    if (op->form != FORM_PERSISTENT) {
        operation_finalize_request(op);
    }
    return true;
}

/* As a gather among this rank alone, since the program's buffer may be on a GPU. */
static ucc_status_t copy_bytes(const operation_t *op, void *to, const void *from, uint64_t bytes)
{
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET,
        .coll_type = UCC_COLL_TYPE_ALLGATHER,
        .src.info = bytes_at(from, bytes),
        .dst.info = bytes_at(to, bytes),
        .active_set = {op->comm->rank, 1, 1},
    };

    progress_lock();
    ucc_status_t status = uccx_run(&args, op->comm->team);
    progress_unlock();
    return status;
}

ucc_status_t operation_unpack(operation_t *op)
{
    char *home = op->recv.is_copy ? side_dense_home(&op->recv) : NULL;

    if (home) {
        return copy_bytes(op, home, op->recv.data, op->recv.total);
    }
    side_unpack(&op->recv, op->comm->self);
    return UCC_OK;
}

void operation_clear(operation_t *op)
{
    if (op->generic_datatype) {
        ucc_dt_destroy(op->generic_datatype);
    }
    if (op->fold.is_retained) {
        release_op(op->fold.op);
    }
    side_free(&op->send);
    side_free(&op->recv);
    free(op->fold.operands);
    free(op->arrays);
    free(op->edges);
}
