/* Values and TUNE rules. */
#include "harness/harness.h"
#include "settings/tune.h"
#include "utils/config_value.h"

TEST(parsers, sizes)
{
    static const struct {
        const char *text;
        size_t size;
    } good[] = {{"0", 0},          {"12b", 12},        {"4k", 4096},          {"4 KB", 4096},
                {"3MiB", 3 * MIB}, {"2g", 2048 * MIB}, {"5T", 5 * MIB * MIB}, {"010", 10},
                {"Inf", SIZE_MAX}};
    static const char *const bad[] = {"",
                                      "k",
                                      "-1",
                                      "+1",
                                      "1.5M",
                                      "1,024",
                                      "4kk",
                                      "4ib",
                                      "4 4",
                                      "0x10",
                                      "16777216T",
                                      "18446744073709551616",
                                      "18446744073709551614"};
    size_t size;
    for (size_t i = 0; i < TEST_LENGTH(good); i++) {
        CHECKF(config_parse_size(good[i].text, &size) && size == good[i].size, "%s", good[i].text);
    }
    for (size_t i = 0; i < TEST_LENGTH(bad); i++) {
        CHECKF(!config_parse_size(bad[i], &size), "%s", bad[i]);
    }
}

TEST(parsers, values_print_in_one_form)
{
    static const struct {
        tutti_config_type_t type;
        const char *fallback, *text, *printed; /* NULL if refused */
    } cases[] = {
        {TUTTI_CONFIG_SECONDS, "1", "2.5", "2.5s"},   {TUTTI_CONFIG_SECONDS, "1", "300 MS", "0.3s"},
        {TUTTI_CONFIG_SECONDS, "1", "10m", "600s"},   {TUTTI_CONFIG_SECONDS, "1", "INF", "inf"},
        {TUTTI_CONFIG_SECONDS, "1", "nan", NULL},     {TUTTI_CONFIG_SECONDS, "1", "2,5", NULL},
        {TUTTI_CONFIG_UINT, "auto", "AUTO", "auto"},  {TUTTI_CONFIG_UINT, "7", "auto", "7"},
        {TUTTI_CONFIG_UINT, "7", "4294967295", NULL}, {TUTTI_CONFIG_UINT, "7", "4k", NULL},
        {TUTTI_CONFIG_SIZE, "1", "1048576", "1M"},    {TUTTI_CONFIG_SIZE, "1", "1025", "1025"},
        {TUTTI_CONFIG_BOOL, "n", "On", "y"},          {TUTTI_CONFIG_BOOL, "y", "0", "n"},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        test_note("%s", cases[i].text);
        tutti_config_field_t field = {.type = cases[i].type, .fallback = cases[i].fallback};
        config_value_t value;
        problem_t problem;
        char buffer[CONFIG_FORMAT_BYTES];
        CHECK_STATUS(config_value_parse(&field, cases[i].text, &value, &problem),
                     cases[i].printed ? UCC_OK : UCC_ERR_INVALID_PARAM);
        if (cases[i].printed) {
            CHECK_STREQ(config_value_format(&field, value, buffer), cases[i].printed);
        }
    }
}

static const tutti_method_t *method_at(unsigned index)
{
    static const tutti_method_t methods[] = {
        {"ring", UCC_COLL_TYPE_ALLREDUCE | UCC_COLL_TYPE_ALLGATHER, ""},
        {"knomial", TUTTI_COLLS_ALL, ""},
        {"pairwise", UCC_COLL_TYPE_ALLTOALLV, ""},
        {"novel", UCC_COLL_TYPE_ALLREDUCE, ""},
    };
    return index < ARRAY_LENGTH(methods) ? &methods[index] : NULL;
}

static ucc_status_t parse(const char *name, const char *text, tune_t **tune, problem_t *problem)
{
    tutti_component_t component = {.name = name, .method = method_at};
    test_note("%.200s", text);
    return tune_parse(text, &(tune_scope_t){.components = {&component}, .count = 1}, tune, problem);
}

/* "score algorithm until", for an allreduce of 4 KiB in host memory on 8 ranks. */
static const char *result_of(const char *component, const char *text)
{
    tune_t *tune;
    problem_t problem;
    CHECKF(parse(component, text, &tune, &problem) == UCC_OK, "%s", problem.text);
    tune_result_t result =
        tune_evaluate(tune, &(tune_query_t){TUTTI_COLL_ALLREDUCE, UCC_MEMORY_TYPE_HOST, 8, 4096});
    free(tune);
    return test_format("%s %s %zd", result.has_score ? test_format("%d", (int)result.score) : "-",
                       result.algorithm ? result.algorithm : "-", result.until);
}

TEST(tune, results)
{
    static const char *const cases[][2] = {
        {"", "- - -1"},
        {"allreduce:0-4k", "- - -1"},
        {"0", "0 - -1"},
        {"inf", "-1 - -1"},
        {"@ring", "- ring -1"},
        {"bcast:5", "- - -1"},
        {"bcast,ALLREDUCE:5", "5 - -1"},
        {"cuda,CudaManaged,rocm_managed:5", "- - -1"},
        {"cuda,host:5", "5 - -1"},
        {"0-4k:5", "5 - 4097"},
        {"0-4095:5", "- - -1"},
        {"0-1k,8k-inf:5", "- - 8192"},
        {"[2,9-inf]:5", "- - -1"},
        {"[2,8-inf]:5", "5 - -1"},
        {"[8]:@novel:host:20:1k-1m:allreduce", "20 novel 1048577"},
        {"0-4k:@ring#4k-inf:@knomial", "- knomial 4097"},
        {"7:@ring#9", "9 ring -1"},
        {"7:@ring#@novel", "7 novel -1"},
        {"allreduce:@2", "- novel -1"},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        CHECK_STREQ(result_of("tl/new", cases[i][0]), cases[i][1]);
    }
}

TEST(tune, uccs_names_and_indices)
{
    CHECK_STREQ(result_of("tl/ucp", "allreduce:@0"), "- knomial -1");
    CHECK_STREQ(result_of("tl/ucp", "allreduce:@4"), "- ring -1");
    CHECK_STREQ(result_of("tl/ucp", "allreduce:@5"), "- novel -1");
    CHECK_STREQ(result_of("tl/new", "allreduce:@sliding_window"), "- ring -1");
    CHECK_STREQ(result_of("tl/cuda", "allreduce:@nvls:9"), "9 - -1");
}

TEST(tune, one_sided_is_told_from_pairwise)
{
    static const struct {
        const char *rules;
        bool one_sided;
    } cases[] = {{"alltoallv:@OneSided", true},
                 {"@2#9", true},
                 {"alltoallv:@0", false},
                 {"alltoall:@onesided", false},
                 {"@onesided#@pairwise", false}};
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        tune_t *tune;
        problem_t problem;
        CHECK_OK(parse("tl/ucp", cases[i].rules, &tune, &problem));
        CHECK_EQ(tune_evaluate(tune, &(tune_query_t){.kind = TUTTI_COLL_ALLTOALLV}).one_sided,
                 cases[i].one_sided);
        free(tune);
    }
}

TEST(tune, mistakes_are_explained)
{
    const char *cases[][2] = {
        {"allreduce:ring", "start with '@'"},
        {"hots:1", "did you mean host?"},
        {"allreduce:@3", "'3' is not a known algorithm"},
        {"bcast:@novel", "did you mean knomial?"},
        {"allreduce:@", "'' is not a known algorithm"},
        {"4k:1", "'4k' is not a range"},
        {"8k-4k:1", "'8k-4k' is not a range"},
        {"1-2-3:1", "is not a range"},
        {"[]:1", "range of team sizes"},
        {"[2:1", "lacks its ']'"},
        {"1:2", "a score twice"},
        {"@ring:@ring", "an algorithm twice"},
        {"bcast:1:reduce", "collectives twice"},
        {"1-2:3-4", "message sizes twice"},
        {"[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17]:1", "more than 16 ranges"},
        {memset((char[1025]){0}, '#', 1024), "more than 1024 rules"},
    };
    for (size_t i = 0; i < TEST_LENGTH(cases); i++) {
        tune_t *tune;
        problem_t problem;
        CHECK_STATUS(parse("tl/new", cases[i][0], &tune, &problem), UCC_ERR_INVALID_PARAM);
        CHECK_CONTAINS(problem.text, cases[i][1]);
    }
}

TEST(tune, different_rules_have_different_hashes)
{
    static const char *const rules[] = {
        "",      "0",       "1",     "bcast:1",         "cuda:1",           "0-9:1",
        "1-9:1", "[0-9]:1", "@ring", "allreduce:@ring", "allreduce:@novel", "1#0",
        "0#1"};
    uint64_t hashes[TEST_LENGTH(rules)];
    for (size_t i = 0; i < TEST_LENGTH(rules); i++) {
        tune_t *tune;
        problem_t problem;
        CHECK_OK(parse("tl/new", rules[i], &tune, &problem));
        hashes[i] = tune_hash(tune);
        free(tune);
        for (size_t j = 0; j < i; j++) {
            CHECKF(hashes[i] != hashes[j], "as for %s", rules[j]);
        }
    }
}
