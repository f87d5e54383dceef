/* ucc_ps: shows what this user's jobs on this host are doing, and whom they wait for. */
#include "survey.h"

#include <getopt.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef HAVE_JANSSON
#include <jansson.h>
#endif

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: ucc_ps [--json] [--watch[=SECONDS]]\n"
    "Lists your jobs on this host: what each rank is doing, and which ranks are late.\n"
    "\n"
    "      --json             print one line of JSON\n"
    "      --watch[=SECONDS]  print again every so often; by default each second\n"
    "  -h, --help             print this and exit\n"
    "      --version          print the version and exit\n";

/* Some consecutive members: those of a job, or of a team. */
typedef struct {
    const member_t *first, *end;
} span_t;

static span_t next_span(const member_t *first, const member_t *limit, bool is_team)
{
    const member_t *end = first;

    while (end < limit && end->process->job == first->process->job &&
           (!is_team || end->team->key == first->team->key)) {
        end++;
    }
    return (span_t){first, end};
}

#define for_each_span(span, whole, is_team)                                                        \
    for (span_t span = next_span((whole).first, (whole).end, is_team); (span).first < (whole).end; \
         (span) = next_span((span).end, (whole).end, is_team))

static bool has_cause(const member_t *member)
{
    return member->state == RANK_WAITING || member->state == RANK_FAILED;
}

/* The member whose view stands for the team: a failed one, or else the one that has waited longest.
 */
static const member_t *find_spokesman(span_t team)
{
    const member_t *best = NULL;

    for (const member_t *member = team.first; member < team.end; member++) {
        if (member->state == RANK_FAILED) {
            return member;
        }
        best = has_cause(member) && (!best || member->seconds > best->seconds) ? member : best;
    }
    return best;
}

static uint32_t job_name(span_t job)
{
    return (uint32_t)(job.first->process->board.job >> 32);
}

/* ---- Text ---- */

static void print_member(const member_t *member, const member_t *spokesman)
{
    char time[24] = "-";

    if (member->is_in_call) {
        snprintf(time, sizeof time, "%.1f s", member->seconds);
    }
    printf("    %4u  %7d  %-7s  %8s  %s%s", member->team->rank, member->process->pid,
           state_names[member->state], time, member->call[0] && !member->is_in_call ? "last: " : "",
           member->call[0] ? member->call : "-");
    if (has_cause(member) && strcmp(member->team->cause, spokesman->team->cause) != 0) {
        printf(": %s", member->team->cause);
    }
    putchar('\n');
}

static void print_team(span_t team)
{
    const member_t *spokesman = find_spokesman(team);
    unsigned size = team.first->team->size, here = (unsigned)(team.end - team.first);

    printf("  team %u, %u rank%s", team.first->team_number, size, size == 1 ? "" : "s");
    if (here < size) {
        printf(" (%u shown)", here);
    }
    if (spokesman) {
        printf(": %s%s", spokesman->state == RANK_FAILED ? "failed: " : "", spokesman->team->cause);
    }
    printf("\n    %4s  %7s  %-7s  %8s  %s\n", "RANK", "PID", "STATE", "FOR", "OPERATION");
    for (const member_t *member = team.first; member < team.end; member++) {
        print_member(member, spokesman);
    }
}

static void print_text(span_t all)
{
    if (all.first == all.end) {
        puts("no jobs");
    }
    for_each_span(job, all, false)
    {
        printf("job %08" PRIx32 ": %s\n", job_name(job), job.first->process->command);
        for_each_span(team, job, true)
        {
            print_team(team);
        }
    }
}

/* ---- JSON ---- */

#ifdef HAVE_JANSSON

static json_t *late_to_json(const member_t *member)
{
    json_t *late = json_array();

    for (unsigned i = 0; member && member->state == RANK_WAITING && i < member->team->n_late; i++) {
        json_array_append_new(late,
                              json_pack("{sI ss}", "rank", (json_int_t)member->team->late[i].rank,
                                        "host", member->team->late[i].host));
    }
    return late;
}

static json_t *member_to_json(const member_t *member)
{
    const char *call = member->call[0] ? member->call : NULL;

    return json_pack("{sI si ss ss? so ss? ss? so}", "rank", (json_int_t)member->team->rank, "pid",
                     member->process->pid, "state", state_names[member->state], "operation",
                     member->is_in_call ? call : NULL, "seconds",
                     member->is_in_call ? json_real(member->seconds) : json_null(),
                     "last_operation", member->is_in_call ? NULL : call, "cause",
                     has_cause(member) ? member->team->cause : NULL, "late", late_to_json(member));
}

static json_t *team_to_json(span_t team)
{
    const member_t *spokesman = find_spokesman(team);
    json_t *ranks = json_array();

    for (const member_t *member = team.first; member < team.end; member++) {
        json_array_append_new(ranks, member_to_json(member));
    }
    return json_pack("{sI sI ss? so so}", "number", (json_int_t)team.first->team_number, "size",
                     (json_int_t)team.first->team->size, "cause",
                     spokesman ? spokesman->team->cause : NULL, "late", late_to_json(spokesman),
                     "ranks", ranks);
}

static void print_json(span_t all)
{
    json_t *jobs = json_array();

    for_each_span(job, all, false)
    {
        json_t *teams = json_array();
        for_each_span(team, job, true)
        {
            json_array_append_new(teams, team_to_json(team));
        }
        json_array_append_new(jobs, json_pack("{so ss so}", "id",
                                              json_sprintf("%08" PRIx32, job_name(job)), "command",
                                              job.first->process->command, "teams", teams));
    }
    json_t *root = json_pack("{so}", "jobs", jobs);
    json_dumpf(root, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(root);
}

#else

static void print_json(span_t all)
{
    fputs("ucc_ps: --json needs a build with jansson\n", stderr);
    exit(EXIT_USAGE);
}

#endif

/* ---- Options ---- */

static int refuse(void)
{
    fputs("Try 'ucc_ps --help'.\n", stderr);
    return EXIT_USAGE;
}

static bool read_period(const char *text, double *seconds)
{
    char *end = NULL;

    *seconds = text ? strtod(text, &end) : 1;
    if (text && (end == text || *end || !(*seconds >= 0.1 && *seconds <= 86400))) {
        fprintf(stderr, "ucc_ps: --watch takes seconds from 0.1 to 86400, not '%s'\n", text);
        return false;
    }
    return true;
}

static int show(bool as_json, double period)
{
    for (bool again = false;; again = true) {
        survey_t survey = survey_take();
        if (period > 0 && !as_json) {
            fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : again ? "\n" : "", stdout);
        }
        (as_json ? print_json
                 : print_text)((span_t){survey.members, survey.members + survey.n_members});
        survey_free(&survey);
        if (fflush(stdout) != 0) {
            perror("ucc_ps: cannot write");
            return EXIT_FAILURE;
        }
        if (period == 0) {
            return EXIT_SUCCESS;
        }
        time_t whole = (time_t)period;
        nanosleep(&(struct timespec){whole, (long)((period - (double)whole) * 1e9)}, NULL);
    }
}

int main(int argc, char **argv)
{
    enum { JSON = 256, WATCH, VERSION };
    static const struct option options[] = {
        {"json", no_argument, NULL, JSON},
        {"watch", optional_argument, NULL, WATCH},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, VERSION},
        {0},
    };
    bool as_json = false;
    double period = 0;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h' || option == VERSION) {
            return fputs(option == 'h' ? usage : "ucc_ps (Tutti) " PACKAGE_VERSION "\n", stdout) <
                   0;
        }
        as_json |= option == JSON;
        if (option != JSON && (option != WATCH || !read_period(optarg, &period))) {
            return refuse();
        }
    }
    if (optind < argc) {
        fprintf(stderr, "ucc_ps: unexpected argument '%s'\n", argv[optind]);
        return refuse();
    }
    return show(as_json, period);
}
