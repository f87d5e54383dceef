/*
 * A served collective. Each runs in three steps: pack; one exchange in Tutti; fold and unpack. Only
 * the exchange involves other ranks, and it calls neither MPI nor user code, so the helper thread
 * can advance it. The other two steps run in the program's own calls.
 */
#pragma once

#include "communicator.h"
#include "side.h"

/* A reduction that MPI_Reduce_local computes here, from operands that Tutti has only moved. */
typedef struct {
    bool is_used, is_sliced, is_retained;
    MPI_Op op;
    layout_t layout;
    MPI_Count count; /* elements in an operand */
    int n_combined;  /* how many operands this rank has to combine */
    char *operands;
} fold_t;

struct operation {
    communicator_t *comm;
    kind_t kind;
    form_t form;
    side_t send, recv;
    bool packs_recv; /* it is input too, or may not all be written */
    fold_t fold;
    uint64_t *arrays; /* counts and displacements that belong to neither side */

    /* The exchange. */
    ucc_coll_args_t args;
    ucc_datatype_t generic_datatype;
    uccx_neighborhood_t neighborhood;
    uccx_edge_t *edges;
    ucc_coll_req_h request;
    ucc_status_t status;

    /* Of a nonblocking or persistent one. */
    MPI_Request handle;
    int self_tag;
    bool is_complete_in_mpi;
    operation_t *previous, *next;
};

void operation_pack(operation_t *op);

/* Under the progress lock, once the team has formed. A refusal fails the team. */
ucc_status_t operation_init(operation_t *op);
void operation_post(operation_t *op);

/* Under the progress lock. When it returns true, `status` has the outcome. */
bool operation_has_ended(operation_t *op);

/* Under the progress lock. */
void operation_finalize_request(operation_t *op);

ucc_status_t operation_unpack(operation_t *op);

/* Frees all that the operation has, but not its own memory. */
void operation_clear(operation_t *op);
