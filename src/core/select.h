/* Chooses among a group's offers, by collective, memory type, size and team size. */
#pragma once

#include "core/group.h"

#define SELECT_MAX_OFFERS 96

/* How an offer fares for one call. The fields are in order of weight. */
typedef struct {
    const tutti_offer_t *offer;
    enum { STANDING_WRONG_MEMORY, STANDING_DISABLED, STANDING_RESERVE, STANDING_WANTED } standing;
    unsigned score;
    bool named;    /* by a TUNE rule */
    bool in_range; /* of sizes that its provider would choose it for */
} candidate_t;

/*
 * Ranks all offers, best first, and gives the last size that the ranking holds for. For device
 * memory, host-only offers take part too, since the core can stage for them.
 */
ucc_status_t select_rank(const tutti_group_t *group, tutti_coll_kind_t kind,
                         ucc_memory_type_t memory_type, size_t bytes,
                         candidate_t candidates[SELECT_MAX_OFFERS], unsigned *count,
                         size_t *last_bytes);

/* The first choice, without preparing anything; NULL if there is none. */
const tutti_offer_t *select_best(const tutti_group_t *group, const tutti_coll_t *coll,
                                 ucc_memory_type_t memory_type);

/* Sets task->offer to the best one for host memory that accepts the task. */
ucc_status_t select_prepare(tutti_task_t *task);

void select_clear(core_group_t *group);

static inline const tutti_offer_t *choices_find(const choice_t *choice, size_t bytes)
{
    while (choice->last_bytes < bytes) {
        choice++;
    }
    return choice->offer;
}

/* After the first choice has returned this error. */
ucc_status_t select_fall_back(tutti_task_t *task, ucc_status_t status);

static inline ucc_status_t select_try(tutti_task_t *task, const tutti_offer_t *offer)
{
    task->offer = offer;
    return offer->ops->prepare ? offer->ops->prepare(task) : UCC_OK;
}

static inline ucc_status_t select_start_with(tutti_task_t *task, const tutti_offer_t *first_choice)
{
    ucc_status_t status = select_try(task, first_choice);
    return likely(status == UCC_OK) ? UCC_OK : select_fall_back(task, status);
}

/* select_prepare, with the common case inline. */
static inline ucc_status_t select_prepare_host(tutti_task_t *task)
{
    const choice_t *choices = group_core(task->group)->choices[task->coll.kind];

    if (likely(choices)) {
        const tutti_offer_t *offer = choices_find(choices, task->coll.total_bytes);
        if (likely(offer)) {
            return select_start_with(task, offer);
        }
    }
    return select_prepare(task);
}
