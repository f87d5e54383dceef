/*
 * The ranks, and whatever they start, share one process group. Its leader is a janitor that does
 * nothing unless the launcher is killed; it then removes the store and kills the group.
 */
#include "job.h"

#include "binding.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_LAUNCHER = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL = 128 };

/* After a failure the others may report it themselves; then they get SIGTERM, and then SIGKILL. */
static const struct itimerval stop_schedule = {.it_value = {0, 500000}, .it_interval = {2, 0}};

typedef struct {
    const job_options_t *options;
    char *store;
    pid_t launcher, group;
    pid_t *pids; /* 0 once a rank has ended */
    unsigned running;
    bool lends_terminal; /* rank 0 then stays in our group, since only that may read it */
    sigset_t signals, original_mask;
    int status;
    bool is_stopping, was_signalled;
} job_t;

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    remove(path);
    return 0;
}

static void remove_store(const char *store)
{
    /* A dying rank may add a file after the listing. */
    for (int attempt = 0; attempt < 10 && access(store, F_OK) == 0; attempt++) {
        nftw(store, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    }
}

static bool make_store(job_t *job)
{
    const char *parent = getenv("TMPDIR");
    char *pattern;

    parent = parent && *parent ? parent : "/tmp";
    if (asprintf(&pattern, "%s/ucc_run.XXXXXX", parent) < 0) {
        error(0, errno, "cannot name the store");
        return false;
    }
    if (!mkdtemp(pattern) || !(job->store = realpath(pattern, NULL))) {
        error(0, errno, "cannot make a directory in %s (TMPDIR)", parent);
        rmdir(pattern);
    }
    free(pattern);
    return job->store != NULL;
}

static bool start_janitor(job_t *job)
{
    job->group = fork();
    if (job->group == 0) {
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGHUP);
        while (getppid() == job->launcher) {
            sigwaitinfo(&all, NULL);
        }
        remove_store(job->store);
        kill(-getpid(), SIGKILL);
        _exit(EXIT_LAUNCHER);
    }
    if (job->group < 0) {
        error(0, errno, "cannot start a process");
        return false;
    }
    setpgid(job->group, job->group);
    return true;
}

static bool set_number(const char *name, unsigned number)
{
    char text[16];
    snprintf(text, sizeof text, "%u", number);
    return setenv(name, text, 1) == 0;
}

/* Returns only on failure, with errno set. */
static void become_rank(const job_t *job, const binding_t *binding, unsigned rank)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != job->launcher ||
        (!(rank == 0 && job->lends_terminal) && setpgid(0, job->group) != 0) ||
        (rank > 0 && !freopen("/dev/null", "r", stdin)) || !set_number("UCC_RANK", rank) ||
        !set_number("UCC_SIZE", job->options->size) || setenv("UCC_STORE", job->store, 1) != 0) {
        return;
    }
    if (binding && !binding_apply(binding, rank)) {
        error(0, errno, "rank %u runs unbound", rank);
    }
    sigprocmask(SIG_SETMASK, &job->original_mask, NULL);
    execvp(job->options->command[0], job->options->command);
}

static int start_rank(job_t *job, const binding_t *binding, unsigned rank)
{
    int report[2], cause = 0;

    if (pipe2(report, O_CLOEXEC) != 0) {
        error(0, errno, "cannot start rank %u", rank);
        return EXIT_LAUNCHER;
    }
    pid_t pid = fork();
    if (pid == 0) {
        become_rank(job, binding, rank);
        cause = errno;
        _exit(write(report[1], &cause, sizeof cause) < 0 ? EXIT_LAUNCHER : EXIT_CANNOT_RUN);
    }
    cause = pid < 0 ? errno : 0;
    close(report[1]);
    if (pid > 0 && read(report[0], &cause, sizeof cause) != sizeof cause) {
        cause = 0;
    }
    close(report[0]);
    if (pid < 0) {
        error(0, cause, "cannot start rank %u", rank);
        return EXIT_LAUNCHER;
    }
    job->pids[rank] = pid;
    job->running++;
    if (cause) {
        error(0, cause, "cannot run %s", job->options->command[0]);
        return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    return 0;
}

/* A signal from the terminal has already reached a rank that is in our group. */
static void signal_ranks(const job_t *job, int signal, bool is_from_terminal)
{
    kill(-job->group, signal);
    for (unsigned rank = 0; rank < job->options->size; rank++) {
        pid_t pid = job->pids[rank], group = pid ? getpgid(pid) : job->group;
        if (group != job->group && !(is_from_terminal && group == getpgrp())) {
            kill(group == pid ? -pid : pid, signal);
        }
    }
}

static void rank_ended(job_t *job, unsigned rank, const siginfo_t *end)
{
    bool exited = end->si_code == CLD_EXITED;

    job->pids[rank] = 0;
    job->running--;
    if (exited && end->si_status == 0) {
        return;
    }
    bool is_first = job->status == 0, goes_on = job->options->keep_going;
    if ((is_first || goes_on) && exited) {
        error(0, 0, "rank %u exited with status %d", rank, end->si_status);
    } else if ((is_first || goes_on) && !job->was_signalled) {
        error(0, 0, "rank %u was killed by signal %d (%s)", rank, end->si_status,
              strsignal(end->si_status));
    }
    if (is_first) {
        job->status = end->si_status + (exited ? 0 : EXIT_SIGNAL);
    }
    if (is_first && !goes_on) {
        setitimer(ITIMER_REAL, &stop_schedule, NULL);
    }
}

/* The janitor is not reaped here, so that the group's id cannot pass to a stranger. */
static void reap(job_t *job, pid_t first)
{
    for (int pass = 0; pass < 2; pass++) {
        for (unsigned rank = 0; rank < job->options->size; rank++) {
            pid_t pid = job->pids[rank];
            siginfo_t end = {0};
            if (pid && (pass == 1 || pid == first) &&
                waitid(P_PID, pid, &end, WEXITED | WNOHANG) == 0 && end.si_pid == pid) {
                rank_ended(job, rank, &end);
            }
        }
    }
}

static void supervise(job_t *job)
{
    while (job->running > 0) {
        siginfo_t event;
        int signal = sigwaitinfo(&job->signals, &event);
        if (signal == SIGCHLD) {
            reap(job, event.si_pid);
        } else if (signal == SIGALRM) {
            signal_ranks(job, job->is_stopping ? SIGKILL : SIGTERM, false);
            job->is_stopping = true;
        } else if (signal > 0) {
            signal_ranks(job, signal, event.si_code == SI_KERNEL && signal != SIGHUP);
            job->was_signalled |= signal == SIGINT || signal == SIGTERM || signal == SIGHUP;
        }
        if (signal == SIGTSTP) {
            raise(SIGSTOP);
        }
    }
}

static void block_signals(job_t *job)
{
    static const int handled[] = {SIGCHLD, SIGALRM, SIGHUP,  SIGINT,  SIGQUIT,
                                  SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};
    sigemptyset(&job->signals);
    for (size_t i = 0; i < sizeof handled / sizeof *handled; i++) {
        sigaddset(&job->signals, handled[i]);
    }
    signal(SIGCHLD, SIG_DFL); /* if our parent ignored it, no status could be collected */
    sigprocmask(SIG_BLOCK, &job->signals, &job->original_mask);
}

static void run_ranks(job_t *job)
{
    binding_t *binding = job->options->bind ? binding_plan(job->options->size) : NULL;

    for (unsigned rank = 0; rank < job->options->size && job->status == 0; rank++) {
        job->status = start_rank(job, binding, rank);
    }
    binding_free(binding);
    if (job->status == 0) {
        supervise(job);
    }
    signal_ranks(job, SIGKILL, false);
    for (unsigned rank = 0; rank < job->options->size; rank++) {
        if (job->pids[rank]) {
            waitpid(job->pids[rank], NULL, 0);
        }
    }
    waitpid(job->group, NULL, 0);
}

int job_run(const job_options_t *options)
{
    static pid_t pids[JOB_MAX_RANKS];
    job_t job = {
        .options = options,
        .launcher = getpid(),
        .pids = pids,
        .lends_terminal = isatty(STDIN_FILENO),
    };

    program_invocation_name = "ucc_run";
    setvbuf(stderr, NULL, _IOLBF, 0); /* so that the ranks' output cannot split our lines */
    block_signals(&job);
    if (!make_store(&job)) {
        return EXIT_LAUNCHER;
    }
    if (start_janitor(&job)) {
        run_ranks(&job);
    } else {
        job.status = EXIT_LAUNCHER;
    }
    remove_store(job.store);
    free(job.store);
    return job.status;
}
