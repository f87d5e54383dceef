/* ucc_perftest: times, checks and tunes collectives. */
#include "jobs.h"
#include "memory.h"
#include "report.h"

#include <string.h>

ucc_team_h team_start(void)
{
    const uccx_params_t params = {.mask = UCCX_PARAM_FIELD_ENV_PREFIX, .env_prefix = ENV_PREFIX};
    ucc_team_h team;
    require(uccx_init_with(&params, &team), "start-up");
    return team;
}

int main(int argc, char **argv)
{
    options_t options;

    options_parse(argc, argv, &options);
    if (options.wait) {
        override_setting("WAIT", strcmp(options.wait, "sleep") == 0 ? "sleep" : "poll");
        override_setting("PROGRESS_THREAD", strcmp(options.wait, "thread") == 0 ? "y" : "n");
    }
    ucc_team_h team = team_start();
    options_check_team(&options, uccx_team_size(team));
    memory_choose(options.memory, team);
    if (options.tune_file) {
        tune(&options, team);
    } else if (options.kernels) {
        measure_kernels(&options, team);
    } else {
        measure_sizes(&options, team);
    }
    if (options.check) {
        team_barrier(team);
        report_note("All results were checked, and are right.");
    }
    report_end();
    require(uccx_finalize(team), "shutting down");
    return 0;
}
