/* The collective suite on one host, with no network transport. */
#include "harness/suite.h"

#include <math.h>

#define ON_SHM "UCC_TLS=shm,self"

static void run_suite(int ranks, unsigned parts, size_t max_bytes)
{
    test_suite_t suite = {.job = {.ranks = ranks, .env = {ON_SHM}, .timeout = 100},
                          .parts = parts,
                          .max_bytes = test_is_long() ? 0 : max_bytes};
    CHECK_STREQ(test_suite(&suite), "");
}

#define SUITE_ON(ranks, max_bytes)                                                                 \
    TEST(shm_##ranks, sizes)                                                                       \
    {                                                                                              \
        run_suite(ranks, SUITE_SIZES, max_bytes);                                                  \
    }                                                                                              \
    TEST(shm_##ranks, datatypes)                                                                   \
    {                                                                                              \
        run_suite(ranks, SUITE_TYPES | SUITE_SAME_BITS, max_bytes);                                \
    }                                                                                              \
    TEST(shm_##ranks, ordering)                                                                    \
    {                                                                                              \
        run_suite(ranks, SUITE_PERSISTENT | SUITE_OUTSTANDING | SUITE_ACTIVE_SETS, max_bytes);     \
    }                                                                                              \
    TEST(shm_##ranks, random)                                                                      \
    {                                                                                              \
        run_suite(ranks, SUITE_RANDOM, max_bytes);                                                 \
    }

SUITE_ON(1, 0)
SUITE_ON(2, 0)
SUITE_ON(3, 0)
SUITE_ON(5, 0)
SUITE_ON(8, 0)
SUITE_ON(17, 600000)

static void every_root(test_rank_t *self)
{
    static const ucc_coll_type_t rooted[] = {
        UCC_COLL_TYPE_BCAST,   UCC_COLL_TYPE_REDUCE,   UCC_COLL_TYPE_GATHER, UCC_COLL_TYPE_GATHERV,
        UCC_COLL_TYPE_SCATTER, UCC_COLL_TYPE_SCATTERV, UCC_COLL_TYPE_FANIN,  UCC_COLL_TYPE_FANOUT};
    for (size_t kind = 0; kind < TEST_LENGTH(rooted); kind++) {
        for (int i = 0; i < 4 * self->size; i++) {
            suite_case_t spec = {rooted[kind],  UCC_DT_INT32,      UCC_OP_SUM, i & 1 ? 20000 : 5,
                                 .root = i / 4, .in_place = i & 2, .seed = i};
            test_suite_case(NULL, self, &spec);
        }
    }
}

TEST(shm, every_root)
{
    test_team(&(test_job_t){.ranks = 6, .env = {ON_SHM}}, every_root);
}

/* A float32 allreduce of one value a rank, repeated to fill vector registers and their tails. */
static float reduce_floats(const test_rank_t *self, ucc_reduction_op_t op, const float *values)
{
    float data[67];
    for (size_t i = 0; i < TEST_LENGTH(data); i++) {
        data[i] = values[self->rank];
    }
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .op = op,
                            .dst.info = {data, TEST_LENGTH(data), UCC_DT_FLOAT32}};
    CHECK_OK(test_collective(self, &args));
    uint32_t bits[TEST_LENGTH(data)], all[3];
    memcpy(bits, data, sizeof(bits));
    test_allgather(bits, all, sizeof(bits[0]));
    for (size_t i = 0; i < TEST_LENGTH(bits); i++) {
        CHECK_EQ(bits[i], all[0]);
    }
    return data[0];
}

static uint16_t sum_halves(const test_rank_t *self, ucc_datatype_t datatype, const uint16_t *values)
{
    uint16_t mine = values[self->rank], sum = 0;
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .src.info = {&mine, 1, datatype},
                            .dst.info = {&sum, 1, datatype}};
    CHECK_OK(test_collective(self, &args));
    return sum;
}

static void special_values(test_rank_t *self)
{
    CHECK(isnan(reduce_floats(self, UCC_OP_SUM, (float[]){INFINITY, 1, -INFINITY})));
    CHECK(reduce_floats(self, UCC_OP_MAX, (float[]){-INFINITY, -5, -7}) == -5);
    CHECK(reduce_floats(self, UCC_OP_SUM, (float[]){0x1p-149f, 0x1p-149f, 0}) == 0x1p-148f);
    CHECK(signbit(reduce_floats(self, UCC_OP_SUM, (float[]){-0.0f, -0.0f, -0.0f})));
    /* These have no one right answer, but every rank and element must get the same. */
    reduce_floats(self, UCC_OP_MAX, (float[]){1, NAN, 2});
    reduce_floats(self, UCC_OP_MIN, (float[]){0.0f, -0.0f, 0.0f});

    /* 2048 + 1 + 1 and 256 + 1 + 1, which would stay 2048 and 256 if each addition were rounded. */
    CHECK_EQ(sum_halves(self, UCC_DT_FLOAT16, (uint16_t[]){0x6800, 0x3c00, 0x3c00}), 0x6801);
    CHECK_EQ(sum_halves(self, UCC_DT_BFLOAT16, (uint16_t[]){0x4380, 0x3f80, 0x3f80}), 0x4381);
    /* Subnormal numbers, and overflow to infinity. */
    CHECK_EQ(sum_halves(self, UCC_DT_FLOAT16, (uint16_t[]){0x0001, 0x0002, 0x03fd}), 0x0400);
    CHECK_EQ(sum_halves(self, UCC_DT_FLOAT16, (uint16_t[]){0x7bff, 0x7bff, 0}), 0x7c00);
}

TEST(shm, special_values)
{
    test_team(&(test_job_t){.ranks = 3, .env = {ON_SHM}}, special_values);
}

/* The suite keeps a second copy of each buffer, which is too much here. */
static void huge_count(test_rank_t *self)
{
    const size_t count = ((size_t)1 << 31) + 4096, words = count / 8;
    const uint64_t step = 0x9e3779b97f4a7c15u;
    uint64_t *data = test_alloc(count);
    for (size_t i = 0; i < words; i++) {
        data[i] = self->rank ? i : i * step;
    }
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE | UCC_COLL_ARGS_FLAG_COUNT_64BIT,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .op = UCC_OP_BXOR,
                            .dst.info = {data, count, UCC_DT_UINT8}};
    CHECK_OK(test_collective(self, &args));
    for (size_t i = 0; i < words; i++) {
        CHECKF(data[i] == (i ^ i * step), "word %zu of the allreduce is wrong", i);
        data[i] = self->rank ? 0 : ~i;
    }

    /* A 64-bit count and a 32-bit displacement, both past 2^31. */
    uint64_t counts[] = {count - 8, 8};
    uint32_t displacements[] = {0, count - 8};
    data[words - 1] = self->rank ? ~(words - 1) : 0;
    args.coll_type = UCC_COLL_TYPE_ALLGATHERV;
    args.dst.info_v = (ucc_coll_buffer_info_v_t){data, counts, (ucc_aint_t *)displacements,
                                                 UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST};
    CHECK_OK(test_collective(self, &args));
    for (size_t i = 0; i < words; i++) {
        CHECKF(data[i] == ~i, "word %zu of the allgatherv is wrong", i);
    }
    test_free(data);
}

TEST(shm, counts_past_2_to_the_31)
{
    test_team(&(test_job_t){.ranks = 2, .env = {ON_SHM}, .timeout = 110}, huge_count);
}
