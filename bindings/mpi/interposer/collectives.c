/*
 * The collectives' entry points. Each collective is described once, by its parameters and the
 * call_t that they make; the macros at the end give it its blocking, nonblocking and persistent
 * forms, with int counts and with large ones.
 */
#include "fortran.h"
#include "shortcut.h"

// clang-format off
#define INTEGERS(array) {array, sizeof *(array)}

/* The ways to pass a buffer: PARAMS, ARGS, and the buffer_t. */
#define EQUAL_PARAMS(p, count_t, place_t) p##_base, count_t p##_count, MPI_Datatype p##_type
#define EQUAL_ARGS(p) p##_base, p##_count, p##_type
#define EQUAL(p) {p##_base, p##_count, p##_type}

#define VECTOR_PARAMS(p, count_t, place_t) \
    p##_base, const count_t *p##_counts, const place_t *p##_places, MPI_Datatype p##_type
#define VECTOR_ARGS(p) p##_base, p##_counts, p##_places, p##_type
#define VECTOR(p) {p##_base, 0, p##_type, INTEGERS(p##_counts), INTEGERS(p##_places)}

#define TYPED_PARAMS(p, count_t, place_t) \
    p##_base, const count_t *p##_counts, const place_t *p##_places, const MPI_Datatype *p##_types
#define TYPED_ARGS(p) p##_base, p##_counts, p##_places, p##_types
#define TYPED(p) \
    {p##_base, 0, MPI_DATATYPE_NULL, INTEGERS(p##_counts), INTEGERS(p##_places), p##_types, true}

#define UNWRAP(...) __VA_ARGS__

#define DEFINE_STARTER(name, form, params, args, ...) \
    INTERCEPT(name, UNWRAP params, MPI_Request *request) \
    { \
        int result = serve(ENTRY_##name, &(call_t){__VA_ARGS__}, form, request); \
        return result != LEFT_TO_MPI ? result \
                                     : NEXT_LIKE(tutti_MPI_##name, name)(UNWRAP args, request); \
    } \
    FORTRAN_STARTER(name, form, params, args, __VA_ARGS__)

#ifdef FOR_OPENMPI
#define FORTRAN_STARTER(name, form, params, args, ...) \
    EXPORTED int tutti_fortran_MPI_##name(UNWRAP params, MPI_Request *request); \
    EXPORTED int tutti_fortran_MPI_##name(UNWRAP params, MPI_Request *request) \
    { \
        int result = serve(ENTRY_##name, &(call_t){__VA_ARGS__}, form, request); \
        if (result == MPI_SUCCESS) { \
            fortran_disguise_request(request, form); \
        } \
        return result != LEFT_TO_MPI ? result \
                                     : NEXT_LIKE(tutti_MPI_##name, name)(UNWRAP args, request); \
    }
#else
#define FORTRAN_STARTER(name, form, params, args, ...)
#endif

/* The general way is a function apart, so that the shortcut needs no call_t in memory. */
#define DEFINE_FORMS(Name, name, suffix, params, args, ...) \
    static __attribute__((noinline)) int serve_##name##suffix(UNWRAP params) \
    { \
        int result = serve(ENTRY_##Name##suffix, &(call_t){__VA_ARGS__}, FORM_BLOCKING, NULL); \
        return result != LEFT_TO_MPI \
                   ? result : NEXT_LIKE(serve_##name##suffix, Name##suffix)(UNWRAP args); \
    } \
    INTERCEPT(Name##suffix, UNWRAP params) \
    { \
        int result = shortcut(ENTRY_##Name##suffix, (call_t){__VA_ARGS__}); \
        return likely(result != LEFT_TO_MPI) ? result : serve_##name##suffix(UNWRAP args); \
    } \
    DEFINE_STARTER(I##name##suffix, FORM_NONBLOCKING, params, args, __VA_ARGS__) \
    DEFINE_STARTER(Name##_init##suffix, FORM_PERSISTENT, (UNWRAP params, MPI_Info info), \
                   (UNWRAP args, info), __VA_ARGS__)

/* `width` is (suffix, the type of a count, the type of a displacement). */
#define SUFFIX_OF(suffix, count_t, place_t) suffix
#define COUNT_OF(suffix, count_t, place_t) count_t
#define PLACE_OF(suffix, count_t, place_t) place_t
#define DEFINE(...) DEFINE_FORMS(__VA_ARGS__)

#define BOTH_PARAMS(width, SEND, RECV) \
    const void *SEND##_PARAMS(send, COUNT_OF width, PLACE_OF width), \
    void *RECV##_PARAMS(recv, COUNT_OF width, PLACE_OF width)

#define UNROOTED(width, Name, name, kind, is_vector, SEND, RECV) \
    DEFINE(Name, name, SUFFIX_OF width, (BOTH_PARAMS(width, SEND, RECV), MPI_Comm comm), \
           (SEND##_ARGS(send), RECV##_ARGS(recv), comm), \
           kind, is_vector, SEND(send), RECV(recv), .comm = comm)

#define ROOTED(width, Name, name, kind, is_vector, SEND, RECV) \
    DEFINE(Name, name, SUFFIX_OF width, (BOTH_PARAMS(width, SEND, RECV), int root, MPI_Comm comm), \
           (SEND##_ARGS(send), RECV##_ARGS(recv), root, comm), \
           kind, is_vector, SEND(send), RECV(recv), .root = root, .comm = comm)

#define REDUCING(width, Name, name, kind) \
    DEFINE(Name, name, SUFFIX_OF width, \
           (const void *send, void *EQUAL_PARAMS(recv, COUNT_OF width, ), MPI_Op op, MPI_Comm comm), \
           (send, EQUAL_ARGS(recv), op, comm), kind, false, {send}, EQUAL(recv), op, .comm = comm)

#define DEFINE_COLLECTIVES(width, width_in_bytes) \
    DEFINE(Bcast, bcast, SUFFIX_OF width, \
           (void *EQUAL_PARAMS(data, COUNT_OF width, ), int root, MPI_Comm comm), \
           (EQUAL_ARGS(data), root, comm), \
           KIND_BCAST, false, EQUAL(data), .root = root, .comm = comm) \
    ROOTED(width, Gather, gather, KIND_GATHER, false, EQUAL, EQUAL) \
    ROOTED(width, Gatherv, gatherv, KIND_GATHER, true, EQUAL, VECTOR) \
    ROOTED(width, Scatter, scatter, KIND_SCATTER, false, EQUAL, EQUAL) \
    ROOTED(width, Scatterv, scatterv, KIND_SCATTER, true, VECTOR, EQUAL) \
    UNROOTED(width, Allgather, allgather, KIND_ALLGATHER, false, EQUAL, EQUAL) \
    UNROOTED(width, Allgatherv, allgatherv, KIND_ALLGATHER, true, EQUAL, VECTOR) \
    UNROOTED(width, Alltoall, alltoall, KIND_ALLTOALL, false, EQUAL, EQUAL) \
    UNROOTED(width, Alltoallv, alltoallv, KIND_ALLTOALL, true, VECTOR, VECTOR) \
    UNROOTED(width, Alltoallw, alltoallw, KIND_ALLTOALL, true, TYPED, TYPED) \
    UNROOTED(width, Neighbor_allgather, neighbor_allgather, KIND_NEIGHBOR_ALLGATHER, false, \
             EQUAL, EQUAL) \
    UNROOTED(width, Neighbor_allgatherv, neighbor_allgatherv, KIND_NEIGHBOR_ALLGATHER, true, \
             EQUAL, VECTOR) \
    UNROOTED(width, Neighbor_alltoall, neighbor_alltoall, KIND_NEIGHBOR_ALLTOALL, false, \
             EQUAL, EQUAL) \
    UNROOTED(width, Neighbor_alltoallv, neighbor_alltoallv, KIND_NEIGHBOR_ALLTOALL, true, \
             VECTOR, VECTOR) \
    UNROOTED(width_in_bytes, Neighbor_alltoallw, neighbor_alltoallw, KIND_NEIGHBOR_ALLTOALL, true, \
             TYPED, TYPED) \
    DEFINE(Reduce, reduce, SUFFIX_OF width, \
           (const void *send, void *EQUAL_PARAMS(recv, COUNT_OF width, ), MPI_Op op, int root, \
            MPI_Comm comm), \
           (send, EQUAL_ARGS(recv), op, root, comm), \
           KIND_REDUCE, false, {send}, EQUAL(recv), op, root, comm) \
    REDUCING(width, Allreduce, allreduce, KIND_ALLREDUCE) \
    REDUCING(width, Reduce_scatter_block, reduce_scatter_block, KIND_REDUCE_SCATTER) \
    REDUCING(width, Scan, scan, KIND_SCAN) \
    REDUCING(width, Exscan, exscan, KIND_EXSCAN) \
    DEFINE(Reduce_scatter, reduce_scatter, SUFFIX_OF width, \
           (const void *send, void *recv, const COUNT_OF width *counts, MPI_Datatype type, \
            MPI_Op op, MPI_Comm comm), \
           (send, recv, counts, type, op, comm), \
           KIND_REDUCE_SCATTER, true, {send}, {recv, 0, type, INTEGERS(counts)}, op, .comm = comm)

DEFINE(Barrier, barrier, , (MPI_Comm comm), (comm), KIND_BARRIER, .comm = comm)
DEFINE_COLLECTIVES((, int, int), (, int, MPI_Aint))
#ifndef FOR_OPENMPI
DEFINE_COLLECTIVES((_c, MPI_Count, MPI_Aint), (_c, MPI_Count, MPI_Aint))
#endif
// clang-format on
