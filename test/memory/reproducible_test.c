#include "memory/reproducible.h"

#include "utils/half.h"
#include "wrappers/fold.h"

typedef struct {
    ucc_coll_type_t collective;
    ucc_datatype_t datatype;
    ucc_reduction_op_t op;
    size_t count; /* of the whole vector */
    bool in_place;
} sum_t;

static size_t size_of(ucc_datatype_t datatype)
{
    return datatype == UCC_DT_FLOAT64 ? 8 : datatype == UCC_DT_FLOAT32 ? 4 : 2;
}

/* These two round to the type, and read it. */
static void store(ucc_datatype_t datatype, void *vector, size_t i, double value)
{
    if (datatype == UCC_DT_FLOAT64) {
        ((double *)vector)[i] = value;
    } else if (datatype == UCC_DT_FLOAT32) {
        ((float *)vector)[i] = (float)value;
    } else {
        ((uint16_t *)vector)[i] =
            (datatype == UCC_DT_FLOAT16 ? float16_narrow : bfloat16_narrow)((float)value);
    }
}

static double load(ucc_datatype_t datatype, const void *element)
{
    return datatype == UCC_DT_FLOAT64   ? *(const double *)element
           : datatype == UCC_DT_FLOAT32 ? *(const float *)element
           : datatype == UCC_DT_FLOAT16 ? float16_widen(*(const uint16_t *)element)
                                        : bfloat16_widen(*(const uint16_t *)element);
}

typedef union {
    double wide;
    float single;
    uint16_t half;
} element_t;

/* Of both signs and many magnitudes, so that nearly any other order rounds differently. */
static double input(ucc_datatype_t datatype, size_t rank, size_t i)
{
    uint64_t noise = ((i * 1000003 + rank + 1) * UINT64_C(0x9e3779b97f4a7c15)) >> 7;
    element_t element;

    noise = (noise ^ noise >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    store(datatype, &element, 0, (double)(int64_t)noise / 0x1p61 / (1 << (noise >> 20 & 7)));
    return load(datatype, &element);
}

static element_t expected(const sum_t *sum, size_t size, size_t i)
{
    double total = input(sum->datatype, 0, i);
    element_t element = {0};

    for (size_t rank = 1; rank < size; rank++) {
        double next = input(sum->datatype, rank, i);
        total = sum->op == UCC_OP_PROD ? total * next : total + next;
        total = sum->datatype == UCC_DT_FLOAT64 ? total : (float)total;
    }
    store(sum->datatype, &element, 0, total / (sum->op == UCC_OP_AVG ? (double)size : 1));
    return element;
}

static void expect(const sum_t *sum, size_t size, const char *result, size_t first, size_t count)
{
    size_t bytes = size_of(sum->datatype);

    for (size_t i = 0; i < count; i++) {
        element_t want = expected(sum, size, first + i);
        CHECKF(memcmp(result + i * bytes, &want, bytes) == 0, "element %zu differs", first + i);
    }
}

/* In reduce_scatterv, rank 0 gets nothing and rank 1 its share too. */
static void check_sum(const suite_memory_t *memory, const test_rank_t *self, sum_t sum)
{
    bool is_vector = sum.collective == UCC_COLL_TYPE_REDUCE_SCATTERV;
    bool scatters = is_vector || sum.collective == UCC_COLL_TYPE_REDUCE_SCATTER;
    bool gets = sum.collective != UCC_COLL_TYPE_REDUCE || self->rank == 1;
    size_t share = sum.count / self->size + 1, count = scatters ? share * self->size : sum.count;
    size_t bytes = count * size_of(sum.datatype);
    size_t first = scatters && !(is_vector && self->rank == 1) ? share * self->rank : 0;
    uint32_t counts[TEST_MAX_RANKS] = {0};

    for (int rank = 0; rank < self->size; rank++) {
        counts[rank] = is_vector && rank < 2 ? 2 * share * rank : share;
    }
    size_t own = scatters ? counts[self->rank] : gets * count;
    sum.in_place &= gets && !scatters;
    test_note("collective %#x of %zu, type %d, op %d", sum.collective, count,
              (int)(sum.datatype >> UCC_DATATYPE_SHIFT), sum.op);
    char *host = test_alloc(2 * bytes), *both = memory ? memory->alloc(2 * bytes) : host;
    for (size_t i = 0; i < count; i++) {
        store(sum.datatype, host, i, input(sum.datatype, self->rank, i));
    }
    if (memory) {
        memory->copy(both, host, 2 * bytes);
    }
    ucc_memory_type_t type = memory ? memory->type : UCC_MEMORY_TYPE_HOST;
    size_t at = sum.in_place ? 0 : bytes;
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = sum.in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0,
                            .coll_type = sum.collective,
                            .src.info = {both, count, sum.datatype, type},
                            .dst.info = {both + at, own, sum.datatype, type},
                            .op = sum.op,
                            .root = 1};
    if (is_vector) {
        args.dst.info_v =
            (ucc_coll_buffer_info_v_t){both + at, (ucc_count_t *)counts, NULL, sum.datatype, type};
    }
    CHECK_OK(test_collective(self, &args));
    if (memory) {
        memory->copy(host, both, 2 * bytes);
        memory->release(both);
    }
    expect(&sum, self->size, host + at, first, own);
    for (size_t i = sum.in_place ? bytes : at + own * size_of(sum.datatype); i < 2 * bytes; i++) {
        CHECK((uint8_t)host[i] == TEST_POISON);
    }
    test_free(host);
}

void reproducible_check(const test_suite_t *suite, const test_rank_t *self)
{
    static const ucc_coll_type_t collectives[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_REDUCE,
                                                  UCC_COLL_TYPE_REDUCE_SCATTER,
                                                  UCC_COLL_TYPE_REDUCE_SCATTERV};
    static const ucc_datatype_t types[] = {UCC_DT_BFLOAT16, UCC_DT_FLOAT32, UCC_DT_FLOAT16,
                                           UCC_DT_FLOAT64};
    static const ucc_reduction_op_t ops[] = {UCC_OP_SUM, UCC_OP_AVG, UCC_OP_PROD};
    static const size_t counts[] = {1, 301, 20011};
    unsigned turn = self->size;

    for (unsigned form = 0; form < 16 * TEST_LENGTH(counts); form++) {
        turn += 1 + (form % 16 == 0);
        check_sum(suite->memory, self,
                  (sum_t){collectives[form % 4], types[form / 4 % 4], ops[turn % 3],
                          counts[form / 16], turn % 5 < 2});
    }
    check_sum(suite->memory, self,
              (sum_t){UCC_COLL_TYPE_ALLREDUCE, UCC_DT_FLOAT32, UCC_OP_SUM, 200003});
}

static void on_the_host(test_rank_t *self)
{
    reproducible_check(&(test_suite_t){0}, self);
}

TEST(reproducible, for_each_team_size_on_one_host_and_on_several)
{
    for (int ranks = 2; ranks <= 9; ranks++) {
        test_job_t job = {.ranks = ranks, .env = {"UCC_REPRODUCIBLE=y"}};
        test_team(&job, on_the_host);
        job.hosts = ranks / 5 + 2;
        test_team(&job, on_the_host);
    }
}

static ucc_status_t add_floats(void *dst, const void *const *sources, unsigned n_sources,
                               size_t count, unsigned divisor, const tutti_reduction_t *reduction)
{
    CHECK(n_sources <= TUTTI_REDUCE_MAX_SOURCES);
    for (size_t i = 0; i < count; i++) {
        float total = ((const float *)sources[0])[i];
        for (unsigned source = 1; source < n_sources; source++) {
            total += ((const float *)sources[source])[i];
        }
        ((float *)dst)[i] = total / (float)divisor;
    }
    return UCC_OK;
}

TEST(reproducible, beyond_the_sources_of_one_kernel_call)
{
    static const ucc_datatype_t types[] = {UCC_DT_BFLOAT16, UCC_DT_FLOAT16, UCC_DT_FLOAT32};
    static const unsigned sizes[] = {65, 127, 128, 300};

    for (unsigned form = 0; form < TEST_LENGTH(types) * TEST_LENGTH(sizes); form++) {
        sum_t sum = {.datatype = types[form % 3], .op = UCC_OP_AVG, .count = 1500};
        size_t size = sizes[form / 3], bytes = sum.count * size_of(sum.datatype);
        tutti_reduction_t reduction = {add_floats, NULL, size, TUTTI_DATATYPE_INDEX(sum.datatype)};
        fold_t fold = {&reduction, add_floats, add_floats,           test_alloc(size * bytes),
                       size,       bytes,      size_of(sum.datatype)};
        char *result = test_alloc(bytes);
        for (size_t i = 0; i < size * sum.count; i++) {
            store(sum.datatype, fold.sources, i, input(sum.datatype, i / sum.count, i % sum.count));
        }
        fold_in_order(&fold, result);
        expect(&sum, size, result, 0, sum.count);
        test_free(result);
        test_free(fold.sources);
    }
}
