#include "memory/average.h"

void average_check(const test_suite_t *how, const test_rank_t *self)
{
    static const ucc_coll_type_t kinds[] = {UCC_COLL_TYPE_ALLREDUCE, UCC_COLL_TYPE_REDUCE,
                                            UCC_COLL_TYPE_REDUCE_SCATTER,
                                            UCC_COLL_TYPE_REDUCE_SCATTERV};
    static const ucc_datatype_t types[] = {UCC_DT_FLOAT16, UCC_DT_INT8,   UCC_DT_UINT8,
                                           UCC_DT_INT16,   UCC_DT_UINT16, UCC_DT_INT32,
                                           UCC_DT_UINT32,  UCC_DT_INT64,  UCC_DT_UINT64};

    for (unsigned i = 0; i < TEST_LENGTH(kinds) * TEST_LENGTH(types); i++) {
        unsigned type = i % TEST_LENGTH(types);
        suite_case_t spec = {kinds[i / TEST_LENGTH(types)],
                             types[type],
                             UCC_OP_AVG,
                             .count = type < 2 ? 40001 : 301,
                             .root = (int)i % self->size,
                             .in_place = i % 2,
                             .misaligned = i % 4 == 3,
                             .reposts = i % 5 == 0,
                             .seed = i};
        test_suite_case(how, self, &spec);
    }
}

static void average_on_the_host(test_rank_t *self)
{
    average_check(NULL, self);
}

TEST(average, sums_do_not_overflow_by_default)
{
    for (int ranks = 1; ranks <= 5; ranks++) {
        test_team(&(test_job_t){.ranks = ranks}, average_on_the_host);
    }
}

TEST(average, sums_do_not_overflow_in_any_algorithm)
{
    static const char *const names[] = {"knomial", "sra_knomial",  "halving_doubling",
                                        "ring",    "chunked_ring", "dbt",
                                        "srg",     "pairwise"};

    for (size_t i = 0; i < 2 * TEST_LENGTH(names); i++) {
        const char *name = names[i / 2];
        test_job_t job = {
            .ranks = i % 2 ? 5 : 2,
            .env = {test_format("UCC_CL_BASIC_TUNE=@%s:inf", name), "UCC_COLL_TRACE=info"}};
        CHECK_CONTAINS(test_team(&job, average_on_the_host), test_format(" %s", name));
    }
}
