#ifndef TUTTI_PERF_CHECK_H
#define TUTTI_PERF_CHECK_H

#include "runner.h"

/* Runs the problem on fresh inputs. Fails on a wrong output, a changed input or an overrun. */
void check_run(runner_t *runner);

#endif
