#include "core/select.h"

#include "settings/tune.h"

#include <stdlib.h>
#include <string.h>

/* One kind's part of a group's table. */
typedef struct selection {
    choice_t *choices[UCC_MEMORY_TYPE_LAST];
    unsigned n_offers;
    struct {
        tutti_offer_t offer;
        unsigned layer;
    } rows[];
} selection_t;

typedef struct {
    tutti_offers_t offers;
    selection_t *selection;
    unsigned layer;
} collector_t;

static void collect_offer(tutti_offers_t *offers, const tutti_offer_t *offer)
{
    collector_t *collector = container_of(offers, collector_t, offers);
    selection_t *selection = collector->selection;

    if (selection->n_offers < SELECT_MAX_OFFERS) {
        selection->rows[selection->n_offers].offer = *offer;
        selection->rows[selection->n_offers++].layer = collector->layer;
    }
}

static selection_t *selection_of(core_group_t *group, tutti_coll_kind_t kind)
{
    const context_t *context = group->group.context;

    if (group->selections[kind]) {
        return group->selections[kind];
    }
    collector_t collector = {
        {collect_offer}, calloc(1, offsetof(selection_t, rows[SELECT_MAX_OFFERS])), 0};
    if (!collector.selection) {
        return NULL;
    }
    for (; collector.layer < context->n_cls; collector.layer++) {
        const tutti_cl_iface_t *layer =
            (const tutti_cl_iface_t *)context->cls[collector.layer].component;
        if (group->able.cls[collector.layer] &&
            (tutti_coll_kind_in(kind, TUTTI_COLLS_ALL) ||
             layer->component.flags & TUTTI_COMPONENT_FLAG_SCANS)) {
            layer->offer(group->layers[collector.layer].team, kind, &collector.offers);
        }
    }
    selection_t *trimmed =
        realloc(collector.selection, offsetof(selection_t, rows[collector.selection->n_offers]));
    return group->selections[kind] = trimmed ? trimmed : collector.selection;
}

static void apply_rules(const open_component_t *open, const tune_query_t *query,
                        candidate_t *candidate, size_t *last_bytes)
{
    tune_result_t result = tune_evaluate(open ? open->config->tune : NULL, query);

    if (result.until != SIZE_MAX) {
        *last_bytes = size_min(*last_bytes, result.until - 1);
    }
    if (result.algorithm && strcmp(result.algorithm, candidate->offer->method->name) == 0) {
        candidate->named = true;
    }
    if (result.has_score && candidate->score != 0) {
        candidate->score = result.score;
    }
    if (candidate->named || result.has_score) {
        candidate->standing = STANDING_WANTED;
    }
}

static candidate_t judge(const context_t *context, const tutti_offer_t *offer, unsigned layer,
                         const tune_query_t *query, size_t *last_bytes)
{
    const unsigned usable = 1u << query->memory_type | 1u << UCC_MEMORY_TYPE_HOST;
    candidate_t candidate = {.offer = offer, .score = offer->provider->score};

    if (query->bytes < offer->from) {
        *last_bytes = size_min(*last_bytes, offer->from - 1);
    } else if (query->bytes < offer->to || offer->to == SIZE_MAX) {
        *last_bytes = size_min(*last_bytes, offer->to == SIZE_MAX ? SIZE_MAX : offer->to - 1);
        candidate.in_range = true;
    }
    candidate.standing = candidate.in_range ? STANDING_WANTED : STANDING_RESERVE;
    if (offer->provider != context->cls[layer].component) {
        apply_rules(&context->cls[layer], query, &candidate, last_bytes);
    }
    apply_rules(context_find_component(context, offer->provider), query, &candidate, last_bytes);
    if (!(offer->memory_types & usable)) {
        candidate.standing = STANDING_WRONG_MEMORY;
    } else if (candidate.score == 0) {
        candidate.standing = STANDING_DISABLED;
    }
    return candidate;
}

static bool outranks(const candidate_t *a, const candidate_t *b)
{
    if (a->standing != b->standing) {
        return a->standing > b->standing;
    }
    if (a->score != b->score) {
        return a->score > b->score;
    }
    return a->named != b->named ? a->named : a->in_range > b->in_range;
}

ucc_status_t select_rank(const tutti_group_t *group, tutti_coll_kind_t kind,
                         ucc_memory_type_t memory_type, size_t bytes,
                         candidate_t candidates[SELECT_MAX_OFFERS], unsigned *count,
                         size_t *last_bytes)
{
    const selection_t *selection = selection_of(group_core(group), kind);
    tune_query_t query = {kind, memory_type, group->size, bytes};

    if (!selection) {
        return UCC_ERR_NO_MEMORY;
    }
    *last_bytes = SIZE_MAX;
    *count = 0;
    for (unsigned i = 0; i < selection->n_offers; i++) {
        candidate_t candidate = judge(group->context, &selection->rows[i].offer,
                                      selection->rows[i].layer, &query, last_bytes);
        unsigned place = (*count)++;
        for (; place > 0 && outranks(&candidate, &candidates[place - 1]); place--) {
            candidates[place] = candidates[place - 1];
        }
        candidates[place] = candidate;
    }
    return UCC_OK;
}

static void log_choices(const tutti_group_t *group, tutti_coll_kind_t kind,
                        ucc_memory_type_t memory_type, const choice_t *choices, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        const tutti_offer_t *offer = choices[i].offer;
        log_info("team %u, %u ranks: %s of %s memory from %zu bytes: %s %s",
                 group_core(group)->team_number, group->size, tutti_coll_kind_names[kind],
                 tutti_memory_type_names[memory_type], i ? choices[i - 1].last_bytes + 1 : 0,
                 offer ? offer->provider->name : "nothing", offer ? offer->method->name : "");
    }
}

/* Walks the sizes from 0 upwards, and notes wherever the winner changes. */
static choice_t *build_choices(const tutti_group_t *group, tutti_coll_kind_t kind,
                               ucc_memory_type_t memory_type)
{
    candidate_t candidates[SELECT_MAX_OFFERS];
    choice_t *choices = NULL;
    unsigned n_choices = 0, count;

    for (size_t bytes = 0, last = 0; last != SIZE_MAX; bytes = last + 1) {
        choice_t *longer = reallocarray(choices, n_choices + 1, sizeof *choices);
        if (!longer ||
            select_rank(group, kind, memory_type, bytes, candidates, &count, &last) != UCC_OK) {
            free(longer ? longer : choices);
            return NULL;
        }
        choices = longer;
        const tutti_offer_t *winner =
            count && candidates[0].standing >= STANDING_RESERVE ? candidates[0].offer : NULL;
        n_choices += n_choices == 0 || choices[n_choices - 1].offer != winner;
        choices[n_choices - 1] = (choice_t){last, winner};
    }
    if (group->rank == 0) {
        log_choices(group, kind, memory_type, choices, n_choices);
    }
    return choices;
}

static const choice_t *choices_of(const tutti_group_t *group, tutti_coll_kind_t kind,
                                  ucc_memory_type_t memory_type)
{
    core_group_t *core = group_core(group);

    if (kind >= TUTTI_COLL_KINDS) {
        return core->choices[kind];
    }
    selection_t *selection = selection_of(core, kind);
    if (selection && !selection->choices[memory_type]) {
        selection->choices[memory_type] = build_choices(group, kind, memory_type);
        core->choices[kind] = selection->choices[UCC_MEMORY_TYPE_HOST];
    }
    return selection ? selection->choices[memory_type] : NULL;
}

const tutti_offer_t *select_best(const tutti_group_t *group, const tutti_coll_t *coll,
                                 ucc_memory_type_t memory_type)
{
    const choice_t *choices = choices_of(group, coll->kind, memory_type);
    return choices ? choices_find(choices, coll->total_bytes) : NULL;
}

ucc_status_t select_fall_back(tutti_task_t *task, ucc_status_t status)
{
    candidate_t candidates[SELECT_MAX_OFFERS];
    unsigned count = 0;
    size_t last;

    /* The ranking cannot fail: the table that gave the first choice is there. */
    if (task->coll.kind < TUTTI_COLL_KINDS) {
        select_rank(task->group, task->coll.kind, UCC_MEMORY_TYPE_HOST, task->coll.total_bytes,
                    candidates, &count, &last);
    }
    for (unsigned i = 1;
         i < count && candidates[i].standing >= STANDING_RESERVE && status == UCC_ERR_NOT_SUPPORTED;
         i++) {
        status = select_try(task, candidates[i].offer);
    }
    task->offer = status == UCC_OK ? task->offer : NULL;
    return status;
}

ucc_status_t select_prepare(tutti_task_t *task)
{
    const choice_t *choices = choices_of(task->group, task->coll.kind, UCC_MEMORY_TYPE_HOST);

    if (!choices) {
        return UCC_ERR_NO_MEMORY;
    }
    const tutti_offer_t *offer = choices_find(choices, task->coll.total_bytes);
    return offer ? select_start_with(task, offer) : UCC_ERR_NOT_SUPPORTED;
}

void select_clear(core_group_t *group)
{
    for (unsigned kind = 0; kind < TUTTI_COLL_KINDS; kind++) {
        for (unsigned type = 0; group->selections[kind] && type < UCC_MEMORY_TYPE_LAST; type++) {
            free(group->selections[kind]->choices[type]);
        }
        free(group->selections[kind]);
        group->selections[kind] = NULL;
        group->choices[kind] = NULL;
    }
}
