/* Fuzzes the TUNE parser: a result must hold up to the size that it claims to. */
// sources: src/settings/tune.c src/settings/tune_names.c src/utils/names.c
// sources: src/utils/config_value.c src/utils/config_problem.c
// seeds: allreduce:0-4k:@0#allreduce:4k-inf:@sra_knomial bcast,reduce:cuda,host:[2,8-inf]:inf#0
#include "settings/tune.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const tutti_method_t *method_at(unsigned index)
{
    static const tutti_method_t methods[] = {{"knomial", TUTTI_COLLS_ALL, ""},
                                             {"ring", TUTTI_COLLS_REDUCING, ""}};
    return index < ARRAY_LENGTH(methods) ? &methods[index] : NULL;
}

static void check_results(const tune_t *tune, tune_query_t query)
{
    while (query.bytes < SIZE_MAX) {
        tune_result_t first = tune_evaluate(tune, &query);
        assert(first.until > query.bytes);
        query.bytes = first.until - 1;
        tune_result_t last = tune_evaluate(tune, &query);
        assert(last.has_score == first.has_score && last.score == first.score);
        assert(last.algorithm == first.algorithm);
        query.bytes = first.until;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const tutti_component_t component = {.name = "tl/ucp", .method = method_at};
    tune_scope_t scope = {.components = {&component}, .count = 1, .shared = size % 2};
    char *text = strndup((const char *)data, size);
    tune_t *tune = NULL;
    problem_t problem = {""};
    if (text && tune_parse(text, &scope, &tune, &problem) == UCC_ERR_INVALID_PARAM) {
        assert(problem.text[0]);
    }
    tune_hash(tune);
    check_results(tune, (tune_query_t){.kind = TUTTI_COLL_ALLREDUCE, .team_size = 2});
    free(tune);
    free(text);
    return 0;
}
