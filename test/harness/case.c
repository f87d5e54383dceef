/* One test: its process, its watchdog, and the ways in which it ends. */
#include "harness/internal.h"

#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    child_t child;
    _Atomic double deadline;
    char skip_reason[NOTE_BYTES];
} case_t;

static case_t *current_case;
static child_t *this_process;
static _Thread_local bool keeps_notes;

static bool env_is_set(const char *name)
{
    const char *value = getenv(name);
    return value && *value && strcmp(value, "0") != 0;
}

bool test_is_long(void)
{
    return env_is_set("TUTTI_TEST_LONG");
}

bool test_in_guest(void)
{
    return env_is_set("TUTTI_TEST_GUEST");
}

bool test_is_sanitized(void)
{
#ifdef TUTTI_SANITIZED
    return true;
#else
    return false;
#endif
}

double timeout_scaled(double seconds)
{
    return seconds * (test_is_sanitized() ? 4 : 1) * (test_is_long() ? 10 : 1);
}

void test_set_timeout(double seconds)
{
    current_case->deadline = test_now() + timeout_scaled(seconds);
}

void test_note(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    /* One thread keeps the notes: a lock here would hide races from ThreadSanitizer. */
    if (keeps_notes) {
        vsnprintf(this_process->note, NOTE_BYTES, format, args);
    }
    va_end(args);
}

void test_fail(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

void test_skip(const char *reason, ...)
{
    va_list args;
    va_start(args, reason);
    vsnprintf(current_case->skip_reason, NOTE_BYTES, reason, args);
    va_end(args);
    CHECKF(!env_is_set("TUTTI_TEST_STRICT"), "may not skip: %s", current_case->skip_reason);
    _exit(EXIT_SKIPPED);
}

void test_skip_without_gpu(void)
{
    strcpy(current_case->skip_reason, "no GPU");
    _exit(EXIT_SKIPPED);
}

void test_skip_gpu_without(const char *component)
{
    snprintf(current_case->skip_reason, NOTE_BYTES, "it needs %s, which is missing here",
             component);
    _exit(EXIT_SKIPPED);
}

void test_check_equal(const char *file, int line, const char *what, int64_t got, int64_t want)
{
    if (got != want) {
        test_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, got, want);
    }
}

void test_check_status(const char *file, int line, const char *what, int got, int want)
{
    if (got != want) {
        test_fail(file, line, "%s gave status %d, not %d", what, got, want);
    }
}

void test_check_string(const char *file, int line, const char *got, const char *want)
{
    if (!got || strcmp(got, want) != 0) {
        test_fail(file, line, "got \"%s\", not \"%s\"", got ? got : "(null)", want);
    }
}

void test_check_contains(const char *file, int line, const char *text, const char *part, bool want)
{
    if (!text || (strstr(text, part) != NULL) != want) {
        test_fail(file, line, "\"%s\" is %s:\n%s", part, want ? "missing from" : "unwanted in",
                  text ? text : "(null)");
    }
}

pid_t fork_tied(void)
{
    pid_t parent = getpid();
    fflush(NULL);
    pid_t pid = fork();
    CHECK_SYSCALL(pid);
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) {
        _exit(EXIT_FAILURE);
    }
    return pid;
}

pid_t child_start(child_t *child)
{
    child->stderr_fd = capture_open();
    pid_t pid = fork_tied();
    if (pid == 0) {
        this_process = child;
        keeps_notes = true;
        CHECK_SYSCALL(dup2(child->stderr_fd, STDERR_FILENO));
    } else {
        __atomic_store_n(&child->pid, pid, __ATOMIC_RELEASE);
    }
    return pid;
}

const char *child_describe_end(int wait_status)
{
    return WIFSIGNALED(wait_status) ? strsignal(WTERMSIG(wait_status)) : "failed";
}

void sleep_growing(double *pause)
{
    *pause = *pause < 0.005 ? *pause + 0.0002 : *pause;
    test_sleep(*pause);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    remove(path);
    return 0;
}

TEST_NORETURN static void case_enter(void (*body)(void), const char *directory)
{
    CHECK_SYSCALL(setpgid(0, 0));
    CHECK_SYSCALL(chdir(directory));
    setenv("PATH", test_format("%s:%s:/usr/sbin:/sbin", test_build_path("bin"), getenv("PATH")), 1);
    if (!test_in_guest()) {
        network_isolate();
    }
    body();
    exit(EXIT_SUCCESS);
}

/* Returns false if the watchdog had to end the test. */
static bool case_await(pid_t pid, int *wait_status)
{
    siginfo_t ended = {0};
    double pause = 0;
    /* The test stays a zombie until its group is killed, so that the id cannot be reused. */
    while (waitid(P_PID, pid, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0 &&
           test_now() < current_case->deadline) {
        sleep_growing(&pause);
    }
    kill(-pid, SIGKILL);
    CHECK_SYSCALL(waitpid(pid, wait_status, 0));
    return ended.si_pid != 0;
}

case_result_t case_run(void (*body)(void), char **report)
{
    char directory[] = "/tmp/tutti-test-XXXXXX";
    CHECK(mkdtemp(directory));
    current_case = test_shared(sizeof(case_t));
    test_set_timeout(120);
    child_t *child = &current_case->child;
    if (child_start(child) == 0) {
        case_enter(body, directory);
    }

    int status;
    bool in_time = case_await(child->pid, &status);
    nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    case_result_t result = status == 0 ? CASE_PASSED : CASE_FAILED;
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
        result = CASE_SKIPPED;
    } else if (result == CASE_FAILED) {
        dprintf(child->stderr_fd, "test: %s%s%s\n", in_time ? child_describe_end(status) : "hung",
                *child->note ? " in " : "", child->note);
    }
    *report = result == CASE_SKIPPED ? strdup(current_case->skip_reason)
                                     : capture_read(child->stderr_fd, 0);
    close(child->stderr_fd);
    munmap(current_case, sizeof(case_t));
    return result;
}
