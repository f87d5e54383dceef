#include "progress.h"

#include "fold.h"
#include "request.h"
#include "world.h"

#include <signal.h>
#include <time.h>

enum {
    OLDEST_TESTED = 4, /* pending operations that a poll passes over, */
    OTHERS_TESTED = 4, /* and how many more it looks at, in turn */
    HELPER_TICK_NS = 1000000,
    HELPER_POLLS = 64,
    HELPER_IDLE_TICKS = 100, /* before it sleeps until it is woken */
};

pthread_mutex_t progress_mutex = PTHREAD_MUTEX_INITIALIZER;
atomic_uint n_outstanding;

typedef struct {
    operation_t *first, *last;
} queue_t;

static queue_t running, ended, failed;
static operation_t *next_in_turn;
static communicator_t *forming;
static atomic_uint n_failed;

static struct {
    pthread_t thread;
    pthread_cond_t wake;
    bool exists, is_parked, must_end;
    bool program_has_polled;
    unsigned n_blocked; /* threads in a blocking collective, whose callbacks are theirs to run */
} helper = {.wake = PTHREAD_COND_INITIALIZER};

static void queue_append(queue_t *queue, operation_t *op)
{
    op->previous = queue->last;
    op->next = NULL;
    *(queue->last ? &queue->last->next : &queue->first) = op;
    queue->last = op;
}

static void queue_remove(queue_t *queue, operation_t *op)
{
    *(op->previous ? &op->previous->next : &queue->first) = op->next;
    *(op->next ? &op->next->previous : &queue->last) = op->previous;
}

/* ---- Under the lock ---- */

static void launch(operation_t *op)
{
    op->status = op->form == FORM_PERSISTENT ? UCC_OK : operation_init(op);
    if (op->status == UCC_OK) {
        operation_post(op);
    }
    queue_append(operation_has_ended(op) ? &ended : &running, op);
}

static bool retire_if_ended(operation_t *op)
{
    if (!operation_has_ended(op)) {
        return false;
    }
    next_in_turn = next_in_turn == op ? op->next : next_in_turn;
    queue_remove(&running, op);
    queue_append(&ended, op);
    return true;
}

/* The cost of a poll does not grow with the number of pending operations. */
static void retire_some(void)
{
    operation_t *op = running.first;

    for (int passed = 0; op && passed < OLDEST_TESTED;) {
        operation_t *next = op->next;
        passed += !retire_if_ended(op);
        op = next;
    }
    next_in_turn = next_in_turn ? next_in_turn : op;
    for (int passed = 0; next_in_turn && passed < OTHERS_TESTED;) {
        if (!retire_if_ended(next_in_turn)) {
            next_in_turn = next_in_turn->next;
            passed++;
        }
    }
}

/* Returns how many teams have stopped forming. A failed one refuses its operations itself. */
static unsigned advance_teams(void)
{
    unsigned n_formed = 0;

    for (communicator_t **link = &forming; *link;) {
        communicator_t *comm = *link;
        ucc_status_t status = ucc_team_create_test(comm->team);
        if (status == UCC_INPROGRESS) {
            link = &comm->next_forming;
            continue;
        }
        *link = comm->next_forming;
        while (comm->first_waiting) {
            operation_t *op = comm->first_waiting;
            comm->first_waiting = op->next;
            launch(op);
        }
        comm->ready_team = status == UCC_OK ? comm->team : NULL;
        comm->is_forming = false;
        n_formed++;
    }
    return n_formed;
}

/* Lowers the count last: at zero, another thread may enter Tutti without the lock. */
static void advance(void)
{
    ucc_context_h contexts[] = {world.library.context, sessions.context};

    for (size_t i = 0; i < ARRAY_LENGTH(contexts); i++) {
        if (contexts[i]) {
            ucc_context_progress(contexts[i]);
        }
    }
    retire_some();
    if (forming) {
        n_outstanding -= advance_teams();
    }
}

/* ---- The helper thread ---- */

static void *help(void *unused)
{
    unsigned idle_ticks = 0;

    progress_lock();
    while (!helper.must_end) {
        bool is_needed = !helper.program_has_polled && !helper.n_blocked;
        idle_ticks = running.first || forming || helper.program_has_polled ? 0 : idle_ticks + 1;
        helper.program_has_polled = false;
        for (int i = 0; is_needed && i < HELPER_POLLS && (running.first || forming); i++) {
            advance();
        }
        if (idle_ticks < HELPER_IDLE_TICKS) {
            progress_unlock();
            do { /* a lock that is taken means that the program is polling */
                nanosleep(&(struct timespec){0, HELPER_TICK_NS}, NULL);
            } while (!progress_try_lock());
        } else {
            helper.is_parked = true;
            pthread_cond_wait(&helper.wake, &progress_mutex);
            idle_ticks = 0;
        }
    }
    progress_unlock();
    return NULL;
}

static void wake_helper(void)
{
    if (helper.is_parked) {
        helper.is_parked = false;
        pthread_cond_signal(&helper.wake);
    }
}

/* Signals are for the program's own threads. */
static void rouse_helper(void)
{
    sigset_t all, old;

    wake_helper();
    if (!helper.exists) {
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &old);
        helper.exists = pthread_create(&helper.thread, NULL, help, NULL) == 0;
        pthread_sigmask(SIG_SETMASK, &old, NULL);
    }
}

void progress_stop(void)
{
    progress_lock();
    helper.must_end = true;
    wake_helper();
    progress_unlock();
    if (helper.exists) {
        pthread_join(helper.thread, NULL);
    }
    helper.exists = helper.must_end = false;
}

/* ---- In the program's threads ---- */

static void finish(operation_t *op)
{
    if (op->status == UCC_OK && op->fold.is_used) {
        op->status = fold_operands(op);
    }
    if (op->status == UCC_OK) {
        op->status = operation_unpack(op);
    }
    if (op->status == UCC_OK) {
        request_complete(op);
        n_outstanding--;
        return;
    }
    progress_lock();
    op->is_complete_in_mpi = false;
    queue_append(&failed, op);
    n_failed++;
    progress_unlock();
}

static void unlock_and_finish(void)
{
    operation_t *op = ended.first;

    ended = (queue_t){NULL};
    helper.program_has_polled = true;
    progress_unlock();
    while (op) {
        operation_t *next = op->next;
        finish(op);
        op = next;
    }
}

void progress(void)
{
    if (progress_try_lock()) {
        advance();
        unlock_and_finish();
    }
}

/* A probe on a communicator of one rank would not do: MPICH answers that without polling. */
void progress_mpi(const communicator_t *comm)
{
    int found;

    NEXT(Iprobe)(MPI_ANY_SOURCE, 0, comm->quiet, &found, MPI_STATUS_IGNORE);
}

void progress_both(const communicator_t *comm)
{
    progress();
    progress_mpi(comm);
}

void progress_form_team(communicator_t *comm, ucc_context_h context,
                        const ucc_team_params_t *params)
{
    progress_lock();
    if (ucc_team_create_post(&context, 1, params, &comm->team) == UCC_OK) {
        comm->is_forming = true;
        comm->first_waiting = NULL;
        comm->next_forming = forming;
        forming = comm;
        n_outstanding++;
    }
    progress_unlock();
}

void progress_await_team(const communicator_t *comm)
{
    while (comm->is_forming) {
        progress_both(comm);
    }
}

ucc_status_t progress_run(operation_t *op)
{
    progress_lock();
    op->status = operation_init(op);
    if (op->status == UCC_OK) {
        operation_post(op);
    }
    helper.n_blocked++;
    for (unsigned polls = 1; !operation_has_ended(op); polls++) {
        advance();
        unlock_and_finish();
        if (polls % POLLS_PER_MPI_POLL == 0) {
            progress_mpi(op->comm);
        }
        progress_lock();
    }
    helper.n_blocked--;
    progress_unlock();
    return op->status;
}

void progress_start(operation_t *op)
{
    communicator_t *comm = op->comm;

    progress_lock();
    n_outstanding++;
    if (comm->is_forming) {
        op->next = NULL;
        *(comm->first_waiting ? &comm->last_waiting->next : &comm->first_waiting) = op;
        comm->last_waiting = op;
    } else {
        launch(op);
    }
    if (running.first || forming) {
        rouse_helper();
    }
    unlock_and_finish();
}

bool progress_has_failures(void)
{
    return n_failed > 0;
}

operation_t *progress_claim_failure(MPI_Request handle)
{
    progress_lock(); /* an earlier claim may have completed it, so this one must not miss it */
    operation_t *op = failed.first;
    while (op && op->handle != handle) {
        op = op->next;
    }
    progress_unlock();
    if (op && !op->is_complete_in_mpi) {
        op->is_complete_in_mpi = true;
        request_complete_in_mpi(op);
    }
    return op;
}

void progress_forget_failure(operation_t *op)
{
    progress_lock();
    queue_remove(&failed, op);
    n_failed--;
    progress_unlock();
    request_end_run(op);
    n_outstanding--;
}
