/*
 * The Python module tutti._core: teams and requests, on addresses and counts. It knows neither
 * PyTorch nor NumPy, and uses only Python's stable ABI. tutti/_core.pyi describes it.
 * The GIL guards every field, but where a comment says otherwise.
 */
#ifndef TUTTI_PYTHON_CORE_H
#define TUTTI_PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <ucc/api/uccx.h>

/* A wait returns to Python this often, so that signal handlers run. */
#define WAIT_SLICE_SECONDS 0.1

#define METHOD(name, function, flags)                                                              \
    {                                                                                              \
        name, (PyCFunction)(void (*)(void))(function), flags, NULL                                 \
    }

typedef struct queue queue_t;

typedef struct team {
    PyObject base;
    ucc_team_h handle;
    struct team *root; /* whose context this team uses; NULL if it has its own */
    queue_t *queue;
    PyObject *engines; /* a list of ucc_ee_h */
    /* The team is destroyed when it is closed, and no call, request or subteam holds it. */
    size_t holds;
    bool closed;
    unsigned generation;
} team_t;

typedef struct request {
    PyObject base;
    ucc_coll_req_h handle; /* these three until it is retired */
    team_t *team;
    PyObject *owner;
    queue_t *queue;
    unsigned generation, waiters;
    bool receives;
    ucc_status_t status;
    PyObject *reason; /* of a failure */
    uint32_t source;
    size_t bytes;
    struct request *next; /* these three under the queue's mutex */
    bool queued, urgent;
} request_t;

extern PyObject *failure_type, *team_type, *request_type, *queue_type;
extern PyType_Spec team_spec, request_spec, queue_spec;
/* Goes up in every forked child, which must not touch what its parent made. */
extern unsigned process_generation;

/* These set an exception, and return NULL. */
PyObject *raise_failure(ucc_status_t status, const char *reason);
PyObject *raise_forked(void);

PyObject *text_from_library(const char *text);
double seconds_now(void);
void *object_new(PyObject *type);
void object_free(void *object);

PyObject *team_start(PyObject *module, PyObject *args);
/* False, with an exception, if the team is closed or belongs to another process. */
bool team_hold(team_t *team);
void team_release(team_t *team);
const char *team_reason(const team_t *team, const char *otherwise);

PyObject *team_run(team_t *team, PyObject *const *given, Py_ssize_t count);
PyObject *team_post(team_t *team, PyObject *const *given, Py_ssize_t count);
PyObject *team_message(team_t *team, PyObject *given);

/* The caller holds the team, and the request takes that over. */
request_t *request_new(team_t *team, PyObject *owner);
/* Finalizes the library's request if it has ended and nobody is inside a wait for it. */
void request_retire(request_t *request);
void request_forget(request_t *request);

queue_t *queue_new(void);
/* The library's callback. Takes over a reference to the request in `data`, and needs no GIL. */
void queue_push(void *data, ucc_status_t status);
void queue_hurry(request_t *request);
void queue_close(queue_t *queue);

#endif
