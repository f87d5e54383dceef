#include "device/overtaking.h"

#include "device/routes.h"
#include "health/history.h"
#include "utils/clock.h"

void unplaced_message_begin(unplaced_message_t *message, const tutti_task_t *task)
{
    message->task = task;
    tutti_list_append(&task->group->context->unplaced_messages, &message->link);
}

void unplaced_message_end(unplaced_message_t *message)
{
    if (message->task) {
        tutti_list_remove(&message->link);
        message->task = NULL;
    }
}

/* Whether its other end may be another rank of the collective. */
static bool is_with_member(const tutti_task_t *message, const tutti_task_t *collective)
{
    for (tutti_rank_t rank = 0; rank < collective->coll.size; rank++) {
        if (rank != collective->coll.rank &&
            (message->coll.root == RANK_NONE ||
             message->group->peers[message->coll.root] == tutti_task_peer(collective, rank))) {
            return true;
        }
    }
    return false;
}

static bool would_overtake(const tutti_task_t *task)
{
    tutti_list_for_each(link, &task->group->context->unplaced_messages) {
        if (is_with_member(container_of(link, unplaced_message_t, link)->task, task)) {
            return true;
        }
    }
    return false;
}

/* A rank may instead need what this one posts next. Such a program waits in vain only once. */
bool overtaking_must_wait(const tutti_task_t *task, uint64_t *since)
{
    const request_t *request = request_of(task->request);
    double limit = task->group->context->config->gpu_overtake_wait;
    char name[NAME_BYTES];

    if (likely(!would_overtake(task)) || limit == 0 || device_team_of(request->team)->overtakes) {
        return false;
    }
    if (request->flags & REQUEST_TIMEOUT && request->timeout / 2 < limit) {
        limit = request->timeout / 2;
    }
    *since = *since ? *since : clock_coarse();
    if (clock_coarse() < clock_after(*since, limit)) {
        return true;
    }
    request_name(request, name);
    log_warn("%s has waited %g s for the other ranks or for an earlier GPU message, and now goes "
             "ahead of that, as the team's later ones will; see UCC_GPU_OVERTAKE_WAIT",
             name, limit);
    device_team_of(request->team)->overtakes = true;
    return false;
}
