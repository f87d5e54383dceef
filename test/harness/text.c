/* Programs, files, text and time. */
#include "harness/internal.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef struct kept {
    struct kept *next;
    void *allocation;
} kept_t;

void *keep(void *allocation)
{
    static kept_t *_Atomic all; /* Keeps them from counting as leaks. */
    kept_t *kept = malloc(sizeof(*kept));
    CHECK(kept && allocation);
    kept->allocation = allocation;
    kept->next = atomic_exchange(&all, kept);
    return allocation;
}

const char *test_format(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    CHECK_SYSCALL(vasprintf(&text, format, args));
    va_end(args);
    return keep(text);
}

int test_count(const char *text, const char *part)
{
    int count = 0;
    while ((text = strstr(text, part))) {
        text += strlen(part);
        count++;
    }
    return count;
}

int capture_open(void)
{
    int fd = memfd_create("capture", MFD_CLOEXEC);
    CHECK_SYSCALL(fd);
    CHECK_SYSCALL(fcntl(fd, F_SETFL, O_APPEND));
    return fd;
}

char *capture_read(int fd, off_t from)
{
    char *text = NULL;
    size_t length = 0;
    for (ssize_t got = 1; got > 0; length += got) {
        size_t room = length + 4096;
        char *grown = realloc(text, length + room + 1);
        CHECK(grown);
        text = grown;
        got = pread(fd, text + length, room, from + length);
        CHECK_SYSCALL(got);
    }
    text[length] = '\0';
    return text;
}

static const char *read_and_close(int fd)
{
    const char *text = keep(capture_read(fd, 0));
    close(fd);
    return text;
}

const char *test_stderr(void)
{
    static pid_t reader;
    static off_t seen;
    if (reader != getpid()) {
        reader = getpid();
        seen = 0;
    }
    const char *text = keep(capture_read(STDERR_FILENO, seen));
    seen += strlen(text);
    return text;
}

const char *test_read_file(const char *path)
{
    int fd = open(path, O_RDONLY);
    CHECKF(fd >= 0, "%s: %s", path, strerror(errno));
    return read_and_close(fd);
}

void test_write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    CHECKF(file && fputs(text, file) >= 0 && fclose(file) == 0, "%s: %s", path, strerror(errno));
}

/* Test programs are <build>/test/<area>/tests. */
const char *test_build_path(const char *relative)
{
    /* Found once, as the test starts: the link misleads in another mount namespace. */
    static const char *build;
    if (!build) {
        build = dirname(dirname(dirname(keep(realpath("/proc/self/exe", NULL)))));
    }
    return test_format("%s/%s", build, relative);
}

const char *test_source_path(const char *relative)
{
    return test_format("%s/%s", TEST_SOURCE_DIR, relative);
}

test_output_t test_run(const char *const *argv)
{
    int out = capture_open(), err = capture_open(), status;
    pid_t pid = fork_tied();
    if (pid == 0) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(out, STDOUT_FILENO);
        dup2(err, STDERR_FILENO);
        execvp(argv[0], (char *const *)argv);
        perror(argv[0]);
        _exit(127);
    }
    CHECK_SYSCALL(waitpid(pid, &status, 0));
    return (test_output_t){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                           read_and_close(out), read_and_close(err)};
}

double test_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

void test_sleep(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

const char *test_peer_path(const char *peer, const char *relative)
{
    const char *peers = getenv("PEERS"), *cache = getenv("XDG_CACHE_HOME");
    cache = cache ? cache : test_format("%s/.cache", getenv("HOME"));
    const char *path = test_format("%s/%s/%s", peers ? peers : test_format("%s/tutti-peers", cache),
                                   peer, relative);
    if (access(path, F_OK) != 0) {
        test_skip("%s is missing; test/run installs it where there is micromamba", path);
    }
    return path;
}
