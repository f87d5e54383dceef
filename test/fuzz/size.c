/* Fuzzes the parsers of sizes and other values: what parses must print, and parse back alike. */
// sources: src/utils/config_value.c src/utils/config_problem.c
// seeds: 64K 1mib inf auto 17592186044415m 300ms 2.5 yes
#include "utils/config_value.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const char *const choices[] = {"auto", "y", "n", NULL};
static const tutti_config_field_t fields[] = {
    {.fallback = "auto", .type = TUTTI_CONFIG_SIZE},
    {.fallback = "4K", .type = TUTTI_CONFIG_SIZE, .least = 64, .most = MIB},
    {.fallback = "auto", .type = TUTTI_CONFIG_UINT},
    {.fallback = "1", .type = TUTTI_CONFIG_SECONDS},
    {.fallback = "n", .type = TUTTI_CONFIG_BOOL},
    {.fallback = "auto", .type = TUTTI_CONFIG_CHOICE, .choices = choices},
};

static void check_field(const tutti_config_field_t *field, const char *text)
{
    config_value_t value, again;
    problem_t problem = {""};
    if (config_value_parse(field, text, &value, &problem) != UCC_OK) {
        assert(problem.text[0]);
        return;
    }
    assert(!field->most || (value.size >= field->least && value.size <= field->most));
    char first[CONFIG_FORMAT_BYTES], second[CONFIG_FORMAT_BYTES];
    const char *printed = config_value_format(field, value, first);
    ucc_status_t status = config_value_parse(field, printed, &again, &problem);
    assert(status == UCC_OK);
    assert(strcmp(printed, config_value_format(field, again, second)) == 0);
    assert(field->type != TUTTI_CONFIG_SIZE || again.size == value.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    for (size_t i = 0; text && i < ARRAY_LENGTH(fields); i++) {
        check_field(&fields[i], text);
    }
    free(text);
    return 0;
}
