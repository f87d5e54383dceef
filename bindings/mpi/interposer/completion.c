/*
 * The wait, test and start calls. With nothing outstanding they are MPI's own. Otherwise a wait
 * becomes a loop of tests, with progress in between.
 */
#include "completion.h"

#include "progress.h"
#include "request.h"

#include <stdlib.h>

typedef enum { SCOPE_ONE, SCOPE_ANY, SCOPE_ALL, SCOPE_SOME } scope_t;

typedef struct {
    scope_t scope;
    int count;
    MPI_Request *requests;
    int *done;    /* with SCOPE_SOME, how many */
    int *indices; /* with SCOPE_ANY, one */
    MPI_Status *statuses;
} test_t;

static int test_in_mpi(const test_t *test)
{
    switch (test->scope) {
    case SCOPE_ONE:
        return NEXT(Test)(test->requests, test->done, test->statuses);
    case SCOPE_ANY:
        return NEXT(Testany)(test->count, test->requests, test->indices, test->done,
                             test->statuses);
    case SCOPE_ALL:
        return NEXT(Testall)(test->count, test->requests, test->done, test->statuses);
    default:
        return NEXT(Testsome)(test->count, test->requests, test->done, test->indices,
                              test->statuses);
    }
}

static int count_completed(const test_t *test)
{
    if (*test->done == 0 || *test->done == MPI_UNDEFINED ||
        (test->scope == SCOPE_ANY && *test->indices == MPI_UNDEFINED)) {
        return 0;
    }
    return test->scope == SCOPE_ALL ? test->count : test->scope == SCOPE_SOME ? *test->done : 1;
}

/* `failures` has an entry for each request. Calls that take many report in the statuses. */
static int report_failures(const test_t *test, operation_t **failures, int result)
{
    bool takes_many = test->scope == SCOPE_ALL || test->scope == SCOPE_SOME;
    bool has_statuses = takes_many && test->statuses != MPI_STATUSES_IGNORE;
    int n_completed = count_completed(test);

    for (int i = 0; has_statuses && result == MPI_SUCCESS && i < n_completed; i++) {
        test->statuses[i].MPI_ERROR = MPI_SUCCESS;
    }
    for (int i = 0; i < n_completed; i++) {
        operation_t *op = failures[test->indices ? test->indices[i] : i];
        if (!op) {
            continue;
        }
        communicator_t *comm = op->comm;
        ucc_status_t status = op->status;
        communicator_hold(comm);
        progress_forget_failure(op);
        int code = communicator_raise(comm, status);
        communicator_drop(comm);
        if (has_statuses) {
            test->statuses[i].MPI_ERROR = code;
        }
        result = takes_many ? MPI_ERR_IN_STATUS : code;
    }
    return result;
}

static int test_with_failures(const test_t *test)
{
    operation_t **failures = calloc(test->count, sizeof *failures);

    if (!failures) {
        return MPI_ERR_NO_MEM;
    }
    for (int i = 0; i < test->count; i++) {
        failures[i] = progress_claim_failure(test->requests[i]);
    }
    *test->done = 0;
    int result = report_failures(test, failures, test_in_mpi(test));
    free(failures);
    return result;
}

static int test_once(const test_t *test)
{
    progress();
    return progress_has_failures() && test->count > 0 && test->requests && test->done
               ? test_with_failures(test)
               : test_in_mpi(test);
}

/* False if the rest of the wait can be MPI's own. */
static bool wait_while_outstanding(const test_t *test, int *result)
{
    while (!nothing_is_outstanding()) {
        *result = test_once(test);
        if (*result != MPI_SUCCESS || *test->done) {
            return true;
        }
    }
    return false;
}

/* Before a call that looks at requests and leaves them active. */
static void progress_to_peek(int count, const MPI_Request *requests)
{
    if (nothing_is_outstanding()) {
        return;
    }
    progress();
    for (int i = 0; requests && progress_has_failures() && i < count; i++) {
        progress_claim_failure(requests[i]);
    }
}

INTERCEPT(Test, MPI_Request *request, int *done, MPI_Status *status)
{
    return nothing_is_outstanding() ? NEXT(Test)(request, done, status)
                                    : test_once(&(test_t){SCOPE_ONE, 1, request, done, 0, status});
}

INTERCEPT(Testany, int count, MPI_Request *requests, int *index, int *done, MPI_Status *status)
{
    test_t test = {SCOPE_ANY, count, requests, done, index, status};
    return nothing_is_outstanding() ? test_in_mpi(&test) : test_once(&test);
}

INTERCEPT(Testall, int count, MPI_Request *requests, int *done, MPI_Status *statuses)
{
    test_t test = {SCOPE_ALL, count, requests, done, NULL, statuses};
    return nothing_is_outstanding() ? test_in_mpi(&test) : test_once(&test);
}

INTERCEPT(Testsome, int count, MPI_Request *requests, int *n_done, int *indices,
          MPI_Status *statuses)
{
    test_t test = {SCOPE_SOME, count, requests, n_done, indices, statuses};
    return nothing_is_outstanding() ? test_in_mpi(&test) : test_once(&test);
}

int completion_wait(MPI_Request *request, MPI_Status *status)
{
    int done, result;
    return wait_while_outstanding(&(test_t){SCOPE_ONE, 1, request, &done, NULL, status}, &result)
               ? result
               : NEXT(Wait)(request, status);
}

INTERCEPT(Wait, MPI_Request *request, MPI_Status *status)
{
    return nothing_is_outstanding() ? NEXT(Wait)(request, status)
                                    : completion_wait(request, status);
}

INTERCEPT(Waitany, int count, MPI_Request *requests, int *index, MPI_Status *status)
{
    int done, result;
    test_t test = {SCOPE_ANY, count, requests, &done, index, status};
    return wait_while_outstanding(&test, &result) ? result
                                                  : NEXT(Waitany)(count, requests, index, status);
}

INTERCEPT(Waitsome, int count, MPI_Request *requests, int *n_done, int *indices,
          MPI_Status *statuses)
{
    int result;
    test_t test = {SCOPE_SOME, count, requests, n_done, indices, statuses};
    return wait_while_outstanding(&test, &result)
               ? result
               : NEXT(Waitsome)(count, requests, n_done, indices, statuses);
}

/* Waits for one at a time, since a loop of MPI_Testall costs the square of the count. */
INTERCEPT(Waitall, int count, MPI_Request *requests, MPI_Status *statuses)
{
    int done, result = MPI_SUCCESS;

    for (int i = 0; requests && i < count && result == MPI_SUCCESS && !nothing_is_outstanding();) {
        progress_to_peek(1, &requests[i]);
        result = NEXT(Request_get_status)(requests[i], &done, MPI_STATUS_IGNORE);
        i += result == MPI_SUCCESS && done;
    }
    return wait_while_outstanding(&(test_t){SCOPE_ALL, count, requests, &done, 0, statuses},
                                  &result)
               ? result
               : NEXT(Waitall)(count, requests, statuses);
}

INTERCEPT(Request_get_status, MPI_Request request, int *done, MPI_Status *status)
{
    progress_to_peek(1, &request);
    return NEXT(Request_get_status)(request, done, status);
}

#ifndef FOR_OPENMPI
#define PEEK(name, ...)                                                                            \
    progress_to_peek(count, requests);                                                             \
    return NEXT_LIKE(tutti_MPI_##name, name)(count, requests, __VA_ARGS__)

INTERCEPT(Request_get_status_all, int count, const MPI_Request *requests, int *done,
          MPI_Status *statuses)
{
    PEEK(Request_get_status_all, done, statuses);
}

INTERCEPT(Request_get_status_any, int count, const MPI_Request *requests, int *index, int *done,
          MPI_Status *status)
{
    PEEK(Request_get_status_any, index, done, status);
}

INTERCEPT(Request_get_status_some, int count, const MPI_Request *requests, int *n_done,
          int *indices, MPI_Status *statuses)
{
    PEEK(Request_get_status_some, n_done, indices, statuses);
}
#endif

static void start_if_ours(MPI_Request handle)
{
    operation_t *op = request_find_persistent(handle);

    if (op) {
        operation_pack(op);
        progress_start(op);
    }
}

/* MPI refuses a request that is active already. */
INTERCEPT(Start, MPI_Request *request)
{
    int result = NEXT(Start)(request);

    if (result == MPI_SUCCESS) {
        start_if_ours(*request);
    }
    return result;
}

INTERCEPT(Startall, int count, MPI_Request *requests)
{
    int result = NEXT(Startall)(count, requests);

    for (int i = 0; result == MPI_SUCCESS && i < count; i++) {
        start_if_ours(requests[i]);
    }
    return result;
}

/* MPI forbids freeing an active collective, so waiting for one breaks no correct program. */
INTERCEPT(Request_free, MPI_Request *request)
{
    operation_t *op = request ? request_find_persistent(*request) : NULL;

    if (!op) {
        return NEXT(Request_free)(request);
    }
    int result = completion_wait(request, MPI_STATUS_IGNORE);
    request_free_persistent(op);
    *request = MPI_REQUEST_NULL;
    return result;
}
