/* Forks a job's ranks, and watches them. */
#include "harness/internal.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static child_t *ranks;

pid_t test_rank_pid(int rank)
{
    pid_t pid;
    while (!__atomic_load_n(&ranks[rank].on_its_host, __ATOMIC_ACQUIRE) ||
           (pid = __atomic_load_n(&ranks[rank].pid, __ATOMIC_ACQUIRE)) == 0) {
        test_sleep(0.001);
    }
    return pid;
}

TEST_NORETURN static void rank_enter(const test_job_t *job, int rank, test_rank_fn *body)
{
    test_rank_t self = {.rank = rank, .size = job->ranks, .arg = job->arg};
    if (job->hosts) {
        self.host = job->host_of ? job->host_of[rank] : rank * job->hosts / job->ranks;
        hosts_enter(self.host);
    }
    __atomic_store_n(&ranks[rank].on_its_host, true, __ATOMIC_RELEASE);
    for (size_t i = 0; i < TEST_LENGTH(job->env); i++) {
        if (job->env[i]) {
            CHECK_SYSCALL(strchr(job->env[i], '=') ? putenv((char *)job->env[i])
                                                   : unsetenv(job->env[i]));
        }
    }
    int everyone[TEST_MAX_RANKS];
    for (int i = 0; i < job->ranks; i++) {
        everyone[i] = i;
    }
    oob_join(rank);
    self.oob = test_oob(everyone, job->ranks);
    body(&self);
    exit(EXIT_SUCCESS);
}

/* Waits for the ranks that should finish, and clears their bits. Returns what went wrong. */
static const char *job_await(const test_job_t *job, uint64_t *running)
{
    double seconds = timeout_scaled(job->timeout > 0 ? job->timeout : 60);
    double deadline = test_now() + seconds, pause = 0;
    while (*running & ~job->killed) {
        if (test_now() > deadline) {
            return test_format("the job hung: it has not ended after %g s", seconds);
        }
        sleep_growing(&pause);
        for (int rank = 0; rank < job->ranks; rank++) {
            int status;
            if (!(*running & UCC_BIT(rank)) || waitpid(ranks[rank].pid, &status, WNOHANG) <= 0) {
                continue;
            }
            *running &= ~UCC_BIT(rank);
            if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
                _exit(EXIT_SKIPPED);
            }
            if (status != 0 && !(WIFSIGNALED(status) && (job->killed & UCC_BIT(rank)))) {
                return test_format("rank %d: %s", rank, child_describe_end(status));
            }
        }
    }
    return NULL;
}

const char *test_spawn(const test_job_t *job, test_rank_fn *body)
{
    CHECK(job->ranks > 0 && job->ranks <= TEST_MAX_RANKS);
    if (job->hosts) {
        hosts_create(job);
    }
    ranks = test_shared(job->ranks * sizeof(child_t));
    oob_create(job->ranks);
    uint64_t running = 0;
    for (int rank = 0; rank < job->ranks; rank++) {
        if (child_start(&ranks[rank]) == 0) {
            rank_enter(job, rank, body);
        }
        running |= UCC_BIT(rank);
    }

    const char *failure = job_await(job, &running);
    const char *output = "";
    for (int rank = 0; rank < job->ranks; rank++) {
        if (running & UCC_BIT(rank)) {
            kill(ranks[rank].pid, SIGKILL);
        }
    }
    for (int rank = 0; rank < job->ranks; rank++) {
        if (running & UCC_BIT(rank)) {
            waitpid(ranks[rank].pid, NULL, 0);
        }
        char *text = capture_read(ranks[rank].stderr_fd, 0);
        if (*text || (failure && *ranks[rank].note)) {
            fprintf(stderr, "--- rank %d of %d: %s\n%s", rank, job->ranks, ranks[rank].note, text);
            output = test_format("%s%s", output, text);
        }
        free(text);
        close(ranks[rank].stderr_fd);
    }
    CHECKF(!failure, "%s", failure);
    oob_destroy();
    munmap(ranks, job->ranks * sizeof(child_t));
    return output;
}
