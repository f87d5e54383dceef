/* The start and end of a context, and the end of a team. Either lives on while it is still held. */
#include "core/progress.h"
#include "health/late.h"
#include "membership/membership.h"
#include "membership/wireup.h"

#include <sched.h>

context_t *membership_new_context(void)
{
    membership_t *membership = calloc(1, sizeof *membership);

    if (!membership || !(membership->context.health = health_new())) {
        free(membership);
        return NULL;
    }
    progress_init(&membership->context);
    tutti_list_init(&membership->decisions);
    membership->context.watch = watchdog_watch;
    membership->context.unwatch = late_end_inquiry;
    return &membership->context;
}

ucc_status_t membership_meet(context_t *context, const ucc_oob_coll_t *oob)
{
    uint64_t deadline = clock_after(clock_now(), context->config->connect_timeout);
    wireup_t *wireup = wireup_new(context, oob, 0);
    ucc_status_t status;

    if (!wireup) {
        return UCC_ERR_NO_MEMORY;
    }
    while ((status = wireup_advance(wireup)) == UCC_INPROGRESS) {
        if (clock_now() > deadline) {
            log_error("rank %u of %u: the other ranks did not create their contexts within %g s "
                      "(UCC_CONNECT_TIMEOUT)",
                      oob->oob_ep, oob->n_oob_eps, context->config->connect_timeout);
            status = UCC_ERR_TIMED_OUT;
            break;
        }
        sched_yield();
    }
    if (status == UCC_OK) {
        context->rank = oob->oob_ep;
        context->size = oob->n_oob_eps;
        membership_of(context)->job = wireup->key | 1;
        context->health->board.job = membership_of(context)->job;
        context->health->board.id = context->self.peer.id;
        context->health->board.magic = BOARD_MAGIC;
    }
    wireup_free(wireup);
    return status;
}

/* Frees as much of a destroyed context as nothing uses any more. */
static void context_unlock_and_collect(context_t *context)
{
    bool unused = context->destroyed && tutti_list_is_empty(&context->teams);

    if (context->destroyed && context->n_groups == 0 && context->lib) {
        shrink_forget_all(context);
        context_release(context);
    }
    context_unlock(context);
    if (unused) {
        context_cleanup(context);
        health_free(context->health);
        free(membership_of(context)->team_counts);
        free(membership_of(context));
    }
}

void membership_end_context(context_t *context)
{
    tutti_list_t ended;

    progress_thread_stop(context);
    tutti_list_init(&ended);
    context_lock(context);
    tutti_list_for_each(link, &context->teams) {
        team_halt(container_of(link, team_t, link), "its context was destroyed", &ended);
    }
    context_unlock(context);
    progress_announce(&ended);

    context_lock(context);
    context->destroyed = true;
    context->health->board.magic = 0;
    tutti_list_for_each_safe(link, &context->teams) {
        team_t *team = container_of(link, team_t, link);
        team->status = UCC_ERR_INVALID_PARAM;
        /* The transports stay open for a request that is not finalized, and look alive to peers. */
        for (tutti_rank_t rank = 0; team->holds && rank < team->size; rank++) {
            notice_leave(context, team->group->peers[rank]);
        }
        team_collect(team);
    }
    context_unlock_and_collect(context);
}

void team_halt(team_t *team, const char *why, tutti_list_t *ended)
{
    context_t *context = team->context;

    if (!team->ready && team->group) {
        team_fail(team, UCC_ERR_NO_MESSAGE, NULL, "creation of team %u: rank %u gave up: %s",
                  team->number, team->rank, why);
    }
    split_halt(team, ended);
    for (tutti_list_t *link = context->pending.next; team->n_pending;) {
        request_t *request = container_of(link, request_t, link);
        link = link->next;
        if (request->team == team) {
            task_fail(&request->task, NULL, UCC_ERR_NO_MESSAGE, "the team ended first: %s", why);
            progress_abandon(request, team->status, ended);
        }
    }
    if (team->device) {
        team->device->halt(team);
    }
    team_settle(team);
    team_tell_peers(team);
}

static void team_release_group(team_t *team)
{
    if (formation_of(team)->wireup) {
        wireup_free(formation_of(team)->wireup);
        formation_of(team)->wireup = NULL;
    }
    if (team->device) {
        team->device->release(team);
    }
    if (team->group) {
        shrink_forget_team(team);
        group_free(team->group);
        team->group = NULL;
        if (formation_of(team)->shrunk && !team->context->destroyed &&
            membership_of(team->context)->n_open_exchanges == 0) {
            transports_release_departed(team->context);
        }
    }
}

void team_collect(team_t *team)
{
    if (!team->destroyed && !team->context->destroyed) {
        return;
    }
    team_unlist(team);
    health_hide_team(team);
    if (team->holds > 0) {
        return;
    }
    team_release_group(team);
    if (team->destroyed) {
        tutti_list_remove(&team->link);
        free(team->segments.segments);
        free(team->tag_counts);
        free(team->health->failure);
        free(team->eps);
        free(formation_of(team)->seats);
        free(team);
    }
}

void team_unlock_and_collect(team_t *team)
{
    context_t *context = team->context;

    team_collect(team);
    context_unlock_and_collect(context);
}

void team_destroy(team_t *team)
{
    tutti_list_t ended;

    tutti_list_init(&ended);
    context_lock(team->context);
    team_halt(team, "it was destroyed", &ended);
    team->status = team->status < 0 ? team->status : UCC_ERR_INVALID_PARAM;
    team->destroyed = true;
    team_unlock_and_collect(team);
    progress_announce(&ended);
}
