/* The rules of a TUNE setting. */
#pragma once

#include "settings/settings.h"
#include "utils/config_problem.h"

#include <limits.h>

#define TUNE_SCORE_INF UINT_MAX
#define TUNE_MAX_RULES 1024
#define TUNE_MAX_RANGES 16 /* in one field of a rule */

typedef struct {
    tutti_coll_kind_t kind;
    ucc_memory_type_t memory_type;
    tutti_rank_t team_size;
    size_t bytes;
} tune_query_t;

typedef struct {
    bool has_score;
    unsigned score;        /* 0 disables */
    const char *algorithm; /* the name of one of our methods, whatever the rule wrote; or NULL */
    bool one_sided;        /* that was UCC's one-sided alltoallv, by name or index */
    size_t until;          /* the result holds for sizes from the query's up to, not with, this */
} tune_result_t;

/* Of the rules that match, later ones override earlier ones. `tune` may be NULL. */
tune_result_t tune_evaluate(const tune_t *tune, const tune_query_t *query);

/*
 * Whether tl/ucp's rules, even where there is no tl/ucp, ask for the one-sided alltoallv. In UCC
 * that changes what the displacements mean. The settings are a context's.
 */
bool tune_selects_one_sided(settings_t *settings, const tune_query_t *query);

/* The components whose algorithms rules may name. The first is the one that they are for. */
typedef struct {
    const tutti_component_t *components[PLUGIN_MAX];
    unsigned count;
    bool shared; /* the rules are for other components too: skip those with unknown algorithms */
} tune_scope_t;

/* The result is one block for free(), or NULL if no rule has an effect. */
ucc_status_t tune_parse(const char *text, const tune_scope_t *scope, tune_t **tune,
                        problem_t *problem);
/* Tells a further rule from a comment, both of which follow a '#' in a file. */
bool tune_starts_with_rule(const char *text);
/* Whether a rule gives a score of 0 to some calls on host memory. `tune` may be NULL. */
bool tune_disables_host_calls(const tune_t *tune);
/* Equal for rules that differ only in spelling. `tune` may be NULL. */
uint64_t tune_hash(const tune_t *tune);

/*
 * The algorithms of one kind by index: UCC's for that component, then the rest of ours. False past
 * the last. Here and below, one of UCC's that has no counterpart gives true and NULL.
 */
bool tune_algorithm_at(const tune_scope_t *scope, tutti_coll_kind_t kind, unsigned index,
                       const tutti_method_t **method);
/* Whether `word`, a name or an index, is an algorithm for this kind. */
bool tune_find_algorithm(const tune_scope_t *scope, tutti_coll_kind_t kind, const char *word,
                         const char **algorithm);
bool tune_is_one_sided(const tune_scope_t *scope, const char *word);
void tune_suggest_algorithms(const tune_scope_t *scope, tutti_coll_kind_t kind, nearest_t *nearest);
