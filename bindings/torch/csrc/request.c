/* A posted request. It keeps its outcome, and lets go of all else as soon as it has ended. */
#include "core.h"

#include <math.h>

request_t *request_new(team_t *team, PyObject *owner)
{
    request_t *request = object_new(request_type);

    if (!request) {
        team_release(team);
        return NULL;
    }
    request->team = (team_t *)Py_NewRef((PyObject *)team);
    request->queue = (queue_t *)Py_NewRef((PyObject *)team->queue);
    request->owner = Py_NewRef(owner);
    request->generation = process_generation;
    request->status = UCC_INPROGRESS;
    return request;
}

void request_forget(request_t *request)
{
    team_t *team = request->team;

    request->handle = NULL;
    request->team = NULL;
    team_release(team);
    Py_DECREF(team);
    Py_CLEAR(request->owner);
}

void request_retire(request_t *request)
{
    if (request->status == UCC_INPROGRESS) {
        request->status = ucc_collective_test(request->handle);
        if (request->status < 0) {
            request->reason =
                text_from_library(team_reason(request->team, ucc_status_string(request->status)));
        } else if (request->status != UCC_OK) {
            request->status = UCC_INPROGRESS;
            return;
        } else if (request->receives) {
            uccx_recv_result(request->handle, &request->source, &request->bytes);
        }
    }
    if (request->handle && request->waiters == 0) {
        ucc_collective_finalize(request->handle);
        request_forget(request);
    }
}

/* The queue has a reference until the request has ended, and retires it. */
static void request_free(request_t *request)
{
    Py_XDECREF(request->reason);
    Py_DECREF((PyObject *)request->queue);
    object_free(request);
}

/* With an engine, it is enough that its stream comes after the message. */
static PyObject *wait_on(request_t *request, ucc_ee_h engine, double seconds)
{
    if (request->generation != process_generation) {
        return raise_forked();
    }
    request_retire(request);
    double deadline =
        request->status == UCC_INPROGRESS && seconds > 0 ? seconds_now() + seconds : 0;
    while (request->status == UCC_INPROGRESS && seconds > 0) {
        if (PyErr_CheckSignals() < 0) {
            return NULL;
        }
        if (request->status != UCC_INPROGRESS) { /* a handler has let it end */
            break;
        }
        double slice = fmin(seconds, WAIT_SLICE_SECONDS);
        request->waiters++;
        PyThreadState *python = PyEval_SaveThread();
        ucc_status_t status = engine ? uccx_message_wait_on(request->handle, engine, slice)
                                     : uccx_wait_for(request->handle, slice);
        PyEval_RestoreThread(python);
        request->waiters--;
        request_retire(request);
        if (status == UCC_OK) {
            Py_RETURN_TRUE;
        }
        if (status == UCC_ERR_NOT_SUPPORTED && request->status == UCC_INPROGRESS) {
            return raise_failure(status, uccx_last_error());
        }
        seconds = request->status == UCC_INPROGRESS ? deadline - seconds_now() : 0;
    }
    return PyBool_FromLong(request->status != UCC_INPROGRESS);
}

static PyObject *request_wait(request_t *request, PyObject *limit)
{
    double seconds = PyFloat_AsDouble(limit);

    return PyErr_Occurred() ? NULL : wait_on(request, NULL, seconds);
}

static PyObject *request_wait_on(request_t *request, PyObject *args)
{
    unsigned long long engine;
    double seconds;

    return PyArg_ParseTuple(args, "Kd", &engine, &seconds)
               ? wait_on(request, (ucc_ee_h)engine, seconds) // NOLINT(performance-no-int-to-ptr)
               : NULL;
}

static PyObject *request_result(request_t *request, PyObject *unused)
{
    if (request->status == UCC_OK) {
        return Py_BuildValue("In", request->source, (Py_ssize_t)request->bytes);
    }
    const char *reason = request->reason ? PyUnicode_AsUTF8AndSize(request->reason, NULL) : NULL;
    return raise_failure(request->status, reason ? reason : ucc_status_string(request->status));
}

static PyObject *request_cancel(request_t *request, PyObject *unused)
{
    if (request->generation != process_generation) {
        return raise_forked();
    }
    return PyBool_FromLong(request->receives && request->handle &&
                           uccx_recv_cancel(request->handle) == UCC_OK);
}

static PyObject *request_hurry(request_t *request, PyObject *unused)
{
    if (request->generation != process_generation) {
        return raise_forked();
    }
    queue_hurry(request);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD("wait", request_wait, METH_O),          METHOD("wait_on", request_wait_on, METH_VARARGS),
    METHOD("result", request_result, METH_NOARGS), METHOD("cancel", request_cancel, METH_NOARGS),
    METHOD("hurry", request_hurry, METH_NOARGS),   {NULL}};

static PyType_Slot slots[] = {{Py_tp_dealloc, request_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec request_spec = {"tutti._core.Request", sizeof(request_t), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
