#include "utils/background.h"

#include "utils/clock.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#define YIELDING_WAIT NS_PER_MS

typedef struct {
    void (*work)(void *job);
    atomic_uint holders;
    atomic_bool done;
    _Alignas(16) char data[];
} header_t;

static header_t *header_of(void *job)
{
    return container_of(job, header_t, data);
}

int thread_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
    sigset_t all, previous;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}

void *background_new(size_t bytes)
{
    header_t *header = calloc(1, sizeof *header + bytes);

    if (!header) {
        return NULL;
    }
    atomic_init(&header->holders, 1);
    return header->data;
}

static void *run_job(void *job)
{
    header_of(job)->work(job);
    atomic_store(&header_of(job)->done, true);
    background_drop(job);
    return NULL;
}

void background_start(void *job, void (*work)(void *job))
{
    pthread_t thread;

    header_of(job)->work = work;
    atomic_store(&header_of(job)->done, false);
    atomic_fetch_add(&header_of(job)->holders, 1);
    if (thread_start(&thread, run_job, job) == 0) {
        pthread_detach(thread);
    } else {
        run_job(job);
    }
}

/* A rank that is bound to one CPU shares it with the job. */
bool background_is_done(void *job)
{
    if (!atomic_load(&header_of(job)->done)) {
        sched_yield();
    }
    return atomic_load(&header_of(job)->done);
}

void background_pause(uint64_t since)
{
    if (clock_now() - since > YIELDING_WAIT) {
        nanosleep(&(struct timespec){0, NS_PER_MS}, NULL);
    }
}

bool background_wait(void *job, uint64_t nanoseconds)
{
    uint64_t start = clock_now();

    while (!background_is_done(job)) {
        if (clock_now() - start >= nanoseconds) {
            return false;
        }
        background_pause(start);
    }
    return true;
}

void background_drop(void *job)
{
    if (job && atomic_fetch_sub(&header_of(job)->holders, 1) == 1) {
        free(header_of(job));
    }
}
