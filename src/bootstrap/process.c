#include "bootstrap/process.h"

#include "plugin/hash.h"
#include "topo/place.h"
#include "utils/clock.h"
#include "utils/file.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

static bool read_stat(int64_t pid, bool *has_exited, uint64_t *started)
{
    char path[64], text[1024], state;
    unsigned threads;

    snprintf(path, sizeof path, "/proc/%" PRId64 "/stat", pid);
    const char *fields = file_read_text(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!fields || sscanf(fields,
                          ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s "
                          "%u %*s %" SCNu64,
                          &state, &threads, started) != 3) {
        return false;
    }
    /* A process whose first thread has left shows as a zombie, though its others run. */
    *has_exited = (state == 'Z' || state == 'X') && threads <= 1;
    return true;
}

static uint64_t hash_link(uint64_t seed, const char *path)
{
    char target[64] = "";
    return readlink(path, target, sizeof target - 1) > 0 ? tutti_hash_text(seed, target) : seed;
}

void process_identify(process_t *self)
{
    uint64_t machine = place_machine();
    char own_pid[32] = "";
    bool has_exited;

    *self = (process_t){.pid = getpid(), .born = (int64_t)clock_read(CLOCK_REALTIME)};
    gethostname(self->host, sizeof self->host - 1);
    /* /proc may belong to another pid namespace than ours; then it tells us nothing. */
    if (readlink("/proc/self", own_pid, sizeof own_pid - 1) > 0 &&
        strtoll(own_pid, NULL, 10) == self->pid && machine != 0 &&
        read_stat(self->pid, &has_exited, &self->started)) {
        self->pid_space = hash_link(hash_link(machine, "/proc/self/ns/pid"), "/proc/self/ns/time");
        uint64_t since_boot = self->started * (NS_PER_SECOND / sysconf(_SC_CLK_TCK));
        self->born -= (int64_t)(clock_read(CLOCK_BOOTTIME) - since_boot);
    }
}

process_state_t process_state(const process_t *self, const process_t *other)
{
    bool has_exited;
    uint64_t started;

    if (!self->pid_space || self->pid_space != other->pid_space || other->pid <= 0 ||
        other->pid > INT32_MAX) {
        return PROCESS_UNKNOWN;
    }
    if (read_stat(other->pid, &has_exited, &started)) {
        return has_exited || started != other->started ? PROCESS_GONE : PROCESS_RUNS;
    }
    return kill((pid_t)other->pid, 0) != 0 && errno == ESRCH ? PROCESS_GONE : PROCESS_UNKNOWN;
}

uint64_t process_new_nonce(const process_t *process)
{
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, GRND_NONBLOCK) != sizeof random) {
        random = tutti_hash_text(process->pid, process->host);
    }
    return tutti_hash_mix(random, clock_read(CLOCK_REALTIME)) | 1;
}
