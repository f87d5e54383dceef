/* Times every algorithm beside the library's own choice, each forced on a context of its own. */
#include "check.h"
#include "jobs.h"
#include "report.h"
#include "timing.h"
#include "tune_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CANDIDATES 96
#define MAX_SIZES 64
#define ROUNDS 5
#define FINAL_ROUNDS 9
#define WORTHWHILE_GAIN 1.05

typedef struct {
    char component[32], algorithm[48];
    char variable[48]; /* its component's TUNE setting */
    char label[CHOICE_SIZE];
    ucc_team_h team;
    double seconds[MAX_SIZES]; /* INFINITY where it declines */
} candidate_t;

/* Candidate 0 is the default. */
typedef struct {
    options_t options;
    ucc_team_h team;
    traffic_t traffic;
    candidate_t candidates[MAX_CANDIDATES];
    unsigned n_candidates;
    char default_choices[MAX_SIZES][CHOICE_SIZE];
} contest_t;

typedef struct {
    double gap;
    const char *collective;
    size_t bytes;
} worst_t;

static void enlist(void *data, const char *component, const char *algorithm)
{
    contest_t *contest = data;
    candidate_t candidate = {0};

    snprintf(candidate.component, sizeof candidate.component, "%s", component);
    snprintf(candidate.algorithm, sizeof candidate.algorithm, "%s", algorithm);
    snprintf(candidate.label, sizeof candidate.label, "%s @%s", component, algorithm);
    tune_variable(component, candidate.variable, sizeof candidate.variable);
    for (unsigned i = 1; i < contest->n_candidates; i++) {
        if (strcmp(contest->candidates[i].label, candidate.label) == 0) {
            return;
        }
    }
    if (contest->n_candidates == MAX_CANDIDATES) {
        fail("there are more than %d algorithms to try", MAX_CANDIDATES - 1);
    }
    contest->candidates[contest->n_candidates++] = candidate;
}

/* Rules from an earlier tuning must not pass for the default, nor compete with a forced one. */
static void start_teams(contest_t *contest)
{
    for (unsigned i = 1; i < contest->n_candidates; i++) {
        override_setting(contest->candidates[i].variable, "");
    }
    contest->candidates[0].team = team_start();
    for (unsigned i = 1; i < contest->n_candidates; i++) {
        candidate_t *candidate = &contest->candidates[i];
        char rule[128];
        snprintf(rule, sizeof rule, "%s:%s:inf:@%s", contest->options.operation->name,
                 tune_memory_name(contest->options.memory), candidate->algorithm);
        override_setting(candidate->variable, rule);
        candidate->team = team_start();
        override_setting(candidate->variable, "");
    }
}

/* Returns how many iterations make a round, or 0 if the algorithm declines this size. */
static size_t qualify(contest_t *contest, unsigned index, size_t step, runner_t *runner)
{
    char choice[CHOICE_SIZE];

    runner_find_choice(runner, choice);
    double declines = index > 0 && strcmp(choice, contest->candidates[index].label) != 0;
    team_reduce(contest->team, &declines, 1, UCC_OP_MAX);
    if (declines != 0) {
        return 0;
    }
    if (index == 0) {
        memcpy(contest->default_choices[step], choice, sizeof choice);
    }
    if (contest->options.check) {
        check_run(runner);
    }
    size_t iterations = timing_prepare(runner, contest->options.seconds / ROUNDS);
    size_t cycle = contest->options.root_shift ? runner->problem->size : 1;
    return iterations < cycle && cycle <= 8 ? cycle : iterations;
}

static double mean_seconds(const candidate_t *candidate, size_t first, size_t end)
{
    double logarithms = 0;
    for (size_t step = first; step < end; step++) {
        logarithms += log(candidate->seconds[step]);
    }
    return exp(logarithms / (double)(end - first));
}

static bool is_default(const contest_t *contest, const candidate_t *candidate, size_t first,
                       size_t end)
{
    for (size_t step = first; step < end; step++) {
        if (strcmp(candidate->label, contest->default_choices[step]) != 0) {
            return false;
        }
    }
    return true;
}

/* The fastest over these sizes, and the default's time over its. No algorithm beats itself. */
static const candidate_t *winner(const contest_t *contest, size_t first, size_t end, double *gain)
{
    const candidate_t *best = NULL;

    for (unsigned i = 1; i < contest->n_candidates; i++) {
        const candidate_t *candidate = &contest->candidates[i];
        if (mean_seconds(candidate, first, end) <
            (best ? mean_seconds(best, first, end) : INFINITY)) {
            best = candidate;
        }
    }
    *gain = !best || is_default(contest, best, first, end)
                ? 1
                : mean_seconds(contest->candidates, first, end) / mean_seconds(best, first, end);
    return best;
}

static const candidate_t *worthwhile(const contest_t *contest, size_t first, size_t end)
{
    double gain;
    const candidate_t *best = winner(contest, first, end, &gain);
    return gain > WORTHWHILE_GAIN ? best : NULL;
}

/* Those with iterations take turns, so that a slow spell of the machine falls on them all. */
static void race(contest_t *contest, size_t step, runner_t *runners, const size_t *iterations,
                 unsigned rounds)
{
    double seconds[MAX_CANDIDATES][FINAL_ROUNDS];

    for (unsigned round = 0; round < rounds; round++) {
        for (unsigned i = 0; i < contest->n_candidates; i++) {
            seconds[i][round] =
                iterations[i] ? timing_measure(&runners[i], iterations[i], 0).max : INFINITY;
        }
    }
    for (unsigned i = 0; i < contest->n_candidates; i++) {
        if (iterations[i]) {
            sort_numbers(seconds[i], rounds);
            contest->candidates[i].seconds[step] = seconds[i][rounds / 2];
        }
    }
}

static void time_size(contest_t *contest, size_t step)
{
    unsigned n = contest->n_candidates;
    problem_t *problem =
        problem_create(&contest->options, contest->traffic.loads[step], contest->team);
    runner_t *runners = allocate(n, sizeof *runners);
    size_t iterations[MAX_CANDIDATES] = {0}, finalists[MAX_CANDIDATES] = {0};

    for (unsigned i = 0; i < n; i++) {
        runner_open(&runners[i], problem, contest->candidates[i].team);
        iterations[i] = qualify(contest, i, step, &runners[i]);
        contest->candidates[i].seconds[step] = INFINITY;
    }
    race(contest, step, runners, iterations, ROUNDS);
    /* The fastest of many may only have been lucky: it must beat the default again, afresh. */
    finalists[0] = iterations[0];
    for (const candidate_t *best;
         (best = worthwhile(contest, step, step + 1)) && !finalists[best - contest->candidates];) {
        finalists[best - contest->candidates] = iterations[best - contest->candidates];
        race(contest, step, runners, finalists, FINAL_ROUNDS);
    }
    for (unsigned i = 0; i < n; i++) {
        runner_close(&runners[i]);
    }
    free(runners);
    problem_destroy(problem);
}

static size_t block_bytes(const contest_t *contest, size_t step)
{
    return contest->traffic.loads[step].count * contest->options.datatype->size;
}

static void report_size(const contest_t *contest, size_t step, worst_t *worst)
{
    const char *name = contest->options.operation->name;
    double gain;
    const candidate_t *best = winner(contest, step, step + 1, &gain);
    double gap = 100 * fmax(0, gain - 1);
    const cell_t cells[] = {
        {"collective", "Collective", "", true, CELL_TEXT, .text = name, .width = 16},
        {"bytes", "Size", "", true, CELL_WHOLE, .number = (double)block_bytes(contest, step)},
        {"default", "Default", "", true, CELL_TEXT, .text = contest->default_choices[step],
         .width = 30},
        {"default_us", "Time", "", true, CELL_SECONDS,
         .number = contest->candidates[0].seconds[step]},
        {"best", "Best", "", true, CELL_TEXT, .text = best ? best->label : NULL, .width = 30},
        {"best_us", "Time", "", true, CELL_SECONDS, .number = best ? best->seconds[step] : NAN},
        {"gap_percent", "Behind, %", "", true, CELL_DECIMAL, .number = gap},
    };
    report_row(cells, LENGTH(cells));
    if (!worst->collective || gap > worst->gap) {
        *worst = (worst_t){gap, name, block_bytes(contest, step)};
    }
}

/* Where rules divide: half-way, by ratio, between the size before this step and its own. */
static size_t boundary(const contest_t *contest, size_t step)
{
    bool is_whole = contest->options.operation->traits & (OPERATION_SPLITS | OPERATION_COLLECTS);
    double first = (double)block_bytes(contest, 0) * (is_whole ? uccx_team_size(contest->team) : 1);
    return (size_t)ceil(first * pow((double)contest->options.factor, (double)step - 0.5));
}

static void write_rules(const contest_t *contest, tune_file_t *file)
{
    const operation_t *operation = contest->options.operation;
    size_t n_sizes = contest->traffic.n_loads;
    /* Ranks share no size in these, so that the library chooses without one. */
    unsigned sizeless = UCC_COLL_TYPE_ALLTOALLV | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_SCATTERV;
    const candidate_t *best;

    tune_file_start_collective(file, operation->name);
    if (operation->traits & OPERATION_NO_DATA || operation->coll_type & sizeless) {
        bool won_a_final = false;
        best = worthwhile(contest, 0, n_sizes);
        for (size_t step = 0; best && step < n_sizes; step++) {
            won_a_final |= worthwhile(contest, step, step + 1) == best;
        }
        if (won_a_final) {
            tune_file_add_rule(file, best->component, best->algorithm, 0, SIZE_MAX);
        }
        return;
    }
    for (size_t first = 0, end; first < n_sizes; first = end) {
        best = worthwhile(contest, first, first + 1);
        for (end = first + 1; end < n_sizes && worthwhile(contest, end, end + 1) == best;) {
            end++;
        }
        if (best) {
            tune_file_add_rule(file, best->component, best->algorithm, boundary(contest, first),
                               boundary(contest, end) - 1);
        }
    }
}

static void tune_collective(contest_t *contest, tune_file_t *file, worst_t *worst)
{
    const operation_t *operation = contest->options.operation;

    contest->n_candidates = 1;
    require(uccx_team_algorithms(contest->team, operation->coll_type, enlist, contest),
            "listing the algorithms");
    contest->traffic = traffic_make(&contest->options, uccx_team_size(contest->team));
    if (contest->options.json &&
        uccx_team_rank(contest->team) == 0) { /* the table shows progress */
        fprintf(stderr, "ucc_perftest: timing %u algorithms for %s\n", contest->n_candidates - 1,
                operation->name);
    }
    start_teams(contest);
    for (size_t step = 0; step < contest->traffic.n_loads; step++) {
        time_size(contest, step);
        report_size(contest, step, worst);
    }
    if (file) {
        write_rules(contest, file);
    }
    for (unsigned i = 0; i < contest->n_candidates; i++) {
        require(uccx_finalize(contest->candidates[i].team), "shutting down");
    }
    traffic_free(&contest->traffic);
}

void tune(const options_t *options, ucc_team_h team)
{
    contest_t *contest = allocate(1, sizeof *contest);
    tune_file_t *file =
        uccx_team_rank(team) == 0
            ? tune_file_open(options->tune_file, options->memory, uccx_team_size(team))
            : NULL;
    worst_t worst = {0};

    contest->options = *options;
    contest->options.operation =
        options->operation ? options->operation : operation_named("alltoall");
    traffic_t largest = traffic_make(&contest->options, uccx_team_size(team));
    problem_require_room(&contest->options, &largest, team);
    traffic_free(&largest);
    report_begin(options, team);
    contest->team = team;
    for (const operation_t *operation = operations; operation->coll_type; operation++) {
        if (!options->operation || options->operation == operation) {
            contest->options.operation = operation;
            tune_collective(contest, file, &worst);
        }
    }
    report_note("The default is at most %.1f%% behind the best (%s, %zu bytes).", worst.gap,
                worst.collective, worst.bytes);
    if (file) {
        report_note("Rules written: %u. The library reads them from ~/ucc.conf, or from the file "
                    "that UCC_CONFIG_FILE names.",
                    tune_file_commit(file));
    }
    free(contest);
}
