/* Algorithms in TUNE rules: ours by name or index, and UCC's, which lead to their counterparts. */
#include "core/tune.h"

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

/* An index counts the algorithms of one kind, through the scope's components in turn. */
static const char *find_ours(const tune_scope_t *scope, coll_kind_t kind, const char *name,
                             unsigned index, nearest_t *nearest)
{
    for (unsigned i = 0; i < scope->count; i++) {
        const component_t *component = scope->components[i];
        const method_t *method;
        for (unsigned j = 0; component->method && (method = component->method(j)); j++) {
            if (!coll_kind_in(kind, method->kinds)) {
                continue;
            }
            if (name ? strcasecmp(name, method->name) == 0 : index-- == 0) {
                return method->name;
            }
            if (nearest) {
                nearest_consider(nearest, method->name);
            }
        }
    }
    return NULL;
}

/* UCC's indices are those of one component. Its names are understood for all. */
static const char *find_theirs(const tune_scope_t *scope, coll_kind_t kind, const char *name,
                               unsigned index)
{
    for (size_t i = 0; i < ARRAY_LENGTH(ucc_algorithms); i++) {
        const char *const *names = ucc_algorithms[i].names;
        bool is_own = scope->count > 0 &&
                      strcmp(scope->components[0]->name, ucc_algorithms[i].component) == 0;
        for (unsigned j = 0; coll_kind_in(kind, ucc_algorithms[i].kinds) && names[j]; j++) {
            size_t length = strcspn(names[j], "=");
            if (name ? strncasecmp(name, names[j], length) == 0 && !name[length]
                     : is_own && j == index) {
                return names[j] + (names[j][length] ? length + 1 : 0);
            }
        }
    }
    return NULL;
}

bool tune_find_algorithm(const tune_scope_t *scope, coll_kind_t kind, const char *word,
                         const char **algorithm, nearest_t *nearest)
{
    unsigned index = 0;
    const char *name = config_parse_uint(word, UINT_MAX, &index) ? NULL : word;
    const char *theirs = find_theirs(scope, kind, name, index);
    *algorithm = name || !theirs ? find_ours(scope, kind, name, index, nearest) : NULL;
    if (!*algorithm && theirs) {
        *algorithm = find_ours(scope, kind, theirs, 0, NULL);
    }
    return *algorithm || theirs;
}
