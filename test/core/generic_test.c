/* User-defined datatypes: contiguous, packed, and with their own reduction. */
#include "harness/harness.h"

#include <ucc/api/uccx.h>

#define RANKS 3
#define GAP (-7)
#define REDUCES UCC_GENERIC_DT_OPS_FLAG_REDUCE
#define CONTIG UCC_GENERIC_DT_OPS_FLAG_CONTIG

/* An element is `words` words, of which a packed type has each followed by a gap. */
typedef struct {
    size_t words, spacing;
    ucc_datatype_t datatype;
    int open_states;
    size_t pack_limit;
    ucc_status_t unpack_status, reduce_status;
} type_t;

typedef struct {
    type_t *type;
    char *buffer;
    size_t count;
} stream_t;

static void *start_unpack(void *context, void *buffer, size_t count)
{
    stream_t *stream = test_alloc(sizeof *stream);

    *stream = (stream_t){context, buffer, count};
    stream->type->open_states++;
    return stream;
}

static void *start_pack(void *context, const void *buffer, size_t count)
{
    return start_unpack(context, (void *)buffer, count);
}

static size_t packed_size(void *state)
{
    stream_t *stream = state;
    return stream->count * stream->type->words * sizeof(int64_t);
}

static char *stream_byte(stream_t *stream, size_t offset)
{
    CHECK(offset < packed_size(stream));
    return stream->buffer + offset / 8 * 8 * stream->type->spacing + offset % 8;
}

static size_t pack(void *state, size_t offset, void *to, size_t room)
{
    stream_t *stream = state;
    size_t bytes = room < stream->type->pack_limit ? room : stream->type->pack_limit;

    for (size_t i = 0; i < bytes; i++) {
        ((char *)to)[i] = *stream_byte(stream, offset + i);
    }
    return bytes;
}

static ucc_status_t unpack(void *state, size_t offset, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        *stream_byte(state, offset + i) = ((const char *)from)[i];
    }
    return ((stream_t *)state)->type->unpack_status;
}

static void finish(void *state)
{
    ((stream_t *)state)->type->open_states--;
    test_free(state);
}

/* Adds each pair of words and 1, which no predefined operation does. It writes dst first. */
static ucc_status_t add_and_count(const ucc_reduce_cb_params_t *params)
{
    const type_t *type = params->cb_ctx;
    size_t words = params->count * type->words;
    int64_t *dst = params->dst;

    CHECK_EQ((uintptr_t)params->dt | UCC_DATATYPE_GENERIC, type->datatype);
    CHECK_EQ(((uintptr_t)dst | (uintptr_t)params->src1 | (uintptr_t)params->src2) % 8, 0);
    memmove(dst, params->src1, words * sizeof *dst);
    for (size_t j = 0; j < params->n_vectors; j++) {
        const int64_t *vector = (const int64_t *)((const char *)params->src2 + j * params->stride);
        for (size_t i = 0; i < words; i++) {
            dst[i] += vector[i] + 1;
        }
    }
    return type->reduce_status;
}

static void type_create(type_t *type, size_t words, uint64_t flags)
{
    ucc_generic_dt_ops_t ops = {UCC_GENERIC_DT_OPS_FIELD_FLAGS,
                                flags,
                                words * sizeof(int64_t),
                                start_pack,
                                start_unpack,
                                packed_size,
                                pack,
                                unpack,
                                finish,
                                {add_and_count, type}};

    *type = (type_t){.words = words, .spacing = flags & CONTIG ? 1 : 2, .pack_limit = 1001};
    CHECK_OK(ucc_dt_create_generic(&ops, type, &type->datatype));
}

/* ---- Every collective, against the same call on int64 ---- */

static int64_t *buffer_new(const type_t *type, size_t count, int64_t seed)
{
    size_t length = count * type->words * type->spacing;
    int64_t *buffer = test_alloc(length * sizeof *buffer);

    for (size_t i = 0; i < length; i++) {
        buffer[i] = i % type->spacing ? GAP : seed * 10000019 + (int64_t)(i / type->spacing);
    }
    return buffer;
}

typedef struct {
    ucc_coll_type_t collective;
    size_t count;
    bool in_place;
    int root;
} case_t;

typedef struct {
    ucc_coll_args_t args;
    int64_t *buffers[2];
    uint32_t counts[2][RANKS], displacements[2][RANKS];
} call_t;

enum { UNUSED, OWN, WHOLE, VECTOR };

/* Both buffers have room for any form. */
static size_t room_for(const case_t *test)
{
    return RANKS * (test->count + RANKS + 1);
}

static void choose_forms(const case_t *test, int rank, int forms[2])
{
    static const struct {
        ucc_coll_type_t collective;
        int src, dst;
    } table[] = {
        {UCC_COLL_TYPE_ALLGATHER, OWN, WHOLE},
        {UCC_COLL_TYPE_ALLGATHERV, OWN, VECTOR},
        {UCC_COLL_TYPE_ALLREDUCE, OWN, OWN},
        {UCC_COLL_TYPE_ALLTOALL, WHOLE, WHOLE},
        {UCC_COLL_TYPE_ALLTOALLV, VECTOR, VECTOR},
        {UCC_COLL_TYPE_BCAST, OWN, UNUSED},
        {UCC_COLL_TYPE_GATHER, OWN, WHOLE},
        {UCC_COLL_TYPE_GATHERV, OWN, VECTOR},
        {UCC_COLL_TYPE_REDUCE, OWN, OWN},
        {UCC_COLL_TYPE_REDUCE_SCATTER, WHOLE, OWN},
        {UCC_COLL_TYPE_REDUCE_SCATTERV, WHOLE, VECTOR},
        {UCC_COLL_TYPE_SCATTER, WHOLE, OWN},
        {UCC_COLL_TYPE_SCATTERV, VECTOR, OWN},
    };
    bool scatters = test->collective & (UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV);
    bool rooted = scatters || test->collective & (UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV |
                                                  UCC_COLL_TYPE_REDUCE);

    for (size_t i = 0; i < TEST_LENGTH(table); i++) {
        if (table[i].collective == test->collective) {
            forms[0] = table[i].src;
            forms[1] = table[i].dst;
        }
    }
    if (rooted && rank != test->root) {
        forms[!scatters] = UNUSED;
    } else if (test->in_place && test->collective != UCC_COLL_TYPE_BCAST) {
        forms[scatters] = UNUSED;
        forms[1] = test->collective == UCC_COLL_TYPE_REDUCE_SCATTER ? WHOLE : forms[1];
    }
}

/* With `scale` counts of `datatype` for each element. Vector blocks are reversed, with gaps. */
static void call_prepare(call_t *call, const case_t *test, int rank, const type_t *type,
                         ucc_datatype_t datatype, size_t scale)
{
    bool uneven = test->collective & (UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_GATHERV |
                                      UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_REDUCE_SCATTERV);
    int forms[2] = {UNUSED, UNUSED};

    choose_forms(test, rank, forms);
    memset(&call->args, 0xe1, sizeof call->args); /* looks like a generic datatype */
    call->args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    call->args.flags =
        UCC_COLL_ARGS_FLAG_PERSISTENT | (test->in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0);
    call->args.coll_type = test->collective;
    call->args.op = UCC_OP_SUM;
    call->args.root = test->root;
    for (int side = 0; side < 2; side++) {
        size_t total = 0;
        for (int i = 0; i < RANKS; i++) {
            total += call->counts[side][i] = (test->count + (uneven ? i : 0)) * scale;
            call->displacements[side][i] = (RANKS - 1 - i) * (test->count + RANKS + 1) * scale;
        }
        void *buffer = call->buffers[side] = buffer_new(type, room_for(test), 2 * rank + side);
        if (forms[side] == VECTOR) {
            *(side ? &call->args.dst.info_v : &call->args.src.info_v) = (ucc_coll_buffer_info_v_t){
                buffer, (ucc_count_t *)call->counts[side], (ucc_aint_t *)call->displacements[side],
                datatype, UCC_MEMORY_TYPE_UNKNOWN};
        } else if (forms[side] != UNUSED) {
            *(side ? &call->args.dst.info : &call->args.src.info) = (ucc_coll_buffer_info_t){
                buffer, forms[side] == OWN ? call->counts[side][rank] : total, datatype,
                UCC_MEMORY_TYPE_UNKNOWN};
        }
    }
}

/* The reference adds no 1s, so they are added to whatever it has changed. */
static void run_reference(const test_rank_t *self, call_t *call, size_t words)
{
    bool reduces =
        call->args.coll_type & (UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_REDUCE |
                                UCC_COLL_TYPE_REDUCE_SCATTER | UCC_COLL_TYPE_REDUCE_SCATTERV);
    int64_t *before = memcpy(test_alloc(words * 8), call->buffers[1], words * 8);

    CHECK_OK(test_collective(self, &call->args));
    for (size_t i = 0; reduces && i < words; i++) {
        call->buffers[1][i] += call->buffers[1][i] != before[i] ? RANKS - 1 : 0;
    }
    test_free(before);
}

static void check_case(const test_rank_t *self, const case_t *test, type_t *type)
{
    const type_t plain = {.words = type->words, .spacing = 1};
    size_t words = room_for(test) * type->words;
    call_t call, reference;
    ucc_coll_req_h request;

    test_note("collective %#x, %zu elements of %zu words, spacing %zu, in place %d",
              test->collective, test->count, type->words, type->spacing, test->in_place);
    call_prepare(&call, test, self->rank, type, type->datatype, 1);
    call_prepare(&reference, test, self->rank, &plain, UCC_DT_INT64, type->words);
    CHECK_OK(ucc_collective_init(&call.args, &request, self->team));
    for (int post = 0; post < 2; post++) {
        for (size_t i = 0; i < 2 * words; i++) {
            call.buffers[i % 2][i / 2 * type->spacing] = reference.buffers[i % 2][i / 2] += 1000;
        }
        CHECK_OK(ucc_collective_post(request));
        CHECK_OK(test_wait(self->context, request));
        run_reference(self, &reference, words);
        for (size_t i = 0; i < 2 * words * type->spacing; i++) {
            size_t word = i / 2;
            CHECK_EQ(call.buffers[i % 2][word],
                     word % type->spacing ? GAP : reference.buffers[i % 2][word / type->spacing]);
        }
    }
    CHECK_OK(ucc_collective_finalize(request));
    CHECK_EQ(type->open_states, 0);
    for (int side = 0; side < 2; side++) {
        test_free(call.buffers[side]);
        test_free(reference.buffers[side]);
    }
}

static void every_collective(test_rank_t *self)
{
    static const size_t shapes[][2] = {{0, 3}, {1, 1}, {5, 3}, {701, 3}, {1, 1100}};
    const unsigned without_data =
        UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT;
    int turn = 0;

    for (size_t shape = 0; shape < TEST_LENGTH(shapes); shape++) {
        type_t type;
        type_create(&type, shapes[shape][1], REDUCES | (uintptr_t)self->arg);
        for (unsigned collective = 1; collective < UCC_COLL_TYPE_LAST; collective *= 2) {
            for (int in_place = 0; in_place < 2 && !(collective & without_data); in_place++) {
                case_t test = {collective, shapes[shape][0], in_place, turn++ % RANKS};
                check_case(self, &test, &type);
            }
        }
        ucc_dt_destroy(type.datatype);
    }
}

TEST(generic, contiguous_types_run_every_collective)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = RANKS, .arg = (void *)CONTIG}, every_collective),
                "");
}

TEST(generic, packed_types_run_every_collective)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = RANKS}, every_collective), "");
}

TEST(generic, packed_types_run_under_check)
{
    CHECK_STREQ(test_team(&(test_job_t){.ranks = RANKS, .env = {"UCC_CHECK=y"}}, every_collective),
                "");
}

/* ---- Particular cases ---- */

static ucc_coll_args_t one_buffer(ucc_coll_type_t collective, void *buffer, size_t count,
                                  ucc_datatype_t datatype)
{
    ucc_coll_buffer_info_t info = {buffer, count, datatype, UCC_MEMORY_TYPE_HOST};
    return (ucc_coll_args_t){.coll_type = collective, .src.info = info, .dst.info = info};
}

static void broadcast_to_plain(test_rank_t *self)
{
    type_t type, plain = {.words = 3, .spacing = 1};

    type_create(&type, 3, 0);
    int64_t *buffer = buffer_new(self->rank ? &plain : &type, 4, self->rank);
    ucc_coll_args_t args = self->rank ? one_buffer(UCC_COLL_TYPE_BCAST, buffer, 12, UCC_DT_INT64)
                                      : one_buffer(UCC_COLL_TYPE_BCAST, buffer, 4, type.datatype);
    CHECK_OK(test_collective(self, &args));
    for (int i = 0; self->rank && i < 12; i++) {
        CHECK_EQ(buffer[i], i);
    }
    test_free(buffer);
    ucc_dt_destroy(type.datatype);
}

TEST(generic, a_packed_type_meets_a_predefined_one)
{
    test_team(&(test_job_t){.ranks = 2}, broadcast_to_plain);
}

TEST(generic, reductions_get_aligned_elements_and_a_safe_dst)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);

    for (size_t turn = 0; turn < 12; turn++) {
        size_t words = turn % 2 ? 3 : 2000, count = turn % 2 ? 1000 : 3, length = words * count;
        char *sources[3];
        type_t type;

        type_create(&type, words, CONTIG | REDUCES);
        for (int j = 0; j < 3; j++) {
            int64_t *values = buffer_new(&type, count, j);
            sources[j] =
                memcpy(test_alloc_misaligned(length * 8, turn < 6 ? 0 : j), values, length * 8);
            test_free(values);
        }
        char *dst = sources[turn % 3];
        CHECK_OK(uccx_reduce_local(
            &(ucc_coll_buffer_info_t){dst, count, type.datatype, UCC_MEMORY_TYPE_HOST},
            (const void *const *)sources, 3, UCC_OP_SUM));
        for (size_t i = 0; i < length; i++) {
            int64_t word;
            memcpy(&word, dst + 8 * i, sizeof word);
            CHECK_EQ(word, 3 * 10000019 + 3 * i + 2);
        }
        for (int j = 0; j < 3; j++) {
            test_free(sources[j]);
        }
        ucc_dt_destroy(type.datatype);
    }
    CHECK_OK(ucc_finalize(lib));
}

enum { FAIL_PACK, FAIL_UNPACK, FAIL_REDUCE, FAIL_SIZE };

static void fail_in_callback(test_rank_t *self)
{
    int failure = *(int *)self->arg;
    ucc_coll_req_h request;
    type_t type;

    type_create(&type, 2, REDUCES);
    int64_t *buffer = buffer_new(&type, 4, 0);
    ucc_coll_args_t args = one_buffer(UCC_COLL_TYPE_ALLREDUCE, buffer, 4, type.datatype);
    CHECK_OK(ucc_collective_init(&args, &request, self->team));
    type.pack_limit = failure == FAIL_PACK ? 0 : type.pack_limit;
    type.unpack_status = failure == FAIL_UNPACK ? UCC_ERR_IO_ERROR : UCC_OK;
    type.reduce_status = failure == FAIL_REDUCE ? UCC_ERR_IO_ERROR : UCC_OK;
    type.words -= failure == FAIL_SIZE;
    test_barrier();
    ucc_status_t status = ucc_collective_post(request);
    CHECK((status == UCC_OK ? test_wait(self->context, request) : status) < 0);
    CHECK_OK(ucc_collective_finalize(request));
    CHECK_EQ(type.open_states, 0);
    test_free(buffer);
    ucc_dt_destroy(type.datatype);
}

TEST(generic, a_callback_that_fails_fails_the_request)
{
    static const char *const messages[] = {"pack gave 0 bytes", "unpack failed", "allreduce",
                                           "packed_size is 32, and was 64"};

    for (int failure = FAIL_PACK; failure <= FAIL_SIZE; failure++) {
        CHECK_CONTAINS(test_team(&(test_job_t){.ranks = 2, .arg = &failure}, fail_in_callback),
                       messages[failure]);
    }
}

static void refuse_types(test_rank_t *self)
{
    int64_t buffer[4] = {0};
    type_t type;

    type_create(&type, 1, 0);
    ucc_coll_args_t args = one_buffer(UCC_COLL_TYPE_ALLREDUCE, buffer, 2, type.datatype);
    CHECK_STATUS(test_collective(self, &args), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "has no reduction");
    ucc_dt_destroy(type.datatype);
    CHECK_STATUS(test_collective(self, &args), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "is not a datatype");
    ucc_dt_destroy(type.datatype);
    CHECK_CONTAINS(test_stderr(), "has been destroyed");
    ucc_dt_destroy(UCC_DT_INT32);
    CHECK_STREQ(test_stderr(), "");
}

TEST(generic, bad_types_are_refused)
{
    ucc_generic_dt_ops_t ops = {.mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS, .flags = CONTIG};
    ucc_datatype_t datatype;

    test_team(&(test_job_t){.ranks = 1}, refuse_types);
    CHECK_STATUS(ucc_dt_create_generic(&ops, NULL, &datatype), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "contig_size is 0");
    ops.contig_size = 4;
    ops.flags |= REDUCES;
    CHECK_STATUS(ucc_dt_create_generic(&ops, NULL, &datatype), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "reduce.cb is NULL");
    ops.mask = 0;
    CHECK_STATUS(ucc_dt_create_generic(&ops, NULL, &datatype), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "packing functions");
    CHECK_STATUS(ucc_dt_create_generic(NULL, NULL, &datatype), UCC_ERR_INVALID_PARAM);
}

static void pass_packed_message(test_rank_t *self)
{
    enum { SENT = 700, ROOM = 1000 };
    type_t type;
    ucc_coll_req_h request;

    type_create(&type, 3, 0);
    int64_t *buffer = buffer_new(&type, ROOM, self->rank), *sent = buffer_new(&type, ROOM, 0);
    int64_t *before = buffer_new(&type, ROOM, self->rank);
    uccx_message_t message = {{buffer, self->rank ? ROOM : SENT, type.datatype}, !self->rank};
    CHECK_OK((self->rank ? uccx_message_recv_init : uccx_message_send_init)(&message, &request,
                                                                            self->team));
    CHECK_OK(ucc_collective_post(request));
    CHECK_OK(uccx_wait(request));
    CHECK_OK(ucc_collective_finalize(request));
    for (size_t i = 0; i < ROOM * type.words * type.spacing; i++) {
        CHECK_EQ(buffer[i], i < SENT * type.words * type.spacing ? sent[i] : before[i]);
    }
    test_free(before);
    test_free(sent);
    test_free(buffer);
    ucc_dt_destroy(type.datatype);
}

TEST(generic, a_packed_message_may_be_shorter_than_its_receive)
{
    test_team(&(test_job_t){.ranks = 2}, pass_packed_message);
}
