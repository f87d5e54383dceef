/* The three things that ucc_perftest does. */
#ifndef TUTTI_PERF_JOBS_H
#define TUTTI_PERF_JOBS_H

#include "options.h"

void measure_sizes(const options_t *options, ucc_team_h team);
void measure_kernels(const options_t *options, ucc_team_h team);
void tune(const options_t *options, ucc_team_h team);

/* A team of all ranks on a new context, which reads the settings afresh. */
ucc_team_h team_start(void);

#endif
