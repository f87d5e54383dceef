#include "health/history.h"

#include "core/progress.h"
#include "core/signature.h"

#include <inttypes.h>
#include <string.h>

enum { LOGGED_ENTRIES = 4, DUMPED_ENTRIES = 16, LISTED_BLOCKERS = 8 };

/* Age 1 is the newest. */
static const history_entry_t *entry_at(const context_t *context, uint64_t age)
{
    return &context->health->history[(context->health->n_posts - age) % HISTORY_LENGTH];
}

bool history_find(const context_t *context, uint64_t operation, history_entry_t *entry)
{
    const request_t *request = pending_find(context, operation, NULL);

    if (request) {
        *entry = history_entry(request);
        return true;
    }
    for (uint64_t age = 1; age <= size_min(context->health->n_posts, HISTORY_LENGTH); age++) {
        if (entry_at(context, age)->operation == operation) {
            *entry = *entry_at(context, age);
            return true;
        }
    }
    return false;
}

static void name_call(const team_t *team, const history_entry_t *entry, const char *call,
                      char *name, size_t room)
{
    uint64_t number = LABEL_NUMBER(entry->label);
    char owner[24] = "a destroyed team";

    if (team) {
        snprintf(owner, sizeof owner, "team %u", team->number);
    }
    if (tutti_coll_kind_is_message(tutti_signature_kind(entry->signature))) {
        snprintf(name, room, "%s with tag %" PRIu64 " on %s", call, entry->label, owner);
    } else if (entry->label & LABEL_INTERNAL) {
        snprintf(name, room, "%s of %s", number ? "split" : "creation", owner);
    } else if (!(entry->label & LABEL_TAGGED)) {
        snprintf(name, room, "%s #%" PRIu64 " on %s", call, number, owner);
    } else if (number == LABEL_NO_TAG) {
        snprintf(name, room, "%s in an active set on %s", call, owner);
    } else {
        snprintf(name, room, "%s with tag %" PRIu64 " on %s", call, number, owner);
    }
}

void history_name(const team_t *team, const history_entry_t *entry, char name[NAME_BYTES])
{
    name_call(team, entry, tutti_coll_kind_names[tutti_signature_kind(entry->signature)], name,
              NAME_BYTES);
}

void request_name(const request_t *request, char name[NAME_BYTES])
{
    history_entry_t entry = {.signature = request->task.coll.kind, .label = request->label};
    history_name(request->team, &entry, name);
}

static void describe_entry(const context_t *context, const history_entry_t *entry, char *text,
                           size_t room)
{
    char call[NAME_BYTES];

    signature_describe(entry->signature, call, sizeof call);
    name_call(team_find(context, entry->team_key), entry, call, text, room);
}

typedef struct {
    const tutti_peer_t *peers[LISTED_BLOCKERS];
    unsigned count;
    bool more;
} blockers_t;

static void collect_blocker(void *visit, const tutti_peer_t *peer)
{
    blockers_t *blockers = visit;

    for (unsigned i = 0; i < blockers->count; i++) {
        if (blockers->peers[i] == peer) {
            return;
        }
    }
    if (blockers->count < LISTED_BLOCKERS) {
        blockers->peers[blockers->count++] = peer;
    } else {
        blockers->more = true;
    }
}

void request_list_blockers(request_t *request, char *text, size_t room)
{
    blockers_t blockers = {.count = 0};

    tutti_task_blockers(&request->task, collect_blocker, &blockers);
    size_t used =
        snprintf(text, room, "%s",
                 blockers.count == 0 ? "local work" : (blockers.count > 1 ? "ranks" : "rank"));
    for (unsigned i = 0; i < blockers.count && used < room; i++) {
        used += snprintf(text + used, room - used, "%s %u", i ? "," : "",
                         group_rank_of(&request->team->group->group, blockers.peers[i]));
    }
    if (blockers.more && used < room) {
        snprintf(text + used, room - used, " and more");
    } else if (blockers.count == 1 && used < room) {
        snprintf(text + used, room - used, " on %s", blockers.peers[0]->place.host_name);
    }
}

void history_log(const context_t *context)
{
    char line[LOGGED_ENTRIES * (2 * NAME_BYTES + 2)] = "";

    for (uint64_t age = size_min(context->health->n_posts, LOGGED_ENTRIES); age > 0; age--) {
        size_t used = strlen(line);
        describe_entry(context, entry_at(context, age), line + used, 2 * NAME_BYTES);
        used = strlen(line);
        snprintf(line + used, sizeof line - used, "%s", age > 1 ? "; " : "");
    }
    if (line[0]) {
        log_warn("last posted here: %s", line);
    }
}

void history_dump(const context_t *context, FILE *stream)
{
    char text[2 * NAME_BYTES], blockers[160];

    fprintf(stream, "rank %u on %s has posted %" PRIu64 " operations, %u of them pending\n",
            context->rank, context->self.peer.place.host_name, context->health->n_posts,
            context->n_pending);
    for (uint64_t age = size_min(context->health->n_posts, DUMPED_ENTRIES); age > 0; age--) {
        describe_entry(context, entry_at(context, age), text, sizeof text);
        fprintf(stream, "  posted: %s\n", text);
    }
    tutti_list_for_each(link, &context->pending) {
        request_t *request = container_of(link, request_t, link);
        history_entry_t entry = history_entry(request);
        describe_entry(context, &entry, text, sizeof text);
        request_list_blockers(request, blockers, sizeof blockers);
        fprintf(stream, "  pending: %s, waiting for %s\n", text, blockers);
    }
}
