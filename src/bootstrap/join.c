#include "bootstrap/join.h"

#include "bootstrap/applicant.h"
#include "membership/growth.h"

typedef struct {
    join_store_t store;
    applicant_t applicant;
    double timeout;
    uint64_t deadline;
    unsigned round;
    ucc_status_t refusal; /* an error once no further attempt can succeed */
} joiner_t;

static ucc_status_t check_application(joiner_t *joiner)
{
    const applicant_t *applicant = &joiner->applicant;
    const char *fate = joiner->refusal == UCC_OK ? applicant_fate(applicant) : NULL;

    if (joiner->refusal != UCC_OK || (joiner->refusal = joiner->store.status) != UCC_OK) {
        return joiner->refusal;
    }
    if (fate || launch_job_has_ended()) {
        log_error("rank %u cannot join: %s", applicant->seat,
                  fate ? "the team has turned it away, or a later process wants its rank"
                       : "no rank of the job is left");
        joiner->refusal = UCC_ERR_NO_MESSAGE;
    } else if (clock_now() > joiner->deadline) {
        log_error("rank %u was not taken into a team within %g s (UCC_CONNECT_TIMEOUT): the "
                  "members must call uccx_team_grow with this store, while that rank is vacant",
                  applicant->seat, joiner->timeout);
        joiner->refusal = UCC_ERR_TIMED_OUT;
    }
    return joiner->refusal;
}

static ucc_status_t check_attempt(void *data)
{
    joiner_t *joiner = data;
    return applicant_is_invited(&joiner->applicant) ? UCC_ERR_NO_MESSAGE
                                                    : check_application(joiner);
}

static ucc_status_t allgather(void *own, void *all, size_t size, void *data, void **request)
{
    joiner_t *joiner = data;
    const invitation_t *invitation = &joiner->applicant.invitation;
    ucc_status_t status = UCC_OK;

    applicant_put_value(&joiner->applicant, joiner->round, own, size);
    for (uint64_t start = clock_now();
         !attempt_get_values(&joiner->store, invitation->attempt, joiner->round, all,
                             invitation->size * size) &&
         (status = check_attempt(joiner)) == UCC_OK;) {
        channel_nap(start);
    }
    joiner->round++;
    return status;
}

static ucc_status_t attempt(joiner_t *joiner, context_t *context, team_t **team)
{
    const invitation_t *invitation = &joiner->applicant.invitation;
    team_t *trial_team;

    for (uint64_t start = clock_now();
         check_application(joiner) == UCC_OK && !applicant_is_invited(&joiner->applicant);) {
        channel_nap(start);
    }
    if (joiner->refusal != UCC_OK) {
        return joiner->refusal;
    }
    applicant_accept(&joiner->applicant);
    if (invitation->rank >= invitation->size || invitation->size > 2 * CHANNEL_MAX_RANKS) {
        return log_invalid("rank %u cannot join: its invitation is damaged, or of another version",
                           joiner->applicant.seat);
    }
    trial_t trial = {
        {allgather, channel_oob_is_done, channel_oob_is_done, joiner, invitation->size,
         invitation->rank},
        joiner->applicant.seat,
        check_attempt,
    };
    joiner->round = 0;
    context->health->board.job = invitation->job;
    ucc_status_t status = trial_make(&trial, context, NULL, &trial_team);
    return status == UCC_OK ? trial_await_verdict(&trial, trial_team, team) : status;
}

/* Each attempt has a context of its own, so that the members can forget a failed one. */
static ucc_status_t keep_trying(joiner_t *joiner, ucc_lib_h lib, ucc_context_config_h config,
                                ucc_context_h *result, ucc_team_h *team)
{
    ucc_context_h context;
    ucc_status_t status;

    while ((status = ucc_context_create(lib, NULL, config, &context)) == UCC_OK) {
        if ((status = attempt(joiner, context, team)) == UCC_OK) {
            *result = context;
            break;
        }
        ucc_context_destroy(context);
        if (joiner->refusal != UCC_OK ||
            (status != UCC_ERR_NO_MESSAGE && status != UCC_ERR_TIMED_OUT)) {
            break;
        }
    }
    return status;
}

ucc_status_t join_job(const uccx_params_t *params, ucc_lib_h lib, ucc_context_config_h config,
                      ucc_context_h *context, ucc_team_h *team)
{
    const uccx_store_t *values = params->mask & UCCX_PARAM_FIELD_STORE ? &params->store : NULL;
    joiner_t joiner = {.refusal = UCC_OK};
    const core_config_t *core;
    uint32_t seat;
    ucc_status_t status;

    if ((status = settings_core((settings_t *)config, &core)) != UCC_OK ||
        (status = launch_read_seat(params, &seat)) != UCC_OK ||
        (status = join_store_open(&joiner.store, values)) != UCC_OK) {
        return status;
    }
    joiner.timeout = core->connect_timeout;
    joiner.deadline = clock_after(clock_now(), joiner.timeout);
    applicant_apply(&joiner.applicant, &joiner.store, seat);
    status = keep_trying(&joiner, lib, config, context, team);
    applicant_close(&joiner.applicant);
    join_store_close(&joiner.store);
    return status;
}
