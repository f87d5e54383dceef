/* Buffers that share memory give the right data, or a refusal. */
#include "memory/overlap.h"

#include <ucc/api/uccx.h>

enum {
    SRC_VECTOR = UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_ALLTOALLV,
    DST_VECTOR = UCC_COLL_TYPE_ALLGATHERV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_ALLTOALLV |
                 UCC_COLL_TYPE_REDUCE_SCATTERV,
    SRC_WHOLE = UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_ALLTOALL | UCC_COLL_TYPE_REDUCE_SCATTER |
                UCC_COLL_TYPE_REDUCE_SCATTERV,
    DST_WHOLE = UCC_COLL_TYPE_ALLGATHER | UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_ALLTOALL,
    WITH_TWO_SIDES = SRC_VECTOR | DST_VECTOR | SRC_WHOLE | DST_WHOLE | UCC_COLL_TYPE_ALLREDUCE |
                     UCC_COLL_TYPE_REDUCE,
};

static uint32_t counts[TEST_MAX_RANKS], places[TEST_MAX_RANKS];

/* Vector blocks lie in reverse order, with gaps. */
static ucc_coll_args_t describe(const test_rank_t *self, unsigned kind, void *src, void *dst,
                                size_t count, ucc_memory_type_t memory)
{
    ucc_coll_args_t args = {
        .mask = UCC_COLL_ARGS_FIELD_FLAGS,
        .flags = UCC_COLL_ARGS_FLAG_PERSISTENT,
        .coll_type = kind,
        .op = UCC_OP_SUM,
        .root = self->size - 1,
        .src.info = {src, kind & SRC_WHOLE ? count * self->size : count, UCC_DT_UINT32, memory},
        .dst.info = {dst, kind & DST_WHOLE ? count * self->size : count, UCC_DT_UINT32, memory}};
    ucc_coll_buffer_info_v_t vector = {src, (ucc_count_t *)counts, (ucc_aint_t *)places,
                                       UCC_DT_UINT32, memory};

    for (int rank = 0; rank < self->size; rank++) {
        counts[rank] = count;
        places[rank] = (self->size - 1 - rank) * (count + 1);
    }
    if (kind & SRC_VECTOR) {
        args.src.info_v = vector;
    }
    if (kind & DST_VECTOR) {
        vector.buffer = dst;
        args.dst.info_v = vector;
    }
    return args;
}

static void host_move(void *to, const void *from, size_t bytes)
{
    memmove(to, from, bytes);
}

/* dst begins `shift` elements after src. */
static void check_shift(const test_suite_t *how, const test_rank_t *self, unsigned kind,
                        size_t count, long shift)
{
    static const suite_memory_t host = {UCC_MEMORY_TYPE_HOST, test_alloc, test_free, host_move};
    const suite_memory_t *memory = how->memory ? how->memory : &host;
    size_t length = (self->size + 2) * (count + 1), bytes = length * sizeof(uint32_t);
    uint32_t *both = memory->alloc(bytes), *input = test_alloc(bytes), *want = test_alloc(bytes);
    ucc_coll_args_t apart =
        describe(self, kind, input + count, want + count + shift, count, UCC_MEMORY_TYPE_HOST);
    ucc_coll_args_t together =
        describe(self, kind, both + count, both + count + shift, count, memory->type);
    ucc_coll_req_h request;

    test_note("kind %#x, count %zu, shift %ld", kind, count, shift);
    CHECK_OK(ucc_collective_init(&together, &request, self->team));
    for (unsigned post = 0; post < 2; post++) {
        for (size_t i = 0; i < length; i++) {
            want[i] = input[i] = (uint32_t)(i * 64 + self->rank) * 2654435761u + post;
        }
        memory->copy(both, input, bytes);
        CHECK_OK(test_collective(self, &apart));
        CHECK_OK(how->post ? how->post(self, request) : ucc_collective_post(request));
        CHECK_OK(test_wait(self->context, request));
        memory->copy(input, both, bytes);
        CHECK(memcmp(input, want, bytes) == 0);
    }
    CHECK_OK(ucc_collective_finalize(request));
    memory->release(both);
    test_free(input);
    test_free(want);
}

void overlap_check(const test_suite_t *how, const test_rank_t *self, size_t count)
{
    const long shifts[] = {0, 1, -1, (long)count - 1, 1 - (long)count, (long)count};

    for (unsigned kind = 1; kind <= WITH_TWO_SIDES; kind *= 2) {
        for (size_t i = 0; kind & WITH_TWO_SIDES && i < TEST_LENGTH(shifts); i++) {
            /* Ranks need not overlap alike. */
            check_shift(how, self, kind, count, shifts[(i + self->rank) % TEST_LENGTH(shifts)]);
        }
    }
}

static void overlap_at_each_size(test_rank_t *self)
{
    overlap_check(&(test_suite_t){0}, self, 3);
    overlap_check(&(test_suite_t){0}, self, 3001);
    if (self->size < 3) {
        overlap_check(&(test_suite_t){0}, self, 1 << 18);
    }
}

TEST(overlap, src_with_dst_gives_the_right_data)
{
    for (int ranks = 1; ranks <= 3; ranks++) {
        CHECK_STREQ(test_team(&(test_job_t){.ranks = ranks}, overlap_at_each_size), "");
    }
    test_team(&(test_job_t){.ranks = 3, .env = {"UCC_CHECK=y"}}, overlap_at_each_size);
}

TEST(overlap, across_hosts)
{
    test_team(&(test_job_t){.ranks = 4, .hosts = 2}, overlap_at_each_size);
}

static void expect_overlap_refused(ucc_status_t status)
{
    CHECK_STATUS(status, UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "overlap");
}

static void overlap_outputs(test_rank_t *self)
{
    static const unsigned kinds[] = {UCC_COLL_TYPE_ALLGATHERV, UCC_COLL_TYPE_GATHERV,
                                     UCC_COLL_TYPE_ALLTOALLV};
    uint32_t src[16] = {0}, dst[16] = {0};
    ucc_coll_args_t args;
    ucc_coll_req_h request;

    for (size_t i = 0; i < TEST_LENGTH(kinds); i++) {
        args = describe(self, kinds[i], src, dst, 4, UCC_MEMORY_TYPE_HOST);
        args.root = self->rank;
        places[0] = 3;
        expect_overlap_refused(ucc_collective_init(&args, &request, self->team));
    }
    args = describe(self, UCC_COLL_TYPE_ALLREDUCE, NULL, dst + 4, 4, UCC_MEMORY_TYPE_HOST);
    for (int start = 1; start <= 7; start += 6) {
        void *buffers[] = {src, dst + 4, dst + start};
        expect_overlap_refused(uccx_allreduce_multi_init(&args, buffers, 3, &request, self->team));
        expect_overlap_refused(
            uccx_reduce_local(&args.dst.info, (const void *const *)buffers, 3, UCC_OP_SUM));
    }
    CHECK_OK(
        uccx_reduce_local(&args.dst.info, (const void *[]){dst, dst + 4, dst + 8}, 3, UCC_OP_SUM));
}

TEST(overlap, outputs_that_overlap_are_refused)
{
    test_team(&(test_job_t){.ranks = 2}, overlap_outputs);
}
