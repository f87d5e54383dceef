/*
 * A job is cut into slices, and each worker starts with a run of them, so that a repeated job finds
 * its data in the same caches. Nothing is a worker's until it claims it: each takes slices from the
 * front of its own run, and then from the back of the others'. So the caller never waits for a
 * helper that has not begun. One that loses its CPU within a slice finishes on the caller's CPU.
 */
#include "core/helpers.h"

#include "utils/clock.h"
#include "utils/fp_mode.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLICES_PER_WORKER 4
#define SLICE_LEAST (32 * KIB)
#define SLICE_MOST (256 * KIB)
/* A wake-up costs its caller microseconds. So it takes this much work, and each thread wakes two.
 */
#define WAKE_BYTES (2 * MIB)
#define WAKE_FANOUT 2
/* A helper stays awake for this long, which bridges the gaps between a collective's pieces. */
#define LINGER_NS 100000
/* A slice that takes longer than this, and than the caller's own did, has probably stopped. */
#define PATIENCE_NS 100000

typedef struct {
    alignas(128) _Atomic uint64_t run; /* the first unclaimed slice, and above it the end */
    atomic_bool busy;                  /* set before any claim, and until its slice is done */
    bool started;
    pthread_t thread;
    cpu_set_t cpus;
} worker_t;

static struct {
    pthread_mutex_t lock; /* held for a whole job */
    atomic_uint n_workers;
    bool cannot_start;
    size_t burst_bytes; /* of the latest jobs that came close together */
    uint64_t burst_end;

    /* The job. A helper reads this only while it holds a slice. */
    tutti_slice_work_t work;
    void *argument;
    size_t bytes, slice_bytes;

    alignas(128) _Atomic uint32_t jobs; /* the futex */
    atomic_uint caller;                 /* the worker whose place it has taken */
    atomic_bool stopping;
    alignas(128) _Atomic uint32_t sleepers; /* a bit for each worker */
    worker_t workers[HELPERS_MAX_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool claim(worker_t *owner, bool from_front, uint32_t *slice)
{
    uint64_t run = atomic_load(&owner->run);

    while ((uint32_t)run < run >> 32) {
        if (atomic_compare_exchange_weak(&owner->run, &run,
                                         from_front ? run + 1 : run - (UINT64_C(1) << 32))) {
            *slice = from_front ? (uint32_t)run : (uint32_t)(run >> 32) - 1;
            return true;
        }
    }
    return false;
}

/* Returns how many slices it did. */
static unsigned take_slices(unsigned self)
{
    unsigned n_workers = pool.n_workers, taken = 0;

    for (unsigned i = 0; i < n_workers; i++) {
        for (uint32_t slice; claim(&pool.workers[(self + i) % n_workers], i == 0, &slice);
             taken++) {
            size_t offset = slice * pool.slice_bytes;
            pool.work(pool.argument, offset, size_min(pool.slice_bytes, pool.bytes - offset));
        }
    }
    return taken;
}

static void wake(uint32_t workers, int count)
{
    if (workers) {
        syscall(SYS_futex, &pool.jobs, FUTEX_WAKE_BITSET_PRIVATE, count, NULL, NULL, workers);
    }
}

static void wake_more(void)
{
    wake(pool.sleepers & ~(1u << pool.caller), WAKE_FANOUT);
}

/* ---- A helper ---- */

/* Yielding leaves a CPU that is not idle to its other threads. */
static void await_job(unsigned self, uint32_t last_job)
{
    uint64_t until = clock_now() + LINGER_NS;

    while (pool.jobs == last_job && pool.caller != self && clock_now() < until) {
        sched_yield();
    }
    while (pool.jobs == last_job) {
        pool.sleepers |= 1u << self;
        syscall(SYS_futex, &pool.jobs, FUTEX_WAIT_BITSET_PRIVATE, last_job, NULL, NULL, 1u << self);
        pool.sleepers &= ~(1u << self);
        if (pool.jobs != last_job) {
            wake_more();
        }
    }
}

static void *help(void *argument)
{
    worker_t *worker = argument;
    unsigned self = worker - pool.workers;

    fp_mode_reset(); /* it was inherited */
    for (uint32_t job; job = pool.jobs, !pool.stopping; await_job(self, job)) {
        if (pool.caller != self) {
            worker->busy = true;
            take_slices(self);
            worker->busy = false;
        }
    }
    return NULL;
}

static int start_helper(worker_t *worker)
{
    /* The application's signals are for its own threads, but a blocked fault skips its handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP};
    sigset_t blocked, previous;
    pthread_attr_t attributes;

    sigfillset(&blocked);
    for (size_t i = 0; i < ARRAY_LENGTH(faults); i++) {
        sigdelset(&blocked, faults[i]);
    }
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof worker->cpus, &worker->cpus);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int error = pthread_create(&worker->thread, &attributes, help, worker);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    if (!error) {
        /* Such a thread preempts no other when it wakes. */
        pthread_setschedparam(worker->thread, SCHED_BATCH, &(struct sched_param){0});
        pthread_setname_np(worker->thread, "tutti-helper");
        worker->started = true;
    }
    return error;
}

/* ---- The caller, under the lock ---- */

static void start_helpers(unsigned caller)
{
    for (unsigned i = 0; i < pool.n_workers && !pool.cannot_start; i++) {
        int error = i == caller || pool.workers[i].started ? 0 : start_helper(&pool.workers[i]);
        if (error) {
            log_info("cannot start a helper thread: %s", strerror(error));
            pool.cannot_start = true;
        }
    }
}

static void stop_helpers(void)
{
    pool.stopping = true;
    pool.jobs++;
    wake(pool.sleepers, HELPERS_MAX_THREADS);
    for (worker_t *worker = pool.workers; worker < pool.workers + pool.n_workers; worker++) {
        if (worker->started) {
            pthread_join(worker->thread, NULL);
            worker->started = false;
        }
    }
    pool.stopping = pool.cannot_start = false;
}

static unsigned worker_on(int cpu)
{
    for (unsigned i = 0; i < pool.n_workers; i++) {
        if (CPU_ISSET(cpu, &pool.workers[i].cpus)) {
            return i;
        }
    }
    return 0;
}

static void post_job(unsigned caller, tutti_slice_work_t work, void *argument, size_t bytes)
{
    size_t n_workers = pool.n_workers;
    size_t slice_bytes = size_round_up(bytes / (n_workers * SLICES_PER_WORKER), 4 * KIB);

    pool.work = work;
    pool.argument = argument;
    pool.bytes = bytes;
    pool.slice_bytes = size_min(size_max(slice_bytes, SLICE_LEAST), SLICE_MOST);
    pool.caller = caller;
    uint64_t n_slices = size_div_up(bytes, pool.slice_bytes);
    for (size_t i = 0; i < n_workers; i++) {
        atomic_store_explicit(&pool.workers[i].run,
                              n_slices * i / n_workers | n_slices * (i + 1) / n_workers << 32,
                              memory_order_release);
    }
    pool.jobs++;
}

/* The scheduler would let a preempted helper wait for milliseconds. */
static COLD void lend_cpu(worker_t *worker)
{
    cpu_set_t here;

    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    pthread_setaffinity_np(worker->thread, sizeof here, &here);
    while (worker->busy) {
        nanosleep(&(struct timespec){0, 1000}, NULL);
    }
    pthread_setaffinity_np(worker->thread, sizeof worker->cpus, &worker->cpus);
}

static void await_helpers(uint64_t deadline)
{
    for (worker_t *worker = pool.workers; worker < pool.workers + pool.n_workers; worker++) {
        while (worker->busy && clock_now() < deadline) {
            cpu_relax();
        }
        if (worker->busy) {
            lend_cpu(worker);
        }
    }
}

static void run_job(tutti_slice_work_t work, void *argument, size_t bytes)
{
    unsigned caller = worker_on(sched_getcpu());
    uint64_t start = clock_now();

    post_job(caller, work, argument, bytes);
    start_helpers(caller);
    pool.burst_bytes = bytes + (start < pool.burst_end + LINGER_NS ? pool.burst_bytes : 0);
    if (pool.burst_bytes >= WAKE_BYTES) {
        wake_more();
    }
    unsigned taken = take_slices(caller);
    uint64_t end = clock_now();
    await_helpers(end + PATIENCE_NS + (end - start) / size_max(taken, 1));
    pool.burst_end = clock_now();
}

void helpers_share(tutti_slice_work_t work, void *argument, size_t bytes)
{
    int cancel_state;

    /* While another thread has the helpers, this one is better off alone. */
    if (helpers_count() == 0 || pthread_mutex_trylock(&pool.lock) != 0) {
        work(argument, 0, bytes);
        return;
    }
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state); /* helpers read this stack */
    if (helpers_count() > 0) {
        run_job(work, argument, bytes);
    } else {
        work(argument, 0, bytes);
    }
    pthread_mutex_unlock(&pool.lock);
    pthread_setcancelstate(cancel_state, NULL);
}

unsigned helpers_count(void)
{
    return size_max(atomic_load_explicit(&pool.n_workers, memory_order_relaxed), 1) - 1;
}

void helpers_place(const cpu_set_t *cpus, unsigned n_threads)
{
    pthread_mutex_lock(&pool.lock);
    bool changes = n_threads != pool.n_workers;
    for (unsigned i = 0; i < n_threads; i++) {
        changes |= !CPU_EQUAL(&cpus[i], &pool.workers[i].cpus);
    }
    if (changes) {
        stop_helpers();
        for (unsigned i = 0; i < n_threads; i++) {
            pool.workers[i].cpus = cpus[i];
        }
        pool.n_workers = n_threads;
    }
    pthread_mutex_unlock(&pool.lock);
}

/* A forked child has none of the threads, and its parent still has the cores. */
static void forget_helpers(void)
{
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
}

static __attribute__((constructor)) void helpers_watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_helpers);
}

/* For a program that unloads the library without ucc_finalize. One may also exit during a job. */
static __attribute__((destructor)) void helpers_unload(void)
{
    if (pthread_mutex_trylock(&pool.lock) == 0) {
        stop_helpers();
        pool.n_workers = 0;
        pthread_mutex_unlock(&pool.lock);
    }
}
