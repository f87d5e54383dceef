#include "membership/growth.h"

#include "membership/wireup.h"

#include <stdlib.h>

#define CHECK_PERIOD (20 * NS_PER_MS)

void trial_abandon(team_t *team)
{
    context_lock(team->context);
    team_fail(team, UCC_ERR_NO_MESSAGE, NULL, "rank %u has given up this attempt to join",
              team->rank);
    team_tell_peers(team);
    context_unlock(team->context);
    team_destroy(team);
}

/* Destroys the team unless it gets ready. */
static ucc_status_t await_team(const trial_t *trial, team_t *team, const team_t *parent)
{
    uint64_t start = clock_now(), next_check = start + CHECK_PERIOD;
    ucc_status_t status;

    while ((status = team_advance(team)) == UCC_INPROGRESS) {
        if (clock_now() >= next_check) {
            next_check = clock_now() + CHECK_PERIOD;
            status = team_read_status(parent);
            if (status != UCC_OK || (status = trial->check(trial->oob.coll_info)) != UCC_OK) {
                break;
            }
        }
        if (clock_now() > start + NS_PER_MS) {
            nanosleep(&(struct timespec){.tv_nsec = NS_PER_MS / 4}, NULL);
        }
    }
    if (status != UCC_OK) {
        trial_abandon(team);
    }
    return status;
}

static team_t *form_trial_team(const wireup_t *wireup, const team_t *old)
{
    tutti_rank_t size = wireup->oob.n_oob_eps, *seats = calloc(size, sizeof *seats);
    team_t *team = !seats ? NULL : old ? team_new_child(old) : team_new(wireup->context);

    if (!team) {
        free(seats);
        return NULL;
    }
    for (tutti_rank_t rank = 0; rank < size; rank++) {
        seats[rank] = (tutti_rank_t)wireup->notes[rank];
    }
    formation_of(team)->seats = seats;
    formation_of(team)->lineage = old ? formation_of(old)->lineage : 0;
    team_form(team, wireup->members, NULL, size, wireup->key);
    return team;
}

ucc_status_t trial_make(const trial_t *trial, context_t *context, const team_t *old, team_t **made)
{
    ucc_status_t status;

    context_lock(context);
    wireup_t *wireup = wireup_new(context, &trial->oob, trial->seat);
    context_unlock(context);
    if (!wireup) {
        return UCC_ERR_NO_MEMORY;
    }
    while ((status = wireup_advance(wireup)) == UCC_INPROGRESS) {
    }

    context_lock(context);
    for (tutti_rank_t rank = 0; rank < trial->oob.n_oob_eps && wireup->members[rank]; rank++) {
        known_peer_t *known = peer_known(wireup->members[rank]);
        known->dropped |= known != &context->self && known->n_holds == 0; /* unless it joins */
    }
    team_t *team = status == UCC_OK ? form_trial_team(wireup, old) : NULL;
    wireup_free(wireup);
    context_unlock(context);

    if (status == UCC_OK) {
        status = team ? await_team(trial, team, old) : UCC_ERR_NO_MEMORY;
    }
    *made = status == UCC_OK ? team : NULL;
    return status;
}

ucc_status_t trial_await_verdict(const trial_t *trial, team_t *team, team_t **next)
{
    context_lock(team->context);
    team_t *copy = team_new_successor(team, NULL);
    context_unlock(team->context);

    ucc_status_t status = copy ? await_team(trial, copy, team) : UCC_ERR_NO_MEMORY;
    team_destroy(team);
    *next = status == UCC_OK ? copy : NULL;
    return status;
}
