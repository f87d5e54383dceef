/* What MPI programs do, legally or not, and get away with under UCC. */
#include <mpi.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define EXPECT(condition)                                                                          \
    ((condition) ? 0                                                                               \
                 : (fprintf(stderr, "rank %d, line %d: not %s\n", rank, __LINE__, #condition),     \
                    MPI_Abort(WORLD, 1)))

enum { MAX_RANKS = 4, MAX_COUNT = 20000, ROOM = 2 * MAX_RANKS * MAX_COUNT, GAP = -1 };

static int in[ROOM], out[ROOM], counts[MAX_RANKS], places[MAX_RANKS];
static int rank, size;

/* Blocks of `count` ints, `stride` apart. */
static void prepare(int count, int stride)
{
    for (int i = 0; i < ROOM; i++) {
        in[i] = 1000000 * rank + i;
    }
    memset(out, GAP, sizeof out);
    for (int peer = 0; peer < size; peer++) {
        counts[peer] = count;
        places[peer] = peer * stride;
    }
}

static void expect_from(const int *got, int count, int peer, int first)
{
    for (int i = 0; i < count; i++) {
        EXPECT(got[i] == 1000000 * peer + first + i);
    }
}

/* Rank 0 alone has a derived type, and so never calls the library. */
static void mix_datatypes(void)
{
    int count = rank ? 4 : 1;
    MPI_Datatype type = MPI_INT;
    MPI_Request request;

    if (rank == 0) {
        MPI_Type_contiguous(4, MPI_INT, &type);
        MPI_Type_commit(&type);
    }
    prepare(count, count);
    MPI_Scatter(in, count, type, out, 4, MPI_INT, 0, WORLD);
    expect_from(out, 4, 0, 4 * rank);
    MPI_Scatter(in + 100, 4, MPI_INT, out, 4, MPI_INT, 0, WORLD);
    expect_from(out, 4, 0, 100 + 4 * rank);

    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, in, count, type, WORLD);
    for (int peer = 0; peer < size; peer++) {
        expect_from(&in[places[peer] * 4 / count], 4, peer, 4 * rank);
    }
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_INT, in, counts, places, type, WORLD);
    expect_from(in, 4 * size, rank, 0);

    MPI_Iallgather(in, 0, type, out, 0, type, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bcast(in, 4, MPI_INT, 0, WORLD);
    expect_from(in, 4, 0, 0);
}

static void expect_roomy_blocks(int count, int first, int untouched)
{
    for (int peer = 0; peer < size; peer++) {
        expect_from(out + places[peer], count, peer, first);
        EXPECT(!untouched || out[places[peer] + count] == GAP);
    }
}

static void leave_room(int count)
{
    int room = 2 * count, exact[MAX_RANKS] = {count, count, count, count}, root = size - 1;
    MPI_Request request;

    prepare(room, room);
    MPI_Gatherv(in, count, MPI_INT, out, counts, places, MPI_INT, root, WORLD);
    if (rank == root) {
        expect_roomy_blocks(count, 0, 1);
    }
    prepare(room, count); /* each block's room covers the next block */
    MPI_Igatherv(in, count, MPI_INT, out, counts, places, MPI_INT, root, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == root) {
        expect_roomy_blocks(count, 0, 0);
    }
    prepare(room, room);
    MPI_Gather(in, count, MPI_INT, out, room, MPI_INT, root, WORLD);
    if (rank == root) {
        expect_roomy_blocks(count, 0, 1);
    }
    prepare(room, room);
    MPI_Scatterv(in, exact, places, MPI_INT, out, room, MPI_INT, root, WORLD);
    expect_from(out, count, root, places[rank]);
    EXPECT(out[count] == GAP);
    prepare(room, room);
    counts[rank] = count; /* Open MPI checks this one itself */
    MPI_Alltoallv(in, exact, places, MPI_INT, out, counts, places, MPI_INT, WORLD);
    expect_roomy_blocks(count, places[rank], 1);
    prepare(room, room);
    MPI_Allgatherv(in, count, MPI_INT, out, counts, places, MPI_INT, WORLD);
    expect_roomy_blocks(count, 0, 0);
    prepare(room, room);
    MPI_Allgather(in, count, MPI_INT, out, room, MPI_INT, WORLD);
    expect_roomy_blocks(count, 0, 0);
}

static void go_backwards(int count)
{
    const int middle = ROOM / 2;

    for (int call = 0; call < 3; call++) {
        prepare(count, -count);
        if (call == 0) {
            MPI_Allgatherv(in, count, MPI_INT, out + middle, counts, places, MPI_INT, WORLD);
        } else if (call == 1) {
            MPI_Gatherv(in, count, MPI_INT, out + middle, counts, places, MPI_INT, 0, WORLD);
        } else {
            MPI_Alltoallv(in + middle, counts, places, MPI_INT, out + middle, counts, places,
                          MPI_INT, WORLD);
        }
        for (int peer = 0; (call != 1 || rank == 0) && peer < size; peer++) {
            expect_from(out + middle + places[peer], count, peer,
                        call == 2 ? middle + places[rank] : 0);
        }
    }
    MPI_Scatterv(in + middle, counts, places, MPI_INT, out, count, MPI_INT, 0, WORLD);
    expect_from(out, count, 0, middle + places[rank]);
}

/*
 * Both reach the library as kinds of float128, though on x86-64 their formats differ. Open MPI
 * keeps MPI_LONG_DOUBLE to itself.
 */
static void sum_wide_reals(void)
{
    long double mine[2] = {rank + 1, -0.5L * (rank + 1)}, sum[2] = {0};

    MPI_Allreduce(mine, sum, 1, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SUM, WORLD);
    EXPECT(2 * sum[0] == size * (size + 1) && -2 * sum[1] == sum[0]);
#if defined(MPI_REAL16) && defined(__x86_64__)
    __float128 quad = rank + 1, total = 0;
    MPI_Allreduce(&quad, &total, 1, MPI_REAL16, MPI_SUM, WORLD);
    EXPECT(total == sum[0]);
#endif
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    mix_datatypes();
    for (int count = 2; count <= MAX_COUNT; count *= 100) {
        leave_room(count);
        go_backwards(count);
    }
    sum_wide_reals();
    MPI_Finalize();
    puts("all right");
    return 0;
}
