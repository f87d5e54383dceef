/* uccx_init and uccx_finalize: a library, a context and a team, made and freed together. */
#include "bootstrap/channel.h"
#include "settings/settings.h"

#include "utils/clock.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define SPIN_BEFORE_NAPS (2 * NS_PER_MS)

typedef struct {
    tutti_list_t link;
    ucc_lib_h lib;
    ucc_context_h context;
    ucc_team_h team;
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

static ucc_status_t oob_allgather(void *own, void *all, size_t size, void *info, void **request)
{
    channel_t *channel = info;
    *request = channel;
    return channel->ops->allgather(channel, own, all, size);
}

static ucc_status_t oob_is_done(void *request)
{
    return UCC_OK;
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
        .oob = {oob_allgather, oob_is_done, oob_is_done, channel, channel->size, channel->rank},
    };
    ucc_context_config_h config = NULL;
    const core_config_t *core;

    ucc_status_t status = make_lib(params, &job->lib);
    status = status ? status : ucc_context_config_read(job->lib, NULL, &config);
    status = status ? status : apply_params(params, config);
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
    free(job);
    return of_team ? of_team : of_context ? of_context : of_lib;
}

ucc_status_t uccx_init_with(const uccx_params_t *params, ucc_team_h *team)
{
    channel_t *channel;

    if (!params || !team) {
        return log_invalid("uccx_init: %s is NULL", params ? "team" : "params");
    }
    job_t *job = calloc(1, sizeof *job);
    ucc_status_t status = job ? launch_open_channel(params, &channel) : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK) {
        free(job);
        return status;
    }
    uint32_t rank = channel->rank, size = channel->size;
    status = make_context(job, params, channel);
    channel->ops->close(channel);
    if (status != UCC_OK || (status = make_team(job, rank, size)) != UCC_OK) {
        job_destroy(job);
        return status;
    }
    pthread_mutex_lock(&jobs_lock);
    tutti_list_append(&jobs, &job->link);
    pthread_mutex_unlock(&jobs_lock);
    *team = job->team;
    return UCC_OK;
}

ucc_status_t uccx_init(ucc_team_h *team)
{
    return uccx_init_with(&(uccx_params_t){0}, team);
}

ucc_status_t uccx_finalize(ucc_team_h team)
{
    pthread_mutex_lock(&jobs_lock);
    tutti_list_for_each(link, &jobs) {
        job_t *job = container_of(link, job_t, link);
        if (job->team == team) {
            tutti_list_remove(link);
            pthread_mutex_unlock(&jobs_lock);
            return job_destroy(job);
        }
    }
    pthread_mutex_unlock(&jobs_lock);
    return log_invalid(
        "uccx_finalize: this team did not come from uccx_init, or is finalized already");
}
