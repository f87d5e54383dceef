/* uccx_init, uccx_join and uccx_finalize: a library, a context and a team, made and freed together.
 */
#include "bootstrap/channel.h"
#include "bootstrap/join.h"
#include "membership/membership.h"
#include "settings/settings.h"

#include "utils/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SPIN_BEFORE_NAPS (2 * NS_PER_MS)

typedef struct {
    tutti_list_t link;
    ucc_lib_h lib;
    ucc_context_h context;
    ucc_team_h team; /* the first, which the caller may have destroyed since */
    unsigned team_number;
    uint64_t lineage;
    int hold; /* see launch_hold_job */
} job_t;

static tutti_list_t jobs = {&jobs, &jobs};
static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;

static const char *env_prefix(const uccx_params_t *params)
{
    return params->mask & UCCX_PARAM_FIELD_ENV_PREFIX ? params->env_prefix : NULL;
}

static ucc_status_t make_lib(const uccx_params_t *params, ucc_lib_h *lib)
{
    ucc_lib_params_t lib_params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE};
    ucc_lib_config_h config;

    if (params->mask & UCCX_PARAM_FIELD_THREAD_MODE) {
        lib_params.thread_mode = params->thread_mode;
    }
    ucc_status_t status = ucc_lib_config_read(env_prefix(params), NULL, &config);
    if (status == UCC_OK) {
        status = ucc_init(&lib_params, config, lib);
        ucc_lib_config_release(config);
    }
    return status;
}

static ucc_status_t apply_setting(ucc_context_config_h config, const char *prefix,
                                  const char *setting)
{
    const char *equals = strchr(setting, '=');
    char *variable;

    if (!equals) {
        return log_invalid("the setting '%.80s' is not of the form NAME=value", setting);
    }
    prefix = prefix ? prefix : "";
    if (asprintf(&variable, "%s_UCC_%.*s", prefix, (int)(equals - setting), setting) < 0) {
        return UCC_ERR_NO_MEMORY;
    }
    const char *plain = variable + strlen(prefix) + 1;
    ucc_status_t status = UCC_OK;
    if (!getenv(variable) && !getenv(plain)) {
        status = ucc_context_config_modify(config, NULL, plain + strlen("UCC_"), equals + 1);
    }
    free(variable);
    return status;
}

static ucc_status_t apply_params(const uccx_params_t *params, ucc_context_config_h config)
{
    ucc_status_t status = UCC_OK;

    if (params->mask & UCCX_PARAM_FIELD_SETTINGS) {
        for (const char *const *next = params->settings; next && *next && !status; next++) {
            status = apply_setting(config, env_prefix(params), *next);
        }
    }
    if (status == UCC_OK && params->mask & UCCX_PARAM_FIELD_CONNECT_TIMEOUT) {
        char text[32] = "inf";
        if (!(params->connect_timeout > 0)) {
            return log_invalid("connect_timeout is %g, and must be above 0",
                               params->connect_timeout);
        }
        if (params->connect_timeout < 1e9) { /* with no decimal point, which locales change */
            snprintf(text, sizeof text, "%zums",
                     size_div_up(clock_nanoseconds(params->connect_timeout), NS_PER_MS));
        }
        status = ucc_context_config_modify(config, NULL, "CONNECT_TIMEOUT", text);
    }
    return status;
}

static ucc_status_t configure(job_t *job, const uccx_params_t *params, ucc_context_config_h *config)
{
    ucc_status_t status = make_lib(params, &job->lib);

    status = status ? status : ucc_context_config_read(job->lib, NULL, config);
    return status ? status : apply_params(params, *config);
}

static ucc_status_t oob_allgather(void *own, void *all, size_t size, void *info, void **request)
{
    channel_t *channel = info;
    *request = channel;
    return channel->ops->allgather(channel, own, all, size);
}

static ucc_status_t join(channel_t *channel, double timeout)
{
    channel->timeout = timeout;
    channel->deadline = clock_after(clock_now(), timeout);
    return channel->ops->join ? channel->ops->join(channel) : UCC_OK;
}

static ucc_status_t make_context(job_t *job, const uccx_params_t *params, channel_t *channel)
{
    const ucc_context_params_t context_params = {
        .mask = UCC_CONTEXT_PARAM_FIELD_OOB,
        .oob = {oob_allgather, channel_oob_is_done, channel_oob_is_done, channel, channel->size,
                channel->rank},
    };
    ucc_context_config_h config = NULL;
    const core_config_t *core;

    ucc_status_t status = configure(job, params, &config);
    status = status ? status : settings_core((settings_t *)config, &core);
    status = status ? status : join(channel, core->connect_timeout);
    status = status ? status : ucc_context_create(job->lib, &context_params, config, &job->context);
    status = status || !channel->ops->finish ? status : channel->ops->finish(channel);
    ucc_context_config_release(config);
    return status == UCC_OK
               ? UCC_OK
               : channel_fail(channel, status, "rank %u failed to make its context: %s",
                              channel->rank, ucc_status_string(status));
}

static ucc_status_t make_team(job_t *job, uint32_t rank, uint32_t size)
{
    const ucc_team_params_t params = {
        .mask =
            UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_EP_MAP,
        .ep = rank,
        .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
        .ep_map = {.type = UCC_EP_MAP_FULL, .ep_num = size},
    };
    ucc_status_t status = ucc_team_create_post(&job->context, 1, &params, &job->team);
    if (status != UCC_OK) {
        return status;
    }
    for (uint64_t start = clock_now();
         (status = ucc_team_create_test(job->team)) == UCC_INPROGRESS;) {
        ucc_context_progress(job->context);
        if (clock_now() - start > SPIN_BEFORE_NAPS) {
            channel_nap(start);
        }
    }
    return status;
}

static ucc_status_t job_destroy(job_t *job)
{
    ucc_status_t of_team = job->team ? ucc_team_destroy(job->team) : UCC_OK;
    ucc_status_t of_context = job->context ? ucc_context_destroy(job->context) : UCC_OK;
    ucc_status_t of_lib = job->lib ? ucc_finalize(job->lib) : UCC_OK;
    if (job->hold >= 0) {
        close(job->hold);
    }
    free(job);
    return of_team ? of_team : of_context ? of_context : of_lib;
}

static ucc_status_t start_together(job_t *job, const uccx_params_t *params)
{
    channel_t *channel;

    job->hold = launch_hold_job();
    ucc_status_t status = launch_open_channel(params, &channel);
    if (status != UCC_OK) {
        return status;
    }
    uint32_t rank = channel->rank, size = channel->size;
    status = make_context(job, params, channel);
    channel->ops->close(channel);
    return status == UCC_OK ? make_team(job, rank, size) : status;
}

static ucc_status_t start_late(job_t *job, const uccx_params_t *params)
{
    ucc_context_config_h config = NULL;
    ucc_status_t status = configure(job, params, &config);

    status = status ? status : join_job(params, job->lib, config, &job->context, &job->team);
    ucc_context_config_release(config);
    job->hold = status == UCC_OK ? launch_hold_job() : -1;
    return status;
}

static ucc_status_t start_job(const uccx_params_t *params, bool joins, ucc_team_h *team)
{
    job_t *job = calloc(1, sizeof *job);

    if (!job) {
        return UCC_ERR_NO_MEMORY;
    }
    ucc_status_t status = joins ? start_late(job, params) : start_together(job, params);
    if (status != UCC_OK) {
        job_destroy(job);
        return status;
    }
    job->team_number = job->team->number;
    job->lineage = formation_of(job->team)->lineage;
    pthread_mutex_lock(&jobs_lock);
    tutti_list_append(&jobs, &job->link);
    pthread_mutex_unlock(&jobs_lock);
    *team = job->team;
    return UCC_OK;
}

ucc_status_t uccx_init_with(const uccx_params_t *params, ucc_team_h *team)
{
    bool joins;

    if (!params || !team) {
        return log_invalid("uccx_init: %s is NULL", params ? "team" : "params");
    }
    ucc_status_t status = launch_asks_to_join(params, &joins);
    return status == UCC_OK ? start_job(params, joins, team) : status;
}

ucc_status_t uccx_init(ucc_team_h *team)
{
    return uccx_init_with(&(uccx_params_t){0}, team);
}

ucc_status_t uccx_join(const uccx_params_t *params, ucc_team_h *team)
{
    return team ? start_job(params ? params : &(uccx_params_t){0}, true, team)
                : log_invalid("uccx_join: team is NULL");
}

/* Whether the handle, which may be stale, is the job's first team or a successor of it. */
static bool job_has_team(const job_t *job, ucc_team_h handle, bool *has_first)
{
    bool found = *has_first = false;

    context_lock(job->context);
    tutti_list_for_each(link, &job->context->teams) {
        const team_t *team = container_of(link, team_t, link);
        found |= !team->destroyed && team == handle && formation_of(team)->lineage == job->lineage;
        *has_first |= !team->destroyed && team->number == job->team_number;
    }
    context_unlock(job->context);
    return found;
}

ucc_status_t uccx_finalize(ucc_team_h team)
{
    bool has_first;

    pthread_mutex_lock(&jobs_lock);
    tutti_list_for_each(link, &jobs) {
        job_t *job = container_of(link, job_t, link);
        if (job_has_team(job, team, &has_first)) {
            tutti_list_remove(link);
            pthread_mutex_unlock(&jobs_lock);
            if (has_first && job->team != team) {
                ucc_team_destroy(job->team);
            }
            job->team = team;
            return job_destroy(job);
        }
    }
    pthread_mutex_unlock(&jobs_lock);
    return log_invalid(
        "uccx_finalize: this team did not come from uccx_init, or is finalized already");
}
