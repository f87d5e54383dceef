/* The host's reduction kernels, through uccx_reduce_local. */
#include "memory/noise.h"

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

TEST(host_kernels, every_instruction_set_gives_the_same_bits)
{
    static const char *const sets[] = {"portable", "avx2", "avx512"};

    for (size_t i = 0; i < TEST_LENGTH(sets); i++) {
        test_job_t job = {
            .ranks = 1,
            .env = {test_format("UCC_MC_CPU_VECTORS=%s", sets[i]), "UCC_MC_CPU_LOG_LEVEL=debug"}};
        const char *log = test_spawn(&job, check_every_pair);
        CHECK_CONTAINS(log, i == 0 ? "use portable kernels" : "reductions use");
    }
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
