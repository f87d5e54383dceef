/*
 * uccx_team_grow: the members' side of a join. Rank 0 deals with the newcomers through the store,
 * and with the other members through collectives on the old team, which notice any loss.
 */
#include "bootstrap/applicant.h"
#include "membership/growth.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define LOOK_PERIOD (2 * WATCHDOG_PERIOD) /* between signs of life from rank 0 */
#define LEAST_PATIENCE_SECONDS 30.0       /* with an applicant, which may be loading a network */
#define MOST_INVITATIONS 5
#define MOST_ATTEMPTS 32

typedef struct {
    join_store_t store;
    uint32_t wanted_size;
    uint64_t deadline;
    double patience;

    /* One attempt. */
    team_t *team;
    uint32_t n_newcomers, size;
    applicant_t *applicants; /* on rank 0, in the order of their seats */
    uint32_t rank;           /* in the trial team */
    unsigned round;
    uint64_t step_deadline;
} growth_t;

/* Every byte is set by one rank, and is zero on the others. */
static ucc_status_t share(team_t *team, void *bytes, size_t size, bool may_take_long)
{
    ucc_coll_args_t args = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                            .flags = UCC_COLL_ARGS_FLAG_IN_PLACE,
                            .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                            .dst.info = {bytes, size, UCC_DT_UINT8, UCC_MEMORY_TYPE_HOST},
                            .op = UCC_OP_BOR};
    ucc_coll_req_h request;
    ucc_status_t status = ucc_collective_init(&args, &request, team);

    if (status != UCC_OK) {
        return status;
    }
    status = ucc_collective_post(request);
    for (uint64_t start = clock_now();
         status == UCC_OK && may_take_long && ucc_collective_test(request) == UCC_INPROGRESS;) {
        ucc_context_progress(team->context);
        if (clock_now() > start + 2 * NS_PER_MS) {
            channel_nap(start);
        }
    }
    status = status == UCC_OK ? uccx_wait(request) : status;
    ucc_collective_finalize(request);
    return status;
}

static TUTTI_PRINTF_LIKE(2) ucc_status_t call_off(team_t *team, const char *format, ...)
{
    char cause[REASON_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    context_lock(team->context);
    ucc_status_t status =
        team_fail(team, UCC_ERR_NO_MESSAGE, NULL, "growth of team %u: %s", team->number, cause);
    context_unlock(team->context);
    return status;
}

/* ---- Who comes ---- */

/* Whether every vacant seat has an applicant. Members are in the order of their seats. */
static bool find_applicants(growth_t *growth)
{
    const team_t *team = growth->team;
    bool found_all = true;

    growth->n_newcomers = 0;
    for (uint32_t seat = 0, member = 0; seat < growth->wanted_size; seat++) {
        applicant_t *applicant = &growth->applicants[growth->n_newcomers];
        if (member < team->size && team_seat(team, member) == seat) {
            member++;
        } else if (!applicant_find(applicant, &growth->store, seat)) {
            found_all = false;
        } else if (applicant->n_invitations < MOST_INVITATIONS) {
            growth->n_newcomers++;
        } else {
            log_error("the new rank %u has failed to join %d times, and is turned away", seat,
                      MOST_INVITATIONS);
            applicant_close(applicant);
            found_all = false;
        }
    }
    return found_all;
}

/* Whether the search is over. */
static bool search_awhile(growth_t *growth)
{
    for (uint64_t start = clock_now(); clock_now() < start + LOOK_PERIOD;) {
        if (find_applicants(growth) || clock_now() >= growth->deadline ||
            growth->store.status != UCC_OK) {
            return true;
        }
        membership_pause(growth->team->context, start);
    }
    return false;
}

static ucc_status_t count_newcomers(growth_t *growth)
{
    struct {
        uint32_t is_final, count;
    } census = {0};
    ucc_status_t status = UCC_OK;

    while (status == UCC_OK && !census.is_final) {
        census.is_final = growth->team->rank == 0 && search_awhile(growth);
        census.count = growth->team->rank == 0 ? growth->n_newcomers : 0;
        status = share(growth->team, &census, sizeof census, true);
    }
    growth->n_newcomers = census.count;
    growth->size = growth->team->size + census.count;
    return status;
}

/* Finds this member's new rank, and tells the newcomers theirs. */
static ucc_status_t assign_ranks(growth_t *growth)
{
    team_t *team = growth->team;
    uint32_t *seats = calloc(growth->n_newcomers, sizeof *seats);

    for (uint32_t i = 0; seats && team->rank == 0 && i < growth->n_newcomers; i++) {
        seats[i] = growth->applicants[i].seat;
    }
    ucc_status_t status =
        seats ? share(team, seats, growth->n_newcomers * sizeof *seats, false) : UCC_ERR_NO_MEMORY;
    growth->rank = team->rank;
    for (uint32_t i = 0, before = 0; status == UCC_OK && i < growth->n_newcomers; i++) {
        growth->rank += seats[i] < team_seat(team, team->rank);
        while (before < team->size && team_seat(team, before) < seats[i]) {
            before++;
        }
        if (team->rank == 0) {
            applicant_invite(&growth->applicants[i],
                             (invitation_t){team->key, team->context->health->board.job, before + i,
                                            growth->size});
        }
    }
    free(seats);
    return status;
}

/* ---- The exchange ---- */

static ucc_status_t check_applicant(growth_t *growth, const applicant_t *applicant)
{
    const process_t *process = &applicant->application.process;
    const char *fate = applicant_fate(applicant);

    if (!fate && clock_now() > growth->step_deadline) {
        fate = "does not go on, and is turned away";
        applicant_close(applicant);
    }
    return fate ? call_off(growth->team, "the new rank %u (pid %" PRId64 " on %.63s) %s",
                           applicant->seat, process->pid, process->host, fate)
                : team_read_status(growth->team);
}

static ucc_status_t check_applicants(void *data)
{
    growth_t *growth = data;
    ucc_status_t status = UCC_OK;

    for (uint32_t i = 0; growth->team->rank == 0 && i < growth->n_newcomers && !status; i++) {
        status = check_applicant(growth, &growth->applicants[i]);
    }
    return status;
}

static ucc_status_t collect_values(growth_t *growth, char *all, size_t size)
{
    uint64_t start = clock_now();
    ucc_status_t status = UCC_OK;

    for (uint32_t i = 0; i < growth->n_newcomers && status == UCC_OK;) {
        const applicant_t *applicant = &growth->applicants[i];
        if (applicant_get_value(applicant, growth->round, all + applicant->invitation.rank * size,
                                size)) {
            i++;
        } else {
            status = check_applicant(growth, applicant);
            membership_pause(growth->team->context, start);
        }
    }
    return status;
}

static ucc_status_t allgather(void *own, void *all, size_t size, void *data, void **request)
{
    growth_t *growth = data;
    team_t *team = growth->team;

    memset(all, 0, growth->size * size);
    memcpy((char *)all + growth->rank * size, own, size);
    growth->step_deadline = clock_after(clock_now(), growth->patience);
    ucc_status_t status = team->rank == 0 ? collect_values(growth, all, size) : UCC_OK;
    status = status == UCC_OK ? share(team, all, growth->size * size, false) : status;
    if (status == UCC_OK && team->rank == 0) {
        attempt_put_values(&growth->store, team->key, growth->round, all, growth->size * size);
    }
    growth->round++;
    return status;
}

/* The team to go on with, which is the old one if nobody has come; NULL after a failure. */
static team_t *attempt(growth_t *growth)
{
    team_t *team = growth->team, *grown = team;
    ucc_status_t status = team_read_status(team);

    status = status == UCC_OK ? count_newcomers(growth) : status;
    if (status == UCC_OK && growth->n_newcomers > 0 && (status = assign_ranks(growth)) == UCC_OK) {
        trial_t trial = {
            {allgather, channel_oob_is_done, channel_oob_is_done, growth, growth->size,
             growth->rank},
            team_seat(team, team->rank),
            check_applicants,
        };
        growth->round = 0;
        status = trial_make(&trial, team->context, team, &grown);
    }
    if (status != UCC_OK) {
        call_off(team, "it failed on rank %u: %s", team->rank, ucc_status_string(status));
    }
    return status == UCC_OK ? grown : NULL;
}

/* All members make the same number of attempts, since the consensus ends each. */
static ucc_status_t grow(growth_t *growth, team_t *first, team_t **result)
{
    ucc_status_t status = UCC_OK;
    bool granted = false;

    growth->team = first;
    for (unsigned i = 0; status == UCC_OK && !granted && i < MOST_ATTEMPTS; i++) {
        team_t *team = growth->team, *grown = attempt(growth);
        status = team_succeed(team, grown, &growth->team, &granted);
        if (grown != team && grown) {
            (granted ? team_destroy : trial_abandon)(grown);
        }
        if (status == UCC_OK && (team->rank == 0 || growth->team->rank == 0)) {
            attempt_forget(&growth->store, team->key);
        }
        if (team != first) {
            team_destroy(team);
        }
    }
    if (status == UCC_OK) {
        *result = growth->team;
    }
    return status;
}

ucc_status_t uccx_team_grow(ucc_team_h team, uint32_t size, double seconds,
                            const uccx_store_t *store, ucc_team_h *grown)
{
    growth_t growth = {.wanted_size = size};
    ucc_status_t status = team_check_shrinkable(__func__, team, grown);

    if (status != UCC_OK) {
        return status;
    }
    if (size == 0 || size > CHANNEL_MAX_RANKS || !(seconds >= 0)) {
        return log_invalid("uccx_team_grow takes a size from 1 to %u and at least 0 seconds, not "
                           "%u and %g",
                           CHANNEL_MAX_RANKS, size, seconds);
    }
    if ((status = join_store_open(&growth.store, store)) != UCC_OK) {
        return status;
    }
    double limit = team->context->config->connect_timeout;
    growth.patience = seconds > LEAST_PATIENCE_SECONDS ? seconds : LEAST_PATIENCE_SECONDS;
    growth.patience = growth.patience < limit / 2 ? growth.patience : limit / 2;
    growth.deadline = clock_after(clock_now(), seconds);
    growth.applicants = calloc(size, sizeof *growth.applicants);
    status = growth.applicants ? grow(&growth, team, grown) : UCC_ERR_NO_MEMORY;
    free(growth.applicants);
    join_store_close(&growth.store);
    return status;
}
