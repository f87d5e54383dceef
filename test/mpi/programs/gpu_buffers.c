/*
 * Collectives on GPU memory, under an MPI that knows nothing of GPUs and could not touch it.
 * In half of the rounds, the last rank has its buffers on the host. Each rank prints "all right" at
 * the end.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The CUDA driver's, which is preloaded or linked. */
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(void *address, size_t bytes);
int cuMemFree_v2(void *address);
int cuMemcpy(void *to, const void *from, size_t bytes);
int cuStreamSynchronize(void *stream);

#define WORLD MPI_COMM_WORLD
#define EXPECT(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

enum { POISON = -7 };

static int me, size, count;
static int *host, *in, *out; /* `count` ints for each rank, and a guard */

static void fail(int line, const char *condition)
{
    fprintf(stderr, "rank %d, %d ints, line %d: not %s\n", me, count, line, condition);
    exit(1);
}

static int input(int rank, int i)
{
    return i * 8 + rank;
}

static int sum_below(int rank, int i)
{
    return rank * i * 8 + rank * (rank - 1) / 2;
}

static size_t buffer_bytes(void)
{
    return (count * size + 1) * sizeof(int);
}

static void copy(int *to, const int *from)
{
    EXPECT(cuMemcpy(to, from, buffer_bytes()) == 0 && cuStreamSynchronize(NULL) == 0);
}

static void reset(void)
{
    for (int i = 0; i <= count * size; i++) {
        host[i] = input(me, i);
    }
    copy(in, host);
    for (int i = 0; i <= count * size; i++) {
        host[i] = POISON;
    }
    copy(out, host);
}

/* `expected` is an expression in i. */
#define EXPECT_OUTPUT(length, expected)                                                            \
    do {                                                                                           \
        copy(host, out);                                                                           \
        for (int i = 0; i <= count * size; i++) {                                                  \
            EXPECT(host[i] == (i < (length) ? (expected) : POISON));                               \
        }                                                                                          \
        reset();                                                                                   \
    } while (0)

/* Does not commute, and runs on the host. */
static void keep_left(void *left, void *right, int *length, MPI_Datatype *type)
{
    for (int i = 0; i < *length; i++) {
        ((int *)right)[i] = ((int *)left)[i];
    }
}

static void reduce(void)
{
    MPI_Request request;
    MPI_Op first;

    MPI_Allreduce(in, out, count, MPI_INT, MPI_SUM, WORLD);
    EXPECT_OUTPUT(count, sum_below(size, i));
    MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_OUTPUT(count, sum_below(size, i));
    MPI_Reduce_scatter_block(in, out, count, MPI_INT, MPI_SUM, WORLD);
    EXPECT_OUTPUT(count, sum_below(size, me * count + i));
    copy(out, in);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, out, count, MPI_INT, MPI_SUM, WORLD);
    copy(host, out);
    for (int i = 0; i <= count * size; i++) {
        EXPECT(host[i] == (i < count ? sum_below(size, me * count + i) : input(me, i)));
    }
    reset();
    MPI_Scan(in, out, count, MPI_INT, MPI_SUM, WORLD);
    EXPECT_OUTPUT(count, sum_below(me + 1, i));
    MPI_Exscan(in, out, count, MPI_INT, MPI_SUM, WORLD);
    EXPECT_OUTPUT(me ? count : 0, sum_below(me, i));
    MPI_Op_create(keep_left, 0, &first);
    MPI_Allreduce(in, out, count, MPI_INT, first, WORLD);
    EXPECT_OUTPUT(count, input(0, i));
    MPI_Op_free(&first);
}

static void move(MPI_Comm ring)
{
    int counts[8], places[8];
    MPI_Datatype block;

    for (int i = 0; i < size; i++) {
        counts[i] = 1;
        places[i] = i;
    }
    MPI_Type_contiguous(count, MPI_INT, &block);
    MPI_Type_commit(&block);
    MPI_Bcast(me ? out : in, 1, block, 0, WORLD);
    EXPECT_OUTPUT(me ? count : 0, input(0, i));
    MPI_Allgather(in, count, MPI_INT, out, 1, block, WORLD);
    EXPECT_OUTPUT(count * size, input(i / count, i % count));
    MPI_Alltoallv(in, counts, places, block, out, counts, places, block, WORLD);
    EXPECT_OUTPUT(count * size, input(i / count, me * count + i % count));
    MPI_Neighbor_allgather(in, count, MPI_INT, out, count, MPI_INT, ring);
    EXPECT_OUTPUT(2 * count, input((me + (i < count ? size - 1 : 1)) % size, i % count));
    MPI_Type_free(&block);
}

int main(int argc, char **argv)
{
    void *context;
    MPI_Comm ring;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_size(WORLD, &size);
    EXPECT(size > 1 && size <= 8);
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxPushCurrent_v2(context));
    for (int round = 0; round < 4; round++) {
        int is_on_gpu = round < 2 || me < size - 1;

        count = round % 2 ? 100000 : 3;
        host = malloc(buffer_bytes());
        if (is_on_gpu) {
            EXPECT(!cuMemAlloc_v2(&in, buffer_bytes()) && !cuMemAlloc_v2(&out, buffer_bytes()));
        } else {
            in = malloc(buffer_bytes());
            out = malloc(buffer_bytes());
        }
        reset();
        reduce();
        move(ring);
        if (is_on_gpu) {
            EXPECT(!cuMemFree_v2(in) && !cuMemFree_v2(out));
        } else {
            free(in);
            free(out);
        }
        free(host);
    }
    MPI_Comm_free(&ring);
    MPI_Finalize();
    puts("all right");
    return 0;
}
