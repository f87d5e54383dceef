#include "settings/log_writer.h"

#include "plugin/hash.h"
#include "utils/ascii.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* A pipe takes this much in one piece, so lines of different ranks never mix. */
#define LINE_MAX_BYTES PIPE_BUF
#define WARNINGS_MAX 256

const char *const log_level_names[] = {"fatal", "error", "warn",  "diag", "info", "debug", "trace",
                                       "req",   "data",  "async", "func", "poll", NULL};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int output = STDERR_FILENO;

static TUTTI_PRINTF_LIKE(3) void write_line(const tutti_log_channel_t *channel,
                                            tutti_log_level_t level, const char *format, ...)
{
    int saved_errno = errno;
    struct utsname host;
    uname(&host);
    char line[LINE_MAX_BYTES];
    size_t length = snprintf(line, sizeof(line), "[%s:%d] ucc %.32s %s: ", host.nodename, getpid(),
                             channel->name, log_level_names[level]);
    va_list arguments;
    va_start(arguments, format);
    errno = saved_errno;
    int added = vsnprintf(line + length, sizeof(line) - length, format, arguments);
    va_end(arguments);
    length += added > 0 ? added : 0;
    if (length >= sizeof(line)) {
        length = sizeof(line) - 1;
        memset(line + length - 3, '.', 3);
    }
    /* Text from a user or a peer must not start a line of its own, or drive the terminal. */
    for (size_t i = 0; i < length; i++) {
        if ((unsigned char)line[i] < ' ') {
            line[i] = ' ';
        }
    }
    line[length++] = '\n';
    while (write(output, line, length) < 0 && errno == EINTR) {
    }
    errno = saved_errno;
}

tutti_log_channel_t tutti_log_channel = {"core", TUTTI_LOG_LEVEL_WARN, write_line};

void log_set_level(tutti_log_channel_t *channel, unsigned level)
{
    __atomic_store_n(&channel->level, size_min(level, TUTTI_LOG_LEVEL_TRACE), __ATOMIC_RELAXED);
}

static bool expand_path(const char *pattern, char path[PATH_MAX])
{
    struct utsname host;
    uname(&host);
    size_t length = 0;
    for (; *pattern && length < PATH_MAX; pattern++) {
        if (strncmp(pattern, "%h", 2) == 0) {
            length += snprintf(path + length, PATH_MAX - length, "%s", host.nodename);
            pattern++;
        } else if (strncmp(pattern, "%p", 2) == 0) {
            length += snprintf(path + length, PATH_MAX - length, "%d", getpid());
            pattern++;
        } else {
            length += snprintf(path + length, PATH_MAX - length, "%c", *pattern);
        }
    }
    errno = ENAMETOOLONG;
    return length < PATH_MAX;
}

/* One descriptor serves every file in turn, so that a thread never writes to a closed one. */
static bool open_file(const char *path)
{
    static int file = -1;
    static uint64_t file_name;
    if (file < 0 || file_name != tutti_hash_text(0, path)) {
        int opened = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
        if (opened < 0) {
            return false;
        }
        if (file < 0) {
            file = opened;
        } else {
            dup3(opened, file, O_CLOEXEC);
            close(opened);
        }
        file_name = tutti_hash_text(0, path);
    }
    output = file;
    return true;
}

void log_set_file(const char *pattern)
{
    bool to_stdout = ascii_case_equal(pattern, "stdout");
    if (to_stdout || !*pattern || ascii_case_equal(pattern, "stderr")) {
        output = to_stdout ? STDOUT_FILENO : STDERR_FILENO;
        return;
    }
    char path[PATH_MAX];
    pthread_mutex_lock(&lock);
    bool opened = expand_path(pattern, path) && open_file(path);
    pthread_mutex_unlock(&lock);
    if (!opened) {
        output = STDERR_FILENO;
        log_warn_once("UCC_LOG_FILE: cannot write to %.256s: %s", path, strerror(errno));
    }
}

void log_warn_once(const char *format, ...)
{
    static uint64_t seen[WARNINGS_MAX];
    static unsigned n_seen;
    if (tutti_log_level() < TUTTI_LOG_LEVEL_WARN) {
        return;
    }
    char text[LINE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    uint64_t hash = tutti_hash_text(0, text);
    pthread_mutex_lock(&lock);
    unsigned i = 0;
    while (i < n_seen && seen[i] != hash) {
        i++;
    }
    if (i == n_seen && n_seen < WARNINGS_MAX) {
        seen[n_seen++] = hash;
        log_warn("%s%s", text, n_seen < WARNINGS_MAX ? "" : " (no more such warnings follow)");
    }
    pthread_mutex_unlock(&lock);
}
