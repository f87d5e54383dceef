#include "check.h"

#include <ctype.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucc/api/uccx.h>
#include <unistd.h>

#define TIME_LIMIT_SECONDS 60
#define MAX_RANKS 2

/* The rest get two ranks on host memory. */
static const struct {
    check_job_t job;
    const char *untestable;
} special_jobs[] = {
    {.job = {"tl/self", "self", 1, false}},
    {.job = {"mc/cuda", NULL, 1, true}},
    {.job = {"tl/cuda", "cuda,shm", 2, true}},
    {.job = {"tl/nccl", "nccl,shm", 2, true}},
    {.job = {"cl/hier"}, .untestable = "it needs several hosts"},
};

static const char *const loopback_only[][2] = {
    {"UCC_NET_DEVICES", "lo"},      {"UCX_NET_DEVICES", "lo"}, {"UCX_TLS", "tcp,self"},
    {"FI_PROVIDER", "tcp,ofi_rxm"}, {"FI_TCP_IFACE", "lo"},    {"NCCL_SOCKET_IFNAME", "lo"},
    {"NCCL_IB_DISABLE", "1"},
};

/* Its stderr goes to `log`, and it ends with this process, or at the time limit. */
static pid_t start_child(FILE *log)
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(TIME_LIMIT_SECONDS);
    } else if (child < 0) {
        fprintf(log, "cannot start a process: %m\n");
    }
    return child;
}

static bool ended_well(int status, FILE *log)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
        fprintf(log, "it did not finish in %d seconds\n", TIME_LIMIT_SECONDS);
    } else if (WIFSIGNALED(status)) {
        fprintf(log, "it ended by a signal: %s\n", strsignal(WTERMSIG(status)));
    }
    return status == 0;
}

static void set_job_variables(const check_job_t *job, unsigned rank, const char *store)
{
    char text[64];
    snprintf(text, sizeof(text), "%u", rank);
    setenv("UCC_RANK", text, true);
    setenv("NCCL_HOSTID", text, true); /* lets NCCL take two ranks on one GPU */
    snprintf(text, sizeof(text), "%u", job->ranks);
    setenv("UCC_SIZE", text, true);
    setenv("UCC_STORE", store, true);
    setenv("UCC_CONNECT_TIMEOUT", "30s", true);
    for (size_t i = 0; i < sizeof(loopback_only) / sizeof(loopback_only[0]); i++) {
        setenv(loopback_only[i][0], loopback_only[i][1], true);
    }
    if (job->transports) {
        setenv("UCC_CL_BASIC_TLS", job->transports, true);
        setenv("UCC_CLS", "basic", true);
        snprintf(text, sizeof(text), "UCC_TL_%s_TUNE", job->component + strlen("tl/"));
        for (char *letter = text; *letter; letter++) {
            *letter = toupper((unsigned char)*letter);
        }
        setenv(text, "inf", true);
    }
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

static bool run_job(const check_job_t *job, FILE *log)
{
    char store[PATH_MAX];
    const char *directory = getenv("TMPDIR");
    snprintf(store, sizeof(store), "%s/ucc_info.XXXXXX",
             directory && *directory ? directory : "/tmp");
    if (!mkdtemp(store)) {
        fprintf(log, "cannot make the directory %s: %m\n", store);
        return false;
    }
    pid_t ranks[MAX_RANKS];
    for (unsigned rank = 0; rank < job->ranks; rank++) {
        ranks[rank] = start_child(log);
        if (ranks[rank] == 0) {
            set_job_variables(job, rank, store);
            exit(check_rank(job, rank) ? EXIT_SUCCESS : EXIT_FAILURE);
        }
    }
    bool passed = true;
    for (unsigned rank = 0; rank < job->ranks; rank++) {
        int status;
        passed &=
            ranks[rank] > 0 && waitpid(ranks[rank], &status, 0) > 0 && ended_well(status, log);
    }
    nftw(store, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return passed;
}

/* Prints and closes it. */
static void print_log(FILE *log)
{
    char *line = NULL;
    size_t capacity;
    rewind(log);
    while (getline(&line, &capacity, log) > 0) {
        printf("    %s", line);
    }
    free(line);
    fclose(log);
}

static FILE *open_log(void)
{
    FILE *log = tmpfile();
    if (!log) {
        perror("ucc_info: cannot make a temporary file");
        exit(EXIT_FAILURE);
    }
    setvbuf(log, NULL, _IONBF, 0); /* children share its position */
    return log;
}

static bool check_component(const char *component)
{
    bool is_transport = strncmp(component, "tl/", 3) == 0;
    check_job_t job = {component, is_transport ? component + 3 : NULL, MAX_RANKS, false};
    for (size_t i = 0; i < sizeof(special_jobs) / sizeof(special_jobs[0]); i++) {
        if (strcmp(component, special_jobs[i].job.component) != 0) {
            continue;
        }
        if (special_jobs[i].untestable) {
            printf("%s: loads, and is not tested: %s\n", component, special_jobs[i].untestable);
            return true;
        }
        job = special_jobs[i].job;
    }
    FILE *log = open_log();
    bool passed = run_job(&job, log);
    printf("%s: %s\n", component, passed ? "ok" : "FAILED");
    print_log(log);
    return passed;
}

/* A child makes it, which leaves this process fit to fork, and survives a plug-in's crash. */
static bool write_report(FILE *report)
{
    FILE *log = open_log();
    pid_t child = start_child(log);
    if (child == 0) {
        char *text = NULL;
        bool written =
            uccx_report(UCCX_REPORT_ENVIRONMENT, &text) == UCC_OK && fputs(text, report) >= 0;
        free(text);
        exit(written ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status;
    bool written = child > 0 && waitpid(child, &status, 0) > 0 && ended_well(status, log);
    printf("settings and plug-ins: %s\n", written ? "ok" : "FAILED");
    print_log(log);
    return written;
}

bool check_components(void)
{
    static char text[1 << 16];
    FILE *report = open_log();
    bool passed = write_report(report), show_details = false;
    rewind(report);
    text[fread(text, 1, sizeof(text) - 1, report)] = '\0';
    fclose(report);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (line[0] == ' ') {
            if (show_details) {
                puts(line);
            }
            continue;
        }
        char component[32], verdict[16];
        bool is_component =
            sscanf(line, "%31[^:]: %15[^\n]", component, verdict) == 2 && strchr(component, '/');
        show_details = is_component && strcmp(verdict, "usable") != 0;
        if (show_details) {
            puts(line);
            /* No collective runs without these. */
            passed &= strcmp(component, "cl/basic") != 0 && strcmp(component, "mc/cpu") != 0;
        } else if (is_component) {
            passed &= check_component(component);
        }
    }
    return passed;
}
