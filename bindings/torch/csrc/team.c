/* A team's life: start, subteams, engines, abort and close. */
#include "core.h"

#include <math.h>
#include <time.h>

static team_t *team_new(team_t *root)
{
    team_t *team = object_new(team_type);

    if (!team) {
        return NULL;
    }
    team->generation = process_generation;
    team->closed = true;
    team->engines = PyList_New(0);
    team->queue = root ? (queue_t *)Py_NewRef((PyObject *)root->queue) : queue_new();
    if (!team->engines || !team->queue) {
        Py_CLEAR(team);
    }
    return team;
}

static PyObject *team_open(team_t *team, team_t *root)
{
    team->closed = false;
    team->holds = 1;
    if (root) {
        team->root = (team_t *)Py_NewRef((PyObject *)root);
        root->holds++;
    }
    return (PyObject *)team;
}

bool team_hold(team_t *team)
{
    if (team->generation != process_generation) {
        return raise_forked();
    }
    if (team->closed) {
        return raise_failure(UCC_ERR_INVALID_PARAM, "this group has been destroyed");
    }
    team->holds++;
    return true;
}

void team_release(team_t *team)
{
    while (team && --team->holds == 0) {
        for (Py_ssize_t i = 0; i < PyList_Size(team->engines); i++) {
            ucc_ee_destroy(PyLong_AsVoidPtr(PyList_GetItem(team->engines, i)));
        }
        PyThreadState *python = PyEval_SaveThread();
        (team->root ? ucc_team_destroy : uccx_finalize)(team->handle);
        PyEval_RestoreThread(python);
        if (!team->root) {
            queue_close(team->queue);
        }
        team = team->root;
    }
}

const char *team_reason(const team_t *team, const char *otherwise)
{
    const char *reason = uccx_team_error(team->handle);

    return reason ? reason : otherwise;
}

/* A forked child must not tell the peers that this rank has left. */
static void close_once(team_t *team)
{
    if (!team->closed && team->generation == process_generation) {
        team->closed = true;
        team_release(team);
    }
}

static void team_free(team_t *team)
{
    close_once(team);
    Py_XDECREF((PyObject *)team->root);
    Py_XDECREF((PyObject *)team->queue);
    Py_XDECREF(team->engines);
    object_free(team);
}

/* ---- Start. An exception of the store stays set until the library has returned. ---- */

static ucc_status_t store_set(void *store, const char *key, const void *value, size_t size)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyErr_Occurred()
                           ? NULL
                           : PyObject_CallMethod(store, "set", "sy#", key, value, (Py_ssize_t)size);
    ucc_status_t status = result ? UCC_OK : UCC_ERR_IO_ERROR;

    Py_XDECREF(result);
    PyGILState_Release(gil);
    return status;
}

static ucc_status_t store_get(void *store, const char *key, void *value, size_t capacity,
                              size_t *size)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyErr_Occurred() ? NULL : PyObject_CallMethod(store, "get", "s", key);
    ucc_status_t status = result == Py_None ? UCC_INPROGRESS : UCC_ERR_IO_ERROR;
    Py_ssize_t length;
    char *bytes;

    if (result && result != Py_None && PyBytes_AsStringAndSize(result, &bytes, &length) == 0) {
        *size = length;
        memcpy(value, bytes, *size < capacity ? *size : capacity);
        status = UCC_OK;
    }
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return status;
}

PyObject *team_start(PyObject *module, PyObject *args)
{
    static const char *const settings[] = {"WAIT=sleep", "PROGRESS_THREAD=y", NULL};
    uccx_params_t params = {.mask = UCCX_PARAM_FIELD_THREAD_MODE | UCCX_PARAM_FIELD_ENV_PREFIX |
                                    UCCX_PARAM_FIELD_SETTINGS,
                            .store = {store_set, store_get},
                            .thread_mode = UCC_THREAD_MULTIPLE,
                            .settings = settings};

    if (!PyArg_ParseTuple(args, "IIOdz", &params.rank, &params.size, &params.store.data,
                          &params.connect_timeout, &params.env_prefix)) {
        return NULL;
    }
    params.mask |= (params.size ? UCCX_PARAM_FIELD_RANK : 0) |
                   (params.store.data != Py_None ? UCCX_PARAM_FIELD_STORE : 0) |
                   (params.connect_timeout > 0 ? UCCX_PARAM_FIELD_CONNECT_TIMEOUT : 0);
    team_t *team = team_new(NULL);
    if (!team) {
        return NULL;
    }
    PyThreadState *python = PyEval_SaveThread();
    ucc_status_t status = uccx_init_with(&params, &team->handle);
    PyEval_RestoreThread(python);
    if (status == UCC_OK) {
        team_open(team, NULL);
    } else if (!PyErr_Occurred()) {
        char reason[128];
        snprintf(reason, sizeof reason, "could not start: %s (the log says why)",
                 ucc_status_string(status));
        raise_failure(status, reason);
    }
    if (PyErr_Occurred()) {
        Py_CLEAR(team);
    }
    return (PyObject *)team;
}

/* ---- Subteams ---- */

/* False with an exception. */
static bool await_team(team_t *team, ucc_context_h context, double timeout)
{
    double start = seconds_now();

    while (PyErr_CheckSignals() == 0) {
        PyThreadState *python = PyEval_SaveThread();
        ucc_status_t status = ucc_team_create_test(team->handle);
        double waited = seconds_now() - start;
        if (status == UCC_INPROGRESS) {
            ucc_context_progress(context);
            nanosleep(&(struct timespec){0, (long)(1e9 * fmin(waited / 8, 0.002))}, NULL);
        }
        PyEval_RestoreThread(python);
        if (status == UCC_OK) {
            return true;
        }
        if (status < 0) {
            return raise_failure(status, team_reason(team, ucc_status_string(status)));
        }
        if (timeout > 0 && waited > timeout) {
            return raise_failure(UCC_ERR_TIMED_OUT, "not every member came within the timeout");
        }
    }
    return false;
}

static bool make_subteam(team_t *team, team_t *root, const ucc_team_params_t *params,
                         double timeout)
{
    ucc_context_h context = uccx_team_context(root->handle);
    ucc_status_t status = ucc_team_create_post(&context, 1, params, &team->handle);

    if (status != UCC_OK) {
        return raise_failure(status, "the log says why");
    }
    if (!await_team(team, context, timeout)) {
        ucc_team_destroy(team->handle);
        return false;
    }
    return team_open(team, root);
}

static PyObject *team_subteam(team_t *parent, PyObject *args)
{
    ucc_team_params_t params = {.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE |
                                        UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_ID,
                                .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
                                .ep_map = {.type = UCC_EP_MAP_ARRAY}};
    team_t *root = parent->root ? parent->root : parent;
    Py_ssize_t bytes;
    double timeout;

    if (!PyArg_ParseTuple(args, "y#KKd", &params.ep_map.array.map, &bytes, &params.ep, &params.id,
                          &timeout) ||
        !team_hold(parent)) {
        return NULL;
    }
    params.ep_map.array.elem_size = sizeof(uint64_t);
    params.ep_map.ep_num = bytes / sizeof(uint64_t);
    team_t *team = team_new(root);
    if (team && !make_subteam(team, root, &params, timeout)) {
        Py_CLEAR(team);
    }
    team_release(parent);
    return (PyObject *)team;
}

/* ---- The rest ---- */

static PyObject *team_engine(team_t *team, PyObject *stream)
{
    ucc_ee_params_t params = {UCC_EE_CUDA_STREAM, PyLong_AsVoidPtr(stream), sizeof(void *)};
    ucc_ee_h handle;

    if (PyErr_Occurred() || !team_hold(team)) {
        return NULL;
    }
    PyThreadState *python = PyEval_SaveThread();
    ucc_status_t status = ucc_ee_create(team->handle, &params, &handle);
    PyEval_RestoreThread(python);
    PyObject *engine =
        status == UCC_OK
            ? PyLong_FromVoidPtr(handle)
            : raise_failure(status, "CUDA is not usable here; ucc_info --env says why");
    if (engine && PyList_Append(team->engines, engine) < 0) {
        Py_CLEAR(engine);
    }
    team_release(team);
    return engine;
}

/* A closed team may still have requests, which this ends. */
static PyObject *team_abort(team_t *team, PyObject *args)
{
    const char *reason;

    if (!PyArg_ParseTuple(args, "s", &reason)) {
        return NULL;
    }
    if (team->holds > 0 && team->generation == process_generation) {
        team->holds++;
        PyThreadState *python = PyEval_SaveThread();
        uccx_team_abort(team->handle, reason);
        PyEval_RestoreThread(python);
        team_release(team);
    }
    Py_RETURN_NONE;
}

static PyObject *team_error(team_t *team, PyObject *unused)
{
    if (!team_hold(team)) {
        return NULL;
    }
    const char *reason = uccx_team_error(team->handle);
    PyObject *text = reason ? text_from_library(reason) : Py_NewRef(Py_None);
    team_release(team);
    return text;
}

static PyObject *team_place(team_t *team, PyObject *unused)
{
    if (!team_hold(team)) {
        return NULL;
    }
    PyObject *place =
        Py_BuildValue("II", uccx_team_rank(team->handle), uccx_team_size(team->handle));
    team_release(team);
    return place;
}

static PyObject *team_check(team_t *team, PyObject *unused)
{
    if (!team_hold(team)) {
        return NULL;
    }
    team_release(team);
    Py_RETURN_NONE;
}

static PyObject *team_is_inherited(team_t *team, PyObject *unused)
{
    return PyBool_FromLong(team->generation != process_generation);
}

static PyObject *team_queue(team_t *team, PyObject *unused)
{
    return Py_NewRef((PyObject *)team->queue);
}

static PyObject *team_close(team_t *team, PyObject *unused)
{
    close_once(team);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {METHOD("run", team_run, METH_FASTCALL),
                                METHOD("post", team_post, METH_FASTCALL),
                                METHOD("message", team_message, METH_VARARGS),
                                METHOD("subteam", team_subteam, METH_VARARGS),
                                METHOD("engine", team_engine, METH_O),
                                METHOD("abort", team_abort, METH_VARARGS),
                                METHOD("error", team_error, METH_NOARGS),
                                METHOD("place", team_place, METH_NOARGS),
                                METHOD("check", team_check, METH_NOARGS),
                                METHOD("is_inherited", team_is_inherited, METH_NOARGS),
                                METHOD("queue", team_queue, METH_NOARGS),
                                METHOD("close", team_close, METH_NOARGS),
                                {NULL}};

static PyType_Slot slots[] = {{Py_tp_dealloc, team_free}, {Py_tp_methods, methods}, {0}};

PyType_Spec team_spec = {"tutti._core.Team", sizeof(team_t), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
