/* ucc_info: what this install is, how it is set, and what it finds on this machine. */
#include "check.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <ucc/api/uccx.h>

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: ucc_info OPTION...\n"
    "Describes this install of Tutti, its settings, and what it finds on this machine.\n"
    "\n"
    "  -v          the version\n"
    "  -b          the build settings, as C macros\n"
    "  -c          every variable, with the environment and ucc.conf applied\n"
    "  -a          with -c: hidden variables too\n"
    "  -f          with -c: a description of each\n"
    "  -s          each component's default score\n"
    "  -A          each component's algorithms\n"
    "  --env       which components are usable here, and why\n"
    "  --nics      the network device chosen for each GPU, and why\n"
    "  --check     test each usable component on this machine\n"
    "  --explain COLLECTIVE --bytes SIZE --ranks N [--nodes N] [--memory TYPE]\n"
    "              what would run that call, and why not the others\n"
    "  -h, --help  this text\n";

/* In the order of the bits of ucc_coll_type_t, and of ucc_memory_type_t. */
static const char *const collectives[] = {
    "allgather",      "allgatherv",      "allreduce", "alltoall", "alltoallv", "barrier",
    "bcast",          "fanin",           "fanout",    "gather",   "gatherv",   "reduce",
    "reduce_scatter", "reduce_scatterv", "scatter",   "scatterv", NULL};
static const char *const memory_types[] = {"host", "cuda", "cuda_managed", NULL};

enum {
    OPTION_ENV = 256,
    OPTION_NICS,
    OPTION_CHECK,
    OPTION_EXPLAIN,
    OPTION_BYTES,
    OPTION_RANKS,
    OPTION_NODES,
    OPTION_MEMORY
};

typedef struct {
    unsigned reports;     /* a bit for each uccx_report_t */
    unsigned print_flags; /* of ucc_config_print_flags_t */
    bool check;
    const char *explain, *bytes, *ranks, *nodes, *memory;
} options_t;

static __attribute__((noreturn)) void usage_error(const char *message)
{
    fprintf(stderr, "%s%sTry 'ucc_info --help'.\n", *message ? "ucc_info: " : "", message);
    exit(EXIT_USAGE);
}

static options_t parse_options(int argc, char **argv)
{
    static const struct option long_options[] = {
        {"help", no_argument, NULL, 'h'},
        {"env", no_argument, NULL, OPTION_ENV},
        {"nics", no_argument, NULL, OPTION_NICS},
        {"check", no_argument, NULL, OPTION_CHECK},
        {"explain", required_argument, NULL, OPTION_EXPLAIN},
        {"bytes", required_argument, NULL, OPTION_BYTES},
        {"ranks", required_argument, NULL, OPTION_RANKS},
        {"nodes", required_argument, NULL, OPTION_NODES},
        {"memory", required_argument, NULL, OPTION_MEMORY},
        {0},
    };
    options_t options = {0};
    for (int option; (option = getopt_long(argc, argv, "vbcafsAh", long_options, NULL)) != -1;) {
        switch (option) {
        case 'v':
            options.reports |= 1 << UCCX_REPORT_VERSION;
            break;
        case 'b':
            options.reports |= 1 << UCCX_REPORT_BUILD;
            break;
        case 's':
            options.reports |= 1 << UCCX_REPORT_SCORES;
            break;
        case 'A':
            options.reports |= 1 << UCCX_REPORT_ALGORITHMS;
            break;
        case OPTION_ENV:
            options.reports |= 1 << UCCX_REPORT_ENVIRONMENT | 1 << UCCX_REPORT_NETWORK;
            break;
        case OPTION_NICS:
            options.reports |= 1 << UCCX_REPORT_NICS;
            break;
        case 'c':
            options.print_flags |= UCC_CONFIG_PRINT_CONFIG;
            break;
        case 'a':
            options.print_flags |= UCC_CONFIG_PRINT_CONFIG | UCC_CONFIG_PRINT_HIDDEN;
            break;
        case 'f':
            options.print_flags |=
                UCC_CONFIG_PRINT_CONFIG | UCC_CONFIG_PRINT_HEADER | UCC_CONFIG_PRINT_DOC;
            break;
        case OPTION_CHECK:
            options.check = true;
            break;
        case OPTION_EXPLAIN:
            options.explain = optarg;
            break;
        case OPTION_BYTES:
            options.bytes = optarg;
            break;
        case OPTION_RANKS:
            options.ranks = optarg;
            break;
        case OPTION_NODES:
            options.nodes = optarg;
            break;
        case OPTION_MEMORY:
            options.memory = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        default:
            usage_error("");
        }
    }
    if (optind < argc) {
        fprintf(stderr, "ucc_info: '%s' is not an option\n", argv[optind]);
        usage_error("");
    }
    if (!options.explain && (options.bytes || options.ranks || options.nodes || options.memory)) {
        usage_error("--bytes, --ranks, --nodes and --memory go with --explain\n");
    }
    if (!options.reports && !options.print_flags && !options.check && !options.explain) {
        fputs(usage, stderr);
        exit(EXIT_USAGE);
    }
    return options;
}

static unsigned parse_name(const char *option, const char *text, const char *const *names)
{
    for (unsigned i = 0; names[i]; i++) {
        if (strcasecmp(text, names[i]) == 0) {
            return i;
        }
    }
    fprintf(stderr, "ucc_info: %s cannot be '%s'; choose from:", option, text);
    for (unsigned i = 0; names[i]; i++) {
        fprintf(stderr, " %s", names[i]);
    }
    fputc('\n', stderr);
    usage_error("");
}

/* K, M, G and T are binary, and a "b" may follow. */
static uint64_t parse_number(const char *option, const char *text, uint64_t least, uint64_t most)
{
    static const char units[] = "KMGT";
    char *rest;
    errno = 0;
    uint64_t number = strtoull(text, &rest, 10);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    unsigned shift = unit ? 10 * (unit - units + 1) : 0;
    rest += !unit ? 0 : strcasecmp(rest + 1, "ib") == 0 ? 2 : 1;
    if (!isdigit((unsigned char)*text) || errno || (*rest && strcasecmp(rest, "b") != 0) ||
        number > most >> shift || number << shift < least) {
        fprintf(stderr,
                "ucc_info: %s takes a whole number from %ju to %ju, such as 4 or 64K, not '%s'\n",
                option, (uintmax_t)least, (uintmax_t)most, text);
        usage_error("");
    }
    return number << shift;
}

static ucc_status_t print_text(ucc_status_t status, char **text)
{
    if (status == UCC_OK) {
        fputs(*text, stdout);
        free(*text);
    }
    return status;
}

static ucc_status_t explain(const options_t *options)
{
    ucc_coll_type_t collective = UCC_BIT(parse_name("--explain", options->explain, collectives));
    bool has_data =
        !(collective & (UCC_COLL_TYPE_BARRIER | UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT));
    if (!options->ranks || (has_data && !options->bytes)) {
        usage_error(options->ranks ? "--explain needs --bytes\n" : "--explain needs --ranks\n");
    }
    size_t bytes = options->bytes ? parse_number("--bytes", options->bytes, 0, INT64_MAX) : 0;
    uint32_t ranks = parse_number("--ranks", options->ranks, 1, UINT32_MAX);
    uint32_t nodes = options->nodes ? parse_number("--nodes", options->nodes, 1, ranks) : 1;
    ucc_memory_type_t memory =
        parse_name("--memory", options->memory ? options->memory : "host", memory_types);
    char *text;
    return print_text(uccx_explain(collective, memory, bytes, ranks, nodes, &text), &text);
}

static ucc_status_t print_settings(ucc_config_print_flags_t flags)
{
    ucc_lib_config_h lib_config;
    ucc_status_t status = ucc_lib_config_read(NULL, NULL, &lib_config);
    if (status != UCC_OK) {
        return status;
    }
    ucc_lib_config_print(lib_config, stdout, "Library and process", flags);
    ucc_lib_h lib;
    status = ucc_init(&(ucc_lib_params_t){0}, lib_config, &lib);
    ucc_lib_config_release(lib_config);
    if (status != UCC_OK) {
        return status;
    }
    ucc_context_config_h config;
    status = ucc_context_config_read(lib, NULL, &config);
    if (status == UCC_OK) {
        ucc_context_config_print(config, stdout, "Context", flags);
        ucc_context_config_release(config);
    }
    ucc_finalize(lib);
    return status;
}

int main(int argc, char **argv)
{
    options_t options = parse_options(argc, argv);
    /* First, since a process that has touched a GPU or a network cannot fork ranks. */
    bool healthy = !options.check || check_components();
    ucc_status_t status = UCC_OK;
    for (uccx_report_t topic = 0; status == UCC_OK && options.reports >> topic; topic++) {
        char *text;
        if (options.reports >> topic & 1) {
            status = print_text(uccx_report(topic, &text), &text);
        }
    }
    if (status == UCC_OK && options.print_flags) {
        status = print_settings(options.print_flags);
    }
    if (status == UCC_OK && options.explain) {
        status = explain(&options);
    }
    if (status != UCC_OK) {
        fprintf(stderr, "ucc_info: %s\n", ucc_status_string(status));
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("ucc_info: cannot write the output");
        return EXIT_FAILURE;
    }
    return status == UCC_OK && healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
