#include "harness/trial.h"

#include "harness/reference.h"

enum {
    KINDS_TO_ROOT =
        UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_REDUCE,
    KINDS_SCATTERING = UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV,
    KINDS_FROM_ROOT = UCC_COLL_TYPE_FANOUT | UCC_COLL_TYPE_BCAST | KINDS_SCATTERING,
    KINDS_VECTOR = UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV |
                   UCC_COLL_TYPE_REDUCE_SCATTERV | UCC_COLL_TYPE_SCATTERV,
};

enum { GUARD_BYTES = 256 };

typedef struct {
    char *memory; /* What the library sees, guards included. */
    char *image;  /* What that should hold. */
    size_t lead, bytes;
} buffer_t;

/* Block i of a source goes to rank i; that of a destination comes from it. In elements. */
typedef struct {
    buffer_t *buffer;
    int blocks; /* 0 if this rank has no such side. */
    size_t offset[TEST_MAX_RANKS], count[TEST_MAX_RANKS], span;
} side_t;

struct trial {
    suite_case_t spec;
    const test_suite_t *suite;
    const test_rank_t *self;
    const suite_memory_t *memory;
    size_t element;
    bool in_place;
    buffer_t buffers[2];
    side_t src, dst;
    ucc_coll_req_h request;
    int posts, callbacks;
};

static void *host_alloc(size_t bytes)
{
    void *buffer = NULL;
    return posix_memalign(&buffer, 64, bytes) == 0 ? buffer : NULL;
}

static void host_copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static const suite_memory_t host_memory = {UCC_MEMORY_TYPE_HOST, host_alloc, free, host_copy};

static bool is(const trial_t *trial, unsigned kinds)
{
    return trial->spec.collective & kinds;
}

static void trial_note(const trial_t *trial)
{
    static const char *const names[] = {
        "allgather",      "allgatherv",      "allreduce", "alltoall", "alltoallv", "barrier",
        "bcast",          "fanin",           "fanout",    "gather",   "gatherv",   "reduce",
        "reduce_scatter", "reduce_scatterv", "scatter",   "scatterv"};
    const suite_case_t *c = &trial->spec;
    test_note("%s of %s, post %d: .op = %d, .count = %zu, .root = %d, .seed = %u, .tag = %d, "
              ".reposts = %d, .active_set = {%d, %d, %d}%s%s%s%s%s%s%s%s%s%s",
              names[__builtin_ctz(c->collective)], reference_name(c->datatype), trial->posts, c->op,
              c->count, c->root, c->seed, c->tag, c->reposts, c->active_set.start,
              c->active_set.stride, c->active_set.size, c->in_place ? ", in_place" : "",
              c->wide_counts ? ", wide_counts" : "",
              c->wide_displacements ? ", wide_displacements" : "", c->packed ? ", packed" : "",
              c->absolute ? ", absolute" : "", c->bytes_in ? ", bytes_in" : "",
              c->detect ? ", detect" : "", c->misaligned ? ", misaligned" : "",
              c->callback ? ", callback" : "", c->rounding ? ", rounding" : "");
}

/* Names what `from` sends `to`, leaving out an end on which it does not depend. */
static uint64_t block_key(const trial_t *trial, int from, int to)
{
    from = is(trial, KINDS_JOINING) ? from : 0;
    to = is(trial, KINDS_SPLITTING) ? to : 0;
    return reference_hash(trial->spec.seed, from * TEST_MAX_RANKS + to);
}

static size_t block_count(const trial_t *trial, int from, int to)
{
    size_t count = trial->spec.count;
    if (!is(trial, KINDS_VECTOR)) {
        return count;
    }
    bool mirrored = is(trial, UCC_COLL_TYPE_ALLTOALLV) && trial->spec.in_place && from > to;
    uint64_t key = mirrored ? block_key(trial, to, from) : block_key(trial, from, to);
    return key % 5 == 0 ? 0 : key % 5 == 1 ? count : count / 2 + (key >> 8) % (count + 1);
}

static void side_lay_out(const trial_t *trial, bool source, side_t *side)
{
    int rank = trial->self->rank;
    uint64_t key = reference_hash(trial->spec.seed, 2 * rank + source);
    side->blocks = is(trial, source ? KINDS_SPLITTING : KINDS_JOINING) ? trial->self->size : 1;
    bool scattered = is(trial, KINDS_VECTOR) && !is(trial, KINDS_REDUCING) && !trial->spec.packed &&
                     side->blocks > 1;
    for (int place = 0; place < side->blocks; place++) {
        int i = scattered ? (int)((key % 64 + side->blocks - place) % side->blocks) : place;
        side->count[i] = source ? block_count(trial, rank, i) : block_count(trial, i, rank);
        side->offset[i] = side->span + (scattered && trial->spec.count ? key >> place & 3 : 0);
        side->span = side->offset[i] + side->count[i];
    }
}

static void side_allocate(trial_t *trial, buffer_t *buffer, side_t *side)
{
    /* Under AddressSanitizer the allocation's own end also catches reads. */
    size_t tail = test_is_sanitized() && trial->memory == &host_memory ? 0 : GUARD_BYTES;
    uint64_t key = reference_hash(trial->spec.seed, 2 * trial->self->rank + (side == &trial->src));
    buffer->lead = GUARD_BYTES + (trial->spec.misaligned ? key % 64 | 1 : 0);
    buffer->bytes = buffer->lead + side->span * trial->element + tail;
    buffer->memory = trial->memory->alloc(buffer->bytes);
    buffer->image = malloc(buffer->bytes);
    CHECK(buffer->memory && buffer->image);
    side->buffer = buffer;
}

/* The side that holds the other when the call is in place. */
static side_t *outer_side(trial_t *trial)
{
    return is(trial, KINDS_SPLITTING) && !is(trial, KINDS_JOINING) ? &trial->src : &trial->dst;
}

static void trial_lay_out(trial_t *trial)
{
    bool root = trial->self->rank == trial->spec.root;
    bool has_src = root || !is(trial, KINDS_FROM_ROOT), has_dst = root || !is(trial, KINDS_TO_ROOT);
    if (has_src) {
        side_lay_out(trial, true, &trial->src);
    }
    if (has_dst) {
        side_lay_out(trial, false, &trial->dst);
    }
    trial->in_place =
        has_src && has_dst && (trial->spec.in_place || is(trial, UCC_COLL_TYPE_BCAST));
    if (trial->in_place) {
        side_t *outer = outer_side(trial);
        side_t *inner = outer == &trial->src ? &trial->dst : &trial->src;
        side_allocate(trial, &trial->buffers[0], outer);
        if (inner->blocks == outer->blocks) {
            *inner = *outer;
        } else {
            inner->buffer = outer->buffer;
            inner->offset[0] = outer->offset[trial->self->rank];
        }
        return;
    }
    if (has_src) {
        side_allocate(trial, &trial->buffers[0], &trial->src);
    }
    if (has_dst) {
        side_allocate(trial, &trial->buffers[1], &trial->dst);
    }
}

typedef union {
    uint32_t narrow[TEST_MAX_RANKS];
    uint64_t wide[TEST_MAX_RANKS];
} array_t;

static void array_set(array_t *array, bool wide, int index, uint64_t value)
{
    if (wide) {
        array->wide[index] = value;
    } else {
        array->narrow[index] = (uint32_t)value;
    }
}

static ucc_coll_buffer_info_t describe(const trial_t *trial, const side_t *side, bool as_bytes)
{
    CHECK(side->buffer);
    bool null = side->span == 0 && trial->spec.seed % 2 && !trial->spec.detect;
    return (ucc_coll_buffer_info_t){
        .buffer = null ? NULL : side->buffer->memory + side->buffer->lead,
        .count = as_bytes ? side->span * trial->element : side->span,
        .datatype = as_bytes ? UCC_DT_UINT8 : trial->spec.datatype,
        .mem_type = trial->spec.detect ? UCC_MEMORY_TYPE_UNKNOWN : trial->memory->type};
}

/* `blocks` gives the arrays, and `side` the buffer. They differ only for reduce_scatterv. */
static ucc_coll_buffer_info_v_t describe_vector(const trial_t *trial, const side_t *side,
                                                const side_t *blocks, bool as_bytes,
                                                array_t arrays[2])
{
    bool absolute = trial->spec.absolute && !is(trial, KINDS_REDUCING);
    ucc_coll_buffer_info_t info = describe(trial, side, as_bytes || absolute);
    size_t scale = as_bytes || absolute ? trial->element : 1;
    for (int i = 0; i < blocks->blocks; i++) {
        array_set(&arrays[0], trial->spec.wide_counts, i, blocks->count[i] * scale);
        array_set(&arrays[1], trial->spec.wide_displacements, i,
                  blocks->offset[i] * scale + (absolute ? (uintptr_t)info.buffer : 0));
    }
    return (ucc_coll_buffer_info_v_t){absolute ? NULL : info.buffer, arrays[0].wide,
                                      is(trial, KINDS_REDUCING) ? NULL : arrays[1].wide,
                                      info.datatype, info.mem_type};
}

static void describe_buffers(trial_t *trial, array_t arrays[4], ucc_coll_args_t *args)
{
    bool as_bytes = trial->spec.bytes_in && !is(trial, KINDS_REDUCING);
    bool vector = is(trial, KINDS_VECTOR);
    if (is(trial, UCC_COLL_TYPE_BCAST)) {
        args->src.info = describe(trial, &trial->dst, as_bytes && trial->self->rank % 2);
        return;
    }
    if (trial->src.blocks && (!trial->in_place || is(trial, KINDS_SCATTERING))) {
        if (vector && is(trial, KINDS_SPLITTING) && !is(trial, KINDS_REDUCING)) {
            args->src.info_v = describe_vector(trial, &trial->src, &trial->src, as_bytes, arrays);
        } else {
            args->src.info = describe(trial, &trial->src, as_bytes);
        }
    }
    if (trial->dst.blocks && !(trial->in_place && is(trial, KINDS_SCATTERING))) {
        const side_t *side = trial->in_place ? outer_side(trial) : &trial->dst;
        if (vector && !is(trial, KINDS_SCATTERING)) {
            const side_t *blocks = is(trial, KINDS_REDUCING) ? &trial->src : side;
            args->dst.info_v = describe_vector(trial, side, blocks, false, arrays + 2);
        } else {
            args->dst.info = describe(trial, side, false);
        }
    }
}

static void count_callback(void *data, ucc_status_t status)
{
    CHECK_OK(status);
    ((trial_t *)data)->callbacks++;
}

static void describe_options(trial_t *trial, ucc_coll_args_t *args)
{
    const suite_case_t *spec = &trial->spec;
    /* Some clients set the flag on ranks for which it means nothing. */
    bool in_place = spec->in_place && (trial->in_place || spec->seed % 2);
    uint64_t flags =
        (in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0) |
        (spec->reposts ? UCC_COLL_ARGS_FLAG_PERSISTENT : 0) |
        (spec->wide_counts ? UCC_COLL_ARGS_FLAG_COUNT_64BIT : 0) |
        (spec->wide_displacements ? UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT : 0) |
        (spec->packed ? UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER | UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER
                      : 0);
    args->mask = 0;
    if (flags) {
        args->mask |= UCC_COLL_ARGS_FIELD_FLAGS;
        args->flags = flags;
    }
    if (spec->tag) {
        args->mask |= UCC_COLL_ARGS_FIELD_TAG;
        args->tag = spec->tag;
    }
    if (spec->callback) {
        args->mask |= UCC_COLL_ARGS_FIELD_CB;
        args->cb = (ucc_coll_callback_t){count_callback, trial};
    }
    if (spec->active_set.size) {
        args->mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
        args->active_set.start = spec->active_set.start;
        args->active_set.stride = spec->active_set.stride;
        args->active_set.size = spec->active_set.size;
    }
    if (is(trial, KINDS_REDUCING)) {
        args->op = spec->op;
    }
    if (is(trial, KINDS_TO_ROOT | KINDS_FROM_ROOT)) {
        args->root = spec->root;
    }
}

trial_t *trial_init(const test_suite_t *suite, const test_rank_t *self, const suite_case_t *spec)
{
    trial_t *trial = malloc(sizeof(*trial));
    CHECK(trial);
    bool on_host = !suite->memory || suite->host_ranks & UCC_BIT(self->rank);
    *trial = (trial_t){.spec = *spec,
                       .suite = suite,
                       .self = self,
                       .memory = on_host ? &host_memory : suite->memory,
                       .element = reference_size(spec->datatype)};
    if (spec->absolute) {
        trial->spec.wide_displacements = true;
        trial->spec.packed = trial->spec.detect = false;
    }
    trial_note(trial);

    struct {
        ucc_coll_args_t args;
        array_t arrays[4];
    } call;
    memset(&call, TEST_POISON, sizeof(call));
    call.args.coll_type = spec->collective;
    if (!is(trial, KINDS_WITHOUT_DATA)) {
        trial_lay_out(trial);
        describe_buffers(trial, call.arrays, &call.args);
    }
    describe_options(trial, &call.args);
    CHECK_OK(ucc_collective_init(&call.args, &trial->request, self->team));
    explicit_bzero(&call, sizeof(call));
    CHECK_STATUS(ucc_collective_test(trial->request), UCC_OPERATION_INITIALIZED);
    CHECK_EQ(trial->callbacks, 0);
    return trial;
}

static reference_t reference_of(const trial_t *trial)
{
    const suite_case_t *spec = &trial->spec;
    return (reference_t){spec->datatype,
                         spec->op,
                         trial->self->size,
                         reference_hash(spec->seed, spec->rounding ? 0 : trial->posts),
                         spec->rounding,
                         trial->suite->memory != NULL,
                         true};
}

static size_t block_start(const trial_t *trial, const side_t *side, int block)
{
    return side->buffer->lead + side->offset[block] * trial->element;
}

static void block_write(const trial_t *trial, const side_t *side, int block, int from, int to)
{
    reference_bytes(reference_hash(block_key(trial, from, to), trial->posts),
                    side->count[block] * trial->element,
                    side->buffer->image + block_start(trial, side, block));
}

void trial_post(trial_t *trial)
{
    const side_t *src = &trial->src;
    int rank = trial->self->rank;
    trial->posts++;
    trial_note(trial);
    for (buffer_t *buffer = trial->buffers; buffer < trial->buffers + 2; buffer++) {
        if (buffer->image) {
            memset(buffer->image, TEST_POISON + (int)(buffer - trial->buffers), buffer->bytes);
        }
    }
    if (is(trial, KINDS_REDUCING)) {
        reference_t reference = reference_of(trial);
        reference_input(&reference, rank, 0, src->span,
                        src->buffer->image + block_start(trial, src, 0));
    } else {
        for (int i = 0; i < src->blocks; i++) {
            block_write(trial, src, i, rank, i);
        }
    }
    for (buffer_t *buffer = trial->buffers; buffer < trial->buffers + 2; buffer++) {
        if (buffer->image) {
            trial->memory->copy(buffer->memory, buffer->image, buffer->bytes);
        }
    }
    CHECK_OK(trial->suite->post ? trial->suite->post(trial->self, trial->request)
                                : ucc_collective_post(trial->request));
}

/* Checks a reduction's result, and adds it to the image. */
static uint64_t result_accept(const trial_t *trial, const char *got)
{
    const side_t *dst = &trial->dst;
    size_t start = block_start(trial, dst, 0), bytes = dst->count[0] * trial->element;
    reference_t reference = reference_of(trial);
    reference_check(&reference,
                    is(trial, KINDS_SPLITTING) ? trial->src.offset[trial->self->rank] : 0,
                    dst->count[0], got + start);
    memcpy(dst->buffer->image + start, got + start, bytes);
    uint64_t hash = 0;
    for (size_t i = 0; trial->spec.rounding && i < bytes; i++) {
        hash = hash * 1000003 + (unsigned char)got[start + i];
    }
    return hash;
}

static void buffer_compare(const trial_t *trial, const buffer_t *buffer, const char *got)
{
    if (memcmp(got, buffer->image, buffer->bytes) == 0) {
        return;
    }
    size_t at = 0;
    while (got[at] == buffer->image[at]) {
        at++;
    }
    const side_t *side = buffer == trial->dst.buffer ? &trial->dst : &trial->src;
    int block = -1;
    for (int i = 0; i < side->blocks; i++) {
        block = at - block_start(trial, side, i) < side->count[i] * trial->element ? i : block;
    }
    FAIL_TEST("byte %ld of the %s (block %d; -1 is a gap or a guard) is %#x, not %#x",
              (long)(at - buffer->lead), side == &trial->dst ? "destination" : "source", block,
              (unsigned char)got[at], (unsigned char)buffer->image[at]);
}

uint64_t trial_finish(trial_t *trial)
{
    trial_note(trial);
    CHECK_OK(test_wait(trial->self->context, trial->request));
    CHECK_EQ(trial->callbacks, trial->spec.callback ? trial->posts : 0);
    for (int i = 0; i < trial->dst.blocks && !is(trial, KINDS_REDUCING); i++) {
        block_write(trial, &trial->dst, i, i, trial->self->rank);
    }
    uint64_t hash = 0;
    for (buffer_t *buffer = trial->buffers; buffer < trial->buffers + 2; buffer++) {
        char *got = buffer->memory, *copy = NULL;
        if (!got) {
            continue;
        }
        if (trial->memory != &host_memory) {
            got = copy = malloc(buffer->bytes);
            CHECK(copy);
            trial->memory->copy(copy, buffer->memory, buffer->bytes);
        }
        if (buffer == trial->dst.buffer && is(trial, KINDS_REDUCING)) {
            hash = result_accept(trial, got);
        }
        buffer_compare(trial, buffer, got);
        free(copy);
    }
    return hash;
}

void trial_finalize(trial_t *trial)
{
    CHECK_OK(ucc_collective_finalize(trial->request));
    for (buffer_t *buffer = trial->buffers; buffer < trial->buffers + 2; buffer++) {
        if (buffer->memory) {
            trial->memory->release(buffer->memory);
        }
        free(buffer->image);
    }
    free(trial);
}
