/* The library's objects, made and unmade with every status checked. */
#include "harness/internal.h"

typedef struct {
    const test_job_t *job;
    test_rank_fn *body;
} launch_t;

ucc_lib_h test_lib_create(ucc_thread_mode_t thread_mode)
{
    ucc_lib_params_t params = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = thread_mode};
    ucc_lib_config_h config;
    ucc_lib_h lib;
    CHECK_OK(ucc_lib_config_read(NULL, NULL, &config));
    CHECK_OK(ucc_init(&params, config, &lib));
    ucc_lib_config_release(config);
    return lib;
}

ucc_context_h test_context_create(ucc_lib_h lib, const ucc_oob_coll_t *oob)
{
    ucc_context_params_t params;
    memset(&params, TEST_POISON, sizeof(params));
    params.mask = oob ? UCC_CONTEXT_PARAM_FIELD_OOB : 0;
    if (oob) {
        params.oob = *oob;
    }
    ucc_context_config_h config;
    ucc_context_h context;
    CHECK_OK(ucc_context_config_read(lib, NULL, &config));
    CHECK_OK(ucc_context_create(lib, &params, config, &context));
    ucc_context_config_release(config);
    return context;
}

ucc_team_h test_team_create(ucc_context_h context, const ucc_team_params_t *params)
{
    ucc_team_h team;
    ucc_status_t status;
    CHECK_OK(ucc_team_create_post(&context, 1, params, &team));
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) {
        CHECK_OK(ucc_context_progress(context));
    }
    CHECK_OK(status);
    return team;
}

ucc_team_h test_team_from_oob(ucc_context_h context, ucc_oob_coll_t oob)
{
    ucc_team_params_t params;
    memset(&params, TEST_POISON, sizeof(params));
    params.mask =
        UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_OOB;
    params.ep = oob.oob_ep;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    params.oob = oob;
    return test_team_create(context, &params);
}

void test_team_destroy(ucc_context_h context, ucc_team_h team)
{
    /* PyTorch never retries, so one call must do. */
    CHECK_OK(ucc_team_destroy(team));
    CHECK_OK(ucc_context_progress(context));
}

ucc_status_t test_wait(ucc_context_h context, ucc_coll_req_h request)
{
    ucc_status_t status;
    while ((status = ucc_collective_test(request)) == UCC_INPROGRESS) {
        CHECK_OK(ucc_context_progress(context));
    }
    return status;
}

ucc_status_t test_collective(const test_rank_t *self, ucc_coll_args_t *args)
{
    ucc_coll_req_h request;
    ucc_status_t status = ucc_collective_init(args, &request, self->team);
    if (status != UCC_OK) {
        return status;
    }
    status = ucc_collective_post(request);
    if (status == UCC_OK) {
        status = test_wait(self->context, request);
    }
    CHECK_OK(ucc_collective_finalize(request));
    return status;
}

static void run_in_team(test_rank_t *self)
{
    const launch_t *launch = self->arg;
    self->arg = launch->job->arg;
    self->lib = test_lib_create(launch->job->thread_mode);
    self->context = test_context_create(self->lib, &self->oob);
    self->team = test_team_from_oob(self->context, self->oob);
    launch->body(self);
    test_note("teardown");
    if (self->team) {
        test_team_destroy(self->context, self->team);
    }
    if (self->context) {
        CHECK_OK(ucc_context_destroy(self->context));
    }
    if (self->lib) {
        CHECK_OK(ucc_finalize(self->lib));
    }
}

const char *test_team(const test_job_t *job, test_rank_fn *body)
{
    launch_t launch = {job, body};
    test_job_t outer = *job;
    outer.arg = &launch;
    return test_spawn(&outer, run_in_team);
}
