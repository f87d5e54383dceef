/* An ordinary MPI program that checks every collective which Open MPI can hand to UCC. */
#include <mpi.h>

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MAX_RANKS = 4, MAX_COUNT = 20000, ROOM = MAX_RANKS * (MAX_COUNT + MAX_RANKS), GAP = -1 };

static int in[ROOM], out[ROOM];
static int rank, size, root;
static bool blocking;
static MPI_Comm comm;
static const char *running;

/* Runs MPI_Name, or MPI_Iname and a wait. */
#define RUN(Name, name, ...)                                                                       \
    do {                                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        prepare(#name);                                                                            \
        blocking ? MPI_##Name(__VA_ARGS__) : MPI_I##name(__VA_ARGS__, &request);                   \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                     \
    } while (0)

static int value(int of_rank, int index)
{
    return 1000000 * of_rank + index;
}

static void prepare(const char *name)
{
    running = name;
    for (int i = 0; i < ROOM; i++) {
        in[i] = value(rank, i);
    }
    memset(out, GAP, sizeof(out));
}

static void expect(int index, int got, int want)
{
    if (got != want) {
        fprintf(stderr, "%s: element %d is %d, not %d\n", running, index, got, want);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void expect_block(const int *got, int count, int from, int first)
{
    for (int i = 0; i < count; i++) {
        expect(i, got[i], value(from, first + i));
    }
}

static void expect_sums(int count, int first)
{
    for (int i = 0; i < count; i++) {
        expect(i, out[i], value(size * (size - 1) / 2, size * (first + i)));
    }
    expect(count, out[count], GAP);
}

static void check_equal_blocks(int count)
{
    RUN(Barrier, barrier, comm);
    RUN(Bcast, bcast, in, count, MPI_INT, root, comm);
    expect_block(in, count, root, 0);
    RUN(Allreduce, allreduce, in, out, count, MPI_INT, MPI_SUM, comm);
    expect_sums(count, 0);
    RUN(Allreduce, allreduce, MPI_IN_PLACE, in, count, MPI_INT, MPI_MAX, comm);
    expect_block(in, count, size - 1, 0);
    RUN(Reduce, reduce, in, out, count, MPI_INT, MPI_SUM, root, comm);
    expect_sums(rank == root ? count : 0, 0);
    RUN(Reduce_scatter_block, reduce_scatter_block, in, out, count, MPI_INT, MPI_SUM, comm);
    expect_sums(count, rank * count);
    RUN(Scatter, scatter, in, count, MPI_INT, out, count, MPI_INT, root, comm);
    expect_block(out, count, root, rank * count);
    RUN(Gather, gather, in, count, MPI_INT, out, count, MPI_INT, root, comm);
    for (int peer = 0; rank == root && peer < size; peer++) {
        expect_block(out + peer * count, count, peer, 0);
    }
    RUN(Allgather, allgather, in, count, MPI_INT, out, count, MPI_INT, comm);
    for (int peer = 0; peer < size; peer++) {
        expect_block(out + peer * count, count, peer, 0);
    }
    RUN(Alltoall, alltoall, in, count, MPI_INT, out, count, MPI_INT, comm);
    for (int peer = 0; peer < size; peer++) {
        expect_block(out + peer * count, count, peer, rank * count);
    }
}

static void check_vectors(int count)
{
    int counts[MAX_RANKS], places[MAX_RANKS], mine[MAX_RANKS], before = 0;
    for (int peer = 0; peer < MAX_RANKS; peer++) {
        counts[peer] = count + peer;
        places[peer] = (size - 1 - peer) * (count + size);
        mine[peer] = count + rank;
        before += peer < rank ? counts[peer] : 0;
    }
    RUN(Reduce_scatter, reduce_scatter, in, out, counts, MPI_INT, MPI_SUM, comm);
    expect_sums(counts[rank], before);
    RUN(Scatterv, scatterv, in, counts, places, MPI_INT, out, counts[rank], MPI_INT, root, comm);
    expect_block(out, counts[rank], root, places[rank]);
    RUN(Gatherv, gatherv, in, counts[rank], MPI_INT, out, counts, places, MPI_INT, root, comm);
    for (int peer = 0; rank == root && peer < size; peer++) {
        expect_block(out + places[peer], counts[peer], peer, 0);
    }
    RUN(Allgatherv, allgatherv, in, counts[rank], MPI_INT, out, counts, places, MPI_INT, comm);
    for (int peer = 0; peer < size; peer++) {
        expect_block(out + places[peer], counts[peer], peer, 0);
        expect(counts[peer], out[places[peer] + counts[peer]], GAP);
    }
    RUN(Alltoallv, alltoallv, in, mine, places, MPI_INT, out, counts, places, MPI_INT, comm);
    for (int peer = 0; peer < size; peer++) {
        expect_block(out + places[peer], counts[peer], peer, places[rank]);
    }
}

int main(int argc, char **argv)
{
    MPI_Comm comms[3] = {MPI_COMM_WORLD};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &comms[2]);
    for (int i = 0; i < 3 * 4; i++) {
        comm = comms[i / 4];
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &size);
        root = i % size;
        blocking = i & 1;
        check_equal_blocks(i & 2 ? MAX_COUNT : 3);
        check_vectors(i & 2 ? MAX_COUNT : 3);
    }
    /* Completes only if the library calls back although there is nothing to do. */
    blocking = false;
    RUN(Allgather, allgather, in, 0, MPI_INT, out, 0, MPI_INT, comm);
    MPI_Comm_free(&comms[1]);
    MPI_Comm_free(&comms[2]);
    MPI_Finalize();
    puts("all right");
    return 0;
}
