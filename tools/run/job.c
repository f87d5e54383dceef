/*
 * ucc_run is two processes. The launcher, which the user started, only passes signals on to its
 * child, the supervisor. That starts the ranks in a process group of its own and adopts their
 * orphans, so it can find every process of the job. If either is killed, the other cleans up.
 */
#include "job.h"

#include "binding.h"
#include "descendants.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { EXIT_LAUNCHER = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL = 128 };

/* The launcher queues this with a signal's number as its value, negated if a terminal sent it. */
#define SIGNAL_RELAY SIGRTMIN
#define REPORT_SECONDS 0.5 /* for the other ranks to report a failure themselves */

typedef enum { STAGE_RUNNING, STAGE_FAILED, STAGE_ASKED_TO_END, STAGE_OVER } stage_t;

typedef struct {
    const job_options_t *options;
    char *store;
    int store_fd;
    pid_t launcher, launcher_group, supervisor;
    pid_t *pids; /* 0 once a rank has ended */
    unsigned running, restarts;
    bool has_finisher; /* a rank has exited with 0, so the job is ending */
    binding_t *binding;
    bool
        lends_terminal; /* rank 0 then stays in the launcher's group, since only that may read it */
    sigset_t signals, original_mask;
    int status;
    stage_t stage;
    double next_stage_at;
    bool was_signalled;
} job_t;

static void interrupt_write(int signal)
{
}

/* Gives up after a second, since stderr may be a pipe that the ranks have filled. */
__attribute__((format(printf, 1, 2))) static void report(const char *format, ...)
{
    static bool is_stuck;
    char text[1024];
    va_list arguments;

    if (is_stuck) {
        return;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct sigaction original;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt_write}, &original);
    alarm(1);
    is_stuck = dprintf(STDERR_FILENO, "ucc_run: %s\n", text) < 0;
    alarm(0);
    sigaction(SIGALRM, &original, NULL);
}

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

static bool set_number(const char *name, unsigned number)
{
    char text[16];
    snprintf(text, sizeof text, "%u", number);
    return setenv(name, text, 1) == 0;
}

/* Once a rank has been replaced, every process that is started is a replacement. */
static bool set_role(const job_t *job)
{
    return (job->options->restarts ? setenv("UCC_JOIN", job->restarts ? "y" : "n", 1)
                                   : unsetenv("UCC_JOIN")) == 0;
}

/* Returns only on failure, with errno set. */
static void become_rank(const job_t *job, unsigned rank)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != job->supervisor ||
        (rank == 0 && job->lends_terminal && setpgid(0, job->launcher_group) != 0) ||
        (rank > 0 && !freopen("/dev/null", "r", stdin)) || !set_number("UCC_RANK", rank) ||
        !set_number("UCC_SIZE", job->options->size) || setenv("UCC_STORE", job->store, 1) != 0 ||
        setenv("TUTTI_RUN_STORE", job->store, 1) != 0 || !set_role(job)) {
        return;
    }
    if (job->binding && !binding_apply(job->binding, rank)) {
        error(0, errno, "rank %u runs unbound", rank);
    }
    sigprocmask(SIG_SETMASK, &job->original_mask, NULL);
    execvp(job->options->command[0], job->options->command);
}

static int start_rank(job_t *job, unsigned rank)
{
    int exec_errors[2], cause = 0;

    if (pipe2(exec_errors, O_CLOEXEC) != 0) {
        report("cannot start rank %u: %m", rank);
        return EXIT_LAUNCHER;
    }
    pid_t pid = fork();
    if (pid == 0) {
        become_rank(job, rank);
        cause = errno;
        _exit(write(exec_errors[1], &cause, sizeof cause) < 0 ? EXIT_LAUNCHER : EXIT_CANNOT_RUN);
    }
    cause = pid < 0 ? errno : 0;
    close(exec_errors[1]);
    if (pid > 0 && read(exec_errors[0], &cause, sizeof cause) != sizeof cause) {
        cause = 0;
    }
    close(exec_errors[0]);
    if (pid < 0) {
        report("cannot start rank %u: %s", rank, strerror(cause));
        return EXIT_LAUNCHER;
    }
    job->pids[rank] = pid;
    job->running++;
    if (cause) {
        report("cannot run %s: %s", job->options->command[0], strerror(cause));
        return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    return 0;
}

/* A signal from the terminal has already reached the launcher's group. */
static void signal_job(const job_t *job, int signal, bool is_from_terminal)
{
    kill(-job->supervisor, signal);
    if (descendants_signal(signal, job->supervisor, is_from_terminal ? job->launcher_group : 0) >=
        0) {
        return;
    }
    for (unsigned rank = 0; rank < job->options->size; rank++) {
        pid_t pid = job->pids[rank], group = pid ? getpgid(pid) : job->supervisor;
        if (group != job->supervisor && !(is_from_terminal && group == job->launcher_group)) {
            kill(group == pid ? -pid : pid, signal);
        }
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void enter_stage(job_t *job, stage_t stage, double seconds)
{
    if (job->stage < stage) {
        job->stage = stage;
        job->next_stage_at = now() + seconds;
    }
}

static void ask_to_end(job_t *job, int signal, bool is_from_terminal)
{
    signal_job(job, signal, is_from_terminal);
    signal_job(job, SIGCONT, false); /* a stopped process handles no signal */
    enter_stage(job, STAGE_ASKED_TO_END, job->options->kill_after);
}

/* Under nohup, or in the background of a script, a hangup or a key is not meant for the job. */
static bool ends_job(int signal, bool is_from_terminal)
{
    struct sigaction action;
    sigaction(signal, NULL, &action);
    if (action.sa_handler == SIG_IGN && (signal == SIGHUP || is_from_terminal)) {
        return false;
    }
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

static void pass_on(job_t *job, int signal, bool is_from_terminal)
{
    if (ends_job(signal, is_from_terminal)) {
        job->was_signalled = true;
        ask_to_end(job, signal, is_from_terminal);
    } else {
        signal_job(job, signal, is_from_terminal);
    }
}

/* Ranks in uccx_init look for this lock (failed_byte in the library), and stop waiting. */
static void mark_ended(const job_t *job, unsigned rank)
{
    off_t byte = (off_t)job->options->size << 21 | rank;
    fcntl(job->store_fd, F_OFD_SETLK,
          &(struct flock){.l_type = F_RDLCK, .l_start = byte, .l_len = 1});
}

static bool may_replace(const job_t *job)
{
    return job->restarts < job->options->restarts && job->stage == STAGE_RUNNING &&
           job->running > 0 && !job->has_finisher;
}

static void rank_ended(job_t *job, unsigned rank, const siginfo_t *end)
{
    bool exited = end->si_code == CLD_EXITED;

    job->pids[rank] = 0;
    job->running--;
    mark_ended(job, rank);
    if (exited && end->si_status == 0) {
        job->has_finisher = true;
        return;
    }
    bool is_first = job->status == 0, goes_on = job->options->keep_going;
    bool replaces = may_replace(job), reports = is_first || goes_on || replaces;
    if (reports && exited) {
        report("rank %u exited with status %d", rank, end->si_status);
    } else if (reports && !job->was_signalled) {
        report("rank %u was killed by signal %d (%s)", rank, end->si_status,
               strsignal(end->si_status));
    }
    if (replaces) {
        report("replacing rank %u (%u of %u)", rank, ++job->restarts, job->options->restarts);
        if (start_rank(job, rank) == 0) {
            return;
        }
        job->restarts = job->options->restarts;
    }
    if (is_first) {
        job->status = end->si_status + (exited ? 0 : EXIT_SIGNAL);
    }
    if (is_first && !goes_on) {
        enter_stage(job, STAGE_FAILED, REPORT_SECONDS);
    }
}

static void child_ended(job_t *job, const siginfo_t *end)
{
    for (unsigned rank = 0; rank < job->options->size; rank++) {
        if (job->pids[rank] == end->si_pid) {
            rank_ended(job, rank, end);
        }
    }
}

/* Takes `first` first, as it ended before the others. False once no child is left. */
static bool reap(job_t *job, pid_t first)
{
    siginfo_t end = {0};

    if (first > 0 && waitid(P_PID, first, &end, WEXITED | WNOHANG) == 0 && end.si_pid) {
        child_ended(job, &end);
    }
    while (waitid(P_ALL, 0, &end, WEXITED | WNOHANG) == 0) {
        if (!end.si_pid) {
            return true;
        }
        child_ended(job, &end);
    }
    return false;
}

/* Returns 0 or less when the stage's time is up, or the wait was interrupted. */
static int next_event(const job_t *job, siginfo_t *event)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGNAL_RELAY);
    if (job->stage == STAGE_RUNNING) {
        sigaddset(&awaited, SIGTERM); /* from a rank, to its parent */
        return sigwaitinfo(&awaited, event);
    }
    double left = job->next_stage_at - now();
    long micros = left > 0 ? (long)(left * 1e6) : 0;
    return sigtimedwait(&awaited, event,
                        &(struct timespec){micros / 1000000, micros % 1000000 * 1000});
}

/* A script that ends on SIGTERM leaves the program that it ran the same time to end. */
static void supervise(job_t *job)
{
    bool has_children = true;

    while (getppid() == job->launcher && job->stage != STAGE_OVER &&
           (job->running > 0 || (has_children && job->stage == STAGE_ASKED_TO_END))) {
        siginfo_t event;
        int signal = next_event(job, &event);
        if (signal == SIGCHLD) {
            has_children = reap(job, event.si_pid);
        } else if (signal == SIGNAL_RELAY) {
            pass_on(job, abs(event.si_value.sival_int), event.si_value.sival_int < 0);
        } else if (signal == SIGTERM) {
            pass_on(job, signal, false);
        }
        if (job->stage == STAGE_FAILED && now() >= job->next_stage_at) {
            ask_to_end(job, SIGTERM, false);
        } else if (job->stage == STAGE_ASKED_TO_END && now() >= job->next_stage_at) {
            job->stage = STAGE_OVER;
        }
    }
}

static void kill_job(job_t *job)
{
    if (job->running > 0 && job->status == 0) {
        job->status = EXIT_SIGNAL + SIGKILL;
    }
    for (unsigned rank = 0; rank < job->options->size; rank++) {
        if (job->pids[rank]) {
            kill(job->pids[rank], SIGKILL);
        }
    }
    /* Again and again, as a process may fork during the search. */
    for (int alive = 1; alive > 0;) {
        pid_t ended;
        while ((ended = waitpid(-1, NULL, WNOHANG)) > 0) {
        }
        alive = ended < 0 ? 0 : descendants_signal(SIGKILL, 0, 0);
        if (alive > 0) {
            usleep(2000);
        }
    }
}

static int run_supervisor(job_t *job)
{
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    sigprocmask(SIG_SETMASK, &all, NULL);
    job->supervisor = getpid();
    job->store_fd = open(job->store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (setpgid(0, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGCHLD) != 0) {
        report("cannot supervise the ranks: %m");
        return EXIT_LAUNCHER;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    job->binding = job->options->bind ? binding_plan(job->options->size) : NULL;
    for (unsigned rank = 0; rank < job->options->size && job->status == 0; rank++) {
        job->status = start_rank(job, rank);
    }
    if (job->status == 0) {
        supervise(job);
    }
    kill_job(job);
    binding_free(job->binding);
    if (job->was_signalled && job->running > 0) {
        report("killed %u of the ranks, which had not ended within %u s (--kill-after)",
               job->running, job->options->kill_after);
    }
    remove_store(job->store);
    return job->status;
}

/* The supervisor is reaped last, so that its group's id cannot pass to a stranger. */
static int run_launcher(const job_t *job)
{
    siginfo_t end = {0};

    while (waitid(P_PID, job->supervisor, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && !end.si_pid) {
        siginfo_t event;
        int signal = sigwaitinfo(&job->signals, &event);
        if (signal > 0 && signal != SIGCHLD) {
            bool is_from_terminal = event.si_code == SI_KERNEL && signal != SIGHUP;
            sigqueue(job->supervisor, SIGNAL_RELAY,
                     (union sigval){.sival_int = is_from_terminal ? -signal : signal});
        }
        if (signal == SIGTSTP) {
            raise(SIGSTOP);
        }
    }
    kill(-job->supervisor, SIGKILL);
    waitpid(job->supervisor, NULL, 0);
    return end.si_status + (end.si_code == CLD_EXITED ? 0 : EXIT_SIGNAL);
}

static void block_signals(job_t *job)
{
    static const int handled[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                  SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};
    sigemptyset(&job->signals);
    for (size_t i = 0; i < sizeof handled / sizeof *handled; i++) {
        sigaddset(&job->signals, handled[i]);
    }
    sigset_t blocked = job->signals;
    sigaddset(&blocked, SIGNAL_RELAY);
    signal(SIGCHLD, SIG_DFL); /* if our parent ignored it, no status could be collected */
    sigprocmask(SIG_BLOCK, &blocked, &job->original_mask);
}

int job_run(const job_options_t *options)
{
    static pid_t pids[JOB_MAX_RANKS];
    job_t job = {
        .options = options,
        .launcher = getpid(),
        .launcher_group = getpgrp(),
        .pids = pids,
        .lends_terminal = isatty(STDIN_FILENO),
    };

    program_invocation_name = "ucc_run";
    setvbuf(stderr, NULL, _IOLBF, 0); /* so that the ranks' output cannot split our lines */
    block_signals(&job);
    if (!make_store(&job)) {
        return EXIT_LAUNCHER;
    }
    job.supervisor = fork();
    if (job.supervisor == 0) {
        _exit(run_supervisor(&job));
    }
    if (job.supervisor < 0) {
        error(0, errno, "cannot start a process");
    }
    int status = job.supervisor < 0 ? EXIT_LAUNCHER : run_launcher(&job);
    remove_store(job.store);
    free(job.store);
    return status;
}
