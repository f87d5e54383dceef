#include "options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: ucc_run -n N ucc_perftest [OPTION...]      (or under mpirun or srun)\n"
    "Times a collective operation at a range of sizes.\n"
    "\n"
    "What to run:\n"
    "  -c NAME       allgather(v), allreduce (default), alltoall(v), barrier, bcast, fanin,\n"
    "                fanout, gather(v), reduce, reduce_scatter(v), scatter(v); exchange, for\n"
    "                messages between pairs; or the local memcpy, reducedt, reducedt_strided\n"
    "  -b N, -e N    first and last count of elements for each rank (128); K, M, G allowed\n"
    "  -f N          factor between counts (2)\n"
    "  --gen SPEC    counts from exp:min=N[@max=M], file:name=F or matrix:kind=K; see the manual\n"
    "  --seed N      seed for --gen and --check (0)\n"
    "  -d TYPE       int8..int128, uint8..uint128, float16, bfloat16, float32 (default),\n"
    "                float64, float128, float32_complex..float128_complex\n"
    "  -o OP         sum (default), prod, min, max, avg\n"
    "  -m MEMORY     host (default), cuda, cuda-mng\n"
    "  -r N, -S N    root (0), and how far it moves at each iteration (0)\n"
    "  -N N          sources of reducedt (2); buffers of memcpy or messages of exchange (1)\n"
    "  --inputs N    allreduce over N buffers on each rank\n"
    "  -i, -p, -T    in place; persistent; triggered on a CUDA stream\n"
    "  -M MODE       map the buffers: none (default), local, global\n"
    "\n"
    "How to time it:\n"
    "  -n N, -w N    iterations and warm-up (1000 and 100; from 65536 elements, 200 and 20)\n"
    "  --time T      run each size for about this long instead, such as 0.5 or 20ms\n"
    "  --iteration-mode isolated|streaming   with (default) or without a barrier before each\n"
    "  --wait MODE   poll, sleep or thread (a progress thread); also reports CPU use\n"
    "  --late T      the last rank enters each iteration this late\n"
    "\n"
    "What to report:\n"
    "  --check       verify the results, and fail if one is wrong\n"
    "  -F            bus bandwidth\n"
    "  --percentiles min, p50, p99 and max of the iterations, and their number\n"
    "  --overlap     how much of the operation hides behind computation\n"
    "  --baseline    the time to copy the buffer, and the memory used besides the buffers\n"
    "  --ns          nanoseconds in place of microseconds\n"
    "  --json        JSON in place of the table\n"
    "\n"
    "Other jobs:\n"
    "  --kernels     each datatype's reduction bandwidth beside memcpy's\n"
    "  --tune FILE   time every algorithm, and add those that beat the default to a ucc.conf\n"
    "  -h, --help    print this and exit\n"
    "  --version     print the version and exit\n";

enum {
    GEN = 256,
    SEED,
    INPUTS,
    TIME,
    ITERATION_MODE,
    WAIT,
    LATE,
    CHECK,
    PERCENTILES,
    OVERLAP,
    BASELINE,
    NANOSECONDS,
    JSON,
    KERNELS,
    TUNE,
    VERSION,
    OPTION_CODES
};

static const struct option long_options[] = {
    {"gen", required_argument, NULL, GEN},
    {"seed", required_argument, NULL, SEED},
    {"inputs", required_argument, NULL, INPUTS},
    {"time", required_argument, NULL, TIME},
    {"iteration-mode", required_argument, NULL, ITERATION_MODE},
    {"wait", required_argument, NULL, WAIT},
    {"late", required_argument, NULL, LATE},
    {"check", no_argument, NULL, CHECK},
    {"percentiles", no_argument, NULL, PERCENTILES},
    {"overlap", no_argument, NULL, OVERLAP},
    {"baseline", no_argument, NULL, BASELINE},
    {"ns", no_argument, NULL, NANOSECONDS},
    {"json", no_argument, NULL, JSON},
    {"kernels", no_argument, NULL, KERNELS},
    {"tune", required_argument, NULL, TUNE},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, VERSION},
    {0},
};

typedef struct {
    const char *name;
    int value;
} word_t;

static const word_t ops[] = {{"sum", UCC_OP_SUM}, {"prod", UCC_OP_PROD}, {"min", UCC_OP_MIN},
                             {"max", UCC_OP_MAX}, {"avg", UCC_OP_AVG},   {0}};
static const word_t memories[] = {{"host", UCC_MEMORY_TYPE_HOST},
                                  {"cuda", UCC_MEMORY_TYPE_CUDA},
                                  {"cuda-mng", UCC_MEMORY_TYPE_CUDA_MANAGED},
                                  {0}};
static const word_t mappings[] = {
    {"none", MAPPING_NONE}, {"local", MAPPING_LOCAL}, {"global", MAPPING_GLOBAL}, {0}};
static const word_t iteration_modes[] = {{"isolated", false}, {"streaming", true}, {0}};
static const word_t waits[] = {{"poll", 0}, {"sleep", 0}, {"thread", 0}, {0}};

/* Each option's last argument, "" for a flag, or NULL if it was not given. */
typedef const char *given_t[OPTION_CODES];

/* The first word is the default. */
static const word_t *word(const char *what, const char *text, const word_t *words)
{
    return text ? &words[choose(what, text, words, sizeof *words)] : words;
}

static size_t number(const char *what, const char *text, size_t least, size_t most, size_t fallback)
{
    return text ? parse_number(what, text, least, most) : fallback;
}

static double duration(const char *what, const char *text, double fallback)
{
    char *unit;
    if (!text) {
        return fallback;
    }
    double seconds = strtod(text, &unit);
    seconds *= !*unit || strcasecmp(unit, "s") == 0 ? 1
               : strcasecmp(unit, "ms") == 0        ? 1e-3
               : strcasecmp(unit, "us") == 0        ? 1e-6
                                                    : 0;
    if (!(seconds > 0 && seconds <= 3600)) {
        refuse("%s takes a time of up to an hour, such as 0.5, 20ms or 100us; not '%.64s'", what,
               text);
    }
    return seconds;
}

static void read_arguments(int argc, char **argv, given_t given)
{
    opterr = is_first_rank();
    for (int code; (code = getopt_long(argc, argv, "c:b:e:f:d:o:m:n:w:r:S:N:M:ipTFh", long_options,
                                       NULL)) != -1;) {
        if (code == '?') {
            refuse("try 'ucc_perftest --help'");
        }
        given[code] = optarg ? optarg : "";
    }
    if (given['h'] || given[VERSION]) {
        const char *text = given['h'] ? usage : "ucc_perftest (Tutti) " PACKAGE_VERSION "\n";
        exit(is_first_rank() && fputs(text, stdout) < 0);
    }
    if (optind < argc) {
        refuse("'%.64s' is not an option; try 'ucc_perftest --help'", argv[optind]);
    }
}

static void read_counts(given_t given, options_t *options)
{
    size_t first = 128, last = 128, factor = 2;

    if (given[TUNE] || given[KERNELS]) {
        first = given[TUNE] ? 2 : 16 << 10;
        last = given[TUNE] ? 2 << 20 : 4 << 20;
        factor = given[TUNE] ? 4 : 16;
    }
    first = number("-b", given['b'], 0, MAX_COUNT, first);
    last = number("-e", given['e'], 0, MAX_COUNT, last > first ? last : first);
    if (first > last && given['b']) {
        refuse("-b is %zu, which is more than -e, %zu", first, last);
    }
    options->first_count = first < last ? first : last;
    options->last_count = last;
    options->factor = number("-f", given['f'], 2, 1 << 20, factor);
    for (int large = 0; large < 2; large++) {
        options->iterations[large] =
            number("-n", given['n'], 1, MAX_ITERATIONS, large ? 200 : 1000);
        options->warmup[large] = number("-w", given['w'], 0, MAX_ITERATIONS, large ? 20 : 100);
    }
    double seconds = given['n'] ? 0 : given[TUNE] ? 0.02 : given[KERNELS] ? 0.05 : 0;
    options->seconds = duration("--time", given[TIME], seconds);
}

static void exclude(bool conflict, const char *why)
{
    if (conflict) {
        refuse("%s", why);
    }
}

static void check_combination(given_t given, const options_t *options)
{
    const operation_t *operation = options->operation;
    unsigned traits = operation ? operation->traits : OPERATION_REDUCES;
    bool is_collective = !operation || operation->coll_type;

    exclude(given[TIME] && given['n'], "give --time or -n, not both");
    exclude(given[GEN] && (given['b'] || given['e']), "give --gen or -b and -e, not both");
    exclude(options->persistent && options->root_shift, "a persistent request (-p) keeps its root; "
                                                        "leave out -S");
    exclude(options->triggered && options->memory == UCC_MEMORY_TYPE_HOST,
            "-T needs -m cuda or -m cuda-mng");
    exclude(!is_collective && (options->in_place || options->persistent || options->triggered ||
                               options->mapping),
            "-i, -p, -T and -M are for collectives");
    exclude(traits & OPERATION_LOCAL && options->overlap, "a local operation has no --overlap");
    exclude(options->n_inputs && (!operation || operation->coll_type != UCC_COLL_TYPE_ALLREDUCE),
            "--inputs is for -c allreduce");
    exclude(options->n_inputs && options->mapping, "give --inputs or -M, not both");
    exclude(traits & OPERATION_REDUCES && !options->kernels &&
                !datatype_has_op(options->datatype, options->op),
            "complex numbers have no min or max");
    exclude(options->kernels && (given['c'] || given[TUNE]), "--kernels takes no -c or --tune");
    exclude(given[TUNE] && (!is_collective || options->n_inputs), "--tune is for collectives");
    exclude(given[TUNE] && !*given[TUNE], "--tune needs the name of a file");
    exclude((given[TUNE] || given[KERNELS]) &&
                (given[GEN] || options->overlap || options->baseline || options->first_count == 0),
            "--tune and --kernels take no --gen, --overlap, --baseline or -b 0");
#if !HAVE_JANSSON
    exclude(options->json, "--json needs a build with jansson");
#endif
}

void options_parse(int argc, char **argv, options_t *options)
{
    given_t given = {0};

    read_arguments(argc, argv, given);
    const char *name = given['c'] ? given['c'] : given[KERNELS] ? "reducedt" : "allreduce";
    const operation_t *operation = operation_named(name);
    const word_t *op = word("-o", given['o'], ops), *memory = word("-m", given['m'], memories);
    *options = (options_t){
        .operation = given[TUNE] && !given['c'] && !given[KERNELS] ? NULL : operation,
        .datatype = datatype_named(given['d'] ? given['d'] : "float32"),
        .op = op->value,
        .op_name = op->name,
        .memory = memory->value,
        .memory_name = memory->name,
        .generator = given[GEN],
        .seed = number("--seed", given[SEED], 0, INT64_MAX, 0),
        .root = number("-r", given['r'], 0, INT32_MAX, 0),
        /* A root that stays would run ahead of its receivers, and so hide their cost. */
        .root_shift = number("-S", given['S'], 0, INT32_MAX, given[TUNE] && !given['p']),
        .n_buffers =
            number("-N", given['N'], 1, MAX_BUFFERS, operation->traits & OPERATION_REDUCES ? 2 : 1),
        .n_inputs = number("--inputs", given[INPUTS], 1, MAX_BUFFERS, 0),
        .in_place = given['i'] || given[INPUTS],
        .persistent = given['p'],
        .triggered = given['T'],
        .mapping = word("-M", given['M'], mappings)->value,
        .lateness = duration("--late", given[LATE], 0),
        .streaming = given[ITERATION_MODE]
                         ? word("--iteration-mode", given[ITERATION_MODE], iteration_modes)->value
                         : given[TUNE] != NULL,
        .wait = given[WAIT] ? word("--wait", given[WAIT], waits)->name : NULL,
        .check = given[CHECK],
        .overlap = given[OVERLAP],
        .baseline = given[BASELINE],
        .kernels = given[KERNELS],
        .tune_file = given[TUNE],
        .bandwidth = given['F'] || operation->traits & OPERATION_EXCHANGE,
        .percentiles = given[PERCENTILES],
        .nanoseconds = given[NANOSECONDS],
        .json = given[JSON],
    };
    read_counts(given, options);
    check_combination(given, options);
}

void options_check_team(const options_t *options, uint32_t team_size)
{
    if (options->root >= team_size) {
        refuse("-r is %u, and the last rank is %u", options->root, team_size - 1);
    }
    if (options->operation && options->operation->traits & OPERATION_EXCHANGE && team_size % 2) {
        refuse("exchange needs an even number of ranks, not %u", team_size);
    }
}
