#include "settings/tune.h"

#include "utils/ascii.h"
#include "utils/config_value.h"

#include <stdlib.h>
#include <string.h>

enum { EVERY_KIND = TUTTI_COLLS_ALL | TUTTI_COLLS_SCANS };

/* Both ends belong to a range. No ranges at all stand for everything. */
typedef struct {
    unsigned count;
    struct {
        size_t first, last;
    } items[TUNE_MAX_RANGES];
} ranges_t;

typedef struct {
    unsigned kinds, memory_types;
    ranges_t sizes, team_sizes;
    bool has_score, one_sided;
    unsigned score;
    const char *algorithms[TUTTI_COLL_KINDS];
} rule_t;

struct tune {
    unsigned n_rules;
    rule_t rules[];
};

/* Cuts off and trims the text before the separator. NULL once there is none left. */
static char *next_part(char **rest, const char *separator)
{
    char *part = strsep(rest, separator);
    if (part) {
        part += strspn(part, " \t");
        for (size_t n = strlen(part); n > 0 && ascii_is_space(part[n - 1]); n--) {
            part[n - 1] = '\0';
        }
    }
    return part;
}

static ucc_status_t given_twice(const char *what, problem_t *problem)
{
    return problem_set(problem, "it gives %s twice (rules are separated by '#')", what);
}

static bool parse_bound(const char *text, bool is_team, size_t *bound)
{
    unsigned ranks;
    if (!is_team) {
        return config_parse_size(text, bound);
    }
    if (!config_parse_uint(text, UINT32_MAX, &ranks)) {
        return false;
    }
    *bound = ranks;
    return true;
}

static ucc_status_t parse_ranges(char *field, bool is_team, ranges_t *ranges, problem_t *problem)
{
    const char *what = is_team ? "team sizes" : "message sizes";
    if (ranges->count > 0) {
        return given_twice(what, problem);
    }
    for (char *item; (item = next_part(&field, ","));) {
        if (ranges->count == TUNE_MAX_RANGES) {
            return problem_set(problem, "it has more than %d ranges of %s", TUNE_MAX_RANGES, what);
        }
        const char *from = next_part(&item, "-"), *to = next_part(&item, "");
        size_t first, last;
        if ((!to && !is_team) || !parse_bound(from, is_team, &first) ||
            !parse_bound(to ? to : from, is_team, &last) || first > last) {
            return problem_set(problem, "'%.32s%s%.32s' is not a range of %s, such as %s", from,
                               to ? "-" : "", to ? to : "", what, is_team ? "[2,8-inf]" : "0-4k");
        }
        ranges->items[ranges->count].first = first;
        ranges->items[ranges->count++].last = last;
    }
    return UCC_OK;
}

/* Underscores are optional, as in "cudamanaged". */
static bool is_name(const char *word, const char *name)
{
    for (; *name; name++) {
        if (ascii_lower(*word) == *name) {
            word++;
        } else if (*name != '_') {
            return false;
        }
    }
    return !*word;
}

static unsigned name_bit(const char *word, const char *const *names, unsigned n_names)
{
    for (unsigned i = 0; i < n_names; i++) {
        if (is_name(word, names[i])) {
            return 1u << i;
        }
    }
    return 0;
}

static ucc_status_t unknown_name(const char *word, problem_t *problem)
{
    nearest_t nearest = {.word = word};
    for (unsigned i = 0; i < TUTTI_COLL_KINDS; i++) {
        nearest_consider(&nearest, tutti_coll_kind_names[i]);
    }
    for (unsigned i = 0; i < UCC_MEMORY_TYPE_LAST; i++) {
        nearest_consider(&nearest, tutti_memory_type_names[i]);
    }
    return nearest_explain(&nearest, "collective or memory type (algorithms start with '@')",
                           problem);
}

static ucc_status_t parse_names(char *field, rule_t *rule, problem_t *problem)
{
    unsigned kinds = 0, memory_types = 0;
    for (const char *word; (word = next_part(&field, ","));) {
        unsigned kind = name_bit(word, tutti_coll_kind_names, TUTTI_COLL_KINDS);
        unsigned memory_type = name_bit(is_name(word, "cpu") ? "host" : word,
                                        tutti_memory_type_names, UCC_MEMORY_TYPE_LAST);
        if (!kind && !memory_type) {
            return unknown_name(word, problem);
        }
        kinds |= kind;
        memory_types |= memory_type;
    }
    if ((kinds && rule->kinds) || (memory_types && rule->memory_types)) {
        return given_twice(kinds && rule->kinds ? "collectives" : "memory types", problem);
    }
    rule->kinds |= kinds;
    rule->memory_types |= memory_types;
    return UCC_OK;
}

/* Fields come in any order, and are told apart by their form. */
static ucc_status_t parse_field(char *field, rule_t *rule, const char **algorithm,
                                problem_t *problem)
{
    size_t length = strlen(field);
    unsigned score;
    if (length == 0) {
        return UCC_OK;
    }
    if (field[0] == '@') {
        bool twice = *algorithm != NULL;
        *algorithm = field + 1 + strspn(field + 1, " \t");
        return twice ? given_twice("an algorithm", problem) : UCC_OK;
    }
    if (field[0] == '[') {
        if (field[length - 1] != ']') {
            return problem_set(problem, "'%.64s' lacks its ']'", field);
        }
        field[length - 1] = '\0';
        return parse_ranges(field + 1, true, &rule->team_sizes, problem);
    }
    if (config_parse_uint(field, TUNE_SCORE_INF, &score)) {
        bool twice = rule->has_score;
        rule->has_score = true;
        rule->score = score;
        return twice ? given_twice("a score", problem) : UCC_OK;
    }
    return ascii_is_alpha(field[0]) ? parse_names(field, rule, problem)
                                    : parse_ranges(field, false, &rule->sizes, problem);
}

/* Narrows the rule to the collectives that have the algorithm. */
static ucc_status_t resolve_algorithm(const char *word, const tune_scope_t *scope, rule_t *rule,
                                      problem_t *problem)
{
    unsigned kinds = 0;
    for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
        if (tutti_coll_kind_in(kind, rule->kinds) &&
            tune_find_algorithm(scope, kind, word, &rule->algorithms[kind])) {
            kinds |= 1u << kind;
        }
    }
    if (kinds || scope->shared) {
        rule->kinds = kinds;
        rule->one_sided = tune_is_one_sided(scope, word);
        return UCC_OK;
    }
    nearest_t nearest = {.word = word};
    for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
        if (tutti_coll_kind_in(kind, rule->kinds)) {
            tune_suggest_algorithms(scope, kind, &nearest);
        }
    }
    return nearest_explain(&nearest, "algorithm here (ucc_info -A lists them)", problem);
}

/* A rule that has no effect is left with no kinds. */
static ucc_status_t parse_rule(char *text, const tune_scope_t *scope, rule_t *rule,
                               problem_t *problem)
{
    const char *algorithm = NULL;
    *rule = (rule_t){0};
    for (char *field; (field = next_part(&text, ":"));) {
        ucc_status_t status = parse_field(field, rule, &algorithm, problem);
        if (status != UCC_OK) {
            return status;
        }
    }
    rule->kinds = !algorithm && !rule->has_score ? 0 : rule->kinds ? rule->kinds : EVERY_KIND;
    rule->memory_types = rule->memory_types ? rule->memory_types : (1u << UCC_MEMORY_TYPE_LAST) - 1;
    return algorithm ? resolve_algorithm(algorithm, scope, rule, problem) : UCC_OK;
}

static ucc_status_t parse_rules(char *text, const tune_scope_t *scope, tune_t *tune,
                                problem_t *problem)
{
    tune->n_rules = 0;
    for (unsigned number = 1; text; number++) {
        rule_t *rule = &tune->rules[tune->n_rules];
        problem_t cause;
        if (parse_rule(next_part(&text, "#"), scope, rule, &cause) != UCC_OK) {
            return problem_set(problem, "rule %u: %s", number, cause.text);
        }
        tune->n_rules += rule->kinds != 0;
    }
    return UCC_OK;
}

ucc_status_t tune_parse(const char *text, const tune_scope_t *scope, tune_t **tune,
                        problem_t *problem)
{
    size_t n_rules = 1;
    for (const char *mark = text; (mark = strchr(mark, '#')); mark++) {
        if (++n_rules > TUNE_MAX_RULES) {
            return problem_set(problem, "it has more than %d rules", TUNE_MAX_RULES);
        }
    }
    char *copy = strdup(text);
    tune_t *parsed = malloc(sizeof(*parsed) + n_rules * sizeof(rule_t));
    ucc_status_t status =
        copy && parsed ? parse_rules(copy, scope, parsed, problem) : UCC_ERR_NO_MEMORY;
    free(copy);
    if (status != UCC_OK || parsed->n_rules == 0) {
        free(parsed);
        parsed = NULL;
    }
    *tune = parsed;
    return status;
}

bool tune_starts_with_rule(const char *text)
{
    char copy[1024], *rest = copy;
    snprintf(copy, sizeof(copy), "%.*s", (int)strcspn(text, "#;"), text);
    bool has_fields = strchr(copy, ':') != NULL;
    const char *algorithm = NULL;
    rule_t rule = {0};
    problem_t problem;
    if (strstr(copy, ":@")) {
        return true; /* even with a mistake in it, which then gets its warning */
    }
    for (char *field; (field = next_part(&rest, ":"));) {
        if (parse_field(field, &rule, &algorithm, &problem) != UCC_OK) {
            return false;
        }
    }
    if (!algorithm) {
        return has_fields && rule.has_score;
    }
    rule.kinds = EVERY_KIND;
    return has_fields ||
           resolve_algorithm(algorithm, &(tune_scope_t){0}, &rule, &problem) == UCC_OK;
}

bool tune_disables_host_calls(const tune_t *tune)
{
    for (unsigned i = 0; tune && i < tune->n_rules; i++) {
        const rule_t *rule = &tune->rules[i];
        if (rule->has_score && rule->score == 0 && rule->memory_types >> UCC_MEMORY_TYPE_HOST & 1) {
            return true;
        }
    }
    return false;
}

/* Also lowers *until to the next value at which the answer may change. */
static bool ranges_contain(const ranges_t *ranges, size_t value, size_t *until)
{
    bool found = ranges->count == 0;
    for (unsigned i = 0; i < ranges->count; i++) {
        size_t first = ranges->items[i].first, last = ranges->items[i].last;
        if (value < first) {
            *until = size_min(*until, first);
        } else if (value <= last) {
            found = true;
            *until = size_min(*until, last == SIZE_MAX ? last : last + 1);
        }
    }
    return found;
}

tune_result_t tune_evaluate(const tune_t *tune, const tune_query_t *query)
{
    tune_result_t result = {.until = SIZE_MAX};
    for (unsigned i = 0; tune && i < tune->n_rules; i++) {
        const rule_t *rule = &tune->rules[i];
        size_t unused = SIZE_MAX;
        if (!tutti_coll_kind_in(query->kind, rule->kinds) ||
            !(rule->memory_types >> query->memory_type & 1) ||
            !ranges_contain(&rule->team_sizes, query->team_size, &unused) ||
            !ranges_contain(&rule->sizes, query->bytes, &result.until)) {
            continue;
        }
        if (rule->has_score) {
            result.has_score = true;
            result.score = rule->score;
        }
        if (rule->algorithms[query->kind]) {
            result.algorithm = rule->algorithms[query->kind];
            result.one_sided = rule->one_sided && query->kind == TUTTI_COLL_ALLTOALLV;
        }
    }
    return result;
}

static uint64_t ranges_hash(const ranges_t *ranges, size_t infinity)
{
    uint64_t sum = ranges->count == 0 ? tutti_hash_mix(0, infinity) : 0;
    for (unsigned i = 0; i < ranges->count; i++) {
        sum += tutti_hash_mix(ranges->items[i].first, ranges->items[i].last);
    }
    return sum;
}

uint64_t tune_hash(const tune_t *tune)
{
    uint64_t hash = 0;
    for (unsigned i = 0; tune && i < tune->n_rules; i++) {
        const rule_t *rule = &tune->rules[i];
        hash = tutti_hash_mix(tutti_hash_mix(hash, rule->kinds), rule->memory_types);
        hash = tutti_hash_mix(hash, ranges_hash(&rule->sizes, SIZE_MAX));
        hash = tutti_hash_mix(hash, ranges_hash(&rule->team_sizes, UINT32_MAX));
        hash = tutti_hash_mix(tutti_hash_mix(hash, rule->has_score + 2 * rule->one_sided),
                              rule->score);
        for (tutti_coll_kind_t kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
            hash = tutti_hash_text(hash, rule->algorithms[kind] ? rule->algorithms[kind] : "");
        }
    }
    return hash;
}
