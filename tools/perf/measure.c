/* The tables of times by size, and of reduction kernels by datatype. */
#include "check.h"
#include "jobs.h"
#include "memory.h"
#include "report.h"
#include "timing.h"

#include <math.h>

typedef struct {
    timing_t timing;
    char choice[CHOICE_SIZE];
    double bus_gigabytes, overlap, other_memory;
    size_t largest_count;
} result_t;

static double memory_besides_buffers(const problem_t *problem, ucc_team_h team)
{
    double bytes = memory_peak_bytes();

    for (unsigned i = 0; i < problem->n_buffers; i++) {
        bool is_resident = problem->options->memory == UCC_MEMORY_TYPE_HOST;
        bytes -= is_resident ? (double)problem->buffers[i].bytes : 0;
    }
    team_reduce(team, &bytes, 1, UCC_OP_MAX);
    return bytes;
}

static result_t measure(const options_t *options, load_t load, size_t repeats, ucc_team_h team)
{
    result_t result = {.overlap = NAN, .other_memory = NAN};
    runner_t runner;

    if (options->baseline) {
        memory_reset_peak();
    }
    problem_t *problem = problem_create(options, load, team);
    runner_open(&runner, problem, team);
    if (options->check) {
        check_run(&runner);
    }
    runner_find_choice(&runner, result.choice);
    size_t iterations = timing_prepare(&runner, options->seconds);
    result.timing = timing_measure(&runner, repeats ? repeats : iterations, 0);
    if (options->baseline) {
        result.other_memory = memory_besides_buffers(problem, team);
    }
    if (options->overlap) {
        result.overlap = timing_overlap(&runner, &result.timing);
    }
    if (options->check) {
        check_run(&runner);
    }
    result.bus_gigabytes =
        problem->traits & OPERATION_NO_DATA ? NAN : problem_bus_bytes(problem) / 1e9;
    result.largest_count =
        problem->input_count > problem->output_count ? problem->input_count : problem->output_count;
    runner_close(&runner);
    problem_destroy(problem);
    return result;
}

/* All ranks copy at once, as they do in a collective. */
static result_t measure_copy(const options_t *options, size_t count, ucc_team_h team)
{
    options_t copy = {
        .operation = operation_named("memcpy"),
        .datatype = options->datatype,
        .memory = options->memory,
        .n_buffers = 1,
        .iterations = {options->iterations[0], options->iterations[1]},
        .warmup = {options->warmup[0], options->warmup[1]},
        .seconds = options->seconds,
    };
    double largest = (double)count;
    team_reduce(team, &largest, 1, UCC_OP_MAX);
    return measure(&copy, (load_t){.count = (size_t)largest}, 0, team);
}

static void report_size(const options_t *options, load_t load, const result_t *result, double copy)
{
    const timing_t *time = &result->timing;
    const char *bus = "Bus Bandwidth, GB/s", *each = "Slowest rank's iterations";
    double count = options->operation->traits & OPERATION_NO_DATA ? NAN : (double)load.count;
    double gigabytes = result->bus_gigabytes;
    bool spread = options->percentiles, full = options->bandwidth;
    const cell_t cells[] = {
        {"count", "Count", "", true, CELL_WHOLE, .number = count},
        {"bytes", "Size", "", true, CELL_WHOLE, .number = count * (double)options->datatype->size},
        {"avg_us", "Time", "avg", true, CELL_SECONDS, .number = time->avg},
        {"min_us", "Time", "min", true, CELL_SECONDS, .number = time->min},
        {"max_us", "Time", "max", true, CELL_SECONDS, .number = time->max},
        {"avg_gb_per_s", bus, "avg", full, CELL_DECIMAL, .number = gigabytes / time->avg},
        {"max_gb_per_s", bus, "max", full, CELL_DECIMAL, .number = gigabytes / time->min},
        {"min_gb_per_s", bus, "min", full, CELL_DECIMAL, .number = gigabytes / time->max},
        {"fastest_us", each, "min", spread, CELL_SECONDS, .number = time->fastest},
        {"p50_us", each, "p50", spread, CELL_SECONDS, .number = time->p50},
        {"p99_us", each, "p99", spread, CELL_SECONDS, .number = time->p99},
        {"slowest_us", each, "max", spread, CELL_SECONDS, .number = time->slowest},
        {"samples", "Samples", "", spread || options->seconds > 0, CELL_WHOLE,
         .number = (double)time->samples},
        {"cpu_percent", "CPU, %", "", options->wait, CELL_DECIMAL, .number = 100 * time->cpu_share},
        {"overlap_percent", "Overlap, %", "", options->overlap, CELL_DECIMAL,
         .number = 100 * result->overlap},
        {"memcpy_us", "memcpy", "", options->baseline, CELL_SECONDS, .number = copy},
        {"other_memory_kib", "Other, KiB", "", options->baseline, CELL_WHOLE,
         .number = result->other_memory / 1024},
        {"choice", "", "", false, CELL_TEXT, .text = *result->choice ? result->choice : NULL},
    };
    report_row(cells, LENGTH(cells));
}

void measure_sizes(const options_t *options, ucc_team_h team)
{
    traffic_t traffic = traffic_make(options, uccx_team_size(team));

    problem_require_room(options, &traffic, team);
    report_begin(options, team);
    for (const load_t *load = traffic.loads; load < traffic.loads + traffic.n_loads; load++) {
        result_t result = measure(options, *load, traffic.repeats, team);
        double copy =
            options->baseline ? measure_copy(options, result.largest_count, team).timing.avg : NAN;
        report_size(options, *load, &result, copy);
    }
    traffic_free(&traffic);
}

static bool has_kernel(const options_t *options, const datatype_t *datatype)
{
    bool is_long_double =
        datatype->type == UCC_DT_FLOAT128 || datatype->type == UCC_DT_FLOAT128_COMPLEX;
    return datatype_has_op(datatype, options->op) &&
           (options->memory == UCC_MEMORY_TYPE_HOST || !is_long_double);
}

static void measure_kernels_at(const options_t *options, size_t count, ucc_team_h team)
{
    result_t copy = measure_copy(options, count, team);
    options_t each = *options;

    for (each.datatype = datatypes; each.datatype->name; each.datatype++) {
        load_t load = {.count = count * options->datatype->size / each.datatype->size};
        if (load.count == 0 || !has_kernel(options, each.datatype)) {
            continue;
        }
        result_t result = measure(&each, load, 0, team);
        const char *rate = "Read and written, GB/s";
        const cell_t cells[] = {
            {"datatype", "Datatype", "", true, CELL_TEXT, .text = each.datatype->name, .width = 18},
            {"bytes", "Size", "", true, CELL_WHOLE,
             .number = (double)(load.count * each.datatype->size)},
            {"avg_us", "Time", "", true, CELL_SECONDS, .number = result.timing.avg},
            {"gb_per_s", rate, options->op_name, true, CELL_DECIMAL,
             .number = result.bus_gigabytes / result.timing.avg},
            {"memcpy_gb_per_s", rate, "memcpy", true, CELL_DECIMAL,
             .number = copy.bus_gigabytes / copy.timing.avg},
        };
        report_row(cells, LENGTH(cells));
    }
}

void measure_kernels(const options_t *options, ucc_team_h team)
{
    traffic_t traffic = traffic_make(options, uccx_team_size(team));

    problem_require_room(options, &traffic, team);
    report_begin(options, team);
    for (size_t i = 0; i < traffic.n_loads; i++) {
        measure_kernels_at(options, traffic.loads[i].count, team);
    }
    traffic_free(&traffic);
}
