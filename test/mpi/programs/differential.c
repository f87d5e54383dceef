/*
 * Runs seeded random collectives, and writes a digest of each one's buffers, gaps and margins
 * included, to the file PREFIX.RANK. The files must not depend on who ran the collectives.
 *   differential SEED CASES PREFIX mixed|alike [blocking]
 * With "mixed", each rank and side has its own datatype for the same data, which most MPIs get
 * wrong somewhere. With "blocking" it calls no other form. With LARGE_COUNTS it calls the _c forms.
 */
#include <mpi.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(Name) MPI_##Name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(Name) MPIX_##Name##_init
#endif

#ifdef LARGE_COUNTS
typedef MPI_Count count_t;
typedef MPI_Aint place_t;
#define CALL(Name, name, ...)                                                                      \
    CALL_ONE_OF(#Name, MPI_##Name##_c, MPI_I##name##_c, MPI_##Name##_init_c, __VA_ARGS__)
#else
typedef int count_t;
typedef int place_t;
#define CALL(Name, name, ...)                                                                      \
    CALL_ONE_OF(#Name, MPI_##Name, MPI_I##name, PERSISTENT(Name), __VA_ARGS__)
#endif

#define CALL_ONE_OF(name, blocking, nonblocking, persistent, ...)                                  \
    (c->title = name, c->form == BLOCKING ? blocking(__VA_ARGS__)                                  \
                      : c->form == NONBLOCKING                                                     \
                          ? nonblocking(__VA_ARGS__, &c->request)                                  \
                          : persistent(__VA_ARGS__, MPI_INFO_NULL, &c->request))

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { MAX_BLOCKS = 8, MARGIN = 256, POISON = 0xa5, IN_FLIGHT = 4, N_SHAPES = 8 };
enum { BLOCKING, NONBLOCKING, PERSISTENT_FORM };

typedef struct {
    char kind; /* i, u, b for a truth value, or f; 0 ends the list */
    int size, offset;
} field_t;

typedef struct {
    MPI_Datatype type;
    const char *ops; /* arithmetic, sum and product, logical, bitwise, or location */
    int extent;
    field_t fields[3];
} element_t;

/* A buffer of blocks. Data comes in groups of four ints, which each rank describes in its own way.
 */
typedef struct {
    unsigned char *memory;
    size_t bytes, compared;
    void *base;
    MPI_Datatype types[MAX_BLOCKS];
    int n_types;
    count_t counts[MAX_BLOCKS];
    place_t places[MAX_BLOCKS], byte_places[MAX_BLOCKS];
    MPI_Aint addresses[MAX_BLOCKS];
} buffer_t;

typedef struct {
    int number, drawn_form, form, rank, size, root, scale;
    const char *title;
    bool in_place, runs_again;
    uint64_t key; /* equal on all ranks */
    MPI_Comm comm;
    MPI_Request request;
    MPI_Op user_op;
    buffer_t send, recv;
    element_t element;
    count_t n_elements;
} case_t;

static int world_rank, world_size;
static uint64_t shared_state, own_state;
static FILE *digests;
static bool only_blocking, mixes_types;

static uint64_t mix(uint64_t a, uint64_t b)
{
    a = (a + b + 1) * UINT64_C(0x9e3779b97f4a7c15);
    a = (a ^ a >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
    return a ^ a >> 29;
}

/* Every rank draws the same from shared_state. */
static int draw(uint64_t *state, size_t bound)
{
    *state = mix(*state, 0);
    return (int)((*state >> 16) % bound);
}

/* ---- Buffers ---- */

static void allocate(buffer_t *buffer, size_t bytes, bool is_input)
{
    buffer->compared = buffer->bytes = bytes + 2 * MARGIN;
    buffer->memory = malloc(buffer->bytes);
    buffer->base = buffer->memory + MARGIN;
    memset(buffer->memory, POISON, buffer->bytes);
    for (size_t i = 0; is_input && i < buffer->bytes; i++) {
        buffer->memory[i] = draw(&own_state, 256);
    }
}

static MPI_Datatype resized(MPI_Datatype type, MPI_Aint lb, MPI_Aint extent)
{
    MPI_Datatype result;

    MPI_Type_create_resized(type, lb, extent, &result);
    MPI_Type_free(&type);
    return result;
}

/* A group takes at most eight ints. The last shape is for MPI_BOTTOM. */
static MPI_Datatype group_type(int shape, MPI_Aint address)
{
    MPI_Datatype type = MPI_INT;

    switch (shape) {
    case 0:
    case 1:
        return MPI_INT;
    case 2:
        MPI_Type_contiguous(4, MPI_INT, &type);
        break;
    case 3:
        MPI_Type_vector(4, 1, 2, MPI_INT, &type);
        break;
    case 4: /* without gaps, but out of order */
        MPI_Type_create_indexed_block(4, 1, (int[]){2, 0, 3, 1}, MPI_INT, &type);
        break;
    case 5:
        MPI_Type_create_hvector(2, 2, -4 * (MPI_Aint)sizeof(int), MPI_INT, &type);
        type = resized(type, -4 * (MPI_Aint)sizeof(int), 8 * sizeof(int));
        break;
    case 6:
        MPI_Type_create_hindexed(1, (int[]){4}, (MPI_Aint[]){2 * sizeof(int)}, MPI_INT, &type);
        break;
    default:
        MPI_Type_create_hindexed(2, (int[]){1, 3}, (MPI_Aint[]){address, address + 8}, MPI_INT,
                                 &type);
    }
    MPI_Type_commit(&type);
    return type;
}

static int draw_shape(bool allows_bottom)
{
    return draw(mixes_types ? &own_state : &(uint64_t){shared_state}, N_SHAPES - !allows_bottom);
}

/* Blocks lie in falling order, with a group between them. `typed` gives each a type of its own. */
static void describe(buffer_t *buffer, int n_blocks, const int *groups, bool is_input, bool typed)
{
    int total = 0, shape = draw_shape(!typed);
    MPI_Aint address, lb, extent;

    for (int i = 0; i < n_blocks; i++) {
        total += groups[i] + 1;
    }
    allocate(buffer, (size_t)total * 8 * sizeof(int), is_input);
    MPI_Get_address(buffer->base, &address);
    buffer->base = shape == N_SHAPES - 1 ? MPI_BOTTOM : buffer->base;
    buffer->types[buffer->n_types++] = group_type(shape, address);
    for (int i = 0; i < n_blocks; i++) {
        if (typed && i > 0) {
            buffer->types[buffer->n_types++] = group_type(draw_shape(false), 0);
        }
        MPI_Datatype type = buffer->types[buffer->n_types - 1];
        MPI_Type_get_extent(type, &lb, &extent);
        total -= groups[i] + 1;
        buffer->counts[i] = groups[i] * (type == MPI_INT ? 4 : 1);
        buffer->places[i] = total * (type == MPI_INT ? 4 : 1);
        buffer->addresses[i] = buffer->byte_places[i] = total * 8 * (int)sizeof(int);
    }
}

static void describe_equal(buffer_t *buffer, int n_blocks, int groups, bool is_input)
{
    int all[MAX_BLOCKS];

    for (int i = 0; i < MAX_BLOCKS; i++) {
        all[i] = groups;
    }
    describe(buffer, n_blocks ? n_blocks : 1, all, is_input, false);
}

/* What one rank sends another; in place, that is also what it gets back. */
static int groups_between(const case_t *c, int from, int to)
{
    uint64_t pair = c->in_place ? (uint64_t)(from + 1) * (to + 1) : (uint64_t)from * 64 + to;
    return (int)(mix(c->key, pair) % 4) * c->scale;
}

static int groups_of(const case_t *c, int rank)
{
    return (int)(mix(c->key, rank) % 4) * c->scale;
}

static void describe_by_rank(const case_t *c, buffer_t *buffer, bool is_input)
{
    int groups[MAX_BLOCKS];

    for (int i = 0; i < c->size; i++) {
        groups[i] = groups_of(c, i);
    }
    describe(buffer, c->size, groups, is_input, false);
}

#define EQUAL(buffer) (buffer).base, (buffer).counts[0], (buffer).types[0]
#define VECTOR(buffer) (buffer).base, (buffer).counts, (buffer).places, (buffer).types[0]
#define TYPED(buffer, places) (buffer).base, (buffer).counts, (buffer).places, (buffer).types

/* ---- Moving data ---- */

static void barrier_or_bcast(case_t *c, int variant)
{
    describe_equal(&c->recv, 1, c->scale, c->rank == c->root);
    if (variant == 0) {
        CALL_ONE_OF("Barrier", MPI_Barrier, MPI_Ibarrier, PERSISTENT(Barrier), c->comm);
    } else {
        CALL(Bcast, bcast, EQUAL(c->recv), c->root, c->comm);
    }
}

static void gather(case_t *c, int variant)
{
    bool is_vector = variant % 2, to_all = variant / 2 % 2;

    describe_equal(&c->send, 1, is_vector ? groups_of(c, c->rank) : c->scale, true);
    if (is_vector) {
        describe_by_rank(c, &c->recv, c->in_place);
    } else {
        describe_equal(&c->recv, c->size, c->scale, c->in_place);
    }
    if (c->in_place && (to_all || c->rank == c->root)) {
        c->send.base = MPI_IN_PLACE;
    }
    if (to_all) {
        is_vector ? CALL(Allgatherv, allgatherv, EQUAL(c->send), VECTOR(c->recv), c->comm)
                  : CALL(Allgather, allgather, EQUAL(c->send), EQUAL(c->recv), c->comm);
    } else {
        is_vector ? CALL(Gatherv, gatherv, EQUAL(c->send), VECTOR(c->recv), c->root, c->comm)
                  : CALL(Gather, gather, EQUAL(c->send), EQUAL(c->recv), c->root, c->comm);
    }
}

static void scatter(case_t *c, int variant)
{
    bool is_vector = variant % 2;

    describe_equal(&c->recv, 1, is_vector ? groups_of(c, c->rank) : c->scale, false);
    if (c->in_place && c->rank == c->root) {
        c->recv.base = MPI_IN_PLACE;
    }
    if (is_vector) {
        describe_by_rank(c, &c->send, true);
        CALL(Scatterv, scatterv, VECTOR(c->send), EQUAL(c->recv), c->root, c->comm);
    } else {
        describe_equal(&c->send, c->size, c->scale, true);
        CALL(Scatter, scatter, EQUAL(c->send), EQUAL(c->recv), c->root, c->comm);
    }
}

static void alltoall(case_t *c, int variant)
{
    int out[MAX_BLOCKS], in[MAX_BLOCKS];

    variant %= 3;
    for (int i = 0; i < c->size; i++) {
        out[i] = variant ? groups_between(c, c->rank, i) : c->scale;
        in[i] = variant ? groups_between(c, i, c->rank) : c->scale;
    }
    describe(&c->send, c->size, out, true, variant == 2);
    describe(&c->recv, c->size, in, c->in_place, variant == 2);
    c->send.base = c->in_place ? MPI_IN_PLACE : c->send.base;
    if (variant == 0) {
        CALL(Alltoall, alltoall, EQUAL(c->send), EQUAL(c->recv), c->comm);
    } else if (variant == 1) {
        CALL(Alltoallv, alltoallv, VECTOR(c->send), VECTOR(c->recv), c->comm);
    } else {
        CALL(Alltoallw, alltoallw, TYPED(c->send, byte_places), TYPED(c->recv, byte_places),
             c->comm);
    }
}

static void find_neighbors(const case_t *c, int *n_in, int *sources, int *n_out, int *targets)
{
    int topology, unused[2][MAX_BLOCKS];

    MPI_Topo_test(c->comm, &topology);
    if (topology == MPI_DIST_GRAPH) {
        MPI_Dist_graph_neighbors_count(c->comm, n_in, n_out, unused[0]);
        MPI_Dist_graph_neighbors(c->comm, *n_in, sources, unused[0], *n_out, targets, unused[1]);
        return;
    }
    if (topology == MPI_GRAPH) {
        MPI_Graph_neighbors_count(c->comm, c->rank, n_in);
        MPI_Graph_neighbors(c->comm, c->rank, *n_in, sources);
    } else {
        *n_in = 4;
        MPI_Cart_shift(c->comm, 0, 1, &sources[0], &sources[1]);
        MPI_Cart_shift(c->comm, 1, 1, &sources[2], &sources[3]);
    }
    *n_out = *n_in;
    memcpy(targets, sources, *n_in * sizeof *sources);
}

static void neighbors(case_t *c, int variant)
{
    int n_in, n_out, in[MAX_BLOCKS], out[MAX_BLOCKS];

    variant %= 5;
    find_neighbors(c, &n_in, in, &n_out, out);
    for (int i = 0; i < n_in; i++) {
        in[i] = in[i] == MPI_PROC_NULL ? 1
                : variant == 1         ? groups_of(c, in[i])
                                       : groups_between(c, in[i], c->rank);
    }
    for (int i = 0; i < n_out; i++) {
        out[i] = out[i] == MPI_PROC_NULL ? 1 : groups_between(c, c->rank, out[i]);
    }
    if (variant >= 3) {
        describe(&c->send, n_out, out, true, variant == 4);
    } else {
        describe_equal(&c->send, n_out, variant == 1 ? groups_of(c, c->rank) : c->scale, true);
    }
    if (variant == 0 || variant == 2) {
        describe_equal(&c->recv, n_in, c->scale, false);
    } else {
        describe(&c->recv, n_in, in, false, variant == 4);
    }
    if (variant == 0) {
        CALL(Neighbor_allgather, neighbor_allgather, EQUAL(c->send), EQUAL(c->recv), c->comm);
    } else if (variant == 1) {
        CALL(Neighbor_allgatherv, neighbor_allgatherv, EQUAL(c->send), VECTOR(c->recv), c->comm);
    } else if (variant == 2) {
        CALL(Neighbor_alltoall, neighbor_alltoall, EQUAL(c->send), EQUAL(c->recv), c->comm);
    } else if (variant == 3) {
        CALL(Neighbor_alltoallv, neighbor_alltoallv, VECTOR(c->send), VECTOR(c->recv), c->comm);
    } else {
        CALL(Neighbor_alltoallw, neighbor_alltoallw, TYPED(c->send, addresses),
             TYPED(c->recv, addresses), c->comm);
    }
}

/* ---- Reducing ---- */

/* Where a user's element has its second word: the extent tells the three layouts apart. */
static int second_word(int extent)
{
    return extent == 8 ? 1 : extent == 12 ? 2 : -1;
}

/* An element (a, b) is the map x -> a x + b. */
static void apply(uint32_t *left, uint32_t *right, int count, MPI_Datatype type, bool composes)
{
    MPI_Aint lb, extent;

    MPI_Type_get_extent(type, &lb, &extent);
    int b = second_word((int)extent);
    for (int i = 0; i < count; i++, left += extent / 4, right += extent / 4) {
        right[b] = composes ? right[0] * left[b] + right[b] : right[b] + left[b];
        right[0] *= left[0];
    }
}

static void compose(void *left, void *right, int *count, MPI_Datatype *type)
{
    apply(left, right, *count, *type, true);
}

static void multiply_and_add(void *left, void *right, int *count, MPI_Datatype *type)
{
    apply(left, right, *count, *type, false);
}

static element_t user_element(case_t *c, uint64_t *state)
{
    int extent = 8 + 4 * draw(state, 3), commutes = draw(state, 2);
    MPI_Datatype type;

    MPI_Type_create_indexed_block(2, 1, (int[]){0, second_word(extent)}, MPI_UINT32_T, &type);
    type = resized(type, extent == 16 ? -4 : 0, extent);
    MPI_Type_commit(&type);
    c->send.types[c->send.n_types++] = type;
    MPI_Op_create(commutes ? multiply_and_add : compose, commutes, &c->user_op);
    return (element_t){type, "", extent, {{'u', 4, 0}, {'u', 4, 4 * second_word(extent)}}};
}

// clang-format off
#define SINGLE(type, ops, kind, c_type) {type, ops, sizeof(c_type), {{kind, sizeof(c_type)}}}
#define PAIR(type, ops, kind, first_t, second_kind, second_t) \
    {type, ops, sizeof(struct { first_t a; second_t b; }), \
     {{kind, sizeof(first_t)}, \
      {second_kind, sizeof(second_t), offsetof(struct { first_t a; second_t b; }, b)}}}
// clang-format on

static element_t predefined_element(uint64_t *state)
{
    const element_t elements[] = {
        SINGLE(MPI_SIGNED_CHAR, "alb", 'i', char),
        SINGLE(MPI_UNSIGNED_SHORT, "alb", 'u', short),
        SINGLE(MPI_INT, "alb", 'i', int),
        SINGLE(MPI_UNSIGNED, "alb", 'u', int),
        SINGLE(MPI_LONG, "alb", 'i', long),
        SINGLE(MPI_UINT64_T, "alb", 'u', uint64_t),
        SINGLE(MPI_AINT, "ab", 'i', MPI_Aint),
        SINGLE(MPI_BYTE, "b", 'u', char),
        SINGLE(MPI_C_BOOL, "l", 'b', bool),
        SINGLE(MPI_FLOAT, "a", 'f', float),
        SINGLE(MPI_DOUBLE, "a", 'f', double),
        SINGLE(MPI_LONG_DOUBLE, "a", 'f', long double),
        PAIR(MPI_C_FLOAT_COMPLEX, "s", 'f', float, 'f', float),
        PAIR(MPI_C_DOUBLE_COMPLEX, "s", 'f', double, 'f', double),
        PAIR(MPI_2INT, "p", 'i', int, 'i', int),
        PAIR(MPI_FLOAT_INT, "p", 'f', float, 'i', int),
        PAIR(MPI_DOUBLE_INT, "p", 'f', double, 'i', int),
        PAIR(MPI_LONG_INT, "p", 'i', long, 'i', int),
        PAIR(MPI_SHORT_INT, "p", 'i', short, 'i', int),
        PAIR(MPI_LONG_DOUBLE_INT, "p", 'f', long double, 'i', int),
    };
    return elements[draw(state, LENGTH(elements))];
}

static MPI_Op predefined_op(const char *groups, uint64_t *state)
{
    const MPI_Op ops[] = {MPI_SUM,  MPI_PROD, MPI_MAX, MPI_MIN,  MPI_LAND,   MPI_LOR,
                          MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MAXLOC, MPI_MINLOC};

    switch (groups[draw(state, strlen(groups))]) {
    case 'a':
        return ops[draw(state, 4)];
    case 's':
        return ops[draw(state, 2)];
    case 'l':
        return ops[4 + draw(state, 3)];
    case 'b':
        return ops[7 + draw(state, 3)];
    default:
        return ops[10 + draw(state, 2)];
    }
}

static void store(unsigned char *at, const field_t *field, long double value)
{
    union {
        int64_t integer;
        float single;
        double twice;
        long double extended;
    } number;

    memset(&number, 0, sizeof number);
    if (field->kind != 'f') {
        number.integer = (int64_t)value;
    } else if (field->size == sizeof(float)) {
        number.single = (float)value;
    } else if (field->size == sizeof(double)) {
        number.twice = (double)value;
    } else {
        number.extended = value;
        memset((char *)&number + 10, 0, __LDBL_MANT_DIG__ == 64 ? sizeof number - 10 : 0);
    }
    memcpy(at, &number, field->size);
}

/* Small whole numbers, so that no result overflows or depends on the order of summing. */
static void fill_elements(const case_t *c, buffer_t *buffer, count_t count, bool only_truths)
{
    for (count_t i = 0; i < count; i++) {
        for (const field_t *field = c->element.fields; field->kind; field++) {
            int value = only_truths || field->kind == 'b' ? draw(&own_state, 2)
                        : c->user_op != MPI_OP_NULL       ? 2 * draw(&own_state, 1 << 20) + 1
                        : field->kind == 'u'              ? draw(&own_state, 4)
                                                          : draw(&own_state, 5) - 2;
            store(buffer->memory + MARGIN + i * c->element.extent + field->offset, field, value);
        }
    }
}

/* The sign of a zero, and a long double's padding, may differ. */
static void normalize_reals(const case_t *c)
{
    for (count_t i = 0; i < c->n_elements; i++) {
        for (const field_t *field = c->element.fields; field->kind == 'f'; field++) {
            void *at = c->recv.memory + MARGIN + i * c->element.extent + field->offset;
            long double value = field->size == sizeof(float)    ? *(float *)at
                                : field->size == sizeof(double) ? *(double *)at
                                                                : *(long double *)at;
            store(at, field, value == 0 ? 0 : value);
        }
    }
}

static void reduce(case_t *c, int variant)
{
    uint64_t state = c->key;
    bool is_users = draw(&state, 3) == 0;
    count_t count = (count_t)3 * c->scale, total = 0;

    variant %= 6;
    c->element = is_users ? user_element(c, &state) : predefined_element(&state);
    MPI_Datatype type = c->element.type;
    MPI_Op op = is_users ? c->user_op : predefined_op(c->element.ops, &state);
    for (int i = 0; i < (variant >= 4 ? c->size : 1); i++) {
        total += c->recv.counts[i] = variant == 5 ? groups_of(c, i) : count;
    }
    c->in_place &= variant != 0 || c->rank == c->root;
    allocate(&c->send, total * c->element.extent, false);
    allocate(&c->recv, total * c->element.extent, false);
    fill_elements(c, c->in_place ? &c->recv : &c->send, total,
                  op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR);
    void *in = c->in_place ? MPI_IN_PLACE : c->send.base, *out = c->recv.base;
    c->n_elements = variant == 5 ? c->recv.counts[c->rank] : count;
    if ((variant == 0 && c->rank != c->root) || (variant == 3 && c->rank == 0)) {
        c->recv.compared = c->n_elements = 0;
    } else if (variant >= 4 && c->in_place) {
        c->recv.compared = MARGIN - 4 + c->n_elements * c->element.extent;
    }
    variant == 0   ? CALL(Reduce, reduce, in, out, count, type, op, c->root, c->comm)
    : variant == 1 ? CALL(Allreduce, allreduce, in, out, count, type, op, c->comm)
    : variant == 2 ? CALL(Scan, scan, in, out, count, type, op, c->comm)
    : variant == 3 ? CALL(Exscan, exscan, in, out, count, type, op, c->comm)
    : variant == 4
        ? CALL(Reduce_scatter_block, reduce_scatter_block, in, out, count, type, op, c->comm)
        : CALL(Reduce_scatter, reduce_scatter, in, out, c->recv.counts, type, op, c->comm);
}

/* ---- Communicators ---- */

/* No two edges join the same ranks, since MPIs disagree on how such edges match. */
static MPI_Comm new_topology(int variant)
{
    int sources[MAX_BLOCKS], targets[MAX_BLOCKS], index[MAX_BLOCKS], edges[2 * MAX_BLOCKS];
    int ones[MAX_BLOCKS], n_in = 0, n_out = 0, n_edges = 0;
    MPI_Comm comm;

    for (int i = 0; i < world_size; i++) {
        ones[i] = 1;
        sources[n_in] = targets[n_out] = i;
        n_in += mix(shared_state, i * 8 + world_rank) % 3 > 0;
        n_out += mix(shared_state, world_rank * 8 + i) % 3 > 0;
        for (int j = 0; j < world_size; j++) { /* a star */
            edges[n_edges] = j;
            n_edges += (i == 0) != (j == 0);
        }
        index[i] = n_edges;
    }
    if (variant == 0) {
        MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){world_size, 1}, (int[]){world_size > 2, 0}, 0,
                        &comm);
    } else if (variant == 1) {
        MPI_Graph_create(MPI_COMM_WORLD, world_size, index, edges, 0, &comm);
    } else {
        MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, n_in, sources, ones, n_out, targets, ones,
                                       MPI_INFO_NULL, 0, &comm);
    }
    return comm;
}

static MPI_Comm new_communicator(int variant)
{
    MPI_Group group;
    MPI_Comm comm;

    if (variant < 3) {
        return new_topology(variant);
    }
    if (variant == 3) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    } else if (variant == 4) {
        MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &comm);
    } else if (variant == 5) {
        MPI_Comm_split(MPI_COMM_WORLD, world_rank == draw(&shared_state, world_size), 0, &comm);
    } else {
        MPI_Comm_group(MPI_COMM_WORLD, &group);
        MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &comm);
        MPI_Group_free(&group);
        MPI_Barrier(comm);
    }
    return comm;
}

/* ---- Cases ---- */

static void free_types(buffer_t *buffer)
{
    for (int i = 0; i < buffer->n_types; i++) {
        if (buffer->types[i] != MPI_INT) {
            MPI_Type_free(&buffer->types[i]);
        }
    }
}

static void start_case(case_t *c, int number, MPI_Comm comm)
{
    static void (*const kinds[])(case_t *, int) = {barrier_or_bcast, gather,   gather, scatter,
                                                   alltoall,         alltoall, reduce, reduce,
                                                   reduce,           reduce};
    static const int scales[] = {0, 1, 1, 2, 3, 17, 17, 300, 3000};
    int topology;

    *c = (case_t){number, .comm = comm, .request = MPI_REQUEST_NULL, .user_op = MPI_OP_NULL};
    MPI_Comm_rank(comm, &c->rank);
    MPI_Comm_size(comm, &c->size);
    MPI_Topo_test(comm, &topology);
    c->drawn_form = draw(&shared_state, 4) % 3;
    c->form = only_blocking ? BLOCKING : c->drawn_form;
    c->root = draw(&shared_state, c->size);
    c->scale = scales[draw(&shared_state, LENGTH(scales))];
    c->in_place = draw(&shared_state, 3) == 0;
    c->runs_again = !c->in_place;
    c->key = shared_state;
    int kind = draw(&shared_state, LENGTH(kinds)), variant = draw(&shared_state, 60);
    (topology != MPI_UNDEFINED && kind % 2 ? neighbors : kinds[kind])(c, variant);
    if (c->form == PERSISTENT_FORM) {
        MPI_Start(&c->request);
    }
}

/* The time slices of an MPI that spins would make most of the test's time. */
static void await(MPI_Request *request)
{
    for (int done = 0; !done; sched_yield()) {
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
    }
}

static uint64_t digest(const buffer_t *buffer)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < buffer->compared; i++) {
        hash = hash * 1000003 + buffer->memory[i];
    }
    return hash;
}

/* A persistent collective runs again, on poisoned output. */
static void finish_case(case_t *c)
{
    await(&c->request);
    if (c->form == PERSISTENT_FORM) {
        if (c->runs_again && c->send.memory) {
            memset(c->recv.memory, POISON, c->recv.bytes);
            MPI_Start(&c->request);
            await(&c->request);
        }
        MPI_Request_free(&c->request);
    }
    normalize_reals(c);
    fprintf(digests, "%d %s form %d in_place %d scale %d ranks %d element %d%s%s: %jx %jx\n",
            c->number, c->title, c->drawn_form, c->in_place, c->scale, c->size, c->element.extent,
            c->element.ops ? c->element.ops : "", c->user_op != MPI_OP_NULL ? "user" : "",
            (uintmax_t)digest(&c->send), (uintmax_t)digest(&c->recv));
    free_types(&c->send);
    free_types(&c->recv);
    if (c->user_op != MPI_OP_NULL) {
        MPI_Op_free(&c->user_op);
    }
    free(c->send.memory);
    free(c->recv.memory);
}

int main(int argc, char **argv)
{
    char path[256];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    snprintf(path, sizeof path, "%s.%d", argv[3], world_rank);
    if (world_size > MAX_BLOCKS || !(digests = fopen(path, "w"))) {
        return MPI_Abort(MPI_COMM_WORLD, 2);
    }
    setlinebuf(digests);
    mixes_types = strcmp(argv[4], "mixed") == 0;
    only_blocking = argc > 5;
    shared_state = strtoull(argv[1], NULL, 0);
    own_state = mix(shared_state, world_rank);
    for (int number = 0, n_cases = atoi(argv[2]); number < n_cases;) {
        int variant = draw(&shared_state, 9);
        MPI_Comm comm = variant < 7 ? new_communicator(variant) : MPI_COMM_WORLD;
        for (int batch = 0; batch < 4; batch++) {
            case_t cases[IN_FLIGHT];
            for (int i = 0; i < IN_FLIGHT; i++) {
                start_case(&cases[i], number++, comm);
            }
            for (int i = IN_FLIGHT; i-- > 0;) {
                finish_case(&cases[i]);
            }
        }
        if (comm != MPI_COMM_WORLD) {
            MPI_Comm_free(&comm);
        }
    }
    fclose(digests);
    return MPI_Finalize();
}
