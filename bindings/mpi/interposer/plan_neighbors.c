/* Neighbourhood collectives: one block along each edge of the communicator's topology. */
#include "plan.h"

#include <stdlib.h>

struct neighbors {
    bool is_cartesian;
    int n_sources, n_destinations;
    int ranks[]; /* the sources, the destinations, and room for the weights of both */
};

static neighbors_t *neighbors_new(int n_sources, int n_destinations)
{
    neighbors_t *neighbors =
        malloc(sizeof *neighbors + 2 * sizeof(int) * ((size_t)n_sources + n_destinations));

    if (neighbors) {
        *neighbors = (neighbors_t){false, n_sources, n_destinations};
    }
    return neighbors;
}

static neighbors_t *read_cartesian(MPI_Comm comm)
{
    int n_dims;

    PMPI_Cartdim_get(comm, &n_dims);
    neighbors_t *neighbors = neighbors_new(2 * n_dims, 2 * n_dims);
    for (int i = 0; neighbors && i < 2 * n_dims; i++) {
        PMPI_Cart_shift(comm, i % n_dims, 1, &neighbors->ranks[2 * i],
                        &neighbors->ranks[2 * i + 1]);
        neighbors->is_cartesian = true;
    }
    return neighbors;
}

static neighbors_t *read_graph(MPI_Comm comm, int rank)
{
    int degree;

    PMPI_Graph_neighbors_count(comm, rank, &degree);
    neighbors_t *neighbors = neighbors_new(degree, degree);
    for (int i = 0; neighbors && i < 2; i++) {
        PMPI_Graph_neighbors(comm, rank, degree, neighbors->ranks + i * degree);
    }
    return neighbors;
}

static neighbors_t *read_distributed_graph(MPI_Comm comm)
{
    int in, out, is_weighted;

    PMPI_Dist_graph_neighbors_count(comm, &in, &out, &is_weighted);
    neighbors_t *neighbors = neighbors_new(in, out);
    if (neighbors) {
        int *ranks = neighbors->ranks, *weights = ranks + in + out;
        PMPI_Dist_graph_neighbors(comm, in, ranks, weights, out, ranks + in, weights + in);
    }
    return neighbors;
}

static ucc_status_t read_topology(communicator_t *comm)
{
    int topology = MPI_UNDEFINED;

    if (comm->neighbors) {
        return UCC_OK;
    }
    PMPI_Topo_test(comm->handle, &topology);
    if (topology == MPI_UNDEFINED) {
        return UCC_ERR_INVALID_PARAM;
    }
    comm->neighbors = topology == MPI_CART    ? read_cartesian(comm->handle)
                      : topology == MPI_GRAPH ? read_graph(comm->handle, comm->rank)
                                              : read_distributed_graph(comm->handle);
    return comm->neighbors ? UCC_OK : UCC_ERR_NO_MEMORY;
}

/*
 * Edges between two ranks match in order. What a rank sends down a dimension arrives from above, so
 * each pair of Cartesian receives is swapped: both neighbours may be the same rank.
 */
static uint32_t list_edges(operation_t *op, const call_t *call, bool sends, uccx_edge_t *edges)
{
    const neighbors_t *neighbors = op->comm->neighbors;
    const side_t *side = sends ? &op->send : &op->recv;
    int degree = sends ? neighbors->n_destinations : neighbors->n_sources;
    uint32_t count = 0;

    for (int i = 0; i < degree; i++) {
        int block = i ^ (!sends && neighbors->is_cartesian);
        int peer = neighbors->ranks[block + (sends ? neighbors->n_sources : 0)];
        uint64_t bytes = side->total, offset = 0;

        if (!sends || call->kind != KIND_NEIGHBOR_ALLGATHER) {
            bytes = call->is_vector ? side->bytes[block] : side->total / degree;
            offset = call->is_vector ? side->offsets[block] : block * bytes;
        }
        if (peer == MPI_PROC_NULL) {
            op->packs_recv = true;
        } else {
            edges[count++] = (uccx_edge_t){address_at(side->data, offset), bytes, peer};
        }
    }
    return count;
}

ucc_status_t plan_neighbors(operation_t *op, const call_t *call)
{
    TRY(read_topology(op->comm));
    int n_sources = op->comm->neighbors->n_sources;
    int n_destinations = op->comm->neighbors->n_destinations;
    bool gathers = call->kind == KIND_NEIGHBOR_ALLGATHER;

    TRY(plan_side(op, &op->send, &call->send, gathers ? n_destinations > 0 : n_destinations,
                  call->is_vector && !gathers));
    TRY(plan_side(op, &op->recv, &call->recv, n_sources, call->is_vector));
    if (!(op->edges = calloc((size_t)n_sources + n_destinations + 1, sizeof *op->edges))) {
        return UCC_ERR_NO_MEMORY;
    }
    uccx_edge_t *sends = op->edges, *recvs = sends + n_destinations;
    op->neighborhood = (uccx_neighborhood_t){sends, recvs, list_edges(op, call, true, sends),
                                             list_edges(op, call, false, recvs)};
    return UCC_OK;
}
