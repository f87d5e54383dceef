#include "core/team.h"

#include "core/request.h"

void team_init(team_t *team, context_t *context)
{
    const core_config_t *config = context->config;

    team->context = context;
    team->status = UCC_INPROGRESS;
    team->number = context->n_teams_made++;
    team->watched = (config->coll_trace >= TUTTI_LOG_LEVEL_INFO ? REQUEST_TRACED : 0) |
                    (config->stats ? REQUEST_COUNTED : 0) | (config->check ? REQUEST_CHECKED : 0) |
                    (config->reproducible ? REQUEST_REPRODUCIBLE : 0);
    team->ordering = UCC_COLLECTIVE_POST_ORDERED;
    team->sync_type = context->sync_type;
    tutti_list_append(&context->teams, &team->link);
    tutti_list_init(&team->by_mark.link);
    tutti_list_init(&team->unexpected);
    tutti_list_init(&team->queued_messages);
}

void team_list(team_t *team)
{
    table_insert(&team->context->team_marks, &team->by_mark, (uint32_t)team->key);
}

void team_unlist(team_t *team)
{
    if (!tutti_list_is_empty(&team->by_mark.link)) {
        table_remove(&team->context->team_marks, &team->by_mark);
        matching_disown(&team->context->matching, &team->unexpected);
    }
}

static team_t *next_with_mark(const context_t *context, uint32_t mark, const team_t *previous)
{
    tutti_keyed_link_t *entry =
        table_find(&context->team_marks, mark, previous ? &previous->by_mark : NULL);
    return entry ? container_of(entry, team_t, by_mark) : NULL;
}

team_t *team_find(const context_t *context, uint64_t key)
{
    team_t *team = NULL;

    while ((team = next_with_mark(context, (uint32_t)key, team)) && team->key != key) {
    }
    return team;
}

team_t *team_find_marked(const context_t *context, uint32_t mark)
{
    team_t *team = NULL;

    while ((team = next_with_mark(context, mark, team)) && team->status < 0) {
    }
    return team;
}
