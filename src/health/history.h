/* What a context has posted lately, and how messages speak of it. All under the lock. */
#pragma once

#include "health/health.h"

#define DESTROYED_TEAM "a destroyed team"

static inline history_entry_t history_entry(const request_t *request)
{
    uint64_t device = request->flags & REQUEST_ON_DEVICE ? LABEL_ON_DEVICE : 0;

    return (history_entry_t){request->team->key, request->task.operation, request->task.signature,
                             request->label | device};
}

static inline void history_record(context_t *context, const request_t *request)
{
    board_t *board = &context->health->board;

    board->history[board->n_posts++ % HISTORY_LENGTH] = history_entry(request);
}

/* Looks among the pending requests too. */
bool history_find(const context_t *context, uint64_t operation, history_entry_t *entry);

/* "allreduce #41 on team 3" */
void history_name(const team_t *team, const history_entry_t *entry, char name[NAME_BYTES]);
void request_name(const request_t *request, char name[NAME_BYTES]);
/* With its arguments. `stranger` stands for a team that does not exist here. */
void history_describe(const context_t *context, const history_entry_t *entry, const char *stranger,
                      char *text, size_t room);
/* The last few operations on one line. */
void history_log(const context_t *context);
