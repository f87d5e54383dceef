/* ucc_team_create_from_parent: a team of the ranks that ask to be included. */
#include "core/progress.h"
#include "core/select.h"
#include "membership/membership.h"

#include <stdlib.h>

typedef struct {
    uint64_t ep;
    tutti_rank_t included, parent_rank;
} entry_t;

typedef struct split {
    team_t *parent;
    request_t *allgather;
    entry_t entries[]; /* by rank in the parent */
} split_t;

static int compare_entries(const void *a, const void *b)
{
    const entry_t *left = a, *right = b;

    if (left->included != right->included) {
        return left->included ? -1 : 1;
    }
    if (left->ep != right->ep) {
        return left->ep < right->ep ? -1 : 1;
    }
    return left->parent_rank < right->parent_rank ? -1 : 1;
}

/* Members are ordered by their endpoints. A rank that is left out gets a team of its own. */
static void form_from_entries(team_t *team, split_t *split)
{
    const team_t *parent = split->parent;
    entry_t mine = split->entries[parent->rank];
    tutti_rank_t size = 0, *ranks = calloc(parent->size, sizeof *ranks);
    uint64_t key = tutti_hash_mix(split->allgather->identity, mine.included ? 0 : parent->rank + 1);

    team->eps = calloc(parent->size, sizeof *team->eps);
    if (!ranks || !team->eps) {
        team_fail(team, UCC_ERR_NO_MEMORY, NULL, "creation of team %u: out of memory",
                  team->number);
        free(ranks);
        return;
    }
    qsort(split->entries, parent->size, sizeof(entry_t), compare_entries);
    for (tutti_rank_t i = 0; i < parent->size; i++) {
        const entry_t *entry = &split->entries[i];
        if (mine.included ? entry->included && entry->parent_rank < parent->size
                          : entry->parent_rank == parent->rank) {
            team->ep_range = entry->ep == size ? team->ep_range : UCC_COLLECTIVE_EP_RANGE_NONCONTIG;
            team->eps[size] = entry->ep;
            ranks[size++] = entry->parent_rank;
        }
    }
    team->ep = mine.ep;
    team_form(team, parent->group->peers, ranks, size, key);
    free(ranks);
}

static void split_end(team_t *team)
{
    request_give_back(formation_of(team)->split->allgather);
    formation_of(team)->split->parent->holds--;
    team_collect(formation_of(team)->split->parent);
    free(formation_of(team)->split);
    formation_of(team)->split = NULL;
}

void split_advance(team_t *team)
{
    split_t *split = formation_of(team)->split;
    ucc_status_t status = ucc_collective_test(&split->allgather->handle);

    if (status == UCC_INPROGRESS) {
        return;
    }
    if (status == UCC_OK) {
        form_from_entries(team, split);
    } else {
        team_fail(team, status, NULL, "creation of team %u: its parent failed: %s", team->number,
                  team_failure_reason(split->parent));
    }
    split_end(team);
}

void split_halt(team_t *team, tutti_list_t *ended)
{
    if (!formation_of(team)->split) {
        return;
    }
    request_t *allgather = formation_of(team)->split->allgather;
    if (ucc_collective_test(&allgather->handle) == UCC_INPROGRESS) {
        progress_abandon(allgather, UCC_ERR_NO_MESSAGE, ended);
    }
    team->status = team->status < 0 ? team->status : UCC_ERR_NO_MESSAGE;
    split_end(team);
}

ucc_status_t split_begin(team_t *team, team_t *parent, uint64_t ep, bool included)
{
    split_t *split = calloc(1, sizeof *split + parent->size * sizeof(entry_t));
    request_t *request =
        split ? internal_request_new(parent, formation_of(parent)->n_splits + 1) : NULL;

    if (!request) {
        free(split);
        return UCC_ERR_NO_MEMORY;
    }
    tutti_coll_t *coll = &request->task.coll;
    split->entries[parent->rank] = (entry_t){ep, included, parent->rank};
    coll->kind = TUTTI_COLL_ALLGATHER;
    coll->in_place = true;
    coll->bytes = sizeof(entry_t);
    coll->total_bytes = parent->size * sizeof(entry_t);
    coll->src.base = (char *)&split->entries[parent->rank];
    coll->dst.base = (char *)split->entries;

    ucc_status_t status = select_prepare_host(&request->task);
    if (status != UCC_OK) {
        request_give_back(request);
        free(split);
        return status;
    }
    internal_request_post(request);
    formation_of(parent)->n_splits++;
    parent->holds++;
    split->parent = parent;
    split->allgather = request;
    formation_of(team)->split = split;
    formation_of(team)->parent_key = parent->key;
    return UCC_OK;
}
