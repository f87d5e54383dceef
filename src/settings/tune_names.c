/* Algorithms in TUNE rules: ours by name or index, and UCC's, which lead to their counterparts. */
#include "settings/tune.h"

#include "utils/ascii.h"
#include "utils/config_value.h"

#include <string.h>

#define KIND(name) UCC_COLL_TYPE_##name

/* In the order of UCC's indices. "theirs=ours" where our counterpart has another name. */
static const struct {
    const char *component;
    unsigned kinds;
    const char *names[8];
} ucc_algorithms[] = {
    {"tl/ucp",
     KIND(ALLGATHER),
     {"knomial", "ring", "neighbor=ring", "bruck", "sparbit=bruck", "linear=knomial",
      "batched=knomial"}},
    {"tl/ucp", KIND(ALLGATHERV), {"ring", "knomial"}},
    {"tl/ucp", KIND(ALLREDUCE), {"knomial", "sra_knomial", "sliding_window=ring", "dbt", "ring"}},
    {"tl/ucp", KIND(ALLTOALL), {"pairwise", "bruck", "onesided=pairwise"}},
    {"tl/ucp", KIND(ALLTOALLV), {"pairwise", "hybrid=bruck", "onesided=pairwise"}},
    {"tl/ucp", KIND(BARRIER) | KIND(FANIN) | KIND(FANOUT) | KIND(GATHER), {"knomial"}},
    {"tl/ucp", KIND(BCAST), {"knomial", "sag_knomial", "dbt"}},
    {"tl/ucp", KIND(GATHERV) | KIND(SCATTERV), {"linear"}},
    {"tl/ucp", KIND(REDUCE), {"knomial", "dbt", "srg"}},
    {"tl/ucp", KIND(REDUCE_SCATTER), {"ring", "knomial"}},
    {"tl/ucp", KIND(REDUCE_SCATTERV), {"ring"}},
    {"cl/hier", KIND(ALLGATHERV), {"gab"}},
    {"cl/hier", KIND(ALLREDUCE), {"rab", "split_rail"}},
    {"cl/hier", KIND(ALLTOALL) | KIND(ALLTOALLV), {"node_split"}},
    {"cl/hier", KIND(BCAST) | KIND(REDUCE), {"2step"}},
    {"tl/cuda",
     KIND(ALLGATHER) | KIND(ALLGATHERV) | KIND(REDUCE_SCATTER) | KIND(REDUCE_SCATTERV),
     {"auto", "ring", "linear", "nvls"}},
    {"tl/cuda", KIND(ALLREDUCE), {"nvls", "auto"}},
    {"tl/cuda", KIND(BCAST), {"linear"}},
    {"tl/nccl", KIND(ALLGATHERV), {"p2p", "bcopy", "bcast"}},
};

/* Counts the algorithms of one kind, through the scope's components in turn. */
static const tutti_method_t *ours_at(const tune_scope_t *scope, tutti_coll_kind_t kind,
                                     unsigned index)
{
    for (unsigned i = 0; i < scope->count; i++) {
        const tutti_component_t *component = scope->components[i];
        const tutti_method_t *method;
        for (unsigned j = 0; component->method && (method = component->method(j)); j++) {
            if (tutti_coll_kind_in(kind, method->kinds) && index-- == 0) {
                return method;
            }
        }
    }
    return NULL;
}

static const tutti_method_t *ours_named(const tune_scope_t *scope, tutti_coll_kind_t kind,
                                        const char *name)
{
    const tutti_method_t *method;
    for (unsigned i = 0;
         (method = ours_at(scope, kind, i)) && !ascii_case_equal(name, method->name); i++) {
    }
    return method;
}

static const tutti_method_t *counterpart(const tune_scope_t *scope, tutti_coll_kind_t kind,
                                         const char *theirs)
{
    const char *ours = strchr(theirs, '=');
    return ours_named(scope, kind, ours ? ours + 1 : theirs);
}

/* UCC's list for a component and a kind; empty if it has none. */
static const char *const *their_list(const tune_scope_t *scope, tutti_coll_kind_t kind)
{
    static const char *const none[] = {NULL};
    for (size_t i = 0; scope->count > 0 && i < ARRAY_LENGTH(ucc_algorithms); i++) {
        if (tutti_coll_kind_in(kind, ucc_algorithms[i].kinds) &&
            strcmp(scope->components[0]->name, ucc_algorithms[i].component) == 0) {
            return ucc_algorithms[i].names;
        }
    }
    return none;
}

bool tune_algorithm_at(const tune_scope_t *scope, tutti_coll_kind_t kind, unsigned index,
                       const tutti_method_t **method)
{
    const char *const *theirs = their_list(scope, kind);
    for (size_t i = 0; theirs[i]; i++) {
        if (index-- == 0) {
            *method = counterpart(scope, kind, theirs[i]);
            return true;
        }
    }
    for (unsigned i = 0; (*method = ours_at(scope, kind, i)); i++) {
        size_t j = 0;
        while (theirs[j] && counterpart(scope, kind, theirs[j]) != *method) {
            j++;
        }
        if (!theirs[j] && index-- == 0) {
            return true;
        }
    }
    return false;
}

/* UCC's names are understood for every component. */
static const char *theirs_named(tutti_coll_kind_t kind, const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(ucc_algorithms); i++) {
        const char *const *theirs = ucc_algorithms[i].names;
        for (; tutti_coll_kind_in(kind, ucc_algorithms[i].kinds) && *theirs; theirs++) {
            size_t length = strcspn(*theirs, "=");
            if (ascii_case_equal_n(name, *theirs, length) && !name[length]) {
                return *theirs;
            }
        }
    }
    return NULL;
}

bool tune_find_algorithm(const tune_scope_t *scope, tutti_coll_kind_t kind, const char *word,
                         const char **algorithm)
{
    const tutti_method_t *method;
    unsigned index;
    bool known;
    if (config_parse_uint(word, UINT_MAX, &index)) {
        known = tune_algorithm_at(scope, kind, index, &method);
    } else {
        const char *theirs = theirs_named(kind, word);
        method = ours_named(scope, kind, word);
        method = method || !theirs ? method : counterpart(scope, kind, theirs);
        known = method || theirs;
    }
    *algorithm = method ? method->name : NULL;
    return known;
}

bool tune_is_one_sided(const tune_scope_t *scope, const char *word)
{
    const char *const *theirs = their_list(scope, TUTTI_COLL_ALLTOALLV);
    unsigned index;
    if (!config_parse_uint(word, UINT_MAX, &index)) {
        return *theirs && ascii_case_equal(word, "onesided");
    }
    for (; *theirs && index > 0; index--) {
        theirs++;
    }
    return *theirs && strcmp(*theirs, "onesided=pairwise") == 0;
}

void tune_suggest_algorithms(const tune_scope_t *scope, tutti_coll_kind_t kind, nearest_t *nearest)
{
    const tutti_method_t *method;
    for (unsigned i = 0; (method = ours_at(scope, kind, i)); i++) {
        nearest_consider(nearest, method->name);
    }
}
