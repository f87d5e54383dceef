/* An ordinary OpenSHMEM program that checks every collective which Open MPI can hand to UCC. */
#include <shmem.h>

#include <stdio.h>

enum { MAX_PES = 4, MAX_COUNT = 5000, ROOM = MAX_PES * MAX_COUNT };

static long sync_array[SHMEM_SYNC_SIZE], work[ROOM];
static long *in, *out;
static int me, size;

static long value(int pe, int index)
{
    return 1000000L * pe + index;
}

static void prepare(void)
{
    for (int i = 0; i < ROOM; i++) {
        in[i] = value(me, i);
        out[i] = -1;
    }
    shmem_barrier_all();
}

static void expect(const char *name, int index, long want)
{
    if (out[index] != want) {
        fprintf(stderr, "%s: element %d is %ld, not %ld\n", name, index, out[index], want);
        shmem_global_exit(1);
    }
}

static void check(int count)
{
    int next = (me + 1) % size, root = size - 1;
    prepare();
    shmem_long_p(out, value(me, count), next);
    shmem_barrier(0, 0, size, sync_array);
    expect("barrier", 0, value((me + size - 1) % size, count));

    prepare();
    shmem_long_sum_to_all(out, in, count, 0, 0, size, work, sync_array);
    for (int i = 0; i < count; i++) {
        expect("reduction", i, value(size * (size - 1) / 2, size * i));
    }
    prepare();
    shmem_broadcast64(out, in, count, root, 0, 0, size, sync_array);
    for (int i = 0; me != root && i < count; i++) {
        expect("broadcast", i, value(root, i));
    }
    prepare();
    shmem_fcollect64(out, in, count, 0, 0, size, sync_array);
    for (int i = 0; i < size * count; i++) {
        expect("collect", i, value(i / count, i % count));
    }
    prepare();
    shmem_alltoall64(out, in, count, 0, 0, size, sync_array);
    for (int i = 0; i < size * count; i++) {
        expect("alltoall", i, value(i / count, me * count + i % count));
    }
}

int main(void)
{
    for (int i = 0; i < SHMEM_SYNC_SIZE; i++) {
        sync_array[i] = SHMEM_SYNC_VALUE;
    }
    shmem_init();
    me = shmem_my_pe();
    size = shmem_n_pes();
    in = shmem_malloc(ROOM * sizeof(long));
    out = shmem_malloc(ROOM * sizeof(long));
    check(3);
    check(MAX_COUNT);
    shmem_free(in);
    shmem_free(out);
    shmem_finalize();
    puts("all right");
    return 0;
}
