/* Times a problem on all ranks. */
#ifndef TUTTI_PERF_TIMING_H
#define TUTTI_PERF_TIMING_H

#include "runner.h"

/* In seconds, and equal on all ranks. */
typedef struct {
    size_t samples;
    double avg, min, max;              /* over the ranks, of each rank's mean */
    double fastest, p50, p99, slowest; /* over the iterations, of the slowest rank's time */
    double cpu_share;                  /* of one core, on the busiest rank */
} timing_t;

/* Warms up, and returns how many iterations to time: as asked, or as many as fit in `seconds`. */
size_t timing_prepare(runner_t *runner, double seconds);

/* Between posting and waiting, each iteration computes for `busy` seconds of CPU time. */
timing_t timing_measure(runner_t *runner, size_t iterations, double busy);

/* The share of the plain time that is saved by computing for as long meanwhile. */
double timing_overlap(runner_t *runner, const timing_t *plain);

#endif
