/*
 * Times MPI collectives, so that one program measures every library that can sit under MPI.
 *
 *   mpi_latency BATCH_SECONDS COLLECTIVE:BYTES:DATATYPE[:FORM]...
 *
 * prints "case <tab> microseconds <tab> calls made" for each case, and then a column for each of
 * its 3 to 9 batches. The figure is their median, and each is the slowest rank's mean time per
 * call. Where PROBE_FILE names a page of zeros, two ranks time a cache line's round trip through
 * it, and a batch's column is "microseconds,nanoseconds before,nanoseconds after". Roots rotate, so
 * that rooted collectives cannot run ahead of their receivers. One word in every page of the input
 * changes before each call, and results are checked whole. BYTES is the vector for allreduce, bcast
 * and reduce, and one rank's block for the others; in the vector forms, blocks range from half of
 * that to one and a half times it.
 *
 * FORM is in_place; or malloc, for buffers 16 bytes into a page, as large ones from malloc are; or
 * one_root; or after_small, for an allreduce of 1 KiB before each call.
 *
 * The lines go to FIGURES_FILE if it is set, as mpirun may splice a library's warnings into stdout.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { BATCHES = 9, LEAST_BATCHES = 3, PAGE_BYTES = 4096, MAX_RANKS = 1024 };
enum { REDUCES = 1, SPLITS = 2, COLLECTS = 4, TO_ROOT = 8, FROM_ROOT = 16, VECTOR = 32 };

#define COLLECTIVES(X)                                                                             \
    X(barrier, 0)                                                                                  \
    X(allreduce, REDUCES)                                                                          \
    X(bcast, FROM_ROOT)                                                                            \
    X(reduce, REDUCES | TO_ROOT)                                                                   \
    X(allgather, COLLECTS)                                                                         \
    X(allgatherv, COLLECTS | VECTOR)                                                               \
    X(alltoall, SPLITS | COLLECTS)                                                                 \
    X(alltoallv, SPLITS | COLLECTS | VECTOR)                                                       \
    X(gather, COLLECTS | TO_ROOT)                                                                  \
    X(gatherv, COLLECTS | TO_ROOT | VECTOR)                                                        \
    X(scatter, SPLITS | FROM_ROOT)                                                                 \
    X(scatterv, SPLITS | FROM_ROOT | VECTOR)                                                       \
    X(reduce_scatter, REDUCES | SPLITS)                                                            \
    X(reduce_scatterv, REDUCES | SPLITS | VECTOR)
#define AS_CONSTANT(name, traits) CALL_##name,
#define AS_NAME(name, traits) #name,
#define AS_TRAITS(name, traits) traits,

typedef enum { COLLECTIVES(AS_CONSTANT) } collective_t;
static const char *const collective_names[] = {COLLECTIVES(AS_NAME) NULL};
static const unsigned collective_traits[] = {COLLECTIVES(AS_TRAITS)};

typedef enum { FLOAT32, FLOAT64, INT32, INT64, UINT8 } type_t;
static const char *const type_names[] = {"float32", "float64", "int32", "int64", "uint8", NULL};
static const size_t type_sizes[] = {4, 8, 4, 8, 1};

typedef enum { PLAIN, IN_PLACE, MALLOC, ONE_ROOT, AFTER_SMALL } form_t;
static const char *const form_names[] = {"", "in_place", "malloc", "one_root", "after_small", NULL};

typedef struct {
    const char *text;
    collective_t collective;
    unsigned traits;
    type_t type;
    MPI_Datatype mpi_type;
    form_t form;
    size_t count, input_count, output_count, per_page;
    unsigned mask; /* keeps sums within the type */
    int send_counts[MAX_RANKS], send_offsets[MAX_RANKS];
    int receive_counts[MAX_RANKS], receive_offsets[MAX_RANKS];
    char *in, *out;
    int calls;
} case_t;

static int rank, size;
static FILE *figures;

__attribute__((noreturn)) static void fail(const char *text, const char *problem)
{
    fprintf(stderr, "mpi_latency: rank %d: %s: %s\n", rank, text, problem);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static size_t pair_count(const case_t *c, int sender, int receiver)
{
    int which = (c->traits & COLLECTS ? sender : 0) + (c->traits & SPLITS ? receiver : 0);
    which -= which >= size ? size : 0;
    return c->traits & VECTOR ? (c->count + 1) / 2 + c->count * which / (size - 1) : c->count;
}

/* Small whole numbers: their sums are exact in any order. */
static unsigned input(const case_t *c, int owner, size_t i)
{
    unsigned change = i & (c->per_page - 1) ? 0 : c->calls % 97;
    return ((i * 7 + (size_t)owner * 13) % 251 + change) & c->mask;
}

static void fill(const case_t *c, size_t stride)
{
    for (size_t i = 0; i < c->input_count; i += stride) {
        unsigned value = input(c, rank, i);
        if (c->type == FLOAT32) {
            ((float *)c->in)[i] = (float)value;
        } else if (c->type == FLOAT64) {
            ((double *)c->in)[i] = value;
        } else if (c->type == INT32) {
            ((int32_t *)c->in)[i] = (int32_t)value;
        } else if (c->type == INT64) {
            ((int64_t *)c->in)[i] = value;
        } else {
            ((uint8_t *)c->in)[i] = (uint8_t)value;
        }
    }
}

static double output(const case_t *c, size_t i)
{
    return c->type == FLOAT32   ? ((float *)c->out)[i]
           : c->type == FLOAT64 ? ((double *)c->out)[i]
           : c->type == INT32   ? ((int32_t *)c->out)[i]
           : c->type == INT64   ? (double)((int64_t *)c->out)[i]
                                : ((uint8_t *)c->out)[i];
}

static int root_of(const case_t *c)
{
    return c->form == ONE_ROOT ? 0 : c->calls % size;
}

static void call(const case_t *c)
{
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype type = c->mpi_type;
    int root = root_of(c), n = (int)c->count;
    const void *in = c->form == IN_PLACE ? MPI_IN_PLACE : c->in;
    const int *sends = c->send_counts, *from = c->send_offsets;
    const int *receives = c->receive_counts, *to = c->receive_offsets;
    void *out = c->out;

    switch (c->collective) {
    case CALL_barrier:
        MPI_Barrier(world);
        break;
    case CALL_allreduce:
        MPI_Allreduce(in, out, n, type, MPI_SUM, world);
        break;
    case CALL_bcast:
        MPI_Bcast(rank == root ? c->in : out, n, type, root, world);
        break;
    case CALL_reduce:
        MPI_Reduce(rank == root ? in : c->in, out, n, type, MPI_SUM, root, world);
        break;
    case CALL_allgather:
        MPI_Allgather(in, n, type, out, n, type, world);
        break;
    case CALL_allgatherv:
        MPI_Allgatherv(in, sends[0], type, out, receives, to, type, world);
        break;
    case CALL_alltoall:
        MPI_Alltoall(in, n, type, out, n, type, world);
        break;
    case CALL_alltoallv:
        MPI_Alltoallv(in, sends, from, type, out, receives, to, type, world);
        break;
    case CALL_gather:
        MPI_Gather(rank == root ? in : c->in, n, type, out, n, type, root, world);
        break;
    case CALL_gatherv:
        MPI_Gatherv(rank == root ? in : c->in, sends[0], type, out, receives, to, type, root,
                    world);
        break;
    case CALL_scatter:
        MPI_Scatter(in, n, type, out, n, type, root, world);
        break;
    case CALL_scatterv:
        MPI_Scatterv(in, sends, from, type, out, receives[0], type, root, world);
        break;
    case CALL_reduce_scatter:
        MPI_Reduce_scatter_block(in, out, n, type, MPI_SUM, world);
        break;
    case CALL_reduce_scatterv:
        MPI_Reduce_scatter(in, out, sends, type, MPI_SUM, world);
        break;
    }
}

static void check_block(const case_t *c, int sender, size_t at)
{
    size_t first = 0, count = pair_count(c, sender, rank);

    for (int earlier = 0; c->traits & SPLITS && earlier < rank; earlier++) {
        first += pair_count(c, sender, earlier);
    }
    for (size_t i = 0; i < count; i++) {
        unsigned expected = input(c, sender, first + i);
        for (int other = 1; c->traits & REDUCES && other < size; other++) {
            expected += input(c, other, first + i);
        }
        if (output(c, at + i) != expected) {
            fail(c->text, "a wrong result");
        }
    }
}

static void check(case_t *c)
{
    if (c->form == IN_PLACE) { /* the timed calls have fed on their own results */
        c->calls++;
        fill(c, 1);
        call(c);
    }
    int root = root_of(c);
    if (rank == root ? c->collective == CALL_bcast : (c->traits & TO_ROOT) != 0) {
        return;
    }
    if (!(c->traits & COLLECTS)) {
        check_block(c, c->traits & FROM_ROOT ? root : 0, 0);
    }
    for (int sender = 0; c->traits & COLLECTS && sender < size; sender++) {
        check_block(c, sender, c->receive_offsets[sender]);
    }
}

static double time_batch(case_t *c, int calls)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < calls; i++) {
        c->calls++;
        fill(c, c->per_page);
        if (c->form == AFTER_SMALL) {
            static float zeros[256];
            MPI_Allreduce(MPI_IN_PLACE, zeros, 256, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        }
        call(c);
    }
    double seconds = (MPI_Wtime() - start) / calls;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int index_of(const char *text, const char *name, const char *const *names)
{
    for (int i = 0; names[i]; i++) {
        if (strcmp(name, names[i]) == 0) {
            return i;
        }
    }
    fail(text, "an unknown collective, datatype or form");
}

static void parse(const char *text, case_t *c)
{
    const MPI_Datatype mpi_types[] = {MPI_FLOAT, MPI_DOUBLE, MPI_INT32_T, MPI_INT64_T, MPI_UINT8_T};
    char collective[32], type[32], form[32] = "";
    size_t bytes;

    if (sscanf(text, "%31[^:]:%zu:%31[^:]:%31s", collective, &bytes, type, form) < 3 ||
        bytes > INT32_MAX / 2 / (size_t)size) {
        fail(text, "not COLLECTIVE:BYTES:DATATYPE[:FORM], or too large");
    }
    *c = (case_t){
        .text = text,
        .collective = index_of(text, collective, collective_names),
        .type = index_of(text, type, type_names),
        .form = index_of(text, form, form_names),
    };
    c->traits = collective_traits[c->collective];
    c->mpi_type = mpi_types[c->type];
    c->count = bytes / type_sizes[c->type];
    c->per_page = PAGE_BYTES / type_sizes[c->type];
    for (c->mask = 511; c->type == UINT8 && c->mask * size > UINT8_MAX;) {
        c->mask /= 2;
    }
    if (c->form == IN_PLACE && (c->traits & (SPLITS | COLLECTS)) == SPLITS) {
        fail(text, "has no in-place form here");
    }
}

static size_t offset_in_page(const case_t *c)
{
    return c->form == MALLOC ? 16 : 0;
}

static char *allocate(const case_t *c, size_t count)
{
    size_t bytes = (count * type_sizes[c->type] / PAGE_BYTES + 2) * PAGE_BYTES;
    char *buffer = aligned_alloc(PAGE_BYTES, bytes);
    if (!buffer) {
        fail(c->text, "out of memory");
    }
    return (char *)memset(buffer, 0xa5, bytes) + offset_in_page(c);
}

static void lay_out(case_t *c)
{
    size_t sent = 0, received = 0;

    for (int peer = 0; peer < size; peer++) {
        c->send_offsets[peer] = (int)sent;
        c->receive_offsets[peer] = (int)received;
        sent += c->send_counts[peer] = (int)pair_count(c, rank, peer);
        received += c->receive_counts[peer] = (int)pair_count(c, peer, rank);
    }
    c->input_count = c->traits & SPLITS ? sent : pair_count(c, rank, 0);
    c->output_count = c->traits & COLLECTS ? received : pair_count(c, 0, rank);
    c->out = allocate(c, c->output_count);
    size_t own = c->input_count < c->output_count ? c->receive_offsets[rank] : 0;
    c->in = c->form == IN_PLACE ? c->out + own * type_sizes[c->type] : allocate(c, c->input_count);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The ranks take turns to raise a counter. 0 without one. */
static double round_trip_nanoseconds(void)
{
    enum { TRIPS = 100 };
    static atomic_long *counter;
    const char *path = getenv("PROBE_FILE");
    double least = 0;

    if (path && size == 2 && !counter &&
        (counter = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR),
                        0)) == MAP_FAILED) {
        fail(path, "cannot be mapped");
    }
    for (int attempt = 0; counter && attempt < 3; attempt++) {
        double start = MPI_Wtime();
        for (int trip = 0; trip < TRIPS; trip++) {
            long seen;
            while ((seen = *counter) % 2 != rank) {
            }
            *counter = seen + 1;
        }
        double each = (MPI_Wtime() - start) * 1e9 / TRIPS;
        least = attempt == 0 || each < least ? each : least;
    }
    return least;
}

static void measure(case_t *c, double batch_seconds)
{
    double seconds[BATCHES], sorted[BATCHES], trips[BATCHES + 1], total = 0;
    int batches = 0, calls = size;

    fill(c, 1);
    time_batch(c, size);
    check(c);
    /* In two steps, since a few calls are a poor guide. */
    double each = time_batch(c, size);
    if (each * size < batch_seconds) {
        each = time_batch(c, size + (int)(batch_seconds / 4 / each));
        calls += (int)(batch_seconds / each);
    }
    trips[0] = round_trip_nanoseconds();
    while (batches < BATCHES &&
           (batches < LEAST_BATCHES || batches % 2 == 0 || total < 2 * BATCHES * batch_seconds)) {
        sorted[batches] = seconds[batches] = time_batch(c, calls);
        total += seconds[batches++] * calls;
        trips[batches] = round_trip_nanoseconds();
    }
    check(c);
    qsort(sorted, batches, sizeof *sorted, ascending);
    if (rank == 0) {
        fprintf(figures, "%s\t%.3f\t%d", c->text, sorted[batches / 2] * 1e6, c->calls);
        for (int i = 0; i < batches; i++) {
            fprintf(figures, "\t%.3f,%.0f,%.0f", seconds[i] * 1e6, trips[i], trips[i + 1]);
        }
        fputc('\n', figures);
        fflush(figures);
    }
}

int main(int argc, char **argv)
{
    const char *path = getenv("FIGURES_FILE");

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc < 3 || size < 2 || size > MAX_RANKS) {
        fail("usage", "mpirun -np 2..1024 mpi_latency BATCH_SECONDS CASE...");
    }
    figures = path && rank == 0 ? fopen(path, "w") : stdout;
    if (!figures) {
        fail(path, "cannot be written");
    }
    for (int i = 2; i < argc; i++) {
        static case_t c;
        parse(argv[i], &c);
        lay_out(&c);
        measure(&c, strtod(argv[1], NULL));
        free(c.form == IN_PLACE ? NULL : c.in - offset_in_page(&c));
        free(c.out - offset_in_page(&c));
    }
    return MPI_Finalize();
}
