/* The rules of a TUNE setting. */
#ifndef TUTTI_CORE_TUNE_H
#define TUTTI_CORE_TUNE_H

#include "core/settings.h"

#include <limits.h>

#define TUNE_SCORE_INF UINT_MAX

typedef struct {
    coll_kind_t kind;
    ucc_memory_type_t memory_type;
    rank_t team_size;
    size_t bytes;
} tune_query_t;

typedef struct {
    bool has_score;
    unsigned score;        /* 0 disables */
    const char *algorithm; /* a method_t name, with UCC's names and indices resolved; or NULL */
    size_t until;          /* the verdict holds for sizes from the query's up to, not with, this */
} tune_verdict_t;

/* Of the rules that match, later ones override earlier ones. `tune` may be NULL. */
tune_verdict_t tune_evaluate(const tune_t *tune, const tune_query_t *query);

#endif
