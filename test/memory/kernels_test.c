/* The host's reduction kernels, through uccx_reduce_local. */
#include "memory/noise.h"

#include <inttypes.h>
#include <math.h>

static ucc_status_t reduce(void *dst, size_t count, ucc_datatype_t datatype, ucc_reduction_op_t op,
                           const void *const *sources, uint32_t n_sources)
{
    return uccx_reduce_local(&(ucc_coll_buffer_info_t){dst, count, datatype, UCC_MEMORY_TYPE_HOST},
                             sources, n_sources, op);
}

/* Single elements take the scalar kernels, so the vector kernels must give what those give. */
static void check_against_single_elements(ucc_datatype_t datatype, ucc_reduction_op_t op, int n)
{
    const size_t size = noise_element_size(datatype), count = 341 + n;
    char *sources[5], *dst = test_alloc_misaligned(count * size, 3 * n);
    char single[32];

    for (int s = 0; s < n; s++) {
        sources[s] = test_alloc_misaligned(count * size, 5 * s + 1);
        noise_fill(datatype + op * 1000 + s, count * size, sources[s]);
    }
    CHECK_OK(reduce(dst, count, datatype, op, (const void *const *)sources, n));
    for (size_t i = 0; i < count; i++) {
        const void *elements[5];
        for (int s = 0; s < n; s++) {
            elements[s] = sources[s] + i * size;
        }
        memset(single, (int)i, sizeof single);
        CHECK_OK(reduce(single, 1, datatype, op, elements, n));
        CHECKF(memcmp(single, dst + i * size, size) == 0, "element %zu differs", i);
    }
    CHECK_OK(reduce(sources[n - 1], count, datatype, op, (const void *const *)sources, n));
    CHECKF(memcmp(sources[n - 1], dst, count * size) == 0, "in place, the result differs");
    for (int s = 0; s < n; s++) {
        test_free(sources[s]);
    }
    test_free(dst);
}

static void check_against_reference(ucc_datatype_t datatype, ucc_reduction_op_t op)
{
    enum { COUNT = 333, SOURCES = 3 };
    reference_t reference = {.datatype = datatype, .op = op, .ranks = SOURCES, .seed = op};
    void *sources[SOURCES], *dst = test_alloc(COUNT * reference_size(datatype));

    for (int s = 0; s < SOURCES; s++) {
        sources[s] = test_alloc(COUNT * reference_size(datatype));
        reference_input(&reference, s, 0, COUNT, sources[s]);
    }
    CHECK_OK(reduce(dst, COUNT, datatype, op, (const void *const *)sources, SOURCES));
    reference_check(&reference, 0, COUNT, dst);
    for (int s = 0; s < SOURCES; s++) {
        test_free(sources[s]);
    }
    test_free(dst);
}

static void check_every_pair(test_rank_t *self)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);

    for (int index = 0; index < UCCX_DT_PREDEFINED_LAST * UCC_OP_LAST; index++) {
        ucc_datatype_t datatype = UCC_PREDEFINED_DT(index / UCC_OP_LAST);
        ucc_reduction_op_t op = index % UCC_OP_LAST;
        test_note("datatype %d, op %d", index / UCC_OP_LAST, op);
        if (!noise_suits(datatype, op)) {
            CHECK_STATUS(reduce(NULL, 0, datatype, op, (const void *[]){NULL}, 1),
                         UCC_ERR_NOT_SUPPORTED);
            continue;
        }
        for (int n = 1; n <= 5; n++) {
            check_against_single_elements(datatype, op, n);
        }
        if (datatype < UCCX_DT_INT32_INDEX) {
            check_against_reference(datatype, op);
        }
    }
    CHECK_OK(ucc_finalize(lib));
}

static void on_every_instruction_set(test_rank_fn *body)
{
    static const char *const sets[] = {VECTOR_SETS};

    for (size_t i = 0; i < TEST_LENGTH(sets); i++) {
        test_job_t job = {
            .ranks = 1,
            .env = {test_format("UCC_MC_CPU_VECTORS=%s", sets[i]), "UCC_MC_CPU_LOG_LEVEL=debug"}};
        bool optional = strncmp(sets[i], "avx", 3) == 0;
        CHECK_CONTAINS(test_spawn(&job, body),
                       optional ? "reductions use" : test_format("use %s kernels", sets[i]));
    }
}

TEST(host_kernels, every_instruction_set_gives_the_same_bits)
{
    on_every_instruction_set(check_every_pair);
}

enum { HALVES = 1 << 16, SHORTER_THAN_BULK = 16 };

static void check_halves(ucc_datatype_t datatype, ucc_reduction_op_t op, const uint16_t *a,
                         const uint16_t *b)
{
    static uint16_t got[HALVES], want[HALVES];

    memset(got, TEST_POISON, sizeof got);
    CHECK_OK(reduce(got, HALVES, datatype, op, (const void *[]){a, b}, 2));
    for (size_t i = 0; i < HALVES; i += SHORTER_THAN_BULK) {
        CHECK_OK(
            reduce(want + i, SHORTER_THAN_BULK, datatype, op, (const void *[]){a + i, b + i}, 2));
    }
    for (size_t i = 0; i < HALVES; i++) {
        CHECKF(got[i] == want[i], "op %d of %#x and %#x gave %#x, not %#x", op, a[i], b[i], got[i],
               want[i]);
    }
}

/* Each meets itself, its opposite, its neighbour, half its last digit in both types, and others. */
static void check_every_half(test_rank_t *self)
{
    static const uint16_t distances[] = {0, 0x8000, 1, 0x8001, 11 << 10, 8 << 7, 0x3a57};
    static const ucc_reduction_op_t ops[] = {UCC_OP_SUM, UCC_OP_AVG, UCC_OP_PROD, UCC_OP_MIN,
                                             UCC_OP_MAX};
    static uint16_t a[HALVES], b[HALVES];
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);

    for (size_t d = 0; d < TEST_LENGTH(distances); d++) {
        for (size_t i = 0; i < HALVES; i++) {
            a[i] = i;
            b[i] = i - distances[d];
        }
        for (size_t i = 0; i < TEST_LENGTH(ops); i++) {
            check_halves(UCC_DT_FLOAT16, ops[i], a, b);
            check_halves(UCC_DT_BFLOAT16, ops[i], a, b);
        }
    }
    CHECK_OK(ucc_finalize(lib));
}

TEST(host_kernels, vectors_round_every_16_bit_float_as_scalars_do)
{
    on_every_instruction_set(check_every_half);
}

static void check_digest(test_rank_t *self)
{
    enum { BYTES = 8160 };
    static uint64_t inputs[3][BYTES / 8], dst[BYTES / 8];
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    uint64_t digest = 0;

    for (int s = 0; s < 3; s++) {
        noise_fill(s, BYTES, inputs[s]);
    }
    for (int index = 0; index < UCCX_DT_PREDEFINED_LAST * UCC_OP_LAST; index++) {
        ucc_datatype_t datatype = UCC_PREDEFINED_DT(index / UCC_OP_LAST);
        ucc_reduction_op_t op = index % UCC_OP_LAST;
        if (noise_suits(datatype, op) && datatype != UCC_DT_FLOAT128 &&
            datatype != UCC_DT_FLOAT128_COMPLEX) {
            CHECK_OK(reduce(dst, BYTES / noise_element_size(datatype), datatype, op,
                            (const void *[]){inputs[0], inputs[1], inputs[2]}, 3));
            for (size_t i = 0; i < TEST_LENGTH(dst); i++) {
                digest = reference_hash(digest, dst[i]);
            }
        }
    }
    CHECKF(digest == 0x8924c918b33e2d76u, "the digest is %#" PRIx64, digest);
    CHECK_OK(ucc_finalize(lib));
}

/* The other tests show that the results are right. Only long double is the platform's own. */
TEST(host_kernels, every_compiler_and_architecture_gives_the_same_bits)
{
    on_every_instruction_set(check_digest);
}

/* Reduces an array of each value, long enough for vectors and a tail. */
static void expect(ucc_datatype_t datatype, ucc_reduction_op_t op, const void *values, int n,
                   const void *wanted)
{
    enum { COUNT = 67 };
    size_t size = noise_element_size(datatype);
    char arrays[4][COUNT * 16], dst[COUNT * 16];
    const void *sources[] = {arrays[0], arrays[1], arrays[2], arrays[3]};

    for (int i = 0; i < n * COUNT; i++) {
        memcpy(arrays[i / COUNT] + i % COUNT * size, (const char *)values + i / COUNT * size, size);
    }
    memset(dst, TEST_POISON, sizeof dst);
    CHECK_OK(reduce(dst, COUNT, datatype, op, sources, n));
    for (int i = 0; i < COUNT; i++) {
        CHECKF(memcmp(dst + i * size, wanted, size) == 0, "element %d is wrong", i);
    }
}

#define EXPECT(type, datatype, op, wanted, ...)                                                    \
    (test_note("line %d", __LINE__),                                                               \
     expect(UCC_DT_##datatype, UCC_OP_##op, (type[]){__VA_ARGS__},                                 \
            TEST_LENGTH(((type[]){__VA_ARGS__})), &(type){wanted}))

TEST(host_kernels, special_values)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);

    EXPECT(float, FLOAT32, MIN, -0.0f, 0.0f, -0.0f, 0.0f);
    EXPECT(float, FLOAT32, MAX, 0.0f, -0.0f, 0.0f, -0.0f);
    EXPECT(double, FLOAT64, MIN, NAN, 1, -NAN, -INFINITY);
    EXPECT(double, FLOAT64, MAX, NAN, -NAN, INFINITY);
    EXPECT(float, FLOAT32, SUM, NAN, INFINITY, -INFINITY);
    EXPECT(float, FLOAT32, SUM, 0, 1e30f, 1, -1e30f); /* from left to right */

    /* 2048 + 1 + 1 needs a wider sum; 2049 and 2051 are ties. */
    EXPECT(uint16_t, FLOAT16, SUM, 0x6801, 0x6800, 0x3c00, 0x3c00);
    EXPECT(uint16_t, FLOAT16, SUM, 0x6800, 0x6800, 0x3c00);
    EXPECT(uint16_t, FLOAT16, SUM, 0x6802, 0x6801, 0x3c00);
    EXPECT(uint16_t, FLOAT16, AVG, 0x7bff, 0x7bff, 0x7bff);
    EXPECT(uint16_t, FLOAT16, SUM, 0x7c00, 0x7bff, 0x4c00);
    EXPECT(uint16_t, FLOAT16, AVG, 0x0002, 0x0003, 0x0000);
    EXPECT(uint16_t, BFLOAT16, SUM, 0x4381, 0x4380, 0x3f80, 0x3f80);
    EXPECT(uint16_t, BFLOAT16, SUM, 0x4380, 0x4380, 0x3f80);
    EXPECT(uint16_t, BFLOAT16, SUM, 0x4382, 0x4381, 0x3f80);

    EXPECT(int32_t, INT32, AVG, 1, 1, 1, 1);
    EXPECT(int32_t, INT32, AVG, -2, -3, -2);
    EXPECT(int8_t, INT8, SUM, -128, 127, 1);
    EXPECT(uint16_t, UINT16, PROD, 1, 65535, 65535);
    EXPECT(int16_t, INT16, LAND, 1, 256, -2);
    EXPECT(int64_t, INT64, LOR, 1, 77);
    EXPECT(uint8_t, UINT8, LXOR, 0, 2, 4, 0);
    CHECK_OK(ucc_finalize(lib));
}

TEST(host_kernels, pairs_prefer_a_nan_and_then_the_lowest_index)
{
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    const uccx_int64_index_t whole[] = {{5, 9}, {-3, 7}, {5, 2}, {-3, 8}};
    const uccx_float32_index_t real[] = {{1, 0}, {NAN, 6}, {NAN, 4}, {-9, 1}};

    expect(UCCX_DT_INT64_INDEX, UCC_OP_MINLOC, whole, 4, &whole[1]);
    expect(UCCX_DT_INT64_INDEX, UCC_OP_MAXLOC, whole, 4, &whole[2]);
    expect(UCCX_DT_FLOAT32_INDEX, UCC_OP_MINLOC, real, 4, &real[2]);
    expect(UCCX_DT_FLOAT32_INDEX, UCC_OP_MAXLOC, real, 4, &real[2]);
    CHECK_OK(ucc_finalize(lib));
}

TEST(host_kernels, bad_arguments_are_refused)
{
    int32_t value = 1;
    const void *sources[65] = {&value};

    CHECK_STATUS(reduce(&value, 1, UCC_DT_INT32, UCC_OP_SUM, sources, 1), UCC_ERR_NO_RESOURCE);
    ucc_lib_h lib = test_lib_create(UCC_THREAD_SINGLE);
    CHECK_STATUS(reduce(&value, 1, UCC_DT_INT32, UCC_OP_SUM, sources, 0), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(reduce(&value, 1, UCC_DT_INT32, UCC_OP_SUM, sources, 65), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(reduce(&value, 1, UCC_DT_INT32, UCC_OP_SUM, sources, 2), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(reduce(&value, 1, UCC_DT_INT32, UCC_OP_LAST, sources, 1), UCC_ERR_INVALID_PARAM);
    CHECK_STATUS(reduce(&value, 1, ~0ul, UCC_OP_SUM, sources, 1), UCC_ERR_INVALID_PARAM);
    CHECK_CONTAINS(test_stderr(), "1 to 64 sources");
    CHECK_EQ(value, 1);
    CHECK_OK(ucc_finalize(lib));
}
