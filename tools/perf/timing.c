#include "timing.h"

#include <math.h>
#include <stdlib.h>

#define BATCH_SHARE 0.04
#define CACHE_LINE_BYTES 64
#define REWRITE_FROM_BYTES 16384 /* below this, the barrier after it would weigh too much */

/* In CPU time, so that a progress thread which takes the core from us hides nothing. */
static double compute(double seconds)
{
    double start = seconds_on(CLOCK_THREAD_CPUTIME_ID), spent;
    while ((spent = seconds_on(CLOCK_THREAD_CPUTIME_ID) - start) < seconds) {
    }
    return spent;
}

/*
 * Applications send what they have just written. An input that never changes stays in its readers'
 * caches, which would win the tuning for a single copy where it is really the slower.
 */
static bool rewrite_input(const problem_t *problem)
{
    const options_t *options = problem->options;
    volatile char *input = problem->inputs[0];
    size_t bytes = problem_has_input(problem) ? problem->input_count * problem->element_size : 0;

    if (!options->tune_file || options->memory != UCC_MEMORY_TYPE_HOST ||
        problem->load.count * problem->element_size < REWRITE_FROM_BYTES) {
        return false;
    }
    for (size_t at = 0; at < bytes; at += CACHE_LINE_BYTES) {
        input[at] = input[at];
    }
    return true;
}

/* Returns the time that it took, less the computation's. */
static double iterate(runner_t *runner, double busy)
{
    problem_t *problem = runner->problem;
    const options_t *options = problem->options;

    if (rewrite_input(problem) || (!options->streaming && !(problem->traits & OPERATION_LOCAL))) {
        team_barrier(runner->team);
    }
    if (options->lateness > 0 && problem->rank == problem->size - 1) {
        double whole, fraction = modf(options->lateness, &whole);
        nanosleep(&(struct timespec){(time_t)whole, (long)(fraction * 1e9)}, NULL);
    }
    struct timespec start, end; /* a double would lose the nanoseconds after a long uptime */
    clock_gettime(CLOCK_MONOTONIC, &start);
    runner_start(runner);
    double computed = busy > 0 ? compute(busy) : 0;
    runner_finish(runner);
    clock_gettime(CLOCK_MONOTONIC, &end);
    problem_shift_root(problem);
    return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) * 1e-9 -
           computed;
}

static double run_untimed(runner_t *runner, size_t iterations)
{
    double elapsed = -seconds_on(CLOCK_MONOTONIC);
    for (size_t i = 0; i < iterations; i++) {
        iterate(runner, 0);
    }
    elapsed += seconds_on(CLOCK_MONOTONIC);
    team_reduce(runner->team, &elapsed, 1, UCC_OP_MAX);
    return elapsed;
}

size_t timing_prepare(runner_t *runner, double seconds)
{
    const options_t *options = runner->problem->options;
    bool is_large = runner->problem->load.count >= LARGE_COUNT;

    if (seconds == 0) {
        run_untimed(runner, options->warmup[is_large]);
        return options->iterations[is_large];
    }
    run_untimed(runner, 1); /* the first pays for connections and page faults */
    double each = INFINITY;
    size_t batch = 1;
    /* One batch may have been interrupted, so that two must be long enough. */
    for (int long_enough = 0; long_enough < 2 && batch < MAX_ITERATIONS;) {
        each = fmin(each, run_untimed(runner, batch) / (double)batch);
        bool is_short = each * (double)batch < BATCH_SHARE * seconds;
        long_enough = is_short ? 0 : long_enough + 1;
        batch *= is_short ? 2 : 1;
    }
    return (size_t)fmin(ceil(seconds / each), (double)MAX_ITERATIONS);
}

static void summarize_ranks(ucc_team_h team, double mean, double cpu_share, timing_t *timing)
{
    double sum = mean, most[] = {mean, -mean, cpu_share};

    team_reduce(team, &sum, 1, UCC_OP_SUM);
    team_reduce(team, most, LENGTH(most), UCC_OP_MAX);
    timing->avg = sum / uccx_team_size(team);
    timing->max = most[0];
    timing->min = -most[1];
    timing->cpu_share = most[2];
}

/* The smallest sample that at least this share of them do not exceed. */
static double percentile(const double *sorted, size_t count, size_t percent)
{
    return sorted[(count * percent + 99) / 100 - 1];
}

timing_t timing_measure(runner_t *runner, size_t iterations, double busy)
{
    const options_t *options = runner->problem->options;
    bool keeps_samples = (options->percentiles || options->json) && !options->tune_file;
    double *samples = allocate(keeps_samples ? iterations : 1, sizeof *samples), sum = 0;
    timing_t timing = {.samples = iterations};

    team_barrier(runner->team);
    double wall = seconds_on(CLOCK_MONOTONIC), cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    for (size_t i = 0; i < iterations; i++) {
        sum += samples[keeps_samples ? i : 0] = iterate(runner, busy);
    }
    cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    wall = seconds_on(CLOCK_MONOTONIC) - wall;
    summarize_ranks(runner->team, sum / (double)iterations, cpu / wall, &timing);
    if (keeps_samples) {
        team_reduce(runner->team, samples, iterations, UCC_OP_MAX);
        sort_numbers(samples, iterations);
        timing.fastest = samples[0];
        timing.p50 = percentile(samples, iterations, 50);
        timing.p99 = percentile(samples, iterations, 99);
        timing.slowest = samples[iterations - 1];
    }
    free(samples);
    return timing;
}

double timing_overlap(runner_t *runner, const timing_t *plain)
{
    timing_t exposed = timing_measure(runner, plain->samples, plain->max);
    return fmin(1, fmax(0, 1 - exposed.avg / plain->avg));
}
