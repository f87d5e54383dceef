/* Starts collectives and messages. */
#include "core.h"

/* The arguments of run(), and after them the two that post() adds. */
enum { KIND, OP, DATATYPE, ROOT, MEMORY, SRC, SRC_COUNT, DST, DST_COUNT, TIMEOUT, ENGINE, OWNER };

static uint64_t number(PyObject *object)
{
    return PyLong_AsUnsignedLongLongMask(object);
}

/* The library copies the arrays. */
static void *array_in(PyObject *pair, Py_ssize_t index)
{
    PyObject *bytes = PyTuple_GetItem(pair, index);

    return bytes && bytes != Py_None ? PyBytes_AsString(bytes) : NULL;
}

#define READ_SIDE(side, address, counts, datatype, memory)                                         \
    do {                                                                                           \
        void *base = (address) == Py_None ? NULL : PyLong_AsVoidPtr(address);                      \
        if (PyTuple_CheckExact(counts)) {                                                          \
            (side).info_v = (ucc_coll_buffer_info_v_t){base, array_in(counts, 0),                  \
                                                       array_in(counts, 1), datatype, memory};     \
        } else {                                                                                   \
            (side).info = (ucc_coll_buffer_info_t){base, number(counts), datatype, memory};        \
        }                                                                                          \
    } while (0)

static bool read_collective(PyObject *const *given, Py_ssize_t count, Py_ssize_t expected,
                            ucc_coll_args_t *args)
{
    if (count != expected) {
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, not %zd", expected, count);
        return false;
    }
    ucc_datatype_t datatype = number(given[DATATYPE]);
    ucc_memory_type_t memory = (ucc_memory_type_t)number(given[MEMORY]);

    *args = (ucc_coll_args_t){.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                              .coll_type = (ucc_coll_type_t)number(given[KIND]),
                              .op = (ucc_reduction_op_t)number(given[OP]),
                              .root = number(given[ROOT]),
                              .timeout = PyFloat_AsDouble(given[TIMEOUT])};
    args->flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT |
                  (given[SRC] == Py_None ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0) |
                  (args->timeout > 0 ? UCC_COLL_ARGS_FLAG_TIMEOUT : 0);
    READ_SIDE(args->src, given[SRC], given[SRC_COUNT], datatype, memory);
    READ_SIDE(args->dst, given[DST], given[DST_COUNT], datatype, memory);
    return !PyErr_Occurred();
}

static PyObject *fail(team_t *team, ucc_status_t status, bool refused)
{
    raise_failure(status,
                  team_reason(team, refused ? uccx_last_error() : ucc_status_string(status)));
    team_release(team);
    return NULL;
}

/* The caller's buffers are about to go, so an interrupt must end the collective. */
static ucc_status_t wait_interruptibly(team_t *team, ucc_coll_req_h request)
{
    ucc_status_t status = UCC_INPROGRESS;

    while (status == UCC_INPROGRESS) {
        bool interrupted = PyErr_CheckSignals() < 0;
        PyThreadState *python = PyEval_SaveThread();
        if (interrupted) {
            uccx_team_abort(team->handle, "a signal interrupted a collective");
        }
        status = interrupted ? uccx_wait(request) : uccx_wait_for(request, WAIT_SLICE_SECONDS);
        PyEval_RestoreThread(python);
    }
    ucc_collective_finalize(request);
    return status;
}

PyObject *team_run(team_t *team, PyObject *const *given, Py_ssize_t count)
{
    ucc_coll_req_h request = NULL;
    ucc_coll_args_t args;

    if (!read_collective(given, count, TIMEOUT + 1, &args) || !team_hold(team)) {
        return NULL;
    }
    args.flags |= UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY; /* leaves the progress thread asleep */
    PyThreadState *python = PyEval_SaveThread();
    ucc_status_t status = ucc_collective_init(&args, &request, team->handle);
    bool refused = status != UCC_OK;
    if (!refused && (status = ucc_collective_post(request)) == UCC_OK) {
        status = uccx_wait_for(request, WAIT_SLICE_SECONDS);
    }
    if (!refused && status != UCC_INPROGRESS) {
        ucc_collective_finalize(request);
    }
    PyEval_RestoreThread(python);
    if (status == UCC_INPROGRESS) {
        status = wait_interruptibly(team, request);
        if (PyErr_Occurred()) {
            team_release(team);
            return NULL;
        }
    }
    if (status != UCC_OK) {
        return fail(team, status, refused);
    }
    team_release(team);
    Py_RETURN_NONE;
}

static ucc_status_t post_on(ucc_ee_h engine, ucc_coll_req_h request, bool is_message)
{
    if (!engine || is_message) {
        return engine ? uccx_message_post_after(request, engine) : ucc_collective_post(request);
    }
    ucc_ev_t trigger = {UCC_EVENT_COMPUTE_COMPLETE, NULL, 0, request}, *event;
    ucc_status_t status = ucc_collective_triggered_post(engine, &trigger);
    while (ucc_ee_get_event(engine, &event) == UCC_OK) {
        ucc_ee_ack_event(engine, event);
    }
    return status;
}

/* Posts either `args` or `message`. */
static PyObject *post(team_t *team, ucc_coll_args_t *args, uccx_message_t *message, bool receives,
                      ucc_ee_h engine, PyObject *owner)
{
    request_t *request = team_hold(team) ? request_new(team, owner) : NULL;
    ucc_status_t status;

    if (!request) {
        return NULL;
    }
    request->receives = receives;
    *(args ? &args->cb : &message->cb) =
        (ucc_coll_callback_t){queue_push, Py_NewRef((PyObject *)request)};
    request->waiters++; /* it may end, and be taken from the queue, before post() has returned */
    PyThreadState *python = PyEval_SaveThread();
    if (args) {
        status = ucc_collective_init(args, &request->handle, team->handle);
    } else {
        status = (receives ? uccx_message_recv_init
                           : uccx_message_send_init)(message, &request->handle, team->handle);
    }
    bool refused = status != UCC_OK;
    if (!refused && (status = post_on(engine, request->handle, !args)) < 0) {
        refused = status == UCC_ERR_NOT_SUPPORTED;
        ucc_collective_finalize(request->handle);
    }
    PyEval_RestoreThread(python);
    request->waiters--;
    if (status >= 0) {
        return (PyObject *)request;
    }
    team->holds++;
    request_forget(request);
    Py_DECREF(request); /* the callback's */
    Py_DECREF(request);
    return fail(team, status, refused);
}

PyObject *team_post(team_t *team, PyObject *const *given, Py_ssize_t count)
{
    ucc_coll_args_t args;

    if (!read_collective(given, count, OWNER + 1, &args)) {
        return NULL;
    }
    ucc_ee_h engine = PyLong_AsVoidPtr(given[ENGINE]);
    args.mask |= UCC_COLL_ARGS_FIELD_CB;
    return PyErr_Occurred() ? NULL : post(team, &args, NULL, false, engine, given[OWNER]);
}

PyObject *team_message(team_t *team, PyObject *given)
{
    uccx_message_t message = {.buffer.datatype = UCC_DT_UINT8};
    PyObject *address, *owner;
    unsigned long long engine = 0;
    int receives, exact;

    if (!PyArg_ParseTuple(given, "pOKiIKpO|K", &receives, &address, &message.buffer.count,
                          &message.buffer.mem_type, &message.peer, &message.tag, &exact, &owner,
                          &engine)) {
        return NULL;
    }
    message.buffer.buffer = PyLong_AsVoidPtr(address);
    message.flags = exact ? UCCX_MESSAGE_FLAG_EXACT : 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return PyErr_Occurred() ? NULL : post(team, NULL, &message, receives, (ucc_ee_h)engine, owner);
}
