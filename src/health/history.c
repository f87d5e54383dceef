#include "health/history.h"

#include "core/progress.h"

#include <string.h>

enum { LOGGED_ENTRIES = 4 };

bool history_find(const context_t *context, uint64_t operation, history_entry_t *entry)
{
    const request_t *request = pending_find(context, operation, NULL);
    const history_entry_t *posted =
        request ? NULL : board_find_entry(&context->health->board, 0, operation);

    if (request || posted) {
        *entry = request ? history_entry(request) : *posted;
    }
    return request || posted;
}

void history_name(const team_t *team, const history_entry_t *entry, char name[NAME_BYTES])
{
    char owner[24];

    snprintf(owner, sizeof owner, "team %u", team->number);
    entry_describe(entry, false, owner, name, NAME_BYTES);
}

void request_name(const request_t *request, char name[NAME_BYTES])
{
    history_entry_t entry = {.signature = request->task.coll.kind, .label = request->label};
    history_name(request->team, &entry, name);
}

void history_describe(const context_t *context, const history_entry_t *entry, const char *stranger,
                      char *text, size_t room)
{
    const team_t *team = team_find(context, entry->team_key);
    char owner[24];

    snprintf(owner, sizeof owner, "team %u", team ? team->number : 0);
    entry_describe(entry, true, team ? owner : stranger, text, room);
}

void history_log(const context_t *context)
{
    const board_t *board = &context->health->board;
    char line[LOGGED_ENTRIES * (2 * NAME_BYTES + 2)] = "";

    for (uint64_t age = size_min(board->n_posts, LOGGED_ENTRIES); age > 0; age--) {
        size_t used = strlen(line);
        history_describe(context, board_entry(board, age), DESTROYED_TEAM, line + used,
                         2 * NAME_BYTES);
        used = strlen(line);
        snprintf(line + used, sizeof line - used, "%s", age > 1 ? "; " : "");
    }
    if (line[0]) {
        log_warn("last posted here: %s", line);
    }
}
