/* The MPI functions that are intercepted, each with its number of arguments. */
#pragma once

// clang-format off
#define THREE_FORMS(each, Name, name, suffix, n, n_plus_1, n_plus_2) \
    each(Name##suffix, n) each(I##name##suffix, n_plus_1) each(Name##_init##suffix, n_plus_2)

#define DATA_COLLECTIVES(forms, each, suffix) \
    forms(each, Allgather, allgather, suffix, 7, 8, 9) \
    forms(each, Allgatherv, allgatherv, suffix, 8, 9, 10) \
    forms(each, Allreduce, allreduce, suffix, 6, 7, 8) \
    forms(each, Alltoall, alltoall, suffix, 7, 8, 9) \
    forms(each, Alltoallv, alltoallv, suffix, 9, 10, 11) \
    forms(each, Alltoallw, alltoallw, suffix, 9, 10, 11) \
    forms(each, Bcast, bcast, suffix, 5, 6, 7) \
    forms(each, Exscan, exscan, suffix, 6, 7, 8) \
    forms(each, Gather, gather, suffix, 8, 9, 10) \
    forms(each, Gatherv, gatherv, suffix, 9, 10, 11) \
    forms(each, Neighbor_allgather, neighbor_allgather, suffix, 7, 8, 9) \
    forms(each, Neighbor_allgatherv, neighbor_allgatherv, suffix, 8, 9, 10) \
    forms(each, Neighbor_alltoall, neighbor_alltoall, suffix, 7, 8, 9) \
    forms(each, Neighbor_alltoallv, neighbor_alltoallv, suffix, 9, 10, 11) \
    forms(each, Neighbor_alltoallw, neighbor_alltoallw, suffix, 9, 10, 11) \
    forms(each, Reduce, reduce, suffix, 7, 8, 9) \
    forms(each, Reduce_scatter, reduce_scatter, suffix, 6, 7, 8) \
    forms(each, Reduce_scatter_block, reduce_scatter_block, suffix, 6, 7, 8) \
    forms(each, Scan, scan, suffix, 6, 7, 8) \
    forms(each, Scatter, scatter, suffix, 8, 9, 10) \
    forms(each, Scatterv, scatterv, suffix, 9, 10, 11)

/* Programs such as mpi4py look for a function before they use it, so none is made up. */
#ifdef FOR_OPENMPI
#define FAMILY_ENTRY_POINTS(each) each(Request_c2f, 1)
#else
#define FAMILY_ENTRY_POINTS(each) \
    DATA_COLLECTIVES(THREE_FORMS, each, _c) \
    each(Request_get_status_all, 4) each(Request_get_status_any, 5) each(Request_get_status_some, 5)
#endif

#define ENTRY_POINTS(each) \
    THREE_FORMS(each, Barrier, barrier, , 1, 2, 3) \
    DATA_COLLECTIVES(THREE_FORMS, each, ) \
    FAMILY_ENTRY_POINTS(each) \
    each(Init, 2) each(Init_thread, 4) \
    each(Comm_create, 3) each(Comm_create_from_group, 5) each(Comm_split, 4) \
    each(Comm_split_type, 5) each(Cart_create, 6) each(Cart_sub, 3) each(Graph_create, 6) \
    each(Dist_graph_create, 9) each(Dist_graph_create_adjacent, 10) \
    each(Comm_create_group, 4) each(Intercomm_merge, 3) \
    each(Op_free, 1) each(Type_free, 1) \
    each(Wait, 2) each(Waitall, 3) each(Waitany, 4) each(Waitsome, 5) \
    each(Test, 3) each(Testall, 4) each(Testany, 5) each(Testsome, 5) \
    each(Request_get_status, 3) each(Request_free, 1) each(Start, 1) each(Startall, 2) \
    each(Send, 6) each(Ssend, 6) each(Recv, 7) each(Sendrecv, 12) \
    each(Probe, 4) each(Mprobe, 5) each(Iprobe, 5) each(Improbe, 6)
// clang-format on

#define ENTRY_ENUMERATOR(name, n) ENTRY_##name,
typedef enum { ENTRY_POINTS(ENTRY_ENUMERATOR) N_ENTRY_POINTS } entry_point_t;

#define ENTRY_NAME(name, n) "MPI_" #name,

typedef void (*function_t)(void);

#define EXPORTED __attribute__((visibility("default")))

/*
 * The interposer exports tutti_MPI_X for each entry point, tutti_fortran_MPI_X where calls from
 * the Fortran bindings need more, and under this name a table that the loader fills with MPI's own.
 */
#define NEXT_TABLE_SYMBOL "tutti_mpi_next"
