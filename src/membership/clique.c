/* Branch and bound: the rank with the most lost links goes, or else all that it has lost go. */
#include "membership/clique.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SECOND_CHOICES 256

typedef struct {
    uint32_t size;
    const uint8_t **cuts;
    uint32_t *degrees; /* lost links to ranks that are in the set */
    uint32_t *removed, n_removed, best_n_removed;
    unsigned second_choices;
    bool *set, *best;
} search_t;

static bool is_cut(const search_t *search, uint32_t a, uint32_t b)
{
    return a != b &&
           ((search->cuts[a] && search->cuts[a][b]) || (search->cuts[b] && search->cuts[b][a]));
}

static void set_member(search_t *search, uint32_t rank, bool is_member)
{
    search->set[rank] = is_member;
    for (uint32_t other = 0; other < search->size; other++) {
        if (is_cut(search, rank, other)) {
            search->degrees[other] += is_member ? 1 : UINT32_MAX;
        }
    }
}

static void remove_rank(search_t *search, uint32_t rank)
{
    search->removed[search->n_removed++] = rank;
    set_member(search, rank, false);
}

static void keep_rank(search_t *search, uint32_t rank)
{
    for (uint32_t other = 0; other < search->size; other++) {
        if (search->set[other] && is_cut(search, rank, other)) {
            remove_rank(search, other);
        }
    }
}

static void restore_ranks(search_t *search, uint32_t n_removed)
{
    while (search->n_removed > n_removed) {
        set_member(search, search->removed[--search->n_removed], true);
    }
}

static void explore(search_t *search)
{
    uint32_t worst = 0, degree = 0, n_removed = search->n_removed;

    if (n_removed >= search->best_n_removed) {
        return;
    }
    for (uint32_t rank = 0; rank < search->size; rank++) {
        if (search->set[rank] && search->degrees[rank] >= degree) {
            worst = rank;
            degree = search->degrees[rank];
        }
    }
    if (degree == 0) {
        search->best_n_removed = n_removed;
        memcpy(search->best, search->set, search->size * sizeof(bool));
        return;
    }
    remove_rank(search, worst);
    explore(search);
    restore_ranks(search, n_removed);
    if (n_removed + degree < search->best_n_removed &&
        search->second_choices++ < MOST_SECOND_CHOICES) {
        keep_rank(search, worst);
        explore(search);
        restore_ranks(search, n_removed);
    }
}

bool clique_find(bool *set, uint32_t size, uint32_t kept, clique_cuts_t cuts, const void *data)
{
    search_t search = {.size = size,
                       .cuts = calloc(size, sizeof *search.cuts),
                       .degrees = calloc(size, sizeof *search.degrees),
                       .removed = calloc(size, sizeof *search.removed),
                       .best_n_removed = UINT32_MAX,
                       .set = calloc(size, sizeof *search.set),
                       .best = set};
    bool has_memory = search.cuts && search.degrees && search.removed && search.set, any = false;

    for (uint32_t rank = 0; has_memory && rank < size; rank++) {
        search.cuts[rank] = set[rank] ? cuts(data, rank) : NULL;
        any |= search.cuts[rank] != NULL;
    }
    for (uint32_t rank = 0; any && rank < size; rank++) {
        if (set[rank]) {
            set_member(&search, rank, true);
        }
    }
    if (any) {
        keep_rank(&search, kept);
        explore(&search);
    }
    free(search.cuts);
    free(search.degrees);
    free(search.removed);
    free(search.set);
    return has_memory;
}
